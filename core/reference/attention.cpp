// Attention a query at a time, and the writing of a cache.

#include "common/attention.hpp"

#include <cstring>

#include "core/reference/kernel.hpp"

namespace stepdown::core::reference {
namespace {

using plugin::AttentionInputs;

// The keys or the values of one head: some rows of the past, and then the new ones.
class JoinedRows {
 public:
  JoinedRows(const Operand& fresh, const Operand& past, std::int64_t head, std::int64_t past_length)
      : fresh_(fresh),
        past_(past),
        past_length_(past_length),
        depth_(fresh.shape()[3]),
        first_fresh_(head * fresh.shape()[2]),
        first_past_(head * past.shape()[2]) {}

  double operator()(std::int64_t row, std::int64_t i) const {
    if (row < past_length_) return past_[(first_past_ + row) * depth_ + i];
    return fresh_[(first_fresh_ + row - past_length_) * depth_ + i];
  }

 private:
  Reader<double> fresh_, past_;
  std::int64_t past_length_, depth_, first_fresh_, first_past_;
};

// In place, and not yet divided by their sum. Returns that, which is NaN or 0 if the softmax is
// NaN.
double turn_into_weights(std::vector<double>& scores) {
  double peak = -HUGE_VAL;
  for (const double score : scores) peak = std::max(peak, score);
  double sum = 0;
  for (double& score : scores) {
    score = std::exp(score - peak);
    sum += score;
  }
  return sum;
}

}  // namespace

void attend(const Call& call) {
  using enum AttentionInputs::Position;
  const AttentionInputs given{call.inputs.size()};
  const auto options = plugin::AttentionOptions::of(call.attributes);
  const Operand& past_keys = call.inputs[given.has_past() ? kPastKeys : kKeys];
  const Operand& past_values = call.inputs[given.has_past() ? kPastValues : kValues];
  const Operand& mask = call.inputs.back();
  const Shape& shape = call.type.shape;
  const std::int64_t groups = call.inputs[kKeys].shape()[1];
  const std::int64_t depth = call.inputs[kKeys].shape()[3];
  const Reader<double> queries(call.inputs[kQueries]);
  const Reader<double> mask_values(mask);
  const Writer<double> y(call);

  const Shape rows{shape[0], shape[1], shape[2]};
  const Shape mask_strides = given.has_mask() ? broadcast_to(mask.shape(), 4) : Shape(4, 0);
  for_each_position(rows, std::array{mask_strides}, [&](std::int64_t row, const auto& in_mask) {
    const std::int64_t item = row / (shape[1] * shape[2]);
    const std::int64_t key_head = row / shape[2] / (shape[1] / groups);
    const std::int64_t length =
        given.has_past() ? Reader<std::int64_t>(call.inputs[kLengths])[item] : 0;
    const std::int64_t past = std::clamp<std::int64_t>(length, 0, past_keys.shape()[2]);
    const JoinedRows keys(call.inputs[kKeys], past_keys, key_head, past);
    const JoinedRows values(call.inputs[kValues], past_values, key_head, past);
    const std::int64_t count = past + call.inputs[kKeys].shape()[2];
    const auto [begin, end] = options.keys_seen(row % shape[2], shape[2], count,
                                                given.has_mask() ? mask.shape()[3] : count);

    std::vector<double> weights;
    for (std::int64_t key = begin; key < end; ++key) {
      double score = 0;
      for (std::int64_t i = 0; i < depth; ++i) score += queries[row * depth + i] * keys(key, i);
      score *= options.scale;
      if (options.soft_cap != 0) score = options.soft_cap * std::tanh(score / options.soft_cap);
      weights.push_back(score + (given.has_mask() ? mask_values[in_mask[0] + key] : 0));
    }
    const double total = turn_into_weights(weights);
    const bool is_zeroed = options.zero_nans && !(total > 0);
    for (std::int64_t i = 0; i < shape[3]; ++i) {
      double sum = 0;
      for (std::int64_t key = begin; key < end; ++key) sum += weights[key - begin] * values(key, i);
      y.set(row * shape[3] + i, is_zeroed ? 0 : sum / total);
    }
  });
}

void write_rows(const Call& call) {
  const Operand& past = call.inputs[0];
  const Operand& rows = call.inputs[1];
  const Reader<std::int64_t> starts(call.inputs[2]);
  const Shape& shape = call.type.shape;
  const std::size_t row_bytes = shape[3] * type_info(call.type.type).bytes;
  for (std::int64_t head = 0; head < shape[0] * shape[1]; ++head) {
    for (std::int64_t row = 0; row < shape[2]; ++row) {
      std::byte* to = call.output + (head * shape[2] + row) * row_bytes;
      const std::int64_t fresh = row - starts[head / shape[1]];
      if (fresh >= 0 && fresh < rows.shape()[2]) {
        std::memcpy(to, rows.data + (head * rows.shape()[2] + fresh) * row_bytes, row_bytes);
      } else if (row < past.shape()[2]) {
        std::memcpy(to, past.data + (head * past.shape()[2] + row) * row_bytes, row_bytes);
      } else {
        std::memset(to, 0, row_bytes);
      }
    }
  }
}

}  // namespace stepdown::core::reference
