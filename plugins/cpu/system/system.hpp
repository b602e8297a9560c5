// What the plugin asks of the operating system.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace stepdown::onednn {

std::string cpu_name();

// In large pages if the system has them: they are quicker to get, and to walk through.
std::shared_ptr<std::byte> allocate_large(std::uint64_t bytes);

// The shared library that an address lies in.
std::string file_containing(const void* address);

bool has_fma_and_bmi2();

// Detached, and deaf to signals, which are for the host's own threads. Throws std::system_error.
void start_thread(std::function<void()> work);

void in_forked_children(void (*act)());

}  // namespace stepdown::onednn
