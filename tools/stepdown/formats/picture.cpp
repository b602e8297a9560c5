#include "tools/stepdown/formats/picture.hpp"

#include <fmt/format.h>
#include <stb/stb_image.h>

// Debian 13 has both headers, and only the older one's code in its library.
#if !__has_include(<stb/stb_image_resize.h>)
#include <stb/stb_image_resize2.h>
#else
#include <stb/stb_image_resize.h>
#endif

#include <cmath>

#include "tools/common/command.hpp"
#include "tools/stepdown/formats/orientation.hpp"

namespace stepdown::tools {
namespace {

// Rows of pixels, each with its channels together. Levels go from 0 to kWhite, whatever the file's
// depth.
struct Picture {
  static constexpr double kWhite = UINT16_MAX;

  int width = 0;
  int height = 0;
  int channels = 0;
  bool has_16_bits = false;
  std::vector<float> pixels{};
};

// How a model wants a picture. A size of -1 is free.
struct Wanted {
  std::size_t rank = 4;
  bool channels_last = false;
  std::int64_t channels = -1;
  std::int64_t height = -1;
  std::int64_t width = -1;
};

Wanted wanted_by(const Port& port) {
  if (!port.shape) return {};
  const Shape& shape = *port.shape;
  const std::size_t rank = shape.size();
  const auto are_channels = [](std::int64_t size) { return size == 1 || size == 3 || size == 4; };
  if (rank == 3 || rank == 4) {
    const std::span last(shape.end() - 3, shape.end());
    if (are_channels(last[0])) return {rank, false, last[0], last[1], last[2]};
    if (are_channels(last[2])) return {rank, true, last[2], last[0], last[1]};
    // With three axes, the first is a batch of grey pictures.
    if (last[0] < 0) return {rank, false, rank == 3 ? 1 : -1, last[1], last[2]};
  }
  throw Error({.code = "input.shape",
               .message = fmt::format("Input '{}' doesn't take a picture.", port.name),
               .found = "a picture",
               .required = shape_text(shape),
               .remedy = "Give this input as .npy."});
}

Picture decode(std::string_view contents, std::int64_t channels) {
  const auto* bytes = reinterpret_cast<const stbi_uc*>(contents.data());
  const int length = static_cast<int>(std::min<std::size_t>(contents.size(), INT32_MAX));
  Picture picture{.channels = channels < 0 ? 3 : static_cast<int>(channels)};
  // A small file can claim gigabytes.
  constexpr std::int64_t kMostPixels = 1 << 27;
  if (stbi_info_from_memory(bytes, length, &picture.width, &picture.height, nullptr) != 0 &&
      std::int64_t{picture.width} * picture.height > kMostPixels) {
    fail_file("The picture is too large.",
              fmt::format("{}x{} pixels", picture.width, picture.height), "at most 2^27");
  }
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> pixels(
      stbi_load_16_from_memory(bytes, length, &picture.width, &picture.height, nullptr,
                               picture.channels),
      stbi_image_free);
  if (!pixels) {
    const char* why = stbi_failure_reason();
    fail_file("The picture is damaged or cut off.",
              why != nullptr ? fmt::format("data of which the decoder says '{}'", why) : "",
              "a whole PNG or JPEG");
  }
  picture.has_16_bits = stbi_is_16_bit_from_memory(bytes, length) != 0;
  picture.pixels.assign(
      pixels.get(), pixels.get() + std::int64_t{picture.width} * picture.height * picture.channels);
  return picture;
}

Picture turned_upright(Picture stored, const Orientation& orientation) {
  if (orientation == Orientation()) return stored;
  Picture upright{stored.width, stored.height, stored.channels, stored.has_16_bits};
  if (orientation.transposed) std::swap(upright.width, upright.height);
  upright.pixels.reserve(stored.pixels.size());
  for (std::int64_t y = 0; y < upright.height; ++y) {
    for (std::int64_t x = 0; x < upright.width; ++x) {
      std::int64_t column = orientation.transposed ? y : x;
      std::int64_t row = orientation.transposed ? x : y;
      if (orientation.from_right) column = stored.width - 1 - column;
      if (orientation.from_bottom) row = stored.height - 1 - row;
      const auto pixel = stored.pixels.begin() + (row * stored.width + column) * stored.channels;
      upright.pixels.insert(upright.pixels.end(), pixel, pixel + stored.channels);
    }
  }
  return upright;
}

Picture resized(Picture from, const Wanted& wanted, const Port& port) {
  const auto size = [](std::int64_t asked, int own) {
    return asked <= 0 || asked > 1 << 15 ? own : static_cast<int>(asked);
  };
  Picture to{size(wanted.width, from.width), size(wanted.height, from.height), from.channels,
             from.has_16_bits};
  if (to.width == from.width && to.height == from.height) return from;
  note(fmt::format("resizing pictures to {}x{} for '{}'.", to.width, to.height, port.name));
  to.pixels.resize(static_cast<std::size_t>(to.width) * to.height * to.channels);
#if !__has_include(<stb/stb_image_resize.h>)
  const bool done = stbir_resize_float_linear(
                        from.pixels.data(), from.width, from.height, 0, to.pixels.data(), to.width,
                        to.height, 0, static_cast<stbir_pixel_layout>(to.channels)) != nullptr;
#else
  const bool done = stbir_resize_float(from.pixels.data(), from.width, from.height, 0,
                                       to.pixels.data(), to.width, to.height, 0, to.channels) != 0;
#endif
  if (!done) throw std::bad_alloc();
  // The filter overshoots at edges.
  for (float& level : to.pixels) level = std::clamp<float>(level, 0, Picture::kWhite);
  return to;
}

}  // namespace

Tensor parse_picture(std::string_view contents, const Port& port,
                     const Normalisation& normalisation) {
  const Wanted wanted = wanted_by(port);
  Picture picture = decode(contents, wanted.channels);
  picture = turned_upright(std::move(picture), orientation_of(contents));
  picture = resized(std::move(picture), wanted, port);
  const auto channels = static_cast<std::size_t>(picture.channels);
  for (const auto* values : {&normalisation.mean, &normalisation.deviation}) {
    if (values->size() == 1 || values->size() == channels) continue;
    fail_usage("--mean and --std take one value, or one per channel.",
               fmt::format("{} values", values->size()), fmt::format("1 or {}", channels));
  }

  // An input of integers gets the file's own levels, as far as it can hold them.
  const bool raw = port.type == STEPDOWN_UINT8 || port.type == STEPDOWN_UINT16;
  const double raw_white =
      port.type == STEPDOWN_UINT16 && picture.has_16_bits ? UINT16_MAX : UINT8_MAX;
  if (port.type == STEPDOWN_UINT8 && picture.has_16_bits)
    note(fmt::format("rounding pictures of 16 bits to 8 for '{}'.", port.name));
  const std::size_t area = picture.pixels.size() / channels;
  std::vector<double> values(picture.pixels.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t channel = i % channels;
    const auto of = [&](const std::vector<float>& list) { return list[channel % list.size()]; };
    const double pixel = picture.pixels[i] / Picture::kWhite;
    values[wanted.channels_last ? i : channel * area + i / channels] =
        raw ? std::round(pixel * raw_white)
            : (pixel - of(normalisation.mean)) / of(normalisation.deviation);
  }

  core::TensorType type{raw || is_float(port.type) ? port.type : STEPDOWN_FLOAT32,
                        {picture.height, picture.width}};
  type.shape.insert(wanted.channels_last ? type.shape.end() : type.shape.begin(), picture.channels);
  if (wanted.rank == 4) type.shape.insert(type.shape.begin(), 1);
  return Tensor::of(type, values);
}

}  // namespace stepdown::tools
