// What the simulated libraries and the test plugins ask of the operating system.
#pragma once

#include <array>
#include <filesystem>
#include <string>

#ifdef _WIN32
#define GPUSIM_EXPORT extern "C" __declspec(dllexport)
#else
#define GPUSIM_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace gpusim {

// The library that this code is in.
std::filesystem::path own_file();
long process_id();
bool has_asan();
bool is_worker();

// Each is null if there is none.
void* loaded_driver();
void* symbol(void* library, const char* name);
// As cuDNN does it, where `file` is its front library.
void* open_part(const std::filesystem::path& file, const std::string& part,
                const std::array<int, 3>& version);
std::string part_name(const std::string& part, int major);

std::size_t page_size();
std::byte* reserve_pages(std::size_t bytes);  // Inaccessible.
void protect_pages(std::byte* start, std::size_t bytes, bool accessible);
void release_pages(std::byte* start, std::size_t bytes);

[[noreturn]] void crash();
[[noreturn]] void hang();

}  // namespace gpusim
