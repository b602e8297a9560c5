#include "core/backends/self_test.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include <stepdown/plugin/memory.hpp>

#include "core/backends/samples.hpp"

namespace stepdown::core {
namespace {

// Each op is tried on the first of these that the device takes.
constexpr Type kTriedTypes[] = {STEPDOWN_FLOAT32, STEPDOWN_FLOAT16, STEPDOWN_BFLOAT16,
                                STEPDOWN_FLOAT64, STEPDOWN_INT64,   STEPDOWN_INT32,
                                STEPDOWN_INT8};

// A device can't declare its way out of the test, nor fail it by promising more than float32 has.
double tolerance(const Device& device, Type type) {
  if (!is_float(type)) return 0;
  const double least = type_info(type).bytes == 2 ? 2e-2 : 1e-6;
  return std::isnan(device.info().precision) ? least
                                             : std::clamp(device.info().precision, least, 2e-2);
}

// Runs a sample with all its tensors in one block, which goes to the device and comes back.
Tensor compute(const Device& device, const FlatGraph& flat, const Sample& sample) {
  const Subgraph subgraph{sample.graph.outputs, sample.graph.inputs, sample.graph.outputs};
  Program program = device.compile(flat, subgraph);
  program.prepare(sample.graph, subgraph);

  std::vector<plugin::Lifetime> parts;
  for (const Tensor& input : sample.inputs) parts.push_back({input.type().bytes()});
  parts.insert(parts.end(), {{sample.expected.type().bytes()}, {program.cost().scratch_bytes}});
  const plugin::MemoryPlan plan = plugin::plan_memory(parts);
  const Tensor block({STEPDOWN_UINT8, {static_cast<std::int64_t>(plan.bytes)}});
  // An output that is never written is then NaN.
  std::memset(block.data(), 0xff, plan.bytes);
  for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
    std::memcpy(block.data() + plan.offsets[i], sample.inputs[i].data(), parts[i].bytes);
  }

  const bool away = !device.in_host_memory();
  const Handle memory = away ? device.allocate(plan.bytes) : Handle();
  const Handle queue = away ? device.create_queue() : Handle();
  const Buffer host{block.data(), 0};
  const Buffer there = away ? Buffer{memory.get(), 0} : host;
  std::vector<Buffer> buffers;
  for (const std::uint64_t offset : plan.offsets) buffers.push_back({there.handle, offset});
  std::exception_ptr failure;
  try {
    if (away) device.copy(queue.get(), STEPDOWN_HOST_TO_DEVICE, there, host, plan.bytes);
    program.run({sizeof(stepdown_run), buffers.data(), &buffers.end()[-2], buffers.back(),
                 queue.get(), nullptr, nullptr, nullptr});
    if (away) device.copy(queue.get(), STEPDOWN_DEVICE_TO_HOST, host, there, plan.bytes);
  } catch (const Failure&) {
    failure = std::current_exception();
  }
  if (away) device.wait(queue.get());
  if (failure) std::rethrow_exception(failure);
  return {sample.expected.type(), block.data() + plan.offsets.end()[-2]};
}

std::optional<Reason> judge(const std::string& what, const Tensor& result, const Tensor& expected,
                            double allowed) {
  const std::vector<double> got = result.reals();
  const std::vector<double> wanted = expected.reals();
  double largest = 0;
  for (const double value : wanted) largest = std::max(largest, std::fabs(value));
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || std::fabs(got[i] - wanted[i]) <= allowed * largest) continue;
    return Reason{
        .code = "selftest.wrong_result",
        .message = fmt::format("The backend computed {} wrongly.", what),
        .found = fmt::format("{:.8g} at element {}", got[i], i),
        .required = fmt::format("{:.8g}, give or take {:.2g}", wanted[i], allowed * largest),
        .remedy =
            "Update the plugin, its libraries and its driver. If it stays wrong, test "
            "the hardware, and report this to the plugin's authors."};
  }
  return std::nullopt;
}

Reason failed(const std::string& what, const Reason& said) {
  // A plugin that knows what is wrong with the machine says it better.
  for (const std::string_view area : {"device.", "driver.", "library."}) {
    if (said.code.starts_with(area)) return said;
  }
  return {
      .code = "selftest.failed",
      .message = fmt::format("The backend failed to compute {}, which it claims.", what),
      .found = said.found.empty() ? said.message : fmt::format("{} ({})", said.message, said.found),
      .required = "a result",
      .remedy =
          "If a policy forbids executable memory (SELinux, MemoryDenyWriteExecute, seccomp), "
          "lift it: backends generate code. Else free some memory, or report this."};
}

struct Tally {
  int passed = 0;
  std::optional<Reason> failure;
  std::string refusal;
};

void try_sample(const Device& device, const Sample& sample, const std::string& what, Tally& tally) {
  const FlatGraph flat(sample.graph);
  try {
    if (const auto refusal = device.refusal(flat.node(sample.graph.outputs[0]))) {
      tally.refusal = refusal->found;
      return;
    }
    const Tensor result = compute(device, flat, sample);
    tally.failure = judge(what, result, sample.expected, tolerance(device, result.type().type));
    ++tally.passed;
  } catch (const Failure& failure) {
    tally.refusal = failure.reason().found;
    if (failure.status() != STEPDOWN_UNSUPPORTED) tally.failure = failed(what, failure.reason());
  }
}

}  // namespace

std::optional<Reason> self_test(const Device& device,
                                const std::function<void(const std::string&)>& step) {
  Tally tally;
  for (const OpInfo& info : all_ops()) {
    step(fmt::format("testing {}", info.name));
    const int before = tally.passed;
    for (const Type type : kTriedTypes) {
      if (tally.passed > before) break;
      for (const Sample& sample : samples_of(info.op, type)) {
        try_sample(device, sample, fmt::format("{} in {}", info.name, type_info(type).name), tally);
        if (tally.failure) return tally.failure;
      }
    }
  }
  if (tally.passed > 0) return std::nullopt;
  return Reason{
      .code = "selftest.nothing_claimed",
      .message = "The device works, but the backend takes no op that could be tested on it.",
      .found = tally.refusal,
      .required = "one right answer before it is used",
      .remedy = "Use another backend, or a version of this plugin that computes."};
}

}  // namespace stepdown::core
