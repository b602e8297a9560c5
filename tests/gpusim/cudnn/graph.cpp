#include "tests/gpusim/cudnn/graph.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace gpusim {
namespace {

using Values = std::vector<double>;  // Row-major.

int width_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_BFLOAT16) return 2;
  require(type == CUDNN_DATA_HALF || type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_DOUBLE,
          CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE);
  return type == CUDNN_DATA_HALF ? 2 : (type == CUDNN_DATA_FLOAT ? 4 : 8);
}

// Steps to the next position in row-major order; false after the last.
bool advance(Integers& position, const Integers& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (++position[axis] < shape[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

// Calls body(number, offset) for each element of `tensor` broadcast to `shape`.
template <class Body>
void for_each_element(const Tensor& tensor, const Integers& shape, const Body& body) {
  const std::int64_t length = shape.back();
  const std::int64_t step = tensor.shape.back() == 1 ? 0 : tensor.strides.back();
  const Integers outer(shape.begin(), shape.end() - 1);
  Integers at(outer.size(), 0);
  std::size_t number = 0;
  do {
    std::int64_t start = 0;
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      if (tensor.shape[axis] > 1) start += at[axis] * tensor.strides[axis];
    }
    for (std::int64_t i = 0; i < length; ++i) body(number++, start + i * step);
  } while (advance(at, outer));
}

// For each output position and each tap, the input position, or -1 in the padding.
Integers sources(const Convolution& c) {
  const Integers outputs(c.y.shape.begin() + 2, c.y.shape.end());
  const Integers kernel(c.w.shape.begin() + 2, c.w.shape.end());
  Integers all;
  Integers output(outputs.size(), 0);
  do {
    Integers tap(kernel.size(), 0);
    do {
      std::int64_t source = 0;
      for (std::size_t axis = 0; axis < kernel.size() && source >= 0; ++axis) {
        const std::int64_t k = c.flips ? kernel[axis] - 1 - tap[axis] : tap[axis];
        const std::int64_t at =
            output[axis] * c.strides[axis] - c.pads[axis] + k * c.dilations[axis];
        source = at >= 0 && at < c.x.shape[2 + axis] ? source * c.x.shape[2 + axis] + at : -1;
      }
      all.push_back(source);
    } while (advance(tap, kernel));
  } while (advance(output, outputs));
  return all;
}

Values convolve(const Convolution& c, const Values& given, const Values& second) {
  const bool backward = c.written == Convolution::kX;
  const Integers from = sources(c);
  const std::int64_t depth = c.w.count() / c.w.shape[0];
  const std::int64_t taps = depth / c.w.shape[1];
  const std::int64_t positions = std::ssize(from) / taps;
  const std::int64_t plane = c.x.count() / (c.x.shape[0] * c.x.shape[1]);
  const std::int64_t filters = c.w.shape[0] / c.groups;
  Values result(static_cast<std::size_t>(c.result().count()), 0);
  Values patch(static_cast<std::size_t>(depth));
  Integers in_x(patch.size());  // Where each element of the patch lies, or -1.
  for (std::int64_t group = 0; group < c.x.shape[0] * c.groups; ++group) {
    for (std::int64_t position = 0; position < positions; ++position) {
      for (std::int64_t channel = 0; channel < c.w.shape[1]; ++channel) {
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          const std::int64_t source = from[position * taps + tap];
          in_x[channel * taps + tap] =
              source < 0 ? -1 : (group * c.w.shape[1] + channel) * plane + source;
        }
      }
      for (std::int64_t k = 0; k < depth; ++k)
        patch[k] = backward || in_x[k] < 0 ? 0 : given[in_x[k]];
      for (std::int64_t filter = 0; filter < filters; ++filter) {
        const std::int64_t in_w = (group % c.groups * filters + filter) * depth;
        const std::int64_t in_y = (group * filters + filter) * positions + position;
        if (c.written == Convolution::kY) result[in_y] = dot(patch.data(), &second[in_w], depth);
        for (std::int64_t k = 0; backward && k < depth; ++k)
          patch[k] += given[in_y] * second[in_w + k];
        for (std::int64_t k = 0; c.written == Convolution::kW && k < depth; ++k)
          result[in_w + k] += second[in_y] * patch[k];
      }
      for (std::int64_t k = 0; backward && k < depth; ++k) {
        if (in_x[k] >= 0) result[in_x[k]] += patch[k];
      }
    }
  }
  return result;
}

}  // namespace

Tensor::Tensor(const Descriptor& descriptor)
    : id(descriptor.one<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      shape(descriptor.all<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
      strides(descriptor.all<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES)),
      alignment(descriptor.one<std::int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      width(width_of(descriptor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE))),
      is_bfloat16(descriptor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) ==
                  CUDNN_DATA_BFLOAT16),
      is_virtual(descriptor.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
                 descriptor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0) {
  require(shape.size() == strides.size() && alignment > 0 && alignment % width == 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    require(shape[axis] > 0 && strides[axis] > 0);
}

std::int64_t Tensor::count() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::uint64_t Tensor::bytes() const {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return static_cast<std::uint64_t>((last + 1) * width);
}

#define EITHER(forward, data, filter)                               \
  (std::array{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward,   \
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##data,     \
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_##filter} \
       .at(written))

Convolution::Convolution(const Descriptor& operation)
    : written(
          operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
              ? kX
              : (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR
                     ? kW
                     : kY)),
      x(operation.child(EITHER(X, DX, X))),
      w(operation.child(EITHER(W, W, DW))),
      y(operation.child(EITHER(Y, DY, DY))) {
  const Descriptor& geometry = operation.child(EITHER(CONV_DESC, CONV_DESC, CONV_DESC));
  strides = geometry.all<std::int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  dilations = geometry.all<std::int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  pads = geometry.all<std::int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  flips =
      geometry.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION;
  const Integers after = geometry.all<std::int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  const auto axes = geometry.one<std::size_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  require(strides.size() == axes && dilations.size() == axes && pads.size() == axes &&
          after.size() == axes);
  require(x.shape.size() == axes + 2 && w.shape.size() == axes + 2 && y.shape.size() == axes + 2);
  require(axes == 2 || axes == 3, CUDNN_STATUS_NOT_SUPPORTED_SHAPE);
  groups = x.shape[1] / w.shape[1];
  require(x.shape[0] == y.shape[0] && x.shape[1] == groups * w.shape[1] &&
              y.shape[1] == w.shape[0] && w.shape[0] % groups == 0,
          CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    require(strides[axis] > 0 && dilations[axis] > 0 && pads[axis] >= 0 && after[axis] >= 0);
    const std::int64_t room = x.shape[2 + axis] + pads[axis] + after[axis] -
                              (w.shape[2 + axis] - 1) * dilations[axis] - 1;
    require(room >= 0 && y.shape[2 + axis] == room / strides[axis] + 1,
            CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH);
  }
  const int computed = width_of(geometry.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE));
  require(first().width == second().width && first().is_bfloat16 == second().is_bfloat16 &&
              computed == std::max(w.width, 4),
          CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE);
  for (const auto& [name, wanted] :
       {std::pair(EITHER(ALPHA, ALPHA, ALPHA), 1), std::pair(EITHER(BETA, BETA, BETA), 0)}) {
    std::vector<std::byte> factor = operation.attributes.at(name);
    require(std::ssize(factor) == computed);
    if (Elements{factor.data(), computed}.get(0) != wanted) violation("blending isn't simulated");
  }
}

Pointwise::Pointwise(const Descriptor& operation)
    : mode(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
               .one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE)),
      x(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)),
      y(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC)) {
  if (mode != CUDNN_POINTWISE_ADD && mode != CUDNN_POINTWISE_RELU_FWD)
    violation("this pointwise mode isn't simulated");
  require(operation.has(CUDNN_ATTR_OPERATION_POINTWISE_BDESC) == (mode == CUDNN_POINTWISE_ADD));
  require(x.shape == y.shape, CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH);
  const Descriptor& what = operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  keeps_nan =
      what.has(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION) &&
      what.one<cudnnNanPropagation_t>(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION) == CUDNN_PROPAGATE_NAN;
  if (mode != CUDNN_POINTWISE_ADD) return;
  const Integers& other = b.emplace(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)).shape;
  const auto broadcasts = [](std::int64_t from, std::int64_t to) {
    return from == to || from == 1;
  };
  require(std::equal(other.begin(), other.end(), y.shape.begin(), y.shape.end(), broadcasts),
          CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH);
}

Graph::Graph(const Descriptor& descriptor)
    : handle(*descriptor.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)),
      card(&services()->card(handle.context)),
      convolution(descriptor.child(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
  const auto operations = descriptor.all<const Descriptor*>(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  for (std::size_t i = 1; i < operations.size(); ++i) {
    Pointwise next(*operations[i]);
    require(next.x.id == result().id && next.x.is_virtual,
            CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN);
    tail.push_back(std::move(next));
  }
  std::set<std::int64_t> ids;
  for (const Tensor* each : tensors_in_memory())
    require(!each->is_virtual && ids.insert(each->id).second);
}

const Tensor& Graph::result() const { return tail.empty() ? convolution.result() : tail.back().y; }

std::vector<const Tensor*> Graph::tensors_in_memory() const {
  std::vector<const Tensor*> all{&result(), &convolution.first(), &convolution.second()};
  for (const Pointwise& each : tail) {
    if (each.b) all.push_back(&*each.b);
  }
  return all;
}

void Graph::run(const std::map<std::int64_t, void*>& addresses, bool rounded, bool garbled) const {
  const auto read = [&](const Tensor& tensor) {
    const Elements elements{addresses.at(tensor.id), tensor.width, tensor.is_bfloat16};
    Values values(static_cast<std::size_t>(tensor.count()));
    for_each_element(tensor, tensor.shape, [&](std::size_t i, std::int64_t offset) {
      values[i] = rounded ? to_tf32(elements.get(offset)) : elements.get(offset);
    });
    return values;
  };
  Values values = convolve(convolution, read(convolution.first()), read(convolution.second()));
  for (const Pointwise& each : tail) {
    if (!each.b) {
      for (double& value : values)
        value = value > 0 || (each.keeps_nan && std::isnan(value)) ? value : 0;
      continue;
    }
    const Elements other{addresses.at(each.b->id), each.b->width, each.b->is_bfloat16};
    for_each_element(*each.b, each.y.shape,
                     [&](std::size_t i, std::int64_t offset) { values[i] += other.get(offset); });
  }
  const Elements out{addresses.at(result().id), result().width, result().is_bfloat16};
  for_each_element(result(), result().shape, [&](std::size_t i, std::int64_t offset) {
    out.set(offset, garbled ? NAN : values[i]);
  });
}

}  // namespace gpusim
