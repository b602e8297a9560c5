// Attention, a head and a few queries at a time, so that the scores never leave the cache. The
// operands are read where they lie, and the result is laid out for the transpose that follows.

#include "common/strides.hpp"
#include "plugins/cpu/lowering/panels.hpp"

namespace stepdown::onednn::own {
namespace {

constexpr Size kQueries = 48;

// A matrix for each head, of which the heads are all the axes before its own two.
struct Matrices {
  Matrices() = default;
  Matrices(Places& places, const View& view)
      : start(places.add(view.place)), steps(view.layout.strides) {}

  [[nodiscard]] float* of(Data data, const Shape& heads, Size head) const {
    float* at = start(data);
    for (std::size_t axis = heads.size(); at != nullptr && axis-- > 0; head /= heads[axis])
      at += head % heads[axis] * steps[axis];
    return at;
  }
  [[nodiscard]] Size row_step() const { return steps.end()[-2]; }

  Places::Slot start;
  Shape steps;
};

class Heads {
 public:
  Heads(Compiler& compiler, const Attention& parts, const Shape& scores, Places& places,
        const View& result)
      : kernels_(*compiler.kernels()),
        heads_(scores.begin(), scores.end() - 2),
        queries_(scores.end()[-2]),
        keys_(kernels_, parts.queries->shape.back(), scores.back()),
        values_(kernels_, scores.back(), result.shape().back()),
        key_segments_(segments_of({{0, keys_.depth}})),
        value_segments_(segments_of({{0, values_.depth}})),
        scale_(parts.scale),
        zeroes_nans_(parts.zeroes_nans),
        line_(round_up(keys_.columns, 32) + 16),
        floats_each_(keys_.floats() + values_.floats() + kQueries * line_),
        parts_(std::min(
            ceil_div(compiler.threads() > 1 ? 2 * compiler.threads() : 1, element_count(heads_)),
            ceil_div(queries_, kQueries))) {
    const auto matrices = [&](const Value& value, Size rows, Size columns, bool by_rows) {
      Shape shape = heads_;
      shape.insert(shape.end(), {rows, columns});
      View view = compiler.strided(value);
      if (by_rows && columns > 1 && view.broadcast(shape).layout.strides.back() != 1) {
        Shape own = value.shape.empty() ? Shape{1} : value.shape;
        own.back() = columns;
        view = compiler.converted(view.broadcast(own), Layout::row_major(own));
      }
      return Matrices(places, view.broadcast(shape));
    };
    q_ = matrices(*parts.queries, queries_, keys_.depth, true);
    k_ = matrices(*parts.keys, parts.keys->shape.end()[-2], parts.keys->shape.back(), false);
    if (parts.keys_by_rows) std::swap(k_.steps.end()[-1], k_.steps.end()[-2]);
    v_ = matrices(*parts.values, values_.depth, values_.columns, false);
    if (parts.mask != nullptr) mask_ = matrices(*parts.mask, queries_, keys_.columns, true);
    y_ = Matrices(places, result);
    memory_ = places.add(compiler.floats(floats_each_ * compiler.threads()));
    for (Size k = 0; k < keys_.depth; ++k) key_offsets_.push_back(k * k_.row_step());
    for (Size k = 0; k < values_.depth; ++k) value_offsets_.push_back(k * v_.row_step());
  }

  void operator()(Data data, dnnl::stream& /*stream*/) const {
    parallel_for(
        element_count(heads_) * parts_, queries_ / parts_ * (keys_.floats() + values_.floats()) / 8,
        [&](Size begin, Size end, int thread) {
          float* keys = memory_(data) + thread * floats_each_;
          float* values = keys + keys_.floats();
          for (Size i = begin; i < end; ++i) {
            const Size head = i / parts_;
            if (i == begin || i % parts_ == 0) {
              keys_.pack(k_.of(data, heads_, head), k_.steps.back(), key_offsets_, keys);
              values_.pack(v_.of(data, heads_, head), v_.steps.back(), value_offsets_, values);
            }
            const Size last = queries_ * (i % parts_ + 1) / parts_;
            for (Size first = queries_ * (i % parts_) / parts_, count = 0; first < last;
                 first += count) {
              count = ceil_div(last - first, ceil_div(last - first, kQueries));
              attend(data, head, first, count, keys, values, values + values_.floats());
            }
          }
        });
  }

 private:
  void multiply(const Rows<const float>& rows, Size count,
                const std::vector<vector::Segment>& segments, const Panels& panels,
                const float* packed, const Rows<float>& outs) const {
    for (Size panel = 0; panel < panels.count(); ++panel) {
      const Size column = panel * panels.width;
      kernels_.multiply({std::span(rows).first(count), segments, packed + column * panels.depth,
                         panels.width, panels.columns_in(panel), outs.data(), column});
    }
  }

  void attend(Data data, Size head, Size first, Size count, const float* keys, const float* values,
              float* scores) const {
    Rows<const float> rows;
    Rows<float> outs;
    fill<const float>(rows, count, q_.of(data, heads_, head) + first * q_.row_step(),
                      q_.row_step());
    fill(outs, count, scores, line_);
    multiply(rows, count, key_segments_, keys_, keys, outs);
    const float* mask = mask_.of(data, heads_, head);
    for (Size i = 0; i < count; ++i) {
      kernels_.softmax(outs[i], outs[i], keys_.columns, scale_,
                       mask != nullptr ? mask + (first + i) * mask_.row_step() : nullptr);
      if (zeroes_nans_ && std::isnan(*outs[i])) std::fill_n(outs[i], keys_.columns, 0.0F);
    }
    fill<const float>(rows, count, scores, line_);
    fill(outs, count, y_.of(data, heads_, head) + first * y_.row_step(), y_.row_step());
    multiply(rows, count, value_segments_, values_, values, outs);
  }

  const vector::Kernels& kernels_;
  Shape heads_;
  Size queries_;
  Panels keys_;
  Panels values_;
  std::vector<vector::Segment> key_segments_;
  std::vector<vector::Segment> value_segments_;
  float scale_;
  bool zeroes_nans_;
  Size line_;  // Of scores.
  Size floats_each_;
  Size parts_;  // Of a head's queries, if there are too few heads for the threads.
  Matrices q_, k_, v_, mask_, y_;
  Places::Slot memory_;
  Shape key_offsets_;
  Shape value_offsets_;
};

}  // namespace

View attention(Compiler& compiler, const Group& group, const Attention& parts) {
  const Shape& shape = group.result().shape;
  strides::Order order = strides::row_major_order(shape.size());
  if (shape.size() == 4) std::swap(order[1], order[2]);
  View result = compiler.allocate(STEPDOWN_FLOAT32, Layout::ordered(shape, order));
  Places places;
  Heads kernel(compiler, parts, group.head->output.shape, places, result);
  compiler.add_kernel("attention", places.all, std::move(kernel));
  return result;
}

}  // namespace stepdown::onednn::own
