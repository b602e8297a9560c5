#include "tools/stepdown/formats/idx.hpp"

#include <fmt/format.h>

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

namespace stepdown::tools {
namespace {

Type idx_type(char code) {
  constexpr std::array<Type, 7> kByCode{STEPDOWN_UINT8,  STEPDOWN_INT8,  0,
                                        STEPDOWN_INT16,  STEPDOWN_INT32, STEPDOWN_FLOAT32,
                                        STEPDOWN_FLOAT64};
  return code >= 8 && code <= 14 ? kByCode.at(code - 8) : 0;
}

}  // namespace

bool is_gzipped(std::string_view contents) { return contents.starts_with("\x1f\x8b"); }

std::string gunzip(std::string_view contents) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  std::string whole;
  std::array<char, 65536> chunk{};
  for (int status = Z_OK; status != Z_STREAM_END || is_gzipped(contents);) {
    if (status == Z_STREAM_END) inflateReset(&stream);
    const auto given = static_cast<uInt>(std::min<std::size_t>(contents.size(), 1 << 30));
    stream.next_in = reinterpret_cast<const Bytef*>(contents.data());
    stream.avail_in = given;
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      fail_file("It is damaged or cut off.", stream.msg != nullptr ? stream.msg : "an early end",
                "a whole gzip file");
    contents.remove_prefix(given - stream.avail_in);
    whole.append(chunk.data(), chunk.size() - stream.avail_out);
    require_room_to_unpack(whole.size());
  }
  return whole;
}

bool is_idx(std::string_view contents) {
  return contents.size() >= 4 && contents[0] == 0 && contents[1] == 0 && idx_type(contents[2]) != 0;
}

// Sizes and elements have their highest byte first.
Tensor parse_idx(std::string_view contents) {
  core::TensorType type{idx_type(contents[2]), Shape(static_cast<unsigned char>(contents[3]), 0)};
  const std::size_t header = 4 + 4 * type.rank();
  for (std::size_t at = 4; at < std::min(header, contents.size()); at += 4)
    type.shape[at / 4 - 1] = static_cast<std::int64_t>(big_endian(contents.substr(at, 4)));
  core::check_size(type.shape);
  if (contents.size() != header + type.bytes()) {
    fail_file("It is cut off, or has too much data.", fmt::format("{} bytes", contents.size()),
              fmt::format("{} bytes for {}", header + type.bytes(), type.text()));
  }
  Tensor tensor(type, contents.data() + header);
  const std::size_t width = type_info(type.type).bytes;
  for (std::size_t at = 0; width > 1 && at < type.bytes(); at += width)
    std::reverse(tensor.data() + at, tensor.data() + at + width);
  return tensor;
}

}  // namespace stepdown::tools
