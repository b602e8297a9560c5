#include "tools/stepdown/formats/picture.hpp"

#include <fmt/format.h>
#include <stb/stb_image.h>

// Debian 13 has both headers, and only the older one's code in its library.
#if !__has_include(<stb/stb_image_resize.h>)
#include <stb/stb_image_resize2.h>
#else
#include <stb/stb_image_resize.h>
#endif

#include "tools/common/command.hpp"

namespace stepdown::tools {
namespace {

// Rows of pixels, each with its channels together.
struct Picture {
  int width = 0;
  int height = 0;
  int channels = 0;
  std::vector<std::uint8_t> pixels{};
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
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(bytes, length, &picture.width, &picture.height, nullptr,
                            picture.channels),
      stbi_image_free);
  if (!pixels) {
    const char* why = stbi_failure_reason();
    fail_file("The picture is damaged or cut off.",
              why != nullptr ? fmt::format("data of which the decoder says '{}'", why) : "",
              "a whole PNG or JPEG");
  }
  picture.pixels.assign(
      pixels.get(), pixels.get() + std::int64_t{picture.width} * picture.height * picture.channels);
  return picture;
}

Picture resized(Picture from, const Wanted& wanted, const Port& port) {
  const auto size = [](std::int64_t asked, int own) {
    return asked <= 0 || asked > 1 << 15 ? own : static_cast<int>(asked);
  };
  Picture to{size(wanted.width, from.width), size(wanted.height, from.height), from.channels};
  if (to.width == from.width && to.height == from.height) return from;
  note(fmt::format("resizing pictures to {}x{} for '{}'.", to.width, to.height, port.name));
  to.pixels.resize(static_cast<std::size_t>(to.width) * to.height * to.channels);
#if !__has_include(<stb/stb_image_resize.h>)
  const bool done = stbir_resize_uint8_linear(
                        from.pixels.data(), from.width, from.height, 0, to.pixels.data(), to.width,
                        to.height, 0, static_cast<stbir_pixel_layout>(to.channels)) != nullptr;
#else
  const bool done = stbir_resize_uint8(from.pixels.data(), from.width, from.height, 0,
                                       to.pixels.data(), to.width, to.height, 0, to.channels) != 0;
#endif
  if (!done) throw std::bad_alloc();
  return to;
}

}  // namespace

Tensor parse_picture(std::string_view contents, const Port& port,
                     const Normalisation& normalisation) {
  const Wanted wanted = wanted_by(port);
  const Picture picture = resized(decode(contents, wanted.channels), wanted, port);
  const auto channels = static_cast<std::size_t>(picture.channels);
  for (const auto* values : {&normalisation.mean, &normalisation.deviation}) {
    if (values->size() == 1 || values->size() == channels) continue;
    fail_usage("--mean and --std take one value, or one per channel.",
               fmt::format("{} values", values->size()), fmt::format("1 or {}", channels));
  }

  const bool raw = port.type == STEPDOWN_UINT8;
  const std::size_t area = picture.pixels.size() / channels;
  std::vector<double> values(picture.pixels.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t channel = i % channels;
    const auto of = [&](const std::vector<float>& list) { return list[channel % list.size()]; };
    const double pixel = picture.pixels[i];
    values[wanted.channels_last ? i : channel * area + i / channels] =
        raw ? pixel : (pixel / 255 - of(normalisation.mean)) / of(normalisation.deviation);
  }

  core::TensorType type{raw || is_float(port.type) ? port.type : STEPDOWN_FLOAT32,
                        {picture.height, picture.width}};
  type.shape.insert(wanted.channels_last ? type.shape.end() : type.shape.begin(), picture.channels);
  if (wanted.rank == 4) type.shape.insert(type.shape.begin(), 1);
  return Tensor::of(type, values);
}

}  // namespace stepdown::tools
