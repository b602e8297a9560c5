#include "plugins/onednn/pieces.hpp"

#include <algorithm>
#include <numeric>

#include "plugins/cpu/compiler/nodes.hpp"

namespace stepdown::onednn {
namespace {

using cpu::Range;

// With so many images for each piece, it hardly matters that some pieces get one more.
constexpr Size kManyImagesPerPiece = 4;
constexpr std::size_t kRowAxis = 2;

// With the channels last, a run of images, or of one image's rows, is itself a dense tensor.
View dense_part(const View& view, std::size_t axis, Range range) {
  const View part = part_along(view, axis, range);
  return part.with(Layout::channels_last(part.shape()));
}

Convolution of_images(Convolution whole, Range images) {
  whole.input = dense_part(whole.input, 0, images);
  whole.output = dense_part(whole.output, 0, images);
  return whole;
}

// What gives these rows of one image's output. Nothing if some of them depend on no input.
//
// A window stops at each row of one tensor, and spans rows of the other: of the input, or for a
// transposed convolution, of the output. What it spans beyond that tensor's band is padding.
std::optional<Convolution> of_rows(Convolution image, Range rows) {
  const Size stride = image.window.strides[0];
  const Size extent = (image.window.kernel[0] - 1) * image.window.dilations[0] + 1;
  const Size padding = image.window.pads_before[0];
  const Size input_height = image.input.shape()[kRowAxis];
  const auto spanned_by = [&](Range stops) {
    return Range{stops.begin * stride - padding, (stops.end - 1) * stride - padding + extent};
  };

  Range needed = spanned_by(rows);
  if (image.is_transposed) {
    needed.begin = cpu::ceil_div(std::max<Size>(rows.begin + padding - extent + 1, 0), stride);
    needed.end = (rows.end - 1 + padding) / stride + 1;
  }
  const Range input_rows{std::max<Size>(needed.begin, 0), std::min(needed.end, input_height)};

  const Range spanned = spanned_by(image.is_transposed ? input_rows : rows);
  const Range band = image.is_transposed ? rows : input_rows;
  const Size before = band.begin - spanned.begin;
  const Size after = spanned.end - band.end;
  if (input_rows.size() <= 0 || before < 0 || after < 0) return std::nullopt;

  image.window.pads_before[0] = before;
  image.window.pads_after[0] = after;
  image.input = dense_part(image.input, kRowAxis, input_rows);
  image.output = dense_part(image.output, kRowAxis, rows);
  return image;
}

std::vector<Convolution> cut_into_bands(const Convolution& image, Size count) {
  std::vector<Convolution> bands;
  for (const Range rows : cut_evenly(image.output.shape()[kRowAxis], count)) {
    std::optional<Convolution> band = of_rows(image, rows);
    if (!band) return {image};
    bands.push_back(std::move(*band));
  }
  return bands;
}

}  // namespace

Size count_pieces(const Compiler& compiler, const plugin::Node& node) {
  const double worthwhile = cpu::work_of(node) / (cpu::kMinPieceWork * cpu::kMultipliesPerWork);
  return static_cast<Size>(std::clamp<double>(worthwhile, 1, compiler.threads()));
}

std::vector<Range> cut_evenly(Size whole, Size pieces, Size unit) {
  const Size size = cpu::round_up(cpu::ceil_div(whole, pieces), unit);
  std::vector<Range> ranges;
  for (Size begin = 0; begin < whole; begin += size)
    ranges.push_back({begin, std::min(begin + size, whole)});
  return ranges;
}

View part_along(const View& view, std::size_t axis, Range range) {
  Shape starts(view.shape().size(), 0);
  Shape shape = view.shape();
  starts[axis] = range.begin;
  shape[axis] = range.size();
  return view.part(starts, std::move(shape));
}

bool Convolution::is_like(const Convolution& other) const {
  return input.shape() == other.input.shape() && output.shape() == other.output.shape() &&
         window.pads_before == other.window.pads_before &&
         window.pads_after == other.window.pads_after;
}

std::vector<Convolution> cut_convolution(const Convolution& whole, Size pieces) {
  const Size batch = whole.output.shape()[0];
  std::vector<Convolution> parts;
  if (batch % pieces == 0 || batch >= kManyImagesPerPiece * pieces) {
    for (const Range images : cut_evenly(batch, pieces)) parts.push_back(of_images(whole, images));
    return parts;
  }
  // The fewest bands with which all the images' bands can be dealt out evenly.
  const Size bands_per_image = pieces / std::gcd(batch, pieces);
  for (Size i = 0; i < batch; ++i) {
    const std::vector<Convolution> bands =
        cut_into_bands(of_images(whole, {i, i + 1}), bands_per_image);
    parts.insert(parts.end(), bands.begin(), bands.end());
  }
  return parts;
}

}  // namespace stepdown::onednn
