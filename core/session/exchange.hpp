// What a session keeps between calls that exchange tensors with the caller on a device. It stands
// apart from the chain, since such a tensor must be read whichever backend does the work. Safe from
// many threads.
#pragma once

#include "core/options/options.hpp"
#include "core/session/device_blocks.hpp"

namespace stepdown::core {

class Exchange {
 public:
  // A device that is alive, and a stream of the caller's that it can use.
  struct Access {
    std::shared_ptr<const Attachment> device{};
    std::uint64_t stream_id = 0;
  };

  // `first_domain` is that of the device which the session chose when it was opened.
  Exchange(const Options& options, std::string first_domain);

  [[nodiscard]] const std::string& first_domain() const { return first_domain_; }
  [[nodiscard]] BlockPool& blocks() { return *blocks_; }

  // These two throw Failure. The first may load a plugin. The second is for a device that has an
  // exchange, and gives no device if that doesn't find it.
  Access reach(DeviceNumber number, void* stream);
  Access reach(const Device& device, void* stream);

  // Nothing if that exchange doesn't know the domain.
  std::optional<DeviceNumber> number_of(const stepdown_exchange& table, const std::string& domain);

 private:
  [[nodiscard]] const stepdown_exchange& load_table_for(DeviceNumber number) const;
  // Loads the table if it is null and is needed.
  Access attach(DeviceNumber number, const stepdown_exchange* table, void* stream);

  const std::vector<os::Path> plugin_path_;
  const std::string first_domain_;
  const std::shared_ptr<BlockPool> blocks_;

  std::mutex mutex_;  // Guards the rest. Is never held over a call to a plugin.
  std::map<DeviceNumber, std::shared_ptr<const Attachment>> attachments_;
  std::map<std::string, DeviceNumber> numbers_;  // By domain.
};

}  // namespace stepdown::core
