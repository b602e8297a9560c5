#include "tools/stepdown/formats/orientation.hpp"

#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <memory>
#include <string>

#include "tools/stepdown/formats/files.hpp"

namespace stepdown::tools {
namespace {

// By Exif's numbers, from 1.
constexpr std::array<Orientation, 8> kOrientations{{
    {},
    {.from_right = true},
    {.from_right = true, .from_bottom = true},
    {.from_bottom = true},
    {.transposed = true},
    {.transposed = true, .from_bottom = true},
    {.transposed = true, .from_right = true, .from_bottom = true},
    {.transposed = true, .from_right = true},
}};

// What libexif wants in front of the data.
constexpr std::string_view kExifHeader("Exif\0\0", 6);

// A PNG is a signature and then chunks, each a length, a name, the data and a checksum.
std::string exif_in_png(std::string_view contents) {
  constexpr std::size_t kSignatureBytes = 8;
  constexpr std::size_t kFieldBytes = 4;
  for (std::uint64_t at = kSignatureBytes; at + 2 * kFieldBytes <= contents.size();) {
    const std::uint64_t length = big_endian(contents.substr(at, kFieldBytes));
    const std::string_view data = contents.substr(at + 2 * kFieldBytes, length);
    if (contents.substr(at + kFieldBytes, kFieldBytes) == "eXIf")
      return std::string(data.starts_with(kExifHeader) ? "" : kExifHeader).append(data);
    at += length + 3 * kFieldBytes;
  }
  return {};
}

// Up to its pixels a JPEG is segments, each a marker, a length that counts itself, and the data.
// libexif would look through them too, but gives up at the first comment or table.
std::string exif_in_jpeg(std::string_view contents) {
  constexpr std::size_t kFieldBytes = 2;
  constexpr std::uint64_t kPadding = 0xffff;
  constexpr std::uint64_t kApplication1 = 0xffe1;
  constexpr std::uint64_t kStartOfScan = 0xffda;
  for (std::uint64_t at = kFieldBytes; at + 2 * kFieldBytes <= contents.size();) {
    const std::uint64_t marker = big_endian(contents.substr(at, kFieldBytes));
    if (marker == kPadding) {
      ++at;
      continue;
    }
    const std::uint64_t length = big_endian(contents.substr(at + kFieldBytes, kFieldBytes));
    if (marker == kStartOfScan || length < kFieldBytes) break;
    const std::string_view data = contents.substr(at + 2 * kFieldBytes, length - kFieldBytes);
    if (marker == kApplication1 && data.starts_with(kExifHeader)) return std::string(data);
    at += kFieldBytes + length;
  }
  return {};
}

Orientation orientation_in(std::string_view bytes) {
  const auto size = static_cast<unsigned>(std::min<std::size_t>(bytes.size(), UINT_MAX));
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(bytes.data()), size),
      exif_data_unref);
  if (!exif) throw std::bad_alloc();

  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->components != 1) return {};
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  std::size_t number = 0;
  if (entry->format == EXIF_FORMAT_SHORT) number = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG) number = exif_get_long(entry->data, order);
  return number >= 1 && number <= kOrientations.size() ? kOrientations[number - 1] : Orientation();
}

}  // namespace

Orientation orientation_of(std::string_view contents) {
  if (contents.starts_with("\x89PNG")) return orientation_in(exif_in_png(contents));
  if (contents.starts_with("\xff\xd8")) return orientation_in(exif_in_jpeg(contents));
  return {};
}

}  // namespace stepdown::tools
