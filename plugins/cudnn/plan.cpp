#include "plugins/cudnn/plan.hpp"

#include "common/strides.hpp"

namespace stepdown::cuda {
namespace {

enum Id : Index { kX = 1, kW, kY, kBias, kResidual, kFirstVirtual };

class GraphWriter {
 public:
  GraphWriter(const Cudnn& cudnn, const Problem& problem)
      : cudnn_(cudnn),
        p_(problem),
        wide_(problem.type == STEPDOWN_FLOAT64),
        left_(int{problem.bias} + int{problem.residual} + int{problem.relu}),
        result_(next_result()) {}

  Descriptor write(cudnnHandle_t handle) {
    convolution();
    Shape per_channel(p_.y.size(), 1);
    per_channel[1] = p_.y[1];
    if (p_.residual) pointwise(CUDNN_POINTWISE_ADD, {tensor(kResidual, p_.y)});
    if (p_.bias) pointwise(CUDNN_POINTWISE_ADD, {tensor(kBias, per_channel)});
    if (p_.relu) pointwise(CUDNN_POINTWISE_RELU_FWD, {});
    return Descriptor(cudnn_, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .finalize();
  }

 private:
  [[nodiscard]] cudnnDataType_t computed() const {
    return wide_ ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  }

  [[nodiscard]] Descriptor tensor(Index id, const Shape& shape) const {
    const bool is_virtual = id >= kFirstVirtual;
    const bool half = p_.type == STEPDOWN_FLOAT16 && !is_virtual;
    const auto order = p_.channels_last ? strides::channels_last_order(shape.size())
                                        : strides::row_major_order(shape.size());
    return Descriptor(cudnn_, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{id})
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, half ? CUDNN_DATA_HALF : computed())
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides::dense_in(shape, order))
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{16})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finalize();
  }

  // Only the last operation's result is in memory.
  Descriptor next_result() {
    const int left = left_--;
    return tensor(left == 0 ? kY : kFirstVirtual + left, p_.y);
  }

  void convolution() {
    const Descriptor geometry =
        Descriptor(cudnn_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, computed())
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Shape{std::ssize(p_.strides)})
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, p_.strides)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, p_.dilations)
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, p_.pads_before)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, p_.pads_after)
            .finalize();
    struct Names {
      cudnnBackendDescriptorType_t operation;
      cudnnBackendAttributeName_t geometry, x, w, y, alpha, beta;
    };
    constexpr Names kForward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
    // A transposed convolution is a convolution's gradient with respect to its input.
    constexpr Names kBackward{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
    constexpr Names kWeights{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};
    const Names names = std::array{kForward, kBackward, kWeights}.at(p_.kind);
    Descriptor operation(cudnn_, names.operation);
    operation.set(names.geometry, {geometry})
        .set(names.x, {tensor(kX, p_.x)})
        .set(names.w, {tensor(kW, p_.w)})
        .set(names.y, {result_});
    if (wide_) {
      operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
    } else {
      operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
    }
    operations_.push_back(operation.finalize());
  }

  void pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& other) {
    const Descriptor what =
        Descriptor(cudnn_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, computed())
            .finalize();
    Descriptor operation(cudnn_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {what})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {result_});
    if (!other.empty()) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other);
    result_ = next_result();
    operations_.push_back(
        operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result_}).finalize());
  }

  const Cudnn& cudnn_;
  const Problem& p_;
  bool wide_;
  int left_;  // Operations after the one whose result comes next.
  Descriptor result_;
  std::vector<Descriptor> operations_;
};

bool is_acceptable(const Descriptor& configuration, const Problem& problem, bool tf32) {
  constexpr std::size_t kMostNotes = 32;
  const Descriptor engine =
      configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  for (const auto note : engine.get<cudnnBackendBehaviorNote_t>(
           CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, kMostNotes)) {
    // That needs NVRTC, and a second or so for each new shape.
    if (note == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) return false;
  }
  for (const auto note : engine.get<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, kMostNotes)) {
    // Tensor cores compute float32 as TF32.
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && problem.type == STEPDOWN_FLOAT32 && !tf32)
      return false;
    if (note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
        note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 ||
        note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13) {
      return false;
    }
  }
  return true;
}

// Nothing if cuDNN declines.
template <class Body>
auto unless_declined(const Body& body) -> std::optional<decltype(body())> {
  try {
    return body();
  } catch (const plugin::Failure& failure) {
    if (failure.status() != STEPDOWN_UNSUPPORTED) throw;
    return std::nullopt;
  }
}

std::vector<Descriptor> configurations(const Cudnn& cudnn, const Descriptor& graph,
                                       cudnnBackendHeurMode_t mode) {
  constexpr std::size_t kMost = 32;
  return unless_declined([&] {
           return Descriptor(cudnn, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
               .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
               .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
               .finalize()
               .get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMost);
         })
      .value_or(std::vector<Descriptor>());
}

}  // namespace

std::shared_ptr<const Plan> Plan::make(const Cudnn& cudnn, const Problem& problem, bool tf32,
                                       std::uint64_t most_workspace) {
  return cudnn.with_handle([&](cudnnHandle_t handle) -> std::shared_ptr<const Plan> {
    const auto graph = unless_declined([&] { return GraphWriter(cudnn, problem).write(handle); });
    if (!graph) return nullptr;
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Descriptor& configuration : configurations(cudnn, *graph, mode)) {
        if (!is_acceptable(configuration, problem, tf32)) continue;
        const auto plan = unless_declined([&] {
          return Descriptor(cudnn, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
              .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
              .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration})
              .finalize();
        });
        if (!plan) continue;
        const auto workspace =
            plan->get<std::uint64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1)
                .at(0);
        if (workspace <= most_workspace)
          return std::make_shared<Plan>(cudnn, *plan, problem, workspace);
      }
    }
    return nullptr;
  });
}

Plan::Plan(const Cudnn& cudnn, Descriptor plan, const Problem& problem, std::uint64_t workspace)
    : cudnn_(cudnn), plan_(std::move(plan)), ids_{kX, kW, kY}, workspace_(workspace) {
  if (problem.bias) ids_.push_back(kBias);
  if (problem.residual) ids_.push_back(kResidual);
}

void Plan::run(const Queue& queue, std::span<const Address> addresses) const {
  Descriptor pack(cudnn_, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids_)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(ids_),
           &addresses[1])
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
           workspace_ != 0 ? addresses[0] : nullptr)
      .finalize();
  cudnn_.execute(queue, plan_, pack);
}

}  // namespace stepdown::cuda
