#include "core/session/exchange.hpp"

#include "core/plugin/catalog.hpp"

namespace stepdown::core {

Exchange::Exchange(const Options& options, std::string first_domain)
    : plugin_path_(options.plugin_path),
      first_domain_(std::move(first_domain)),
      blocks_(std::make_shared<BlockPool>(options.memory_limit.value_or(UINT64_MAX))) {}

Exchange::Access Exchange::reach(DeviceNumber number, void* stream) {
  return attach(number, nullptr, stream);
}

Exchange::Access Exchange::reach(const Device& device, void* stream) {
  const std::optional<DeviceNumber> number = number_of(*device.exchange(), device.domain());
  return number ? attach(*number, device.exchange(), stream) : Access();
}

std::optional<DeviceNumber> Exchange::number_of(const stepdown_exchange& table,
                                                const std::string& domain) {
  std::unique_lock lock(mutex_);
  if (const auto known = numbers_.find(domain); known != numbers_.end()) return known->second;
  lock.unlock();
  const std::optional<std::int32_t> id = locate(table, domain);
  if (!id) return std::nullopt;
  lock.lock();
  return numbers_[domain] = {table.device_type, *id};
}

const stepdown_exchange& Exchange::load_table_for(DeviceNumber number) const {
  std::string why = "no installed plugin reaches it";
  for (const PluginEntry& entry : find_plugins(plugin_folders(plugin_path_))) {
    if (entry.dlpack_device != number.type || entry.is_built_in() || entry.reason) continue;
    try {
      const stepdown_exchange* table = exchange_of(load_plugin(entry.file));
      if (table != nullptr && table->device_type == number.type) return *table;
    } catch (const Error& error) {
      why = "`" + entry.name + "` would reach it, but fails with " + error.reason().code;
    }
  }
  throw Failure(STEPDOWN_BAD_INPUT,
                {.code = "input.device",
                 .message = "It lies on a kind of device that Stepdown can't reach.",
                 .found = number.text() + "; " + why,
                 .required = "the host's memory, or a device that a plugin reaches",
                 .remedy = "Copy it to the host first. `rtinfo` tells what a GPU's plugin lacks."});
}

// An attachment ends with the memory that its device had. After a reset, a new one can succeed.
Exchange::Access Exchange::attach(DeviceNumber number, const stepdown_exchange* table,
                                  void* stream) {
  std::unique_lock lock(mutex_);
  const auto found = attachments_.find(number);
  const std::shared_ptr<const Attachment> known =
      found != attachments_.end() ? found->second : nullptr;
  lock.unlock();

  std::exception_ptr loss;
  try {
    if (known) return {known, known->check_stream(stream)};
  } catch (const Failure& failure) {
    if (failure.status() != STEPDOWN_DEVICE_LOST) throw;
    loss = std::current_exception();
    table = &known->exchange();
  }

  std::shared_ptr<const Attachment> made;
  try {
    made =
        std::make_shared<Attachment>(table != nullptr ? *table : load_table_for(number), number.id);
  } catch (const Failure&) {
    if (loss) std::rethrow_exception(loss);  // That says more.
    throw;
  }
  lock.lock();
  std::shared_ptr<const Attachment>& kept = attachments_[number];
  if (kept == known) kept = made;  // Unless another call was quicker.
  const std::shared_ptr<const Attachment> device = kept;
  lock.unlock();
  return {device, device->check_stream(stream)};
}

}  // namespace stepdown::core
