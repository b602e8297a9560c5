// A hold on a device that the host is using too, through a plugin's stepdown_exchange. It needs no
// open Device. What the plugin reports is thrown as Failure. Safe from many threads.
#pragma once

#include "core/plugin/device.hpp"

namespace stepdown::core {

// A device as DLPack numbers it.
struct DeviceNumber {
  std::int32_t type = 0;
  std::int32_t id = 0;

  bool operator==(const DeviceNumber&) const = default;
  bool operator<(const DeviceNumber& other) const {
    return std::pair(type, id) < std::pair(other.type, other.id);
  }

  [[nodiscard]] std::string text() const;  // "cuda:0"
};

// DLPack's id for the device of a memory domain. Nothing if the exchange doesn't know the domain.
std::optional<std::int32_t> locate(const stepdown_exchange& exchange, const std::string& domain);

// The functions are those of stepdown_exchange.
class Attachment {
 public:
  Attachment(const stepdown_exchange& exchange, std::int32_t id);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  [[nodiscard]] const stepdown_exchange& exchange() const { return exchange_; }
  [[nodiscard]] DeviceNumber number() const { return {exchange_.device_type, id_}; }
  [[nodiscard]] std::string_view domain() const { return domain_; }

  // Returns the stream's id.
  std::uint64_t check_stream(void* stream) const;
  void check_memory(const void* address, std::uint64_t bytes) const;

  [[nodiscard]] std::byte* allocate(std::uint64_t bytes) const;
  void release(std::byte* address) const noexcept;

  // These two block.
  void copy(void* stream, stepdown_direction direction, std::byte* to, const std::byte* from,
            std::uint64_t bytes) const;
  void finish(void* stream) const;

 private:
  // It belongs to the process that this one was forked from, and the plugin is never called.
  [[nodiscard]] bool is_inherited() const { return generation_ != os::generation(); }
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const;

  const stepdown_exchange& exchange_;
  std::int32_t id_;
  stepdown_attachment* handle_ = nullptr;
  const char* domain_ = "";
  unsigned generation_ = os::generation();
};

}  // namespace stepdown::core
