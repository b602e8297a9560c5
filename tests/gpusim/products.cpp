#include "tests/gpusim/products.hpp"

#include <cmath>
#include <cstring>

namespace gpusim {
namespace {

CUresult check_memory(const Product& p) {
  const Range written = p.d.range(p.count);
  std::vector<Range> read{p.a.range(p.count), p.b.range(p.count)};
  if (p.c.elements.data != p.d.elements.data) read.push_back(p.c.range(p.count));
  if (p.bias.data != nullptr)
    read.push_back({p.bias.data, static_cast<std::uint64_t>(p.d.rows * p.bias.width)});
  for (const Range& range : read) {
    if (range.overlaps(written)) violation("cuBLAS would write over an operand");
  }
  read.push_back(written);
  for (const Range& range : read) {
    if (!services()->is_allocated(range.start, range.bytes)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!range.is_aligned_to(p.d.elements.width)) return CUDA_ERROR_MISALIGNED_ADDRESS;
    if (range.overlaps(p.workspace)) violation("cuBLAS would write over an operand");
  }
  const bool has_workspace = p.workspace.bytes > 0;
  return has_workspace && !services()->is_allocated(p.workspace.start, p.workspace.bytes)
             ? CUDA_ERROR_ILLEGAL_ADDRESS
             : CUDA_SUCCESS;
}

void multiply(const Product& p, std::int64_t batch) {
  const std::int64_t depth = p.a.columns;
  const auto read = [&](const Matrices& from, std::int64_t row, std::int64_t column) {
    const double value = from.elements.get(from.at(batch, row, column));
    return p.tf32 ? to_tf32(value) : value;
  };
  std::vector<double> rows(static_cast<std::size_t>(p.a.rows * depth));
  for (std::int64_t i = 0; i < p.a.rows; ++i) {
    for (std::int64_t k = 0; k < depth; ++k) rows[i * depth + k] = read(p.a, i, k);
  }
  std::vector<double> column(static_cast<std::size_t>(depth));
  for (std::int64_t j = 0; j < p.d.columns; ++j) {
    for (std::int64_t k = 0; k < depth; ++k) column[k] = read(p.b, k, j);
    for (std::int64_t i = 0; i < p.d.rows; ++i) {
      double sum = p.alpha * dot(&rows[i * depth], column.data(), depth);
      if (p.beta != 0) sum += p.beta * p.c.elements.get(p.c.at(batch, i, j));
      if (p.bias.data != nullptr) sum += p.bias.get(i);
      // The manual says only max(x, 0), so a NaN is taken to be lost.
      p.d.elements.set(p.d.at(batch, i, j), p.relu ? std::fmax(sum, 0) : sum);
    }
  }
}

}  // namespace

cublasStatus_t admit_blas_call(const char* function, const LibraryHandle* handle) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (const int status = act_out(described().faults, function))
    return static_cast<cublasStatus_t>(status);
  const CUresult status = services()->enter(function);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return CUBLAS_STATUS_ALLOC_FAILED;
  if (status != CUDA_SUCCESS) return CUBLAS_STATUS_EXECUTION_FAILED;
  handle->check_use();
  return CUBLAS_STATUS_SUCCESS;
}

int width_for(cudaDataType type, cublasComputeType_t compute, const Card& card) {
  const bool in_float32 = compute == CUBLAS_COMPUTE_32F;
  switch (type) {
    case CUDA_R_64F: return compute == CUBLAS_COMPUTE_64F ? 8 : 0;
    case CUDA_R_32F: return in_float32 || compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? 4 : 0;
    case CUDA_R_16F: return in_float32 ? 2 : 0;
    case CUDA_R_16BF: return in_float32 && card.capability >= 80 ? 2 : 0;
    default: return 0;
  }
}

cublasStatus_t Product::enqueue(CUstream stream) const {
  if (tf32) ++services()->counter("TF32 operations");
  if (d.elements.is_bfloat16) ++services()->counter("bfloat16 products");
  const CUresult status = services()->enqueue(stream, [p = *this] {
    ++services()->counter("cuBLAS products");
    if (const CUresult fault = check_memory(p)) return fault;
    if (p.workspace.bytes > 0)
      std::memset(const_cast<void*>(p.workspace.start), 0xff, p.workspace.bytes);
    for (std::int64_t batch = 0; batch < p.count; ++batch) multiply(p, batch);
    return CUDA_SUCCESS;
  });
  return status == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace gpusim
