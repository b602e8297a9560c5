#include "tests/gpusim/cudnn/descriptor.hpp"

#include <algorithm>

namespace gpusim {
namespace {

struct Rule {
  cudnnBackendDescriptorType_t descriptor;
  Name name;
  cudnnBackendAttributeType_t element;
  std::int64_t most;
  bool required;
};

#define RULE(descriptor, name, element, most, required)                                     \
  Rule {                                                                                    \
    CUDNN_BACKEND_##descriptor##_DESCRIPTOR, CUDNN_ATTR_##name, CUDNN_TYPE_##element, most, \
        required                                                                            \
  }
#define CHILD(descriptor, name) RULE(descriptor, name, BACKEND_DESCRIPTOR, 1, true)

constexpr Rule kRules[] = {
    RULE(TENSOR, TENSOR_UNIQUE_ID, INT64, 1, true),
    RULE(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE, 1, true),
    RULE(TENSOR, TENSOR_DIMENSIONS, INT64, CUDNN_DIM_MAX, true),
    RULE(TENSOR, TENSOR_STRIDES, INT64, CUDNN_DIM_MAX, true),
    RULE(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64, 1, true),
    RULE(TENSOR, TENSOR_IS_VIRTUAL, BOOLEAN, 1, false),
    RULE(CONVOLUTION, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, true),
    RULE(CONVOLUTION, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, true),
    RULE(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, INT64, 1, true),
    RULE(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64, CUDNN_DIM_MAX, true),
    RULE(CONVOLUTION, CONVOLUTION_DILATIONS, INT64, CUDNN_DIM_MAX, true),
    RULE(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64, CUDNN_DIM_MAX, true),
    RULE(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64, CUDNN_DIM_MAX, true),
    CHILD(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_CONV_DESC),
    CHILD(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_X),
    CHILD(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_W),
    CHILD(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_Y),
    RULE(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, 1, true),
    RULE(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, 1, true),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_DX),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_W),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_DY),
    RULE(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_ALPHA, FLOAT, 1, true),
    RULE(OPERATION_CONVOLUTION_BACKWARD_DATA, OPERATION_CONVOLUTION_BWD_DATA_BETA, FLOAT, 1, true),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_X),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_DW),
    CHILD(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_DY),
    RULE(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, FLOAT, 1,
         true),
    RULE(OPERATION_CONVOLUTION_BACKWARD_FILTER, OPERATION_CONVOLUTION_BWD_FILTER_BETA, FLOAT, 1,
         true),
    RULE(POINTWISE, POINTWISE_MODE, POINTWISE_MODE, 1, true),
    RULE(POINTWISE, POINTWISE_MATH_PREC, DATA_TYPE, 1, true),
    RULE(POINTWISE, POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, 1, false),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_PW_DESCRIPTOR),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_XDESC),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_YDESC),
    RULE(OPERATION_POINTWISE, OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, 1, false),
    RULE(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE, 1, true),
    RULE(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 50, true),
    CHILD(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH),
    RULE(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE, 1, true),
    RULE(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE, 1, true),
    CHILD(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG),
    RULE(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64, 64, true),
    RULE(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 64, true),
    RULE(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, true),
};

std::size_t size_of(cudnnBackendAttributeType_t element) {
  switch (element) {
    case CUDNN_TYPE_BOOLEAN: return sizeof(bool);
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
    default: return 4;
  }
}

}  // namespace

void Descriptor::set(Name name, cudnnBackendAttributeType_t element, std::int64_t count,
                     const void* values) {
  require(!finalized, CUDNN_STATUS_NOT_INITIALIZED);
  const auto* rule = std::find_if(std::begin(kRules), std::end(kRules), [&](const Rule& each) {
    return each.descriptor == type && each.name == name;
  });
  require(rule != std::end(kRules) && values != nullptr && count > 0 && count <= rule->most);
  require(element == rule->element ||
          (element == CUDNN_TYPE_DOUBLE && rule->element == CUDNN_TYPE_FLOAT));
  const auto* bytes = static_cast<const std::byte*>(values);
  attributes[name].assign(bytes, bytes + static_cast<std::size_t>(count) * size_of(element));
  if (element != CUDNN_TYPE_BACKEND_DESCRIPTOR) return;
  for (const auto* other : all<const Descriptor*>(name)) {
    require(other != nullptr && other->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  }
}

void Descriptor::check_complete() const {
  for (const Rule& rule : kRules)
    require(rule.descriptor != type || !rule.required || has(rule.name));
}

}  // namespace gpusim
