// Allocators, ours and the host's, and the results that are handed out in their memory.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

namespace stepdown::ort {

// Lives for ever.
OrtAllocator& default_allocator();

const OrtMemoryInfo& memory_info_of(const OrtAllocator& allocator);

struct FreeWithAllocator {
  OrtAllocator* allocator = nullptr;
  void operator()(void* block) const noexcept { allocator->Free(allocator, block); }
};

template <class T>
using Allocated = std::unique_ptr<T[], FreeWithAllocator>;

// Takes over a block of that allocator's. One of ours may be released before the block.
Allocated<std::byte> adopt(OrtAllocator& allocator, void* block);

// Null for no bytes. Throws if the allocator has no memory.
Allocated<std::byte> allocate_bytes(OrtAllocator& allocator, std::size_t bytes);

template <class T>
Allocated<T> allocate_array(OrtAllocator& allocator, std::size_t count) {
  Allocated<std::byte> block = allocate_bytes(allocator, sizeof(T[1]) * count);
  const FreeWithAllocator deleter = block.get_deleter();
  return {reinterpret_cast<T*>(block.release()), deleter};
}

// Ends in a null.
Allocated<char> allocate_text(OrtAllocator& allocator, std::string_view text);

}  // namespace stepdown::ort
