// An open device of a plugin, and owners for what is made on it. What a plugin reports is thrown
// as Failure. A device must outlive all that was made on it.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/os/fork.hpp"
#include "core/plugin/abi.hpp"
#include "core/plugin/flat_graph.hpp"
#include "core/plugin/log.hpp"
#include "core/plugin/tier.hpp"

namespace stepdown::core {

using plugin::Buffer;

// Something of a plugin's, given back to it on destruction.
using Handle = std::unique_ptr<void, std::function<void(void*)>>;

Handle allocate_on_host(std::uint64_t bytes);

class Device;

class Program {
 public:
  Program(const Device& device, Handle handle, plugin::Cost cost,
          std::vector<std::uint64_t> fast_nodes)
      : device_(&device),
        handle_(std::move(handle)),
        cost_(cost),
        fast_nodes_(std::move(fast_nodes)) {}

  [[nodiscard]] const plugin::Cost& cost() const { return cost_; }
  // The ids of the nodes that use the device's `fast_format`.
  [[nodiscard]] const std::vector<std::uint64_t>& fast_nodes() const { return fast_nodes_; }

  // If a constant can't be read, throws what its source threw.
  void prepare(const Graph& graph, const Subgraph& subgraph, const SymbolValues& values = {});
  void prepare(const stepdown_constants& constants);

  void run(const stepdown_run& run) const;

 private:
  const Device* device_;
  Handle handle_;
  plugin::Cost cost_;
  std::vector<std::uint64_t> fast_nodes_;
};

class Device : public std::enable_shared_from_this<Device> {
 public:
  // Opens it in this process.
  Device(const stepdown_plugin& table, std::string id, plugin::DeviceInfo info,
         const plugin::Settings& settings, LogSink log = {});
  // Takes over the proxy of one that is open in a worker, whose memory is the domain `domain`.
  Device(const stepdown_plugin& table, std::string id, plugin::DeviceInfo info, std::string domain,
         Handle proxy);

  // Whether a device of this memory domain is open in this very process.
  static bool is_open_in(const std::string& domain);

  [[nodiscard]] const std::string& id() const { return id_; }  // "onednn:0"
  [[nodiscard]] const plugin::DeviceInfo& info() const { return info_; }
  // Devices with the same one share buffers and queues. In a worker it is that worker's alone,
  // while info().domain is still the hardware's.
  [[nodiscard]] const std::string& domain() const { return domain_; }
  [[nodiscard]] bool in_host_memory() const { return domain_ == STEPDOWN_HOST_DOMAIN; }
  [[nodiscard]] bool is_isolated() const { return domain_ != info_.domain; }

  // For good: its plugin has said so, another device of its memory domain was lost, or it is
  // inherited.
  [[nodiscard]] bool is_lost() const { return lost_ || is_inherited(); }
  [[nodiscard]] Reason why_lost() const;
  // The first reason is the one that stays.
  void mark_lost(const Reason& reason) const;
  // It belongs to the process that this one was forked from, and is never called, not even to
  // close.
  [[nodiscard]] bool is_inherited() const {
    return generation_ != os::generation() && !in_host_memory();
  }

  // From now on it refuses each node that reads or writes a type whose tier is off. Comes before
  // any other thread has the device.
  void decline_failed_types(const std::vector<Tier>& tiers);
  [[nodiscard]] const std::map<Type, Reason>& declined_types() const { return declined_types_; }

  [[nodiscard]] std::optional<Reason> refusal(const stepdown_node& node) const;
  [[nodiscard]] Program compile(const FlatGraph& graph, const Subgraph& subgraph) const;
  [[nodiscard]] Program compile(const stepdown_subgraph& subgraph) const;

  // Rounded down to its alignment, as sizes are rounded up. UINT64_MAX if it has no limit.
  [[nodiscard]] std::uint64_t max_allocation() const;
  // Why `what`, which has this size, can't lie in one allocation, if it can't.
  [[nodiscard]] std::optional<Reason> too_large(std::string_view what, std::uint64_t bytes) const;
  [[nodiscard]] Handle allocate(std::uint64_t bytes) const;

  // For a device with memory of its own.
  [[nodiscard]] Handle create_queue() const;
  void copy(void* queue, stepdown_direction direction, Buffer to, Buffer from,
            std::uint64_t bytes) const;
  void wait(void* queue) const;
  // Nothing if the plugin doesn't tell.
  [[nodiscard]] std::optional<std::uint64_t> memory_in_use() const;

  // Null if it can't work on the host's own tensors, as is the case in a worker.
  [[nodiscard]] const stepdown_exchange* exchange() const { return exchange_of(table_); }
  // For a device that has one.
  void wait_for_stream(void* queue, void* stream) const;

 private:
  friend class Program;

  [[nodiscard]] stepdown_device* get() const {
    return static_cast<stepdown_device*>(handle_.get());
  }
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const;
  // It frees what was made, unless the device is inherited. If there is no memory for the handle,
  // that is done at once.
  [[nodiscard]] Handle handle_for(void* made, const std::function<void(void*)>& free) const;

  const stepdown_plugin& table_;
  std::string id_;
  plugin::DeviceInfo info_;
  std::string domain_;
  std::map<Type, Reason> declined_types_;
  unsigned generation_ = os::generation();
  mutable std::atomic<bool> lost_ = false;
  mutable std::mutex mutex_;  // Guards `loss_`.
  mutable Reason loss_;
  std::optional<PluginLog> log_;  // Nothing for a proxy. The plugin may write until it is closed.
  Handle handle_;
};

}  // namespace stepdown::core
