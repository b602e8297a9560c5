// Softmaxes and norms of rows that fit in registers, with the additions before a norm.

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

constexpr Index kMaxElementsPerLane = Index{ShortRows::kElementsPerLoad} * ShortRows::kMaxLoads;

// With `stores_sum`, x is replaced by its sum with the additions.
View launch_short_rows(Builder& builder, const Node& node, const View& x,
                       const Additions& additions = {}, bool stores_sum = false) {
  const Index length = x.shape.back();
  ShortRows p{.op = node.op,
              .count = x.count() / length,
              .length = static_cast<int>(length),
              .lanes = length <= kWarp * kMaxElementsPerLane ? kWarp : kThreads};
  enum Operand { kX, kY, kScale, kShift, kBias, kResidual, kSum, kCount };
  Views views(kCount);
  View y = builder.allocate(x.type, x.shape);
  views[kX] = x;
  views[kY] = y;
  if (node.op == STEPDOWN_OP_LAYER_NORM || node.op == STEPDOWN_OP_RMS_NORM) {
    p.epsilon = static_cast<float>(node.attributes.real(STEPDOWN_ATTR_EPSILON));
    views[kScale] = builder.row_major(node.inputs[1]);
  }
  if (node.op == STEPDOWN_OP_LAYER_NORM) views[kShift] = builder.row_major(node.inputs[2]);
  if (additions.bias != nullptr) views[kBias] = builder.row_major(*additions.bias);
  if (additions.residual != nullptr) views[kResidual] = builder.row_major(*additions.residual);
  if (stores_sum) views[kSum] = x;
  builder.launch(for_stored(Kernel::short_rows_f32, x.type), p.count * p.lanes, p, views,
                 [](ShortRows& bound, std::span<const Address> at) {
                   bound.x = at[kX];
                   bound.y = at[kY];
                   bound.scale = at[kScale];
                   bound.shift = at[kShift];
                   bound.bias = at[kBias];
                   bound.residual = at[kResidual];
                   bound.sum = at[kSum];
                 });
  return y;
}

bool fits_registers(Index length) {
  return length % ShortRows::kElementsPerLoad == 0 && length >= kWarp / 2 &&
         length <= kThreads * kMaxElementsPerLane;
}

bool has_short_rows(const View& x) {
  return has_vector_kernels(x.type) && x.is_row_major() && x.starts_on_a_vector() &&
         fits_registers(x.shape.back());
}

}  // namespace

std::optional<Reason> refuse_rms_norm(const Node& node) {
  if (fits_registers(node.output.shape.back())) return std::nullopt;
  return plugin::unsupported("rows of " + std::to_string(node.output.shape.back()),
                             "a multiple of 4, from 16 to 8192");
}

std::optional<View> lower_short_rows(Builder& builder, const Node& node) {
  if (node.op == STEPDOWN_OP_RMS_NORM)  // It has no other kernel.
    return launch_short_rows(builder, node, builder.row_major(node.inputs[0]));
  const View x = builder.view(node.inputs[0]);
  const bool is_along_rows =
      node.op == STEPDOWN_OP_LAYER_NORM || node.attributes.axis() + 1 == x.shape.size();
  if (!is_along_rows || !has_short_rows(x)) return std::nullopt;
  return launch_short_rows(builder, node, x);
}

std::optional<View> lower_sum_and_norm(Builder& builder, const View& x, Tail tail,
                                       const Norm& norm) {
  const std::optional<Additions> additions = additions_of(tail);
  if (!additions || !has_short_rows(x)) return std::nullopt;
  const bool stores_sum = !tail.empty() && !norm.is_only_reader;
  return launch_short_rows(builder, *norm.node, x, *additions, stores_sum);
}

}  // namespace stepdown::cuda
