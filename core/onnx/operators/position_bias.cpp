// ONNX Runtime's op for T5's bias of attention, by the distance from a query to a key.

#include <cmath>

#include "core/base/errors.hpp"
#include "core/onnx/operators.hpp"

namespace stepdown::core::onnx {
namespace {

// T5's bucket for a key that comes `offset` places after its query. Near keys have a bucket each,
// and the others share buckets that widen logarithmically up to `max_distance`. Later keys have the
// upper half of the buckets, or count as the query's own place if attention looks only back.
Size position_bucket(Size offset, Size buckets, Size max_distance, bool is_bidirectional) {
  const Size each_way = is_bidirectional ? buckets / 2 : buckets;
  const Size first = is_bidirectional && offset > 0 ? each_way : 0;
  const Size distance = is_bidirectional ? std::abs(offset) : std::max<Size>(-offset, 0);
  const Size exact = each_way / 2;
  if (distance < exact) return first + distance;

  // In float32, as the models were trained: some distances lie right on a bucket's edge.
  const auto log_ratio = [&](Size x) {
    return std::log(static_cast<float>(x) / static_cast<float>(exact));
  };
  const float share = log_ratio(distance) / log_ratio(max_distance);
  const auto further = static_cast<Size>(share * static_cast<float>(each_way - exact));
  return first + std::min(exact + further, each_way - 1);
}

Results relative_position_bias(const Context& in) {
  const Value table = in[0];  // Its shape says [buckets, heads], but it is stored head by head.
  const Size queries = within(in.one_integer(in[1]), 0, kMaxElements, "query_length");
  const Size keys = within(in.one_integer(in[2]), 0, kMaxElements, "key_length");

  constexpr Size kMaxDistance = 1 << 16;
  require_rank(table, 2, 2);
  const bool is_bidirectional = in.flag("is_bidirectional");
  const Size buckets = within(table.shape()[0], 4, kMaxDistance, "count of buckets");
  const Size heads = table.shape()[1];
  const Size exact = buckets / (is_bidirectional ? 4 : 2);
  const Size reach = within(in.integer("max_distance"), exact + 1, kMaxDistance, "max_distance");

  Builder& builder = in.builder();
  Shape bucket_of_offset;
  for (Size offset = -reach; offset <= reach; ++offset)
    bucket_of_offset.push_back(position_bucket(offset, buckets, reach, is_bidirectional));
  const Value bias_of_offset = gather(reshape(table, {heads, buckets}),
                                      builder.integers({2 * reach + 1}, bucket_of_offset), 1);
  const Value offsets = iota(builder, keys) - iota(builder, queries, 1);
  const Value from_zero =
      apply(STEPDOWN_OP_MAX, offsets + integer(builder, reach), integer(builder, 0));
  const Value places = apply(STEPDOWN_OP_MIN, from_zero, integer(builder, 2 * reach));
  return {unsqueezed(gather(bias_of_offset, places, 1), 0)};
}

constexpr Operator kPositionBiasOperators[] = {
    {"com.microsoft.RelativePositionBias", 3, 3, "is_bidirectional max_distance",
     relative_position_bias},
};

}  // namespace

std::span<const Operator> position_bias_operators() { return kPositionBiasOperators; }

}  // namespace stepdown::core::onnx
