// Attention, a head and a few queries at a time, so that the scores never leave the cache. A thread
// packs a head's keys and values once, and then for each few queries does a product, a softmax and
// a product. The operands are read where they lie, and the result is laid out for the transpose
// that follows. For a few queries, as in generating a token, nothing is packed.

#include <algorithm>

#include "common/strides.hpp"
#include "plugins/cpu/lowering/lowering.hpp"
#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::cpu {
namespace {

// A matrix for each head. The heads are all the axes before the last two, the batch included.
struct HeadMatrices {
  HeadMatrices() = default;
  HeadMatrices(const View& view, Operands& operands)
      : start(operands.add(view.place)),
        heads(view.shape().begin(), view.shape().end() - 2),
        strides(view.layout.strides),
        row_stride(strides[strides.size() - 2]),
        column_stride(strides.back()) {}

  // Null if the operand is absent.
  [[nodiscard]] float* row(Addresses at, Size head, Size index) const {
    return start(at, offset_at(head, heads, strides) + index * row_stride);
  }

  Operand<> start;
  Shape heads;
  Shape strides;
  Size row_stride = 0;
  Size column_stride = 0;
};

// A right factor, which is packed for each head in each run.
struct PackedFactor {
  PackedFactor(const VectorKernels& kernels, Size depth, Size columns)
      : panels(kernels, depth, columns), segments(segments_of({{0, depth}})) {}

  void read_from(HeadMatrices matrices) {
    source = std::move(matrices);
    term_offsets = offsets_of({{panels.depth, source.row_stride}});
  }

  void pack(Addresses at, Size head, float* packed) const {
    panels.pack(source.row(at, head, 0), term_offsets, source.column_stride, packed);
  }

  Panels panels;
  std::vector<Segment> segments;
  HeadMatrices source;
  Shape term_offsets;
};

class AttentionKernel {
 public:
  AttentionKernel(Compiler& compiler, const Attention& parts, const Shape& scores,
                  const View& result, Operands& operands)
      : kernels_(*compiler.kernels()),
        softmax_(compiler.functions().softmax),
        heads_(scores.begin(), scores.end() - 2),
        query_count_(scores[scores.size() - 2]),
        key_count_(scores.back()),
        keys_(kernels_, parts.queries->shape.back(), key_count_),
        values_(kernels_, key_count_, result.shape().back()),
        scale_(parts.scale),
        zeroes_nans_(parts.zeroes_nans),
        score_stride_(odd_cache_lines(key_count_)),
        tasks_per_head_(count_tasks_per_head(compiler.threads())) {
    queries_ = {dense_rows(compiler, *parts.queries, keys_.panels.depth), operands};
    HeadMatrices keys(for_each_head(compiler, *parts.keys), operands);
    if (parts.keys_by_rows) std::swap(keys.row_stride, keys.column_stride);
    keys_.read_from(std::move(keys));
    values_.read_from({for_each_head(compiler, *parts.values), operands});
    if (parts.mask != nullptr) mask_ = {dense_rows(compiler, *parts.mask, key_count_), operands};
    result_ = {result, operands};
    packs_ = query_count_ > kFewQueries || !can_read_in_place();
    workspaces_ = operands.add(compiler.scratch_floats(workspace_floats() * compiler.threads()));
  }

  void operator()(Addresses at) const {
    // With the packing and the softmax, it takes about twice as long as its products.
    const Size multiplies = (query_count_ / tasks_per_head_ + kPanelCostInRows) * packed_floats();
    const Size work_each = 2 * multiplies / kMultipliesPerWork;
    parallel_for(element_count(heads_) * tasks_per_head_, work_each,
                 [&](Size begin, Size end, int thread) {
                   const Workspace workspace = workspace_of(at, thread);
                   for (Size task = begin; task < end; ++task) {
                     const Size head = task / tasks_per_head_;
                     const Size part = task % tasks_per_head_;
                     const bool is_new_head = task == begin || part == 0;
                     if (is_new_head && packs_) {
                       keys_.pack(at, head, workspace.keys);
                       values_.pack(at, head, workspace.values);
                     }
                     Range queries = part_of(query_count_, part, tasks_per_head_);
                     while (queries.size() > 0) {
                       const Size count = even_piece(queries.size(), kAttentionQueries);
                       attend(at, head, queries.begin, count, workspace);
                       queries.begin += count;
                     }
                   }
                 });
  }

 private:
  // One thread's.
  struct Workspace {
    float* keys;
    float* values;
    float* scores;
  };

  [[nodiscard]] Size packed_floats() const {
    return keys_.panels.floats() + values_.panels.floats();
  }
  [[nodiscard]] Size workspace_floats() const {
    return packed_floats() + kAttentionQueries * score_stride_;
  }

  [[nodiscard]] Workspace workspace_of(Addresses at, int thread) const {
    float* start = workspaces_(at, thread * workspace_floats());
    return {
        .keys = start, .values = start + keys_.panels.floats(), .scores = start + packed_floats()};
  }

  // Each key and each value must be a run of whole vectors, and a short sum.
  [[nodiscard]] bool can_read_in_place() const {
    const Size lanes = kernels_.lanes;
    const Size depth = keys_.panels.depth;
    const Size columns = values_.panels.columns;
    const Size value_stride = values_.source.row_stride;
    return keys_.source.row_stride == 1 && depth % lanes == 0 && depth <= kMaxPassDepth &&
           values_.source.column_stride == 1 && columns % lanes == 0 && value_stride >= columns;
  }

  // A head's queries are split only if there are too few heads to give each thread two tasks.
  [[nodiscard]] Size count_tasks_per_head(int threads) const {
    if (threads == 1) return 1;
    return std::min(ceil_div(2 * threads, element_count(heads_)),
                    ceil_div(query_count_, kAttentionQueries));
  }

  [[nodiscard]] Shape with_heads(Size rows, Size columns) const {
    Shape shape = heads_;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  }

  View for_each_head(Compiler& compiler, const plugin::Value& value) const {
    const Shape& shape = value.shape;
    return compiler.view(value).broadcast(with_heads(shape[shape.size() - 2], shape.back()));
  }

  // Broadcast to a row for each query, of `columns` floats that lie side by side.
  View dense_rows(Compiler& compiler, const plugin::Value& value, Size columns) const {
    const Shape whole = with_heads(query_count_, columns);
    const View view = compiler.view(value);
    if (columns == 1 || view.broadcast(whole).layout.strides.back() == 1)
      return view.broadcast(whole);
    Shape copied = value.shape.empty() ? Shape{1} : value.shape;
    copied.back() = columns;
    return compiler.converted(view.broadcast(copied), Layout::row_major(copied)).broadcast(whole);
  }

  void attend(Addresses at, Size head, Size first_query, Size count,
              const Workspace& workspace) const {
    RowPointers<const float> left;
    RowPointers<float> out;
    const auto multiply = [&](const PackedFactor& right, const float* packed) {
      multiply_by_panels(kernels_, std::span(left).first(count), right.segments, right.panels,
                         packed, out.data());
    };

    point_at_rows(left, count, queries_.row(at, head, first_query), queries_.row_stride);
    point_at_rows(out, count, workspace.scores, score_stride_);
    if (packs_) {
      multiply(keys_, workspace.keys);
    } else {
      for (Size i = 0; i < count; ++i) score_in_place(at, head, left[i], out[i]);
    }

    const float* first_mask = mask_.row(at, head, first_query);
    for (Size i = 0; i < count; ++i) {
      float* scores = out[i];
      const float* mask = first_mask != nullptr ? first_mask + i * mask_.row_stride : nullptr;
      softmax_(scores, scores, key_count_, scale_, mask);
      // One NaN in a softmax's sum makes the whole row NaN.
      if (zeroes_nans_ && std::isnan(scores[0])) std::fill_n(scores, key_count_, 0.0F);
    }

    point_at_rows(left, count, workspace.scores, score_stride_);
    point_at_rows(out, count, result_.row(at, head, first_query), result_.row_stride);
    if (packs_) {
      multiply(values_, workspace.values);
    } else {
      for (Size i = 0; i < count; ++i) mix_in_place(at, head, left[i], out[i]);
    }
  }

  void score_in_place(Addresses at, Size head, const float* query, float* scores) const {
    kernels_.dot_rows(query, keys_.source.row(at, head, 0), keys_.source.column_stride, key_count_,
                      keys_.panels.depth, scores);
  }

  // The values are one panel, which is as wide as their rows lie apart.
  void mix_in_place(Addresses at, Size head, const float* weights, float* result) const {
    kernels_.multiply_row({.row = weights,
                           .depth = key_count_,
                           .panels = values_.source.row(at, head, 0),
                           .width = values_.source.row_stride,
                           .columns = values_.panels.columns,
                           .out = result});
  }

  const VectorKernels& kernels_;
  decltype(FunctionKernels::softmax) softmax_;
  Shape heads_;
  Size query_count_;
  Size key_count_;
  PackedFactor keys_;
  PackedFactor values_;
  float scale_;
  bool zeroes_nans_;
  bool packs_ = true;
  Size score_stride_;
  Size tasks_per_head_;
  HeadMatrices queries_;
  HeadMatrices mask_;
  HeadMatrices result_;
  Operand<> workspaces_;
};

}  // namespace

View lower_attention(Compiler& compiler, const Group& group, const Attention& parts) {
  // [batch, heads, queries, depth] is next transposed to [batch, queries, heads, depth].
  const Shape& shape = group.result().shape;
  strides::Order order = strides::row_major_order(shape.size());
  if (shape.size() == 4) std::swap(order[1], order[2]);
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::ordered(shape, order));

  Operands operands;
  AttentionKernel kernel(compiler, parts, group.head->output.shape, result, operands);
  compiler.add_kernel("attention", operands.places(), std::move(kernel));
  return result;
}

}  // namespace stepdown::cpu
