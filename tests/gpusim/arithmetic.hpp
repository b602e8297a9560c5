// The numbers of the simulated cuBLAS and cuDNN. Sums are taken in double.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cstdint>
#include <numeric>
#include <vector>

namespace gpusim {

// Elements of 2, 4 or 8 bytes in device memory.
struct Elements {
  void* data;
  int width;
  bool is_bfloat16 = false;

  [[nodiscard]] double get(std::int64_t i) const {
    if (is_bfloat16) return __bfloat162float(static_cast<__nv_bfloat16*>(data)[i]);
    if (width == 2) return __half2float(static_cast<__half*>(data)[i]);
    return width == 4 ? static_cast<float*>(data)[i] : static_cast<double*>(data)[i];
  }

  void set(std::int64_t i, double value) const {
    if (is_bfloat16) static_cast<__nv_bfloat16*>(data)[i] = __double2bfloat16(value);
    if (width == 2 && !is_bfloat16) static_cast<__half*>(data)[i] = __double2half(value);
    if (width == 4) static_cast<float*>(data)[i] = static_cast<float>(value);
    if (width == 8) static_cast<double*>(data)[i] = value;
  }
};

// Ten bits of fraction, as tensor cores read a float32.
inline double to_tf32(double value) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x1000) &
                              ~0x1fffU);
}

// In several sums, which the compiler can then do at once.
inline double dot(const double* a, const double* b, std::int64_t count) {
  constexpr int kLanes = 8;
  double sums[kLanes]{};
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return std::accumulate(std::begin(sums), std::end(sums), 0.0);
}

struct Range {
  const void* start;
  std::uint64_t bytes;

  [[nodiscard]] bool overlaps(const Range& other) const {
    const auto a = std::bit_cast<std::uint64_t>(start);
    const auto b = std::bit_cast<std::uint64_t>(other.start);
    return bytes > 0 && other.bytes > 0 && a < b + other.bytes && b < a + bytes;
  }

  [[nodiscard]] bool is_aligned_to(std::uint64_t unit) const {
    return std::bit_cast<std::uint64_t>(start) % unit == 0;
  }
};

}  // namespace gpusim
