#include "core/plugin/attachment.hpp"

#include <dlpack/dlpack.h>
#include <fmt/format.h>

namespace stepdown::core {

std::string DeviceNumber::text() const {
  if (type == kDLCUDA) return fmt::format("cuda:{}", id);
  return fmt::format("device {} of DLPack's type {}", id, type);
}

std::optional<std::int32_t> locate(const stepdown_exchange& exchange, const std::string& domain) {
  Report report;
  std::int32_t id = 0;
  if (exchange.locate(domain.c_str(), &id, report.errors()) != STEPDOWN_OK) return std::nullopt;
  return id;
}

Attachment::Attachment(const stepdown_exchange& exchange, std::int32_t id)
    : exchange_(exchange), id_(id) {
  call_plugin(exchange.attach, id, &handle_, &domain_);
}

Attachment::~Attachment() {
  if (!is_inherited()) exchange_.detach(handle_);
}

template <class Function, class... Arguments>
void Attachment::call(Function function, Arguments... arguments) const {
  if (is_inherited()) {
    throw Failure(
        STEPDOWN_DEVICE_LOST,
        {.code = "process.forked",
         .message = "The device's memory belongs to the process that this one was forked from.",
         .found = "a tensor from before a fork",
         .required = "a process that uses the device itself",
         .remedy = "Spawn workers instead of forking them, or copy it to the host first."});
  }
  call_plugin(function, handle_, arguments...);
}

std::uint64_t Attachment::check_stream(void* stream) const {
  std::uint64_t id = 0;
  call(exchange_.check_stream, stream, &id);
  return id;
}

void Attachment::check_memory(const void* address, std::uint64_t bytes) const {
  call(exchange_.check_memory, address, bytes);
}

std::byte* Attachment::allocate(std::uint64_t bytes) const {
  void* address = nullptr;
  call(exchange_.allocate, bytes, &address);
  return static_cast<std::byte*>(address);
}

void Attachment::release(std::byte* address) const noexcept {
  if (!is_inherited()) exchange_.release(handle_, address);
}

void Attachment::copy(void* stream, stepdown_direction direction, std::byte* to,
                      const std::byte* from, std::uint64_t bytes) const {
  if (bytes > 0) call(exchange_.copy, stream, direction, to, from, bytes);
}

void Attachment::finish(void* stream) const { call(exchange_.finish, stream); }

}  // namespace stepdown::core
