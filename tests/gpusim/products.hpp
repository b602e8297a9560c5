// What the simulated cuBLAS and cuBLASLt share.
#pragma once

#include <cublas_api.h>

#include <algorithm>

#include "tests/gpusim/arithmetic.hpp"
#include "tests/gpusim/services.hpp"

namespace gpusim {

// Counts a call that takes a handle, and returns what it must fail for.
cublasStatus_t admit_blas_call(const char* function, const LibraryHandle* handle);

// The width of the elements, or 0 for types that the manual's table doesn't pair on this card.
int width_for(cudaDataType type, cublasComputeType_t compute, const Card& card);

// Column-major, and `rows` by `columns` after the operation.
struct Matrices {
  Elements elements;
  std::int64_t rows, columns, leading, stride;
  bool transposed;

  [[nodiscard]] std::int64_t at(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return batch * stride + (transposed ? row * leading + column : column * leading + row);
  }
  [[nodiscard]] bool is_valid() const {
    return rows >= 0 && columns >= 0 &&
           leading >= std::max<std::int64_t>(1, transposed ? columns : rows);
  }
  [[nodiscard]] Range range(std::int64_t count) const {
    return {elements.data, static_cast<std::uint64_t>((at(count - 1, rows - 1, columns - 1) + 1) *
                                                      elements.width)};
  }
};

// d = relu(alpha * a * b + beta * c + bias), `count` times. c may be d.
struct Product {
  Matrices a, b, c, d;
  std::int64_t count;
  double alpha, beta;
  bool tf32;
  Range workspace;
  Elements bias{};  // One for each row, if it has data.
  bool relu = false;

  [[nodiscard]] cublasStatus_t enqueue(CUstream stream) const;
};

}  // namespace gpusim
