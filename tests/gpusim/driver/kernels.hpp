// CUDA kernels on the host. One grid runs at a time.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string_view>

struct CUfunc_st {
  const char* name;
  std::size_t parameter_bytes;
  unsigned most_threads;
  void (*run)(const void* parameters);
};

namespace gpusim {

CUfunction kernel_named(std::string_view name);

void run_grid(const CUfunc_st& kernel, unsigned blocks, unsigned threads, const void* parameters);

// For the thread that is running.
struct Dimension {
  unsigned x = 0;
};
inline Dimension thread_index, block_index, grid_size;

void wait_for_block();
// Waits for the whole warp, and returns what lane `source` offered.
std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t offered, unsigned source);

}  // namespace gpusim
