// A plugin for Relu, Add and Gather that passes its self-test, with the one flaw that its file is
// named for. As libsound.so it has none.

#include <fcntl.h>

#include <csignal>
#include <cstring>
#include <thread>

#include <stepdown/plugin.hpp>

#include "tests/plugins/fakes/flaw.hpp"

namespace {

using namespace stepdown;
using namespace stepdown::plugin;

class Flawed final : public Program {
 public:
  explicit Flawed(Subgraph subgraph) : subgraph_(std::move(subgraph)) {
    if (has("leaks")) std::ignore = std::make_unique<std::array<char, 100>>().release();
    if (has("opens")) ::open("/dev/null", O_RDONLY);
  }

  [[nodiscard]] Cost cost() const override { return {.weight_bytes = 1U << 16}; }

  void prepare(const Constants& constants) override {
    for (const Node& node : subgraph_.nodes) {
      for (const Value& input : node.inputs) {
        if (input.constant == 0) continue;
        weights_[input.id].resize(input.bytes());
        try {
          constants.read(input, weights_[input.id].data());
        } catch (const Failure&) {
          if (!has("deaf")) throw;
        }
      }
    }
  }

  void run(const Run& run) const override {
    std::map<std::uint64_t, std::vector<std::byte>> values = weights_;
    for (std::size_t i = 0; i < subgraph_.inputs.size(); ++i) {
      std::byte* given = host_address(run.input(i));
      // Harmless, but for a sanitizer.
      if (has("overreads")) {
        [[maybe_unused]] const std::byte beyond =
            *static_cast<volatile std::byte*>(given + subgraph_.inputs[i].bytes());
      }
      values[subgraph_.inputs[i].id].assign(given, given + subgraph_.inputs[i].bytes());
      if (has("scribbles") && subgraph_.inputs[i].shape.size() == 1 &&
          subgraph_.inputs[i].count() < 4)
        *given = ~*given;
    }
    for (const Node& node : subgraph_.nodes) {
      const auto work = [&] { values[node.id()] = compute(node, values); };
      has("persists") ? work() : run.kernel("flawed", has("misleads") ? 12345 : node.id(), work);
    }
    for (std::size_t i = has("forgets") ? subgraph_.outputs.size() - 1 : 0;
         i < subgraph_.outputs.size(); ++i) {
      std::vector<std::byte> own;
      std::vector<std::byte>& staged = has("races") ? shared_ : own;
      staged.resize(subgraph_.outputs[i].bytes());
      std::memcpy(staged.data(), values[subgraph_.outputs[i].id].data(), staged.size());
      std::this_thread::yield();
      if (has("overruns") && staged.size() < 16) staged.resize(staged.size() + 4);
      std::memcpy(host_address(run.output(i)), staged.data(), staged.size());
    }
  }

 private:
  static std::vector<std::byte> compute(
      const Node& node, const std::map<std::uint64_t, std::vector<std::byte>>& values) {
    std::vector<std::byte> result(node.output.bytes());
    const auto* x = reinterpret_cast<const float*>(values.at(node.inputs[0].id).data());
    const std::byte* other = values.at(node.inputs.back().id).data();
    const std::int64_t row = node.output.shape.empty() ? 1 : node.output.shape.back();
    if (has("crashes") && node.output.shape.size() == 3) std::raise(SIGSEGV);
    while (has("hangs") && node.output.shape.size() == 3)
      std::this_thread::sleep_for(std::chrono::seconds(1));
    for (std::int64_t i = 0; i < node.output.count(); ++i) {
      float& y = reinterpret_cast<float*>(result.data())[i];
      if (node.op == STEPDOWN_OP_RELU)
        y = has("miscounts") && row == 1 ? x[i] : std::max(x[i], 0.0F);
      if (node.op == STEPDOWN_OP_ADD)
        y = x[i] + reinterpret_cast<const float*>(other)[i % node.inputs[1].count()];
      if (node.op != STEPDOWN_OP_GATHER) continue;
      const std::int64_t rows = node.inputs[0].shape[0];
      const std::int64_t index = reinterpret_cast<const std::int64_t*>(other)[i / row];
      if ((index < -rows || index >= rows) && !has("trusts"))
        throw index_out_of_range(index, rows, node.id());
      y = x[(index % rows + rows) % rows * row + i % row];
    }
    return result;
  }

  Subgraph subgraph_;
  std::map<std::uint64_t, std::vector<std::byte>> weights_;
  mutable std::vector<std::byte> shared_;
};

class FlawedDevice final : public Device {
 public:
  static void list(const Probe& probe) { probe.add({.name = "Flawed"}); }

  FlawedDevice(const std::string& /*token*/, const Settings& /*settings*/) {}

  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override {
    const Value& last = node.inputs.back();
    const bool adds =
        node.op == STEPDOWN_OP_ADD && node.inputs[0].shape == node.output.shape &&
        std::equal(last.shape.rbegin(), last.shape.rend(), node.output.shape.rbegin());
    const bool gathers = node.op == STEPDOWN_OP_GATHER && node.attributes.axis() == 0 &&
                         node.inputs[0].shape.size() == 2 && last.type == STEPDOWN_INT64;
    if (has("boasts") && node.op > 1000) return std::nullopt;
    if (node.output.type == STEPDOWN_FLOAT32 && (node.op == STEPDOWN_OP_RELU || adds || gathers))
      return std::nullopt;
    return unsupported("something else");
  }

  std::unique_ptr<Program> compile(Subgraph subgraph) override {
    return std::make_unique<Flawed>(std::move(subgraph));
  }
};

}  // namespace

STEPDOWN_PLUGIN(FlawedDevice)
