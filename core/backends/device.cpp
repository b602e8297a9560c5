#include "core/backends/device.hpp"

#include <mutex>
#include <unordered_map>

namespace stepdown::core {
namespace {

// Serves a subgraph's constants to `prepare`, and keeps what a source throws from crossing C.
struct ConstantServer {
  std::unordered_map<std::uint64_t, const Constant*> constants;
  std::exception_ptr thrown;

  static stepdown_status read(void* context, std::uint64_t id, void* destination,
                              std::uint64_t bytes) noexcept {
    auto& self = *static_cast<ConstantServer*>(context);
    try {
      const auto found = self.constants.find(id);
      if (found == self.constants.end() || found->second->type().bytes() != bytes) {
        throw Failure(
            STEPDOWN_FAILED,
            completed({.message = "The plugin asked for a weight that it wasn't offered."}));
      }
      found->second->read(static_cast<std::byte*>(destination));
      return STEPDOWN_OK;
    } catch (...) {
      self.thrown = std::current_exception();
      return STEPDOWN_FAILED;
    }
  }
};

int count_open(const std::string& domain, int change) {
  // Never destroyed: threads may outlive main.
  static auto& mutex = *new std::mutex();
  static auto& counts = *new std::map<std::string, int>();
  const std::lock_guard lock(mutex);
  return counts[domain] += change;
}

}  // namespace

void Program::prepare(const Graph& graph, const Subgraph& subgraph) {
  if (table_->prepare == nullptr) return;
  ConstantServer server;
  for (const NodeId node : subgraph.nodes) {
    for (const NodeId input : graph.nodes[node].inputs) {
      const Constant* constant = graph.nodes[input].constant.get();
      if (constant != nullptr) server.constants[constant->id()] = constant;
    }
  }
  const stepdown_constants constants{sizeof(stepdown_constants), &server, ConstantServer::read};
  Report report;
  const stepdown_status status =
      table_->prepare(static_cast<stepdown_program*>(handle_.get()), &constants, report.errors());
  if (server.thrown) std::rethrow_exception(server.thrown);
  if (status != STEPDOWN_OK) throw report.failure(status);
}

void Program::run(const stepdown_run& run) const {
  call_plugin(table_->run, static_cast<const stepdown_program*>(handle_.get()), &run);
}

Device::Device(const stepdown_plugin& table, std::string id, plugin::DeviceInfo info,
               const plugin::Settings& settings)
    : table_(table), id_(std::move(id)), info_(std::move(info)) {
  if (!in_host_memory() && table.memory == nullptr) {
    throw Failure(STEPDOWN_FAILED,
                  completed({.code = "plugin.invalid",
                             .message = "The device has its own memory, but no way to reach it.",
                             .found = "domain '" + info_.domain + "' without stepdown_memory"}));
  }
  stepdown_device* device = nullptr;
  call_plugin(table.open, info_.token.c_str(), FlatSettings(settings).get(), &device);
  count_open(info_.domain, 1);
  handle_ = {device, [&table, domain = info_.domain](void* open) {
               table.close(static_cast<stepdown_device*>(open));
               count_open(domain, -1);
             }};
}

bool Device::is_open_in(const std::string& domain) { return count_open(domain, 0) > 0; }

std::optional<Reason> Device::refusal(const stepdown_node& node) const {
  Report report;
  const stepdown_status status = table_.supports(get(), &node, report.errors());
  if (status == STEPDOWN_OK) return std::nullopt;
  return report.failure(status).reason();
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
  const stepdown_subgraph flat{sizeof(stepdown_subgraph),
                               nodes.size(),
                               nodes.data(),
                               inputs.size(),
                               inputs.data(),
                               outputs.size(),
                               outputs.data()};

  stepdown_program* program = nullptr;
  stepdown_cost cost{sizeof(stepdown_cost), 0, 0};
  call_plugin(table_.compile, get(), &flat, &program, &cost);
  const auto destroy = [this](void* made) { table_.destroy(static_cast<stepdown_program*>(made)); };
  return {table_, {program, destroy}, {cost.weight_bytes, cost.scratch_bytes}};
}

Handle Device::allocate(std::uint64_t bytes) const {
  void* memory = nullptr;
  call_plugin(table_.memory->allocate, get(), bytes, &memory);
  return {memory, [this](void* made) { table_.memory->release(get(), made); }};
}

Handle Device::create_queue() const {
  void* queue = nullptr;
  call_plugin(table_.memory->create_queue, get(), &queue);
  return {queue, [this](void* made) { table_.memory->destroy_queue(get(), made); }};
}

void Device::copy(void* queue, stepdown_direction direction, Buffer to, Buffer from,
                  std::uint64_t bytes) const {
  call_plugin(table_.memory->copy, get(), queue, direction, to, from, bytes);
}

void Device::wait(void* queue) const { call_plugin(table_.memory->wait, get(), queue); }

}  // namespace stepdown::core
