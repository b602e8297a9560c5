// cuBLAS, as far as its manual describes these calls.

#include <cublas_v2.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/gpusim/arithmetic.hpp"
#include "tests/gpusim/services.hpp"

using namespace gpusim;

struct cublasContext : LibraryHandle {
  Range workspace{};
  int math_mode = CUBLAS_DEFAULT_MATH;
};

namespace {

constexpr std::int64_t kHandleBytes = std::int64_t{32} << 20;

cublasStatus_t admit(const char* function, cublasHandle_t handle) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (const int status = act_out(described().faults, function))
    return static_cast<cublasStatus_t>(status);
  const CUresult status = services()->enter(function);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return CUBLAS_STATUS_ALLOC_FAILED;
  if (status != CUDA_SUCCESS) return CUBLAS_STATUS_EXECUTION_FAILED;
  handle->check_use();
  return CUBLAS_STATUS_SUCCESS;
}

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

struct Product {
  Matrices a, b, c;
  std::int64_t count;
  double alpha, beta;
  bool tf32;
  Range workspace;

  [[nodiscard]] CUresult operator()() const {
    ++services()->counter("cuBLAS products");
    for (const Matrices* each : {&a, &b, &c}) {
      const Range range = each->range(count);
      if (!services()->is_allocated(range.start, range.bytes)) return CUDA_ERROR_ILLEGAL_ADDRESS;
      if (!range.is_aligned_to(each->elements.width)) return CUDA_ERROR_MISALIGNED_ADDRESS;
      if (range.overlaps(workspace) || (each != &c && range.overlaps(c.range(count)))) {
        violation("cuBLAS would write over an operand");
      }
    }
    if (!services()->is_allocated(workspace.start, workspace.bytes))
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    std::memset(const_cast<void*>(workspace.start), 0xff, workspace.bytes);
    for (std::int64_t batch = 0; batch < count; ++batch) multiply(batch);
    return CUDA_SUCCESS;
  }

  void multiply(std::int64_t batch) const {
    const std::int64_t depth = a.columns;
    const auto read = [&](const Matrices& from, std::int64_t row, std::int64_t column) {
      const double value = from.elements.get(from.at(batch, row, column));
      return tf32 ? to_tf32(value) : value;
    };
    std::vector<double> rows(static_cast<std::size_t>(a.rows * depth));
    for (std::int64_t i = 0; i < a.rows; ++i) {
      for (std::int64_t k = 0; k < depth; ++k) rows[i * depth + k] = read(a, i, k);
    }
    std::vector<double> column(static_cast<std::size_t>(depth));
    for (std::int64_t j = 0; j < c.columns; ++j) {
      for (std::int64_t k = 0; k < depth; ++k) column[k] = read(b, k, j);
      for (std::int64_t i = 0; i < c.rows; ++i) {
        const double before = beta != 0 ? beta * c.elements.get(c.at(batch, i, j)) : 0;
        c.elements.set(c.at(batch, i, j),
                       alpha * dot(&rows[i * depth], column.data(), depth) + before);
      }
    }
  }
};

// The width of the elements, or 0 for types that the manual's table doesn't pair.
int width_for(cudaDataType type, cublasComputeType_t compute) {
  if (type == CUDA_R_64F) return compute == CUBLAS_COMPUTE_64F ? 8 : 0;
  if (type == CUDA_R_16F) return compute == CUBLAS_COMPUTE_32F ? 2 : 0;
  return type == CUDA_R_32F &&
                 (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32)
             ? 4
             : 0;
}

}  // namespace

GPUSIM_EXPORT cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  act_out(described().faults, __func__);
  *value = described().version.at(type);
  return CUBLAS_STATUS_SUCCESS;
}

GPUSIM_EXPORT size_t cublasGetCudartVersion() { return static_cast<size_t>(described().cuda); }

GPUSIM_EXPORT const char* cublasGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_NOT_INITIALIZED) return "CUBLAS_STATUS_NOT_INITIALIZED";
  return status == CUBLAS_STATUS_EXECUTION_FAILED ? "CUBLAS_STATUS_EXECUTION_FAILED" : "<unknown>";
}

GPUSIM_EXPORT cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (const int status = act_out(described().faults, __func__))
    return static_cast<cublasStatus_t>(status);
  if (services() == nullptr || services()->enter(__func__) != CUDA_SUCCESS)
    return CUBLAS_STATUS_NOT_INITIALIZED;
  CUcontext context = services()->current();
  if (services()->card(context).capability < (described().version[0] > 12 ? 75 : 50)) {
    return CUBLAS_STATUS_ARCH_MISMATCH;
  }
  if (!services()->reserve(context, kHandleBytes)) return CUBLAS_STATUS_NOT_INITIALIZED;
  load_kernels_for(services()->card(context));
  *handle = make_handle<cublasContext>();
  return CUBLAS_STATUS_SUCCESS;
}

GPUSIM_EXPORT cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  const cublasStatus_t status = admit(__func__, handle);
  if (status == CUBLAS_STATUS_SUCCESS) services()->reserve(handle->context, -kHandleBytes);
  return status;
}

GPUSIM_EXPORT cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  if (const cublasStatus_t status = admit(__func__, handle)) return status;
  handle->math_mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

GPUSIM_EXPORT cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId) {
  if (const cublasStatus_t status =
          admit(streamId != nullptr ? __func__ : "cublasNoStream", handle))
    return status;
  handle->stream = streamId;
  handle->workspace = {};
  return CUBLAS_STATUS_SUCCESS;
}

GPUSIM_EXPORT cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace,
                                                   size_t workspaceSizeInBytes) {
  if (const cublasStatus_t status = admit(__func__, handle)) return status;
  const Range range{workspace, workspaceSizeInBytes};
  if (!range.is_aligned_to(256)) return CUBLAS_STATUS_INVALID_VALUE;
  handle->workspace = range;
  return CUBLAS_STATUS_SUCCESS;
}

GPUSIM_EXPORT cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void* alpha, const void* A, cudaDataType Atype, int lda, long long strideA, const void* B,
    cudaDataType Btype, int ldb, long long strideB, const void* beta, void* C, cudaDataType Ctype,
    int ldc, long long strideC, int batchCount, cublasComputeType_t computeType,
    cublasGemmAlgo_t /*algo*/) {
  if (const cublasStatus_t status = admit(__func__, handle)) return status;
  const int width = width_for(Atype, computeType);
  if (width == 0 || Btype != Atype || Ctype != Atype) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (alpha == nullptr || beta == nullptr || batchCount < 0) return CUBLAS_STATUS_INVALID_VALUE;
  const auto factor = [&](const void* value) {
    return Elements{const_cast<void*>(value), std::max(width, 4)}.get(0);
  };
  const Card& card = services()->card(handle->context);
  const bool asked_for_tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                              (handle->math_mode & 0xf) == CUBLAS_TF32_TENSOR_OP_MATH;
  const std::int64_t largest_operand = std::int64_t{std::max(m, n)} * k * batchCount;
  const bool gives_nan = width == 2 && largest_operand >= described().float16_fails_from;
  const Product product{{{const_cast<void*>(A), width}, m, k, lda, strideA, transa != CUBLAS_OP_N},
                        {{const_cast<void*>(B), width}, k, n, ldb, strideB, transb != CUBLAS_OP_N},
                        {{C, width}, m, n, ldc, strideC, false},
                        batchCount,
                        gives_nan ? NAN : factor(alpha) * (card.wrong ? 1.001 : 1),
                        factor(beta),
                        width == 4 && asked_for_tf32 && card.capability >= 80,
                        handle->workspace};
  if (!product.a.is_valid() || !product.b.is_valid() || !product.c.is_valid())
    return CUBLAS_STATUS_INVALID_VALUE;
  if (m == 0 || n == 0 || batchCount == 0) return CUBLAS_STATUS_SUCCESS;
  if (batchCount > 1 && strideC < m) violation("the results of a batch overlap");
  if (handle->workspace.start == nullptr) violation("cuBLAS would allocate a workspace of its own");
  if (product.tf32) ++services()->counter("TF32 operations");
  return services()->enqueue(handle->stream, product) == CUDA_SUCCESS
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}
