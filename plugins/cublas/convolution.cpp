#include "plugins/cublas/convolution.hpp"

#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

class Convolution {
 public:
  Convolution(Builder& builder, const Node& node)
      : builder_(builder),
        node_(node),
        w_(builder.row_major(node.inputs[1])),
        y_(builder.allocate(node.output.type, node.output.shape)),
        kernel_(w_.shape.begin() + 2, w_.shape.end()),
        taps_(element_count(kernel_)),
        groups_(node.attributes.integer(STEPDOWN_ATTR_GROUPS)),
        images_(y_.shape[0]),
        inputs_(node.inputs[0].shape[1] / groups_),
        outputs_(y_.shape[1] / groups_),
        room_(columns_limit(builder) / y_.width()) {}

  View lower(Tail tail) {
    const Value* bias = node_.inputs.size() > 2 ? &node_.inputs[2] : nullptr;
    if (node_.op == STEPDOWN_OP_CONV_TRANSPOSE) {
      transposed();
    } else if (inputs_ == 1 && groups_ > 1) {
      depthwise(std::exchange(bias, nullptr), tail);
    } else if (is_pointwise(node_)) {
      multiply_columns(builder_.row_major(node_.inputs[0]), 0, images_, 0, y_.strides[1]);
    } else {
      through_columns();
    }
    return apply_tail(builder_, y_, tail, bias);
  }

 private:
  static View from(View view, Index elements) {
    view.offset += elements;
    return view;
  }

  void depthwise(const Value* bias, Tail& tail) {
    const View x = builder_.view(node_.inputs[0]);
    Views views{x, y_, w_};
    Window p = window_of(node_, kernel_, x, y_);
    p.weights.type = y_.type;
    p.multiplier = Divisor::of(outputs_);
    if (bias != nullptr) {
      p.bias.type = y_.type;
      views.push_back(builder_.row_major(*bias));
    }
    const ClipRange range = take_clip(tail);
    p.least = range.least;
    p.most = range.most;
    builder_.launch(for_type(Kernel::depthwise_f32, y_.type), p.count, p, views, bind_window);
  }

  // `columns` is [images, groups, inputs * taps, positions]. One call covers all the images of a
  // group or all the groups of an image, whichever makes fewer calls.
  void multiply_columns(const View& columns, Index image, Index images, Index first,
                        Index positions) {
    const Index depth = inputs_ * taps_;
    const Index plane = y_.strides[1];
    const std::array<Index, 3> per_group{outputs_ * depth, depth * positions, outputs_ * plane};
    const std::array<Index, 3> per_image{0, groups_ * per_group[1], groups_ * per_group[2]};
    const bool by_image = groups_ > images;
    const auto& batch = by_image ? per_group : per_image;
    const auto& call = by_image ? per_image : per_group;
    const Product product{y_.type,
                          outputs_,
                          positions,
                          depth,
                          by_image ? groups_ : images,
                          {depth, batch[0]},
                          {positions, batch[1]},
                          {plane, batch[2]}};
    for (Index i = 0; i < (by_image ? images : groups_); ++i) {
      builder_.multiply(product, from(w_, i * call[0]), from(columns, i * call[1]),
                        from(y_, image * per_image[2] + first + i * call[2]));
    }
  }

  void through_columns() {
    const View x = builder_.view(node_.inputs[0]);
    const Index plane = y_.strides[1];
    const Index height = x.shape[1] * taps_;
    // Whole images if one fits. Multiples of 8 keep the pieces aligned for tensor cores.
    const Index width = std::min(plane, std::max<Index>(room_ / height / 8 * 8, 1));
    const Index together =
        width < plane ? 1 : std::clamp<Index>(room_ / (height * plane), 1, images_);
    const View columns = builder_.allocate(y_.type, {together, height, width});
    Window p = window_of(node_, kernel_, x, y_);
    p.channels = Divisor::of(x.shape[1]);
    for (Index image = 0; image < images_; image += together) {
      const Index images = std::min(together, images_ - image);
      for (p.first = 0; p.first < plane; p.first += width) {
        p.positions = Divisor::of(std::min(width, plane - p.first));
        p.count = images * x.shape[1] * p.positions.value;
        builder_.launch(for_type(Kernel::im2col_f32, y_.type), p.count, p,
                        {from(x, image * x.strides[0]), columns}, bind_window);
        multiply_columns(columns, image, images, p.first, p.positions.value);
      }
    }
  }

  // Each input position gives [outputs, taps] terms, which col2im then sums. A piece is some whole
  // groups of an image, or some outputs of one group.
  void transposed() {
    const View x = builder_.row_major(node_.inputs[0]);
    const Index plane = x.strides[1];
    const Index fitting = std::max<Index>(room_ / (taps_ * plane), 1);
    const Index most_outputs = std::min(fitting, outputs_);
    const Index most_groups = std::clamp<Index>(fitting / outputs_, 1, groups_);
    const View terms = builder_.allocate(y_.type, {most_groups, most_outputs * taps_, plane});
    Window p = window_of(node_, kernel_, x, y_);
    for (Index image = 0; image < images_; ++image) {
      for (Index group = 0; group < groups_; group += most_groups) {
        for (Index output = 0; output < outputs_; output += most_outputs) {
          const Index groups = std::min(most_groups, groups_ - group);
          const Index outputs = std::min(most_outputs, outputs_ - output);
          const Index weights = inputs_ * outputs_ * taps_;
          builder_.multiply({y_.type,
                             outputs * taps_,
                             plane,
                             inputs_,
                             groups,
                             {outputs_ * taps_, weights, true},
                             {plane, inputs_ * plane},
                             {plane, outputs * taps_ * plane}},
                            from(w_, group * weights + output * taps_),
                            from(x, image * x.strides[0] + group * inputs_ * plane), terms);
          p.channels = Divisor::of(groups * outputs);
          p.count = groups * outputs * y_.strides[1];
          builder_.launch(for_type(Kernel::col2im_f32, y_.type), p.count, p,
                          {terms, from(y_, image * y_.strides[0] +
                                               (group * outputs_ + output) * y_.strides[1])},
                          bind_window);
        }
      }
    }
  }

  Builder& builder_;
  const Node& node_;
  View w_;
  View y_;
  Shape kernel_;
  Index taps_;
  Index groups_;
  Index images_;
  Index inputs_;   // Channels per group.
  Index outputs_;  // Likewise.
  Index room_;     // In elements.
};

}  // namespace

bool is_pointwise(const Node& node) {
  const Shape& weights = node.inputs[1].shape;
  const auto all_are = [&](stepdown_attribute_id id, Index value) {
    return node.attributes.list(id) == Shape(weights.size() - 2, value);
  };
  return element_count(std::span(weights).subspan(2)) == 1 && all_are(STEPDOWN_ATTR_STRIDES, 1) &&
         all_are(STEPDOWN_ATTR_PADS_BEFORE, 0) && all_are(STEPDOWN_ATTR_PADS_AFTER, 0);
}

// Small enough to stay in the cache of a large GPU.
Index columns_limit(const Builder& builder) {
  return static_cast<Index>(std::min<std::uint64_t>(builder.workspace_limit(), 64 << 20));
}

View lower_convolution(Builder& builder, const Node& node, Tail tail) {
  return Convolution(builder, node).lower(tail);
}

}  // namespace stepdown::cuda
