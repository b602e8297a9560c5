// y[pixels, outputs] = patches[pixels, taps * inputs] * weights'. The result has its channels last,
// so a pointwise layer after it is one product over the whole batch, with no copy, and cuBLASLt can
// add the bias. Other layers copy their patches to scratch memory, a band of pixels at a time.

#include "plugins/cublas/channels_last.hpp"

#include "plugins/cublas/convolution.hpp"
#include "plugins/cuda/compiler/lowering.hpp"

namespace stepdown::cuda {
namespace {

class ChannelsLast {
 public:
  ChannelsLast(Builder& builder, const Node& node)
      : builder_(builder),
        node_(node),
        order_(strides::channels_last_order(4)),
        weights_(builder.dense(node.inputs[1], order_)),
        y_(builder.allocate(node.output.type, node.output.shape, order_)),
        outputs_(y_.shape[1]),
        pixels_(y_.count() / outputs_),
        depth_(weights_.count() / outputs_),
        band_(is_pointwise(node) ? pixels_ : std::min(pixels_, rows_that_fit())),
        patches_(is_pointwise(node) ? builder.dense(node.inputs[0], order_)
                                    : builder.allocate(y_.type, {band_, depth_})) {}

  View lower(Tail tail, bool fuses_relu) {
    const Value* bias = node_.inputs.size() > 2 ? &node_.inputs[2] : nullptr;
    std::optional<Epilogue> epilogue = epilogue_for(bias, tail, fuses_relu);
    for (Index first = 0; epilogue && first < pixels_; first += band_) {
      if (!builder_.can_fuse(product_at(first), patches_, weights_, from_pixel(y_, first),
                             from_pixel(*epilogue, first)))
        epilogue.reset();
    }

    for (Index first = 0; first < pixels_; first += band_) {
      if (!is_pointwise(node_)) copy_patches(first);
      const View sums = from_pixel(y_, first);
      if (epilogue) {
        builder_.multiply(product_at(first), patches_, weights_, sums,
                          from_pixel(*epilogue, first));
      } else {
        builder_.multiply(product_at(first), patches_, weights_, sums);
      }
    }
    return epilogue ? y_ : apply_tail(builder_, y_, tail, bias);
  }

 private:
  // Multiples of 8 keep the bands aligned for tensor cores.
  [[nodiscard]] Index rows_that_fit() const {
    const Index room = columns_limit(builder_) / y_.width();
    return std::max<Index>(room / depth_ / 8 * 8, 1);
  }

  // Nothing unless it would leave no pass over the result.
  std::optional<Epilogue> epilogue_for(const Value* bias, Tail tail, bool fuses_relu) {
    if (bias == nullptr && tail.empty()) return std::nullopt;
    const auto next_is = [&](plugin::Op op) {
      return !tail.empty() && tail.front().node->op == op;
    };
    Epilogue epilogue;
    if (next_is(STEPDOWN_OP_ADD)) {
      epilogue.residual = as_residual(builder_, tail.front().other(), y_);
      if (!epilogue.residual) return std::nullopt;
      tail = tail.subspan(1);
    }
    epilogue.relu = fuses_relu && next_is(STEPDOWN_OP_RELU);
    if (tail.size() > (epilogue.relu ? 1U : 0U)) return std::nullopt;
    if (bias != nullptr) epilogue.bias = builder_.row_major(*bias);
    return epilogue;
  }

  [[nodiscard]] Product product_at(Index first) const {
    return {.type = y_.type,
            .rows = std::min(band_, pixels_ - first),
            .columns = outputs_,
            .depth = depth_,
            .a = {depth_},
            .b = {depth_, 0, /*transposed=*/true},
            .c = {outputs_}};
  }

  [[nodiscard]] View from_pixel(View view, Index first) const {
    view.offset += first * outputs_;
    return view;
  }

  [[nodiscard]] Epilogue from_pixel(Epilogue epilogue, Index first) const {
    if (epilogue.residual) epilogue.residual = from_pixel(*epilogue.residual, first);
    return epilogue;
  }

  void copy_patches(Index first) {
    const View x = builder_.view(node_.inputs[0]);
    const bool in_vectors = x.has_vectors_along(1);
    const Index unit = in_vectors ? x.vector_length() : 1;
    Patches p{.window = plane_geometry(node_, x, y_, 1),
              .kernel = {Divisor::of(weights_.shape[2]), Divisor::of(weights_.shape[3])},
              .first_row = static_cast<int>(first)};
    p.window.count = static_cast<int>(product_at(first).rows * depth_ / unit);
    p.window.channel_groups = Divisor::of(x.shape[1] / unit);
    for (const int axis : {0, 2, 3}) p.window.x_strides[axis] /= static_cast<int>(unit);

    Kernel kernel = x.width() == 2 ? Kernel::patches_2 : Kernel::patches_4;
    if (in_vectors) kernel = Kernel::patches_16;
    builder_.launch(kernel, p.window.count, p, {x, patches_},
                    [](Patches& bound, std::span<const Address> at) {
                      bound.window.x = at[0];
                      bound.window.y = at[1];
                    });
  }

  Builder& builder_;
  const Node& node_;
  strides::Order order_;
  View weights_;  // As [outputs, taps * inputs].
  View y_;
  Index outputs_;
  Index pixels_;  // Of the whole batch.
  Index depth_;
  Index band_;    // The pixels of one product.
  View patches_;  // Of one band.
};

}  // namespace

std::optional<View> lower_channels_last(Builder& builder, const Node& node, Tail tail,
                                        bool fuses_relu) {
  if (node.op != STEPDOWN_OP_CONV || node.attributes.integer(STEPDOWN_ATTR_GROUPS) != 1 ||
      node.inputs[1].count() > kMaxSmallIndex ||
      !has_plane_geometry(node, builder.view(node.inputs[0])))
    return std::nullopt;
  return ChannelsLast(builder, node).lower(tail, fuses_relu);
}

}  // namespace stepdown::cuda
