// What the plugin asks of the operating system.
#pragma once

#include <memory>
#include <string>

namespace stepdown::onednn {

std::string cpu_name();

// In large pages if the system has them: they are quicker to get, and to walk through.
std::shared_ptr<std::byte> allocate_large(std::uint64_t bytes);

// The shared library that an address lies in.
std::string file_containing(const void* address);

// Whether that library was in this process before the plugin.
bool was_loaded_before_us(const void* address);

// Whether this process is a copy of its parent, with no new program started since.
bool was_forked();
bool is_first_thread();

}  // namespace stepdown::onednn
