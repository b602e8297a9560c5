// Whole files, with errors for people.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace stepdown::tools {

std::string read_file(const std::string& path);

struct FileEnds {
  std::uint64_t size = 0;
  std::string start{};
  std::string end{};
};

// The first and the last so many bytes, which overlap in a small file.
FileEnds read_ends(const std::string& path, std::size_t bytes);

// Makes the folders on the way. The file is replaced only once all the pieces are written.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> pieces);

// Throws once so many bytes have been unpacked that the copies to come won't fit in memory.
void require_room_to_unpack(std::size_t bytes);

// The number in up to 8 bytes, of which the first is the highest.
std::uint64_t big_endian(std::string_view bytes);

// For the readers of each format, which leave the file's name to their caller.
[[noreturn]] void fail_file(std::string message, std::string found, std::string required);

}  // namespace stepdown::tools
