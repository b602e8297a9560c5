// The gradient of a convolution's weights.
//
// Every image adds to every weight. So a piece that takes some of the images needs sums of its own,
// which are added up afterwards. A piece that takes some of the output channels needs none, but a
// dense copy of those channels' gradient. The cut follows what is cheaper.

#include <algorithm>

#include "plugins/cpu/lowering/operands.hpp"
#include "plugins/onednn/lowering.hpp"
#include "plugins/onednn/pieces.hpp"

namespace stepdown::onednn {
namespace {

// oneDNN's kernels work on up to this many output channels at once.
constexpr Size kChannelsPerBlock = 64;

std::vector<cpu::Range> cut_output_channels(const plugin::Node& node, Size pieces) {
  const plugin::Value& gradient = node.inputs[0];
  const bool has_groups = node.attributes.integer(STEPDOWN_ATTR_GROUPS) > 1;
  const bool sums_cost_more = pieces * node.output.count() > gradient.count();
  const bool has_few_images = gradient.shape[0] < pieces;
  const bool cuts_channels = !has_groups && (sums_cost_more || has_few_images);
  return cut_evenly(gradient.shape[1], cuts_channels ? pieces : 1, kChannelsPerBlock);
}

// Adds the others to the first.
void add_up(Compiler& compiler, const std::vector<View>& sums) {
  cpu::Operands operands;
  std::vector<cpu::Operand<>> terms;
  terms.reserve(sums.size());
  for (const View& each : sums) terms.push_back(operands.add(each.place));
  const Size count = sums[0].layout.count();
  compiler.add_kernel("add gradients", operands.places(), [=](cpu::Addresses at) {
    cpu::parallel_for(count, std::ssize(terms), [&](Size begin, Size end) {
      float* total = terms[0](at, begin);
      for (const cpu::Operand<>& term : std::span(terms).subspan(1))
        std::transform(total, total + end - begin, term(at, begin), total, std::plus());
    });
  });
}

// From some images and some output channels of `gradient`, to those channels' rows of `sums`.
Piece piece_for(Compiler& compiler, const plugin::Node& node, const View& x, const View& gradient,
                const View& sums) {
  const Desc source = desc_of(Layout::channels_last(x.shape()));
  const Desc destination = desc_of(Layout::channels_last(gradient.shape()));
  // Channels are cut only where there are no groups, which would need an axis of their own.
  const bool has_all_channels = sums.shape() == node.output.shape;
  const Layout plain = has_all_channels ? convolution_weights(node) : sums.layout;
  const Description description = compiler.library().weight_gradient(
      source, floats(plain.shape, Tag::any), destination, Window::of(node));
  const Desc packed = description.diff_weights_desc(0);
  const Place packed_sums = compiler.scratch(packed.get_size());
  const Call multiply{description,
                      {{DNNL_ARG_SRC, source, x.place},
                       {DNNL_ARG_DIFF_DST, destination, gradient.place},
                       {DNNL_ARG_DIFF_WEIGHTS, packed, packed_sums}}};
  return {multiply, compiler.reorder_call(packed, packed_sums, desc_of(plain), sums.place)};
}

}  // namespace

View lower_weight_gradient(Compiler& compiler, const Group& group) {
  const plugin::Node& node = *group.head;
  const View gradient = compiler.channels_last(node.inputs[0]);
  const View x = compiler.channels_last(node.inputs[1]);
  const Size piece_count = count_pieces(compiler, node);
  const std::vector<cpu::Range> channel_runs = cut_output_channels(node, piece_count);
  const std::vector<cpu::Range> image_runs =
      cut_evenly(x.shape()[0], piece_count / std::ssize(channel_runs));

  std::vector<View> sums;  // For each run of images.
  while (sums.size() < image_runs.size())
    sums.push_back(compiler.allocate(STEPDOWN_FLOAT32, Layout::row_major(node.output.shape)));

  std::vector<Piece> pieces;
  for (const cpu::Range channels : channel_runs) {
    const View some = part_along(gradient, 1, channels);
    const View dense = compiler.converted(some, Layout::channels_last(some.shape()));
    for (std::size_t i = 0; i < image_runs.size(); ++i) {
      pieces.push_back(piece_for(compiler, node, part_along(x, 0, image_runs[i]),
                                 part_along(dense, 0, image_runs[i]),
                                 part_along(sums[i], 0, channels)));
    }
  }
  compiler.add_pieces(pieces);
  if (sums.size() > 1) add_up(compiler, sums);
  return sums[0];
}

}  // namespace stepdown::onednn
