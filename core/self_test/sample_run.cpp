#include "core/self_test/sample_run.hpp"

#include <algorithm>
#include <cmath>

#include "core/self_test/sample_memory.hpp"

namespace stepdown::core {
namespace {

Program compile_a_copy(const Device& device, const Graph& original) {
  Graph graph = original;
  Program program = device.compile(FlatGraph(graph), whole(graph));
  for (Node& node : graph.nodes) std::fill(node.type.shape.begin(), node.type.shape.end(), -1);
  program.prepare(original, whole(original));
  return program;
}

}  // namespace

Subgraph whole(const Graph& graph) {
  Subgraph subgraph{{}, graph.inputs, graph.outputs};
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].op != kLeaf) subgraph.nodes.push_back(id);
  }
  return subgraph;
}

std::optional<Reason> refusal_of(const Device& device, const Graph& graph) {
  const FlatGraph flat(graph);
  for (const NodeId id : whole(graph).nodes) {
    if (auto reason = device.refusal(flat.node(id))) return reason;
  }
  return std::nullopt;
}

double tolerance_of(const Device& device) {
  return std::isnan(device.info().precision) ? 1e-6
                                             : std::clamp(device.info().precision, 1e-6, 2e-2);
}

SampleRun::SampleRun(const Device& device, const Graph& graph)
    : device_(device), program_(compile_a_copy(device, graph)) {}

std::optional<Reason> SampleRun::run_in_turn(std::span<const Sample> samples,
                                             double tolerance) const {
  SampleMemory memory(device_, samples[0], program_.cost().scratch_bytes, SampleMemory::kGuarded);
  const Handle queue = device_.in_host_memory() ? nullptr : device_.create_queue();
  const std::vector<Buffer> buffers = memory.buffers();
  const bool in_pieces = samples.size() > 1;
  for (const Sample& sample : samples) {
    memory.fill(sample);
    std::exception_ptr failure;
    try {
      memory.upload(queue.get(), in_pieces);
      program_.run({sizeof(stepdown_run), buffers.data(), &buffers[sample.inputs.size()],
                    buffers.back(), queue.get(), nullptr, nullptr, nullptr});
      memory.download(queue.get(), in_pieces);
    } catch (const Failure&) {
      failure = std::current_exception();
    }
    if (!device_.in_host_memory()) device_.wait(queue.get());
    if (failure) std::rethrow_exception(failure);
    if (auto reason = memory.stray_write()) return reason;
    if (auto reason = memory.wrong_output(sample, {tolerance})) return reason;
  }
  return std::nullopt;
}

}  // namespace stepdown::core
