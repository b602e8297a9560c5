// A stand-in for your device's driver, such as OpenCL. Replace it with the real one.
//
// It has a driver's manners: memory that the host can't address, and streams whose work is done
// later, in order.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace driver {

inline constexpr std::uint64_t kMemoryBytes = std::uint64_t{1} << 30;
inline constexpr std::uint64_t kMaxAllocation = kMemoryBytes / 4;
inline constexpr std::uint64_t kAlignment = 128;  // Of a kernel's arguments.

inline std::atomic<std::uint64_t> bytes_in_use = 0;

// Like a cl_mem. Throws std::bad_alloc if the device is full.
class Memory {
 public:
  explicit Memory(std::uint64_t size) : size_(size) {
    if (size > kMaxAllocation || bytes_in_use + size > kMemoryBytes) throw std::bad_alloc();
    bytes_ = std::make_unique<std::byte[]>(size);
    bytes_in_use += size;
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { bytes_in_use -= size_; }

 private:
  friend class Stream;

  std::uint64_t size_;
  std::unique_ptr<std::byte[]> bytes_;
};

struct Place {
  Memory* memory = nullptr;
  std::uint64_t offset = 0;
};

// Like a command queue. Nothing is sure to have happened before `finish`.
class Stream {
 public:
  void write(Place to, const void* from, std::uint64_t bytes) {
    enqueue([=] { std::memcpy(address(to), from, bytes); });
  }
  void read(void* to, Place from, std::uint64_t bytes) {
    enqueue([=] { std::memcpy(to, address(from), bytes); });
  }
  void copy(Place to, Place from, std::uint64_t bytes) {
    enqueue([=] { std::memcpy(address(to), address(from), bytes); });
  }

  // The kernel gets each Place as a pointer to floats, and the other arguments as they are.
  template <class Kernel, class... Arguments>
  void launch(Kernel kernel, Arguments... arguments) {
    enqueue([=] { kernel(on_device(arguments)...); });
  }

  void finish() {
    for (const std::function<void()>& work : std::exchange(waiting_, {})) work();
  }

 private:
  static std::byte* address(Place place) { return &place.memory->bytes_[place.offset]; }
  static float* on_device(Place place) { return reinterpret_cast<float*>(address(place)); }
  static std::int64_t on_device(std::int64_t number) { return number; }

  void enqueue(std::function<void()> work) { waiting_.push_back(std::move(work)); }

  std::vector<std::function<void()>> waiting_;
};

}  // namespace driver
