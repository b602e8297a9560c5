// Whole files, with errors for people.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace stepdown::tools {

std::string read_file(const std::string& path);

// Makes the folders on the way. The file is replaced only once all the pieces are written.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> pieces);

// Throws once so many bytes have been unpacked that the copies to come won't fit in memory.
void require_room_to_unpack(std::size_t bytes);

// The number in up to 8 bytes, of which the first is the highest.
std::uint64_t big_endian(std::string_view bytes);

// For the readers of each format, which leave the file's name to their caller.
[[noreturn]] void fail_file(std::string message, std::string found, std::string required);

}  // namespace stepdown::tools
