#include "core/plugin/device.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include <stepdown/plugin/memory.hpp>

#include "core/base/text.hpp"
#include "core/os/machine.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::core {
namespace {

// Serves a subgraph's constants to `prepare`, and keeps what a source throws from crossing C.
struct ConstantServer {
  const Graph& graph;
  const Subgraph& subgraph;
  const SymbolValues& values;
  std::unordered_map<std::uint64_t, const Constant*> constants{};
  std::exception_ptr thrown{};

  // Null if the subgraph has none such. For a new shape, a plugin asks only for those that have
  // changed, so the others are listed only if they are needed.
  const Constant* find(std::uint64_t id) {
    for (const bool only_varying : {true, false}) {
      if (!constants.contains(id)) list_constants(only_varying);
    }
    return constants.contains(id) ? constants.at(id) : nullptr;
  }

  void list_constants(bool only_varying) {
    for (const NodeId node : subgraph.nodes) {
      for (const NodeId input : graph.nodes[node].inputs) {
        if (only_varying && !graph.nodes[input].varies()) continue;
        const Constant* constant = values.constant(graph.nodes[input]).get();
        if (constant != nullptr) constants[constant->id()] = constant;
      }
    }
  }

  static stepdown_status read(void* context, std::uint64_t id, void* destination,
                              std::uint64_t bytes) noexcept {
    auto& self = *static_cast<ConstantServer*>(context);
    try {
      const Constant* found = self.find(id);
      if (found == nullptr || found->type().bytes() != bytes) {
        throw Failure(
            STEPDOWN_FAILED,
            completed({.message = "The plugin asked for a weight that it wasn't offered."}));
      }
      found->read(static_cast<std::byte*>(destination));
      return STEPDOWN_OK;
    } catch (...) {
      self.thrown = std::current_exception();
      return STEPDOWN_FAILED;
    }
  }
};

bool uses_type(const stepdown_node& node, Type type) {
  const auto has_type = [type](const stepdown_value* value) { return value->type == type; };
  return has_type(node.output) ||
         std::ranges::any_of(std::span(node.inputs, node.input_count), has_type);
}

std::uint64_t largest_tensor(const stepdown_node& node) {
  const auto bytes_of = [](const stepdown_value* value) -> std::uint64_t {
    return element_count(std::span(value->shape, value->rank)) * type_info(value->type).bytes;
  };
  std::uint64_t largest = bytes_of(node.output);
  for (const stepdown_value* input : std::span(node.inputs, node.input_count))
    largest = std::max(largest, bytes_of(input));
  return largest;
}

// How many devices of that domain are open in this process.
std::atomic<int>& open_count(const std::string& domain) {
  // Never destroyed: threads may outlive main.
  static auto& mutex = *new std::mutex();
  static auto& counts = *new std::map<std::string, std::atomic<int>>();
  const std::lock_guard lock(mutex);
  return counts[domain];
}

}  // namespace

Handle allocate_on_host(std::uint64_t bytes) {
  plugin::HostBytes block = plugin::allocate_host(bytes);
  os::prefer_large_pages(block.get(), bytes);
  return {block.release(),
          [](void* made) { plugin::HostBytes::deleter_type()(static_cast<std::byte*>(made)); }};
}

template <class Function, class... Arguments>
void Device::call(Function function, Arguments... arguments) const {
  try {
    call_plugin(function, arguments...);
  } catch (const Failure& failure) {
    if (failure.status() == STEPDOWN_DEVICE_LOST) mark_lost(failure.reason());
    throw;
  }
}

void Program::prepare(const Graph& graph, const Subgraph& subgraph, const SymbolValues& values) {
  ConstantServer server{graph, subgraph, values};
  try {
    prepare({sizeof(stepdown_constants), &server, ConstantServer::read});
  } catch (const Failure&) {
    if (!server.thrown) throw;
  }
  if (server.thrown) std::rethrow_exception(server.thrown);
}

void Program::prepare(const stepdown_constants& constants) {
  if (device_->table_.prepare == nullptr) return;
  device_->call(device_->table_.prepare, static_cast<stepdown_program*>(handle_.get()), &constants);
}

void Program::run(const stepdown_run& run) const {
  device_->call(device_->table_.run, static_cast<const stepdown_program*>(handle_.get()), &run);
}

Device::Device(const stepdown_plugin& table, std::string id, plugin::DeviceInfo info,
               const plugin::Settings& settings, LogSink log)
    : table_(table), id_(std::move(id)), info_(std::move(info)), domain_(info_.domain) {
  if (!in_host_memory() && table.memory == nullptr) {
    throw Failure(STEPDOWN_FAILED,
                  completed({.code = "plugin.invalid",
                             .message = "The device has its own memory, but no way to reach it.",
                             .found = "domain '" + info_.domain + "' without stepdown_memory"}));
  }
  std::atomic<int>& count = open_count(domain_);
  stepdown_device* device = nullptr;
  const plugin::Settings with_log =
      log_.emplace(settings.log.level, std::move(log)).added_to(settings);
  call_plugin(table.open, info_.token.c_str(), FlatSettings(with_log).get(), &device);
  ++count;
  handle_ = handle_for(device, [this, &count](void* open) {
    table_.close(static_cast<stepdown_device*>(open));
    --count;
  });
}

Device::Device(const stepdown_plugin& table, std::string id, plugin::DeviceInfo info,
               std::string domain, Handle proxy)
    : table_(table),
      id_(std::move(id)),
      info_(std::move(info)),
      domain_(std::move(domain)),
      handle_(handle_for(proxy.release(), [this](void* open) {
        table_.close(static_cast<stepdown_device*>(open));
      })) {}

bool Device::is_open_in(const std::string& domain) { return open_count(domain) > 0; }

Handle Device::handle_for(void* made, const std::function<void(void*)>& free) const try {
  return {made, [this, free](void* owned) {
            if (!is_inherited()) free(owned);
          }};
} catch (const std::bad_alloc&) {
  free(made);
  throw;
}

Reason Device::why_lost() const {
  if (is_inherited()) {
    return {.code = "process.forked",
            .message = "The device belongs to the process that this one was forked from.",
            .found = "a session that was opened before a fork",
            .required = "a process that opens the device itself",
            .remedy = "Spawn workers instead of forking them, or open sessions after the fork."};
  }
  const std::lock_guard lock(mutex_);
  return loss_;
}

void Device::mark_lost(const Reason& reason) const {
  const std::lock_guard lock(mutex_);
  if (!lost_) loss_ = reason;
  lost_ = true;
}

void Device::decline_failed_types(const std::vector<Tier>& tiers) {
  for (const TypeInfo& type : kTypes) {
    const auto tier = std::ranges::find(tiers, type.name, &Tier::name);
    if (tier != tiers.end() && tier->reason) declined_types_[type.type] = *tier->reason;
  }
}

std::optional<Reason> Device::refusal(const stepdown_node& node) const {
  for (const auto& [type, reason] : declined_types_) {
    if (uses_type(node, type)) return reason;
  }
  if (is_rare(node.op) && &table_ != reference::plugin_table()) {
    return Reason{.code = "op.unsupported",
                  .message = "The op is a rare one, which only `reference` computes.",
                  .found = std::string(op_info(node.op).name),
                  .remedy = "None is needed, unless this node is slow."};
  }
  if (info_.max_allocation_bytes != 0) {
    if (auto reason = too_large("One of the node's tensors", largest_tensor(node))) return reason;
  }
  Report report;
  const stepdown_status status = table_.supports(get(), &node, report.errors());
  if (status == STEPDOWN_OK) return std::nullopt;
  if (status != STEPDOWN_DEVICE_LOST) return report.failure(status).reason();
  mark_lost(report.failure(status).reason());
  throw report.failure(status);
}

Program Device::compile(const FlatGraph& graph, const Subgraph& subgraph) const {
  std::vector<const stepdown_node*> nodes;
  nodes.reserve(subgraph.nodes.size());
  for (const NodeId id : subgraph.nodes) nodes.push_back(&graph.node(id));
  const auto values = [&](const std::vector<NodeId>& ids) {
    std::vector<const stepdown_value*> pointers;
    pointers.reserve(ids.size());
    for (const NodeId id : ids) pointers.push_back(graph.node(id).output);
    return pointers;
  };
  const auto inputs = values(subgraph.inputs);
  const auto outputs = values(subgraph.outputs);
  return compile({sizeof(stepdown_subgraph), nodes.size(), nodes.data(), inputs.size(),
                  inputs.data(), outputs.size(), outputs.data()});
}

Program Device::compile(const stepdown_subgraph& subgraph) const {
  stepdown_program* program = nullptr;
  stepdown_cost cost{sizeof(stepdown_cost), 0, 0, 0, nullptr};
  call(table_.compile, get(), &subgraph, &program, &cost);
  const auto destroy = [this](void* made) { table_.destroy(static_cast<stepdown_program*>(made)); };
  Handle handle = handle_for(program, destroy);
  std::vector<std::uint64_t> fast_nodes(cost.fast_nodes, cost.fast_nodes + cost.fast_node_count);
  return {*this, std::move(handle), {cost.weight_bytes, cost.scratch_bytes}, std::move(fast_nodes)};
}

std::uint64_t Device::max_allocation() const {
  if (info_.max_allocation_bytes == 0) return UINT64_MAX;
  return info_.max_allocation_bytes / info_.alignment * info_.alignment;
}

std::optional<Reason> Device::too_large(std::string_view what, std::uint64_t bytes) const {
  if (bytes <= max_allocation()) return std::nullopt;
  return Reason{
      .code = "memory.over_budget",
      .message = fmt::format("{} is larger than the device can allocate in one piece.", what),
      .found = bytes_text(bytes),
      .required = "at most " + bytes_text(max_allocation()),
      .remedy = "Use a smaller batch or smaller inputs, or leave this work to a later backend."};
}

Handle Device::allocate(std::uint64_t bytes) const {
  if (in_host_memory()) return allocate_on_host(bytes);
  if (auto reason = too_large("A block of memory", bytes))
    throw Failure(STEPDOWN_OUT_OF_MEMORY, std::move(*reason));
  void* memory = nullptr;
  call(table_.memory->allocate, get(), bytes, &memory);
  return handle_for(memory, [this](void* made) { table_.memory->release(get(), made); });
}

Handle Device::create_queue() const {
  void* queue = nullptr;
  call(table_.memory->create_queue, get(), &queue);
  return handle_for(queue, [this](void* made) { table_.memory->destroy_queue(get(), made); });
}

void Device::copy(void* queue, stepdown_direction direction, Buffer to, Buffer from,
                  std::uint64_t bytes) const {
  call(table_.memory->copy, get(), queue, direction, to, from, bytes);
}

void Device::wait(void* queue) const { call(table_.memory->wait, get(), queue); }

std::optional<std::uint64_t> Device::memory_in_use() const try {
  if (in_host_memory()) return std::nullopt;
  const stepdown_memory& memory = *table_.memory;
  const bool has_field = memory.struct_size > offsetof(stepdown_memory, memory_in_use);
  if (!has_field || memory.memory_in_use == nullptr) return std::nullopt;
  std::uint64_t bytes = 0;
  call(memory.memory_in_use, get(), &bytes);
  return bytes;
} catch (const Failure& failure) {
  if (failure.status() != STEPDOWN_UNSUPPORTED) throw;
  return std::nullopt;
}

void Device::wait_for_stream(void* queue, void* stream) const {
  call(table_.memory->wait_for_stream, get(), queue, stream);
}

}  // namespace stepdown::core
