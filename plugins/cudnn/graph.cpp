#include "plugins/cudnn/graph.hpp"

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

  [[nodiscard]] cudnnDataType_t stored() const {
    if (p_.type == STEPDOWN_FLOAT16) return CUDNN_DATA_HALF;
    return p_.type == STEPDOWN_BFLOAT16 ? CUDNN_DATA_BFLOAT16 : computed();
  }

  [[nodiscard]] Descriptor tensor(Index id, const Shape& shape) const {
    const bool is_virtual = id >= kFirstVirtual;
    return Descriptor(cudnn_, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{id})
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, is_virtual ? computed() : stored())
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides::dense_in(shape, p_.axis_order(shape.size())))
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
    Descriptor what(cudnn_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    what.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, computed());
    if (mode == CUDNN_POINTWISE_RELU_FWD)  // By default, it may turn NaN into 0.
      what.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
               CUDNN_PROPAGATE_NAN);
    what.finalize();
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

}  // namespace

// Tensor cores read channels last; the other engines, float64's among them, prefer them first.
strides::Order Problem::axis_order(std::size_t rank) const {
  const bool channels_last = tensor_cores && type != STEPDOWN_FLOAT64;
  return channels_last ? strides::channels_last_order(rank) : strides::row_major_order(rank);
}

Descriptor operation_graph(const Cudnn& cudnn, const Problem& problem, cudnnHandle_t handle) {
  return GraphWriter(cudnn, problem).write(handle);
}

Shape tensor_ids(const Problem& problem) {
  Shape ids{kX, kW, kY};
  if (problem.bias) ids.push_back(kBias);
  if (problem.residual) ids.push_back(kResidual);
  return ids;
}

}  // namespace stepdown::cuda
