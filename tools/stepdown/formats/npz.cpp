#include "tools/stepdown/formats/npz.hpp"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>

#include "tools/stepdown/formats/files.hpp"

namespace stepdown::tools {
namespace {

constexpr std::string_view kArraySuffix = ".npy";

NpzArchive::Stream& stream_of(void* handle) { return *static_cast<NpzArchive::Stream*>(handle); }

unzFile open_zip(NpzArchive::Stream& stream) {
  zlib_filefunc64_def functions{};
  functions.opaque = &stream;
  functions.zopen64_file = [](void* opaque, const void* /*name*/, int /*mode*/) { return opaque; };
  functions.zclose_file = [](void* /*opaque*/, void* /*handle*/) { return 0; };
  functions.zerror_file = [](void* /*opaque*/, void* /*handle*/) { return 0; };
  functions.ztell64_file = [](void* /*opaque*/, void* handle) -> ZPOS64_T {
    return stream_of(handle).position;
  };
  functions.zread_file = [](void* /*opaque*/, void* handle, void* into, uLong size) {
    auto& [contents, position] = stream_of(handle);
    const std::size_t count = contents.copy(static_cast<char*>(into), size, position);
    position += count;
    return static_cast<uLong>(count);
  };
  functions.zseek64_file = [](void* /*opaque*/, void* handle, ZPOS64_T offset, int origin) -> long {
    auto& [contents, position] = stream_of(handle);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += contents.size();
    if (offset > contents.size()) return -1;
    position = offset;
    return 0;
  };
  return unzOpen2_64("", &functions);
}

void require_whole(bool is_whole) {
  if (!is_whole) fail_file("It is damaged, cut off or encrypted.", "", "a whole .npz file");
}

}  // namespace

bool is_zip(std::string_view contents) {
  return contents.starts_with("PK\x03\x04") || contents.starts_with("PK\x05\x06");
}

NpzArchive::NpzArchive(std::string_view contents) : stream_{contents}, zip_(nullptr, unzClose) {
  const bool is_empty = contents.starts_with("PK\x05\x06");
  if (!is_empty) zip_.reset(open_zip(stream_));
  require_whole(zip_ || is_empty);

  int status = is_empty ? UNZ_END_OF_LIST_OF_FILE : unzGoToFirstFile(zip_.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(zip_.get())) {
    std::string name(UINT16_MAX, '\0');
    unz_file_info64 info{};
    require_whole(unzGetCurrentFileInfo64(zip_.get(), &info, name.data(), UINT16_MAX, nullptr, 0,
                                          nullptr, 0) == UNZ_OK);
    name.resize(info.size_filename);
    if (!name.ends_with(kArraySuffix)) continue;
    names_.push_back(name.substr(0, name.size() - kArraySuffix.size()));
    offsets_[names_.back()] = unzGetOffset64(zip_.get());
  }
  require_whole(status == UNZ_END_OF_LIST_OF_FILE);
  if (names_.empty())
    fail_file("It holds no arrays.", "a zip archive without .npy files", "an .npz file");
}

std::string NpzArchive::read(const std::string& name) {
  require_whole(unzSetOffset64(zip_.get(), offsets_.at(name)) == UNZ_OK);
  require_whole(unzOpenCurrentFile(zip_.get()) == UNZ_OK);

  std::string whole;
  std::array<char, 65536> chunk{};
  while (const int count = unzReadCurrentFile(zip_.get(), chunk.data(), chunk.size())) {
    require_whole(count > 0);
    whole.append(chunk.data(), static_cast<std::size_t>(count));
    require_room_to_unpack(whole.size());
  }
  require_whole(unzCloseCurrentFile(zip_.get()) == UNZ_OK);  // That compares the checksum.
  return whole;
}

}  // namespace stepdown::tools
