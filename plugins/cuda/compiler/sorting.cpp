// Sorting along one axis. Each element starts as a sorted run of its own, and each pass merges
// runs. No run need be longer than what is kept, so from that length on the lines shrink.

#include "plugins/cuda/compiler/detection.hpp"

namespace stepdown::cuda {
namespace {

View make_keys(Builder& builder, const View& x, const Sorting& sorting,
               const strides::Order& order) {
  const View dense = builder.dense(x, order);
  View keys = builder.allocate(STEPDOWN_UINT64, x.shape, order);
  const SortKeys p{.order = sorting.order,
                   .x = {nullptr, x.type},
                   .count = static_cast<int>(x.count()),
                   .check = sorting.check};
  builder.launch(Kernel::sort_keys, p.count, p, {dense, keys},
                 [](SortKeys& bound, std::span<const Address> at) {
                   bound.x.data = at[0];
                   bound.keys = reinterpret_cast<SortKey*>(at[1]);
                 });
  return keys;
}

void bind_merge(MergeRuns& p, std::span<const Address> at) {
  p.keys = reinterpret_cast<const SortKey*>(at[0]);
  p.positions = reinterpret_cast<const std::int32_t*>(at[1]);
  p.merged_keys = reinterpret_cast<SortKey*>(at[2]);
  p.merged_positions.data = at[3];
}

}  // namespace

strides::Order with_innermost(strides::Order order, std::size_t axis) {
  std::erase(order, axis);
  order.push_back(axis);
  return order;
}

Sorted sort_lines(Builder& builder, const View& x, const Sorting& sorting) {
  const strides::Order order = with_innermost(x.order(), sorting.axis);
  View keys = make_keys(builder, x, sorting, order);
  std::optional<View> positions;
  for (Index run = 1;;) {
    const Index length = keys.shape[sorting.axis];
    const Index group = MergeRuns::kWays * run;
    const Index merged_run = std::min(group, sorting.kept);
    const bool is_last = length <= group;
    Shape shape = keys.shape;
    shape[sorting.axis] = length / group * merged_run + std::min(length % group, merged_run);
    const Type position_type = is_last ? sorting.position_type : STEPDOWN_INT32;
    Sorted merged{builder.allocate(STEPDOWN_UINT64, shape, order),
                  builder.allocate(position_type, shape, order)};

    const MergeRuns p{.merged_positions = {nullptr, position_type},
                      .count = static_cast<int>(keys.count()),
                      .length = Divisor::of(length),
                      .run = Divisor::of(run),
                      .merged_length = static_cast<int>(shape[sorting.axis]),
                      .merged_run = static_cast<int>(merged_run)};
    builder.launch(Kernel::merge_runs, p.count, p, {keys, positions, merged.keys, merged.positions},
                   bind_merge);
    if (is_last) return merged;
    keys = merged.keys;
    positions = merged.positions;
    run = merged_run;
  }
}

}  // namespace stepdown::cuda
