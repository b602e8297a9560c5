// Attention for a few queries, as in generating a token. Nothing is packed or copied. A task takes
// a span of one group's keys for all its queries, and leaves for each a weighted sum of values,
// with the peak and the total of its weights. Those are then merged. The spans don't depend on the
// number of threads, and so the result doesn't.

#include <cmath>

#include "plugins/cpu/kernels/tuning.hpp"
#include "plugins/cpu/lowering/attention.hpp"

namespace stepdown::cpu {
namespace {

class InPlaceKernel {
 public:
  InPlaceKernel(Compiler& compiler, const Attention& attention, Operands& operands)
      : in_(attention),
        kernels_(compiler.kernels()->attention),
        rows_(in_.heads_per_group * in_.queries.rows()),
        depth_(in_.values.columns()),
        new_spans_(ceil_div(in_.keys.rows(), kAttentionKeys)),
        most_spans_(ceil_div(in_.past_keys.rows(), kAttentionKeys) + new_spans_) {
    const Size partials = in_.groups * most_spans_ * rows_;
    sums_ = operands.add(compiler.scratch_floats(partials * depth_));
    softmaxes_ = operands.add<PartialSoftmax>(compiler.scratch(partials * sizeof(PartialSoftmax)));
  }

  void operator()(Addresses at) const {
    Size longest = 0;
    for (Size group = 0; group < in_.groups; ++group)
      longest = std::max(longest, in_.past_length(at, group));
    const Size spans = ceil_div(longest, kAttentionKeys) + new_spans_;
    const Size floats_read = (longest + in_.keys.rows()) * (in_.keys.columns() + depth_);
    parallel_for(in_.groups * spans, kWorkPerFloatRead * floats_read / spans,
                 [&](Size begin, Size end) {
                   for (Size task = begin; task < end; ++task)
                     attend(at, task / spans, task % spans);
                 });
    parallel_for(in_.groups * rows_, spans * depth_, [&](Size begin, Size end) {
      for (Size row = begin; row < end; ++row) merge(at, row / rows_, row % rows_, spans);
    });
  }

 private:
  // Some of a group's keys, which are all of the past or all new.
  struct Span {
    Range numbers{};
    StoredRows keys{}, values{};
  };

  // Only the part that some query sees. It is empty past the last.
  [[nodiscard]] Span span_of(Addresses at, Size group, Size index) const {
    const Size past = in_.past_length(at, group);
    const Size past_spans = ceil_div(past, kAttentionKeys);
    const bool is_new = index >= past_spans;
    const Size first = is_new ? past : 0;
    const Size count = is_new ? in_.keys.rows() : past;
    const Size start = first + (is_new ? index - past_spans : index) * kAttentionKeys;
    const Size begin = std::max(start, in_.keys_seen(0, past).begin);
    const Size end = std::min(
        {start + kAttentionKeys, first + count, in_.keys_seen(in_.queries.rows() - 1, past).end});
    if (begin >= end) return {};
    const Range rows{begin - first, end - first};
    return {{begin, end},
            (is_new ? in_.keys : in_.past_keys).stored(at, group, count).part(rows),
            (is_new ? in_.values : in_.past_values).stored(at, group, count).part(rows)};
  }

  // A group's rows are its heads' queries, head by head.
  [[nodiscard]] Size head_of(Size group, Size row) const {
    return group * in_.heads_per_group + row / in_.queries.rows();
  }
  [[nodiscard]] Size query_of(Size row) const { return row % in_.queries.rows(); }
  [[nodiscard]] Size partial(Size group, Size span, Size row) const {
    return (group * most_spans_ + span) * rows_ + row;
  }

  void attend(Addresses at, Size group, Size index) const {
    const Span span = span_of(at, group, index);
    if (span.numbers.size() == 0) {
      std::fill_n(softmaxes_(at, partial(group, index, 0)), rows_, PartialSoftmax{-INFINITY, 0});
      std::fill_n(sums_(at, partial(group, index, 0) * depth_), rows_ * depth_, 0.0F);
      return;
    }
    const StoredRows next_keys = span_of(at, group, index + 1).keys;
    for (Size first = 0, count = 0; first < rows_; first += count) {
      count = even_piece(rows_ - first, kQueriesAtOnce);
      std::array<const float*, kQueriesAtOnce> queries{};
      std::array<float*, kQueriesAtOnce> sums{};
      for (Size i = 0; i < count; ++i) {
        queries[i] = in_.queries.row(at, head_of(group, first + i), query_of(first + i));
        sums[i] = sums_(at, partial(group, index, first + i) * depth_);
      }
      alignas(kCacheLineBytes) float scores[kQueriesAtOnce][kAttentionKeys];
      kernels_.score(queries.data(), count, span.keys, first == 0 ? span.values : StoredRows(),
                     scores[0], kAttentionKeys);
      for (Size i = 0; i < count; ++i) {
        *softmaxes_(at, partial(group, index, first + i)) =
            turn_into_weights(at, group, first + i, span.numbers, scores[i]);
      }
      kernels_.mix(scores[0], kAttentionKeys, count, span.values,
                   first == 0 ? next_keys : StoredRows(), sums.data());
    }
  }

  PartialSoftmax turn_into_weights(Addresses at, Size group, Size row, Range keys,
                                   float* scores) const {
    const Range seen = in_.keys_seen(query_of(row), in_.past_length(at, group));
    const Size begin = std::clamp(seen.begin, keys.begin, keys.end) - keys.begin;
    const Size end = std::clamp(seen.end, keys.begin, keys.end) - keys.begin;
    std::fill(scores, scores + begin, 0.0F);
    std::fill(scores + end, scores + keys.size(), 0.0F);
    const float* mask = in_.mask.row(at, head_of(group, row), query_of(row));
    const float scale = in_.cap(scores + begin, end - begin);
    return kernels_.exponentiate(scores + begin, end - begin, scale,
                                 mask != nullptr ? mask + keys.begin + begin : nullptr);
  }

  // The total is NaN for a query that sees nothing.
  void merge(Addresses at, Size group, Size row, Size spans) const {
    const auto softmax = [&](Size span) { return *softmaxes_(at, partial(group, span, row)); };
    float peak = -INFINITY;
    for (Size span = 0; span < spans; ++span) peak = std::max(peak, softmax(span).peak);
    float* result = in_.result.row(at, head_of(group, row), query_of(row));
    std::fill_n(result, depth_, 0.0F);
    float total = 0;
    for (Size span = 0; span < spans; ++span) {
      const float factor = std::exp(softmax(span).peak - peak);
      const float* sum = sums_(at, partial(group, span, row) * depth_);
      total += factor * softmax(span).total;
      for (Size i = 0; i < depth_; ++i) result[i] += factor * sum[i];
    }
    if (in_.options.zero_nans && std::isnan(total)) {
      std::fill_n(result, depth_, 0.0F);
      return;
    }
    for (Size i = 0; i < depth_; ++i) result[i] /= total;
  }

  Attention in_;
  AttentionKernels kernels_;
  Size rows_;  // Of one group.
  Size depth_;
  Size new_spans_;
  Size most_spans_;
  Operand<> sums_;
  Operand<PartialSoftmax> softmaxes_;
};

}  // namespace

bool has_rows_of_vectors(const Attention& attention, const VectorKernels& kernels) {
  const auto fits = [&](const HeadMatrices& rows) {
    return rows.column_stride() == 1 && rows.columns() % kernels.lanes == 0;
  };
  return fits(attention.keys) && fits(attention.values);
}

Kernel attend_in_place(Compiler& compiler, const Attention& attention, Operands& operands) {
  return InPlaceKernel(compiler, attention, operands);
}

}  // namespace stepdown::cpu
