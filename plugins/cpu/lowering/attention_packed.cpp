// Attention for many queries. A thread packs a group's keys and values once, and then for each few
// queries does a product, a softmax and a product. It passes over the keys that none of those sees,
// which for a prompt is half of them.

#include <cmath>

#include "plugins/cpu/lowering/attention.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {
namespace {

class PackedKernel {
 public:
  PackedKernel(Compiler& compiler, const Attention& attention, Operands& operands)
      : in_(attention),
        kernels_(*compiler.kernels()),
        softmax_(compiler.functions().softmax),
        depth_(in_.keys.columns()),
        value_depth_(in_.values.columns()),
        chunk_(even_piece(in_.queries.rows(), kAttentionQueries)),
        chunks_per_head_(ceil_div(in_.queries.rows(), chunk_)),
        tasks_per_group_(count_tasks_per_group(compiler.threads())),
        score_stride_(odd_cache_lines(in_.most_keys())),
        key_floats_(depth_ * most_padded_keys()),
        value_floats_(Panels(kernels_, in_.most_keys(), value_depth_).floats()),
        joined_floats_(has_past() ? in_.most_keys() * std::max(depth_, value_depth_) : 0),
        key_terms_(offsets_of({{depth_, has_past() ? 1 : in_.keys.column_stride()}})),
        value_terms_(
            offsets_of({{in_.most_keys(), has_past() ? value_depth_ : in_.values.row_stride()}})),
        key_segments_(segments_of({{0, depth_}})),
        workspaces_(
            operands.add(compiler.scratch_floats(workspace_floats() * compiler.threads()))) {}

  void operator()(Addresses at) const {
    // With the packing and the softmax, it takes about twice as long as its products.
    const Size rows = in_.heads_per_group * in_.queries.rows() / tasks_per_group_;
    const Size multiplies = (rows + kPanelCostInRows) * (key_floats_ + value_floats_);
    parallel_for(in_.groups * tasks_per_group_, 2 * multiplies / kMultipliesPerWork,
                 [&](Size begin, Size end, int thread) {
                   const Workspace workspace = workspace_of(at, thread);
                   for (Size task = begin; task < end; ++task) {
                     const Size part = task % tasks_per_group_;
                     if (task == begin || part == 0) pack(at, task / tasks_per_group_, workspace);
                     attend_part(at, task / tasks_per_group_, part, workspace);
                   }
                 });
  }

 private:
  // One thread's.
  struct Workspace {
    float* keys;
    float* values;
    float* scores;
    float* joined;  // The past's rows and the new ones, on their way to being packed.
  };

  [[nodiscard]] bool has_past() const { return in_.lengths.is_present(); }
  [[nodiscard]] Size most_padded_keys() const {
    return round_up(in_.most_keys(), kernels_.max_panel_width);
  }
  [[nodiscard]] Size workspace_floats() const {
    return key_floats_ + value_floats_ + kAttentionQueries * score_stride_ +
           round_up(joined_floats_, kCacheLineFloats);
  }

  [[nodiscard]] Workspace workspace_of(Addresses at, int thread) const {
    float* keys = workspaces_(at, thread * workspace_floats());
    float* scores = keys + key_floats_ + value_floats_;
    return {keys, keys + key_floats_, scores, scores + kAttentionQueries * score_stride_};
  }

  // A group's queries are split only if there are too few groups to give each thread two tasks.
  [[nodiscard]] Size count_tasks_per_group(int threads) const {
    if (threads == 1) return 1;
    return std::min(ceil_div(2 * threads, in_.groups), in_.heads_per_group * chunks_per_head_);
  }

  [[nodiscard]] Panels key_panels(Size past) const {
    return {kernels_, depth_, past + in_.keys.rows()};
  }
  [[nodiscard]] Panels value_panels(Size past) const {
    return {kernels_, past + in_.keys.rows(), value_depth_};
  }

  void pack(Addresses at, Size group, const Workspace& workspace) const {
    const Size past = in_.past_length(at, group);
    const auto all_rows = [&](const HeadMatrices& old_rows, const HeadMatrices& new_rows) {
      if (!has_past()) return new_rows.row(at, group, 0);
      kernels_.attention.copy(old_rows.stored(at, group, past), workspace.joined);
      kernels_.attention.copy(new_rows.stored(at, group, new_rows.rows()),
                              workspace.joined + past * new_rows.columns());
      return workspace.joined;
    };
    key_panels(past).pack(all_rows(in_.past_keys, in_.keys), key_terms_,
                          has_past() ? depth_ : in_.keys.row_stride(), workspace.keys);
    value_panels(past).pack(all_rows(in_.past_values, in_.values),
                            std::span(value_terms_).first(past + in_.keys.rows()),
                            has_past() ? 1 : in_.values.column_stride(), workspace.values);
  }

  // Every nth chunk, since the later queries of a prompt see more keys.
  void attend_part(Addresses at, Size group, Size part, const Workspace& workspace) const {
    const Size past = in_.past_length(at, group);
    for (Size i = part; i < in_.heads_per_group * chunks_per_head_; i += tasks_per_group_) {
      const Size head = group * in_.heads_per_group + i / chunks_per_head_;
      const Size first = i % chunks_per_head_ * chunk_;
      attend(at, head, {first, std::min(first + chunk_, in_.queries.rows())}, past, workspace);
    }
  }

  void attend(Addresses at, Size head, Range queries, Size past, const Workspace& workspace) const {
    const Range keys{in_.keys_seen(queries.begin, past).begin,
                     in_.keys_seen(queries.end - 1, past).end};
    if (keys.size() > 0) {
      score(at, head, queries, keys, past, workspace);
      for (Size query = queries.begin; query < queries.end; ++query) {
        float* scores = workspace.scores + (query - queries.begin) * score_stride_;
        turn_into_weights(scores, keys, in_.keys_seen(query, past), in_.mask.row(at, head, query));
      }
      mix(at, head, queries, keys, past, workspace);
    }
    for (Size query = queries.begin; query < queries.end; ++query) {
      if (in_.keys_seen(query, past).size() > 0) continue;
      std::fill_n(in_.result.row(at, head, query), value_depth_, in_.options.zero_nans ? 0 : NAN);
    }
  }

  void score(Addresses at, Size head, Range queries, Range keys, Size past,
             const Workspace& workspace) const {
    RowPointers<const float> left;
    RowPointers<float> out;
    point_at_rows(left, queries.size(), in_.queries.row(at, head, queries.begin),
                  in_.queries.row_stride());
    point_at_rows(out, queries.size(), workspace.scores, score_stride_);
    const Panels panels = key_panels(past);
    for (Size panel = keys.begin / panels.width; panels.first_column(panel) < keys.end; ++panel) {
      kernels_.multiply({.rows = std::span(left).first(queries.size()),
                         .segments = key_segments_,
                         .panel = workspace.keys + panels.offset(panel),
                         .width = panels.width,
                         .columns = panels.columns_in(panel),
                         .out = out.data(),
                         .first_column = panels.first_column(panel)});
    }
  }

  // Those of the chunk's `keys` that this query doesn't see get 0.
  void turn_into_weights(float* scores, Range keys, Range seen, const float* mask) const {
    float* first = scores + seen.begin;
    if (seen.size() > 0) {
      const float scale = in_.cap(first, seen.size());
      softmax_(first, first, seen.size(), scale, mask != nullptr ? mask + seen.begin : nullptr);
      // One NaN in a softmax's sum makes the whole row NaN.
      if (in_.options.zero_nans && std::isnan(*first)) seen.end = seen.begin;
    }
    std::fill(scores + keys.begin, first, 0.0F);
    std::fill(scores + seen.end, scores + keys.end, 0.0F);
  }

  void mix(Addresses at, Size head, Range queries, Range keys, Size past,
           const Workspace& workspace) const {
    RowPointers<const float> left;
    RowPointers<float> out;
    point_at_rows(left, queries.size(), workspace.scores, score_stride_);
    point_at_rows(out, queries.size(), in_.result.row(at, head, queries.begin),
                  in_.result.row_stride());
    const Panels panels = value_panels(past);
    multiply_by_panels(kernels_, std::span(left).first(queries.size()),
                       segments_of({{keys.begin, keys.size()}}), panels,
                       workspace.values + keys.begin * panels.width, out.data());
  }

  Attention in_;
  const VectorKernels& kernels_;
  decltype(FunctionKernels::softmax) softmax_;
  Size depth_;
  Size value_depth_;
  Size chunk_;  // The queries whose scores are held at once.
  Size chunks_per_head_;
  Size tasks_per_group_;
  Size score_stride_;
  Size key_floats_;
  Size value_floats_;
  Size joined_floats_;
  Shape key_terms_;
  Shape value_terms_;
  std::vector<Segment> key_segments_;
  Operand<> workspaces_;
};

}  // namespace

Kernel attend_packed(Compiler& compiler, const Attention& attention, Operands& operands) {
  return PackedKernel(compiler, attention, operands);
}

}  // namespace stepdown::cpu
