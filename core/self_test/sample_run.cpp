#include "core/self_test/sample_run.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include <stepdown/plugin/memory.hpp>

namespace stepdown::core {
namespace {

constexpr std::byte kGarbage{0xff};  // NaN as any float.
constexpr std::uint64_t kGuardBytes = 256;

Program compile_a_copy(const Device& device, const Graph& original) {
  Graph graph = original;
  Program program = device.compile(FlatGraph(graph), whole(graph));
  for (Node& node : graph.nodes) std::fill(node.type.shape.begin(), node.type.shape.end(), -1);
  program.prepare(original, whole(original));
  return program;
}

Reason wrong(std::string message, std::string found, std::string required) {
  return {"selftest.wrong_result", std::move(message), std::move(found), std::move(required),
          "Update the plugin, its libraries and its driver. If it stays wrong, test the hardware, "
          "and report this to the plugin's authors."};
}

std::optional<Reason> judge(const Tensor& result, const Tensor& expected, double tolerance) {
  const TypeInfo type = type_info(expected.type().type);
  const std::vector<double> got = result.reals();
  const std::vector<double> wanted = expected.reals();
  double largest = 1;  // The size of the operands, whose rounding a small result keeps.
  for (const double value : wanted)
    largest = std::isfinite(value) ? std::max(largest, std::fabs(value)) : largest;
  const double allowed = type.kind != 'f' ? 0 : largest * (type.bytes == 2 ? 2e-2 : tolerance);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || std::fabs(got[i] - wanted[i]) <= allowed) continue;
    return wrong("The result is wrong.", fmt::format("{:.8g} at element {}", got[i], i),
                 fmt::format("{:.8g}, give or take {:.2g}", wanted[i], allowed));
  }
  return std::nullopt;
}

// The first `small_bytes` go in small pieces, as the rows of a key-value cache do.
void copy_block(const Device& device, void* queue, stepdown_direction direction, Buffer to,
                Buffer from, std::uint64_t bytes, std::uint64_t small_bytes) {
  constexpr std::uint64_t kPieceBytes = 192;
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t piece = std::min(done < small_bytes ? kPieceBytes : bytes, bytes - done);
    device.copy(queue, direction, {to.handle, done}, {from.handle, done}, piece);
    done += piece;
  }
}

}  // namespace

// The inputs, the outputs and the scratch in one block, which goes to the device and comes back.
struct SampleRun::Block {
  struct Part {
    std::string name;
    std::uint64_t offset;
    std::uint64_t bytes;
  };

  void add(std::string name, std::uint64_t bytes, std::uint64_t skew) {
    parts.push_back({std::move(name), size + skew, bytes});
    size = plugin::aligned_size(size + skew + bytes) + kGuardBytes;
  }

  // Of a byte that must not have changed.
  [[nodiscard]] std::string place_of(std::uint64_t at) const {
    for (const Part& part : parts) {
      if (at + kGuardBytes / 2 < part.offset || at >= part.offset + part.bytes + kGuardBytes / 2)
        continue;
      if (at < part.offset) return fmt::format("{} bytes before {}", part.offset - at, part.name);
      return fmt::format("byte {} of {}, which has {}", at - part.offset, part.name, part.bytes);
    }
    return "between two tensors";
  }

  std::vector<Part> parts;
  std::uint64_t size = kGuardBytes;
  std::uint64_t small_bytes = 0;  // See copy_block.
  Handle memory;                  // These two are null for a device in the host's memory.
  Handle queue;
};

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

std::optional<Reason> SampleRun::run(const Sample& sample, double tolerance,
                                     stepdown_run hooks) const {
  return run_in(block_for(sample), sample, tolerance, hooks);
}

std::optional<Reason> SampleRun::run_in_turn(std::span<const Sample> samples,
                                             double tolerance) const {
  Block block = block_for(samples[0]);
  if (samples.size() > 1) block.small_bytes = block.parts.back().offset;  // All but the scratch.
  for (const Sample& sample : samples) {
    if (std::optional<Reason> reason = run_in(block, sample, tolerance, {})) return reason;
  }
  return std::nullopt;
}

SampleRun::Block SampleRun::block_for(const Sample& sample) const {
  const bool away = !device_.in_host_memory();
  Block block;
  for (const auto* tensors : {&sample.inputs, &sample.expected}) {
    for (const Tensor& each : *tensors) {
      // On the host, a tensor is aligned to no more than its elements.
      block.add(fmt::format("{} {}", tensors == &sample.inputs ? "input" : "output",
                            &each - tensors->data()),
                each.type().bytes(), away ? 0 : type_info(each.type().type).bytes);
    }
  }
  block.add("the scratch", program_.cost().scratch_bytes, 0);
  if (away) {
    block.memory = device_.allocate(block.size);
    block.queue = device_.create_queue();
  }
  return block;
}

std::optional<Reason> SampleRun::run_in(const Block& block, const Sample& sample, double tolerance,
                                        stepdown_run hooks) const {
  const bool away = !device_.in_host_memory();
  const Tensor before({STEPDOWN_UINT8, {static_cast<std::int64_t>(block.size)}});
  std::fill_n(before.data(), block.size, kGarbage);
  for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
    std::memcpy(before.data() + block.parts[i].offset, sample.inputs[i].data(),
                block.parts[i].bytes);
  }
  const Tensor after(before.type(), before.data());

  void* const queue = block.queue.get();
  const Buffer host{after.data(), 0};
  const Buffer there = away ? Buffer{block.memory.get(), 0} : host;
  std::vector<Buffer> buffers;
  buffers.reserve(block.parts.size());
  for (const Block::Part& part : block.parts) buffers.push_back({there.handle, part.offset});
  std::exception_ptr failure;
  try {
    if (away)
      copy_block(device_, queue, STEPDOWN_HOST_TO_DEVICE, there, host, block.size,
                 block.small_bytes);
    program_.run({sizeof(stepdown_run), buffers.data(), &buffers[sample.inputs.size()],
                  buffers.back(), queue, hooks.context, hooks.should_stop, hooks.trace});
    if (away)
      copy_block(device_, queue, STEPDOWN_DEVICE_TO_HOST, host, there, block.size,
                 block.small_bytes);
  } catch (const Failure&) {
    failure = std::current_exception();
  }
  if (away) device_.wait(queue);
  if (failure) std::rethrow_exception(failure);

  const auto written = std::span(block.parts).subspan(sample.inputs.size());
  for (const Block::Part& part : written)
    std::memcpy(before.data() + part.offset, after.data() + part.offset, part.bytes);
  if (std::memcmp(before.data(), after.data(), block.size) != 0) {
    const auto at = std::mismatch(before.data(), before.data() + block.size, after.data()).first -
                    before.data();
    return wrong("It wrote where it may not.", block.place_of(static_cast<std::uint64_t>(at)),
                 "writes to the outputs and the scratch alone");
  }
  for (std::size_t i = 0; i < sample.expected.size(); ++i) {
    if (auto reason = judge({sample.expected[i].type(), after.data() + written[i].offset},
                            sample.expected[i], tolerance))
      return reason;
  }
  return std::nullopt;
}

}  // namespace stepdown::core
