// An open device of a plugin, and owners for what is made on it. What a plugin reports is thrown
// as Failure. A device must outlive all that was made on it.
#pragma once

#include <functional>

#include "core/backends/abi.hpp"
#include "core/backends/flat_graph.hpp"

namespace stepdown::core {

using plugin::Buffer;

// Something of a plugin's, given back to it on destruction.
using Handle = std::unique_ptr<void, std::function<void(void*)>>;

class Program {
 public:
  Program(const stepdown_plugin& table, Handle handle, plugin::Cost cost)
      : table_(&table), handle_(std::move(handle)), cost_(cost) {}

  [[nodiscard]] const plugin::Cost& cost() const { return cost_; }

  // If a constant can't be read, throws what its source threw.
  void prepare(const Graph& graph, const Subgraph& subgraph);

  void run(const stepdown_run& run) const;

 private:
  const stepdown_plugin* table_;
  Handle handle_;
  plugin::Cost cost_;
};

class Device {
 public:
  Device(const stepdown_plugin& table, std::string id, plugin::DeviceInfo info,
         const plugin::Settings& settings);

  // Whether this process has a device of this memory domain open.
  static bool is_open_in(const std::string& domain);

  [[nodiscard]] const std::string& id() const { return id_; }  // "onednn:0"
  [[nodiscard]] const plugin::DeviceInfo& info() const { return info_; }
  [[nodiscard]] bool in_host_memory() const { return info_.domain == STEPDOWN_HOST_DOMAIN; }

  [[nodiscard]] std::optional<Reason> refusal(const stepdown_node& node) const;
  [[nodiscard]] Program compile(const FlatGraph& graph, const Subgraph& subgraph) const;

  // For a device with memory of its own.
  [[nodiscard]] Handle allocate(std::uint64_t bytes) const;
  [[nodiscard]] Handle create_queue() const;
  void copy(void* queue, stepdown_direction direction, Buffer to, Buffer from,
            std::uint64_t bytes) const;
  void wait(void* queue) const;

 private:
  [[nodiscard]] stepdown_device* get() const {
    return static_cast<stepdown_device*>(handle_.get());
  }

  const stepdown_plugin& table_;
  std::string id_;
  plugin::DeviceInfo info_;
  Handle handle_;
};

}  // namespace stepdown::core
