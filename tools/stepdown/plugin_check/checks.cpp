#include "tools/stepdown/plugin_check/checks.hpp"

#include <fmt/format.h>

#include <future>
#include <set>

#include "core/os/library.hpp"
#include "core/os/machine.hpp"
#include "core/os/process.hpp"
#include "core/self_test/sample_run.hpp"

namespace stepdown::tools {
namespace {

using core::Device;
using core::Failure;
using core::Op;
using core::Sample;
using core::SampleRun;

constexpr unsigned kForms = 36;

[[noreturn]] void fail_rule(std::string message, std::string found, std::string required) {
  throw Error({"plugin.invalid", std::move(message), std::move(found), std::move(required),
               "See the contracts in stepdown/plugin.h, and the guide to plugins."});
}

const stepdown_plugin& table_of(const Subject& subject) {
  return core::load_plugin(core::os::path_from_utf8(subject.request.plugin));
}

// One device, and ways to try samples on it.
class Bench {
 public:
  explicit Bench(const Subject& subject)
      : device(table_of(subject), "", subject.device, subject.request.settings),
        subject_(subject) {}

  // Nothing if the plugin declines it, which it may do as late as `compile`.
  [[nodiscard]] std::optional<SampleRun> compile(const Sample& sample) const try {
    subject_.announce(sample.text());
    return core::refusal_of(device, sample.graph) ? std::nullopt
                                                  : std::optional(SampleRun(device, sample.graph));
  } catch (const Failure& failure) {
    if (failure.status() != STEPDOWN_UNSUPPORTED) throw;
    return std::nullopt;
  }

  // Sums are longer here than in the self-test.
  void run(const SampleRun& trial, const Sample& sample, const stepdown_run& hooks = {}) const {
    if (auto reason = trial.run(sample, 8 * core::tolerance_of(device), hooks)) {
      reason->remedy = "Mend the kernel for this case.";
      throw Error(*reason);
    }
  }

  [[nodiscard]] bool passes(const Sample& sample) const {
    const std::optional<SampleRun> trial = compile(sample);
    if (trial) run(*trial, sample);
    return trial.has_value();
  }

  struct Claim {
    Op op;
    Type type;
    unsigned form;
  };

  // For each op that the plugin takes, the first of these forms that it takes it in.
  [[nodiscard]] std::vector<Claim> claims(std::initializer_list<unsigned> forms) const {
    std::vector<Claim> all;
    for (const core::OpInfo& info : core::all_ops()) {
      for (const Type type : {STEPDOWN_FLOAT32, STEPDOWN_FLOAT16, STEPDOWN_BFLOAT16,
                              STEPDOWN_FLOAT64, STEPDOWN_INT32, STEPDOWN_INT8}) {
        for (const unsigned form : forms) {
          if ((!all.empty() && all.back().op == info.op) || !core::takes_type(info.op, type))
            continue;
          if (compile(core::make_sample(info.op, type, form))) all.push_back({info.op, type, form});
        }
      }
    }
    return all;
  }

  const Device device;

 private:
  const Subject& subject_;
};

// What `supports` makes of a node, held to the rule that a failure is reported once.
void expect_declined(const stepdown_plugin& table, stepdown_device* device,
                     const stepdown_node& node, const std::string& what) {
  int reports = 0;
  const stepdown_errors errors{
      sizeof(stepdown_errors), &reports,
      [](void* count, const stepdown_reason* reason, std::uint64_t) {
        *static_cast<int*>(count) +=
            reason != nullptr && reason->code != nullptr && reason->message != nullptr ? 1 : 0;
      }};
  if (const stepdown_status status = table.supports(device, &node, &errors);
      status != STEPDOWN_UNSUPPORTED) {
    fail_rule("It doesn't decline " + what + ", which a later Stepdown may offer.",
              fmt::format("status {}", status), "STEPDOWN_UNSUPPORTED");
  }
  if (reports != 1)
    fail_rule("It declines without one reason.",
              fmt::format("{} reports with a code and a message", reports), "1");
}

std::string check_abi(const Subject& subject) {
  for (const std::string& name :
       core::os::needed_libraries(core::os::path_from_utf8(subject.request.plugin))) {
    if (name.starts_with("libstepdown."))
      fail_rule("It links Stepdown's library.", name, "only Stepdown's headers");
  }
  const stepdown_plugin& table = table_of(subject);
  stepdown_device* device = nullptr;
  core::call_plugin(table.open, subject.device.token.c_str(),
                    core::FlatSettings(subject.request.settings).get(), &device);
  for (const core::OpInfo& info : core::all_ops()) {
    const Sample sample = core::make_sample(info.op, STEPDOWN_FLOAT32, 0);
    subject.announce(sample.text());
    core::Graph graph = sample.graph;
    graph.nodes.back().op = 1000 + info.op;
    expect_declined(table, device, core::FlatGraph(graph).node(graph.outputs[0]),
                    "an op with an unknown number");
    graph.nodes.back().op = info.op;
    for (core::Node& node : graph.nodes)
      node.type.type = node.type.type == STEPDOWN_FLOAT32 ? 1000 : node.type.type;
    graph.nodes.back().type.type = 1000;  // Some ops have no float32 operand.
    expect_declined(table, device, core::FlatGraph(graph).node(graph.outputs[0]),
                    "an unknown element type");
  }
  table.close(device);
  return "unknown ops and types are declined, with a reason";
}

// The random forms come from the smallest up, so that the first failure is a small one.
std::string check_ops(const Subject& subject) {
  const Bench bench(subject);
  std::set<Op> ops;
  int cases = 0;
  for (unsigned step = 2; step < kForms + 2; ++step) {
    for (const core::OpInfo& info : core::all_ops()) {
      for (const TypeInfo& type : kTypes) {
        // Every form in float32, and a third of them in each other type.
        const bool tried =
            type.type == STEPDOWN_FLOAT32 || step >= kForms || (step + type.type) % 3 == 0;
        if (!tried || !core::takes_type(info.op, type.type) ||
            !bench.passes(core::make_sample(info.op, type.type, step % kForms)))
          continue;
        ops.insert(info.op);
        ++cases;
      }
    }
  }
  return fmt::format("{} cases of {} op{}", cases, ops.size(), ops.size() == 1 ? "" : "s");
}

std::string check_graphs(const Subject& subject) {
  const Bench bench(subject);
  std::vector<Bench::Claim> heads = bench.claims({1, 0});
  std::erase_if(heads, [](const Bench::Claim& each) {
    return each.type != STEPDOWN_FLOAT32 ||
           core::make_sample(each.op, each.type, 0).expected[0].type().type != each.type;
  });
  std::vector<Op> followers;
  for (const Bench::Claim& each : heads) {
    for (const Op tame : {STEPDOWN_OP_RELU, STEPDOWN_OP_NEG, STEPDOWN_OP_ADD, STEPDOWN_OP_MUL,
                          STEPDOWN_OP_MAX, STEPDOWN_OP_MATMUL}) {
      if (each.op == tame) followers.push_back(tame);
    }
  }
  int cases = 0;
  for (unsigned form = 2; form < 20 && !followers.empty(); ++form) {
    for (const Bench::Claim& head : heads) {
      std::vector<Op> tail;
      for (unsigned i = 0; i <= form % 3; ++i)
        tail.push_back(followers[(form / 3 + i * (form + head.op)) % followers.size()]);
      cases += bench.passes(core::make_sample(head.op, head.type, form, tail)) ? 1 : 0;
    }
  }
  return fmt::format("{} subgraphs of several nodes", cases);
}

void check_trace(const Bench& bench, const SampleRun& trial, const Sample& sample) {
  struct Log {
    std::uint64_t nodes;
    std::uint64_t since = now();
    bool sound = true;

    static std::uint64_t now() {
      return static_cast<std::uint64_t>(
          std::chrono::nanoseconds(core::os::Clock::now().time_since_epoch()).count());
    }
  } log{sample.graph.nodes.size()};
  stepdown_run hooks{};
  hooks.context = &log;
  hooks.trace = [](void* context, const char* kernel, std::uint64_t node, std::uint64_t start,
                   std::uint64_t end) {
    Log& own = *static_cast<Log*>(context);
    own.sound &= kernel != nullptr && (node < own.nodes || node == STEPDOWN_NO_NODE) &&
                 own.since <= start && start <= end && end <= Log::now();
  };
  bench.run(trial, sample, hooks);
  if (!log.sound)
    fail_rule("It traced a kernel wrongly.", "",
              "a name, a node of the subgraph, and times on the monotonic clock");
}

// As when a session makes the plan for a new shape, and drops an old one.
std::string check_programs(const Subject& subject) {
  for (const auto& [op, type, form] : Bench(subject).claims({1, 0})) {
    const Bench bench(subject);
    const Sample sample = core::make_sample(op, type, form);
    std::optional<SampleRun> first = bench.compile(sample);
    const std::optional<SampleRun> second = bench.compile(sample);
    if (!first || !second) continue;
    const auto is_large = [](const core::Node& node) {
      return node.constant && node.constant->tiny() == nullptr;
    };
    if (first->cost().weight_bytes == 0 &&
        std::any_of(sample.graph.nodes.begin(), sample.graph.nodes.end(), is_large)) {
      fail_rule("It states no cost for its weights.", "weight_bytes of 0 on a fresh device",
                "the bytes that `prepare` will take");
    }
    subject.announce("traced, after a twin with the same weights was destroyed:\n" + sample.text());
    first.reset();
    check_trace(bench, *second, sample);
  }
  return "shared weights, their cost, and traces";
}

std::string check_threads(const Subject& subject) {
  constexpr unsigned kThreads = 4;
  const Bench bench(subject);
  const std::vector<Bench::Claim> claims = bench.claims({1, 0});
  const auto patience = std::chrono::milliseconds(1500) / std::max<std::size_t>(claims.size(), 1);
  for (const auto& [op, type, form] : claims) {
    const Sample first = core::make_sample(op, type, form);
    const std::optional<SampleRun> trial = bench.compile(first);
    subject.announce(fmt::format("{} threads in one program, each with its own inputs:\n{}",
                                 kThreads, first.text()));
    const auto end = core::os::Clock::now() + patience;
    std::vector<std::future<void>> threads;
    for (unsigned i = 0; trial && i < kThreads; ++i) {
      threads.push_back(
          std::async(std::launch::async, [&, own = core::make_sample(op, type, form, {}, i)] {
            for (int runs = 0; runs < 3 || core::os::Clock::now() < end; ++runs)
              bench.run(*trial, own);
          }));
    }
    for (std::future<void>& each : threads) each.get();
  }
  return fmt::format("{} threads in one program", kThreads);
}

// The caches of libraries and of the allocator take a while to fill, so only growth that never
// stops counts.
std::string check_leaks(const Subject& subject) {
  constexpr int kLives = 8;
  const std::vector<Bench::Claim> claims = Bench(subject).claims({1, 0});
  std::int64_t least_bytes = INT64_MAX;
  std::int64_t least_files = INT64_MAX;
  for (int round = 0; round < 30 && (least_bytes / kLives >= 16 || least_files >= kLives);
       ++round) {
    const auto bytes = static_cast<std::int64_t>(core::os::heap_in_use());
    const auto files = static_cast<std::int64_t>(core::os::open_files());
    for (int life = 0; life < kLives; ++life) {
      const Bench bench(subject);
      for (const auto& [op, type, form] : claims)
        std::ignore = bench.passes(core::make_sample(op, type, form));
    }
    least_bytes = std::min(least_bytes, static_cast<std::int64_t>(core::os::heap_in_use()) - bytes);
    least_files = std::min(least_files, static_cast<std::int64_t>(core::os::open_files()) - files);
  }
  subject.announce("open; compile, prepare, run and destroy one program for each op; close");
  if (least_bytes / kLives >= 16)
    fail_rule("It leaks memory.", fmt::format("{} bytes each time", least_bytes / kLives), "none");
  if (least_files >= kLives)
    fail_rule("It leaves files open.", fmt::format("{} each time", least_files / kLives), "none");
  return "the heap and open files";
}

void expect_status(stepdown_status wanted, const char* name, const std::function<void()>& action) {
  stepdown_status status = STEPDOWN_OK;
  try {
    action();
  } catch (const Failure& failure) {
    status = failure.status();
  }
  if (status != wanted)
    fail_rule("It gave the wrong status.", fmt::format("status {}", status), name);
}

void check_bad_index(const Subject& subject, const Bench& bench, Type type) {
  const Sample sample = core::make_sample(STEPDOWN_OP_GATHER, type, 0);
  const std::optional<SampleRun> trial = bench.compile(sample);
  if (!trial) return;
  for (const std::int64_t index : {sample.inputs[0].type().shape[0],
                                   -sample.inputs[0].type().shape[0] - 1, std::int64_t{1} << 40}) {
    Sample bad = sample;
    bad.inputs[1] =
        core::Tensor::of(bad.inputs[1].type(), Shape(bad.inputs[1].type().count(), index));
    subject.announce(bad.text());
    expect_status(STEPDOWN_BAD_INPUT, "STEPDOWN_BAD_INPUT, for an index out of range",
                  [&] { std::ignore = trial->run(bad, 1); });
    bench.run(*trial, sample);
  }
}

void check_unreadable_weights(const Subject& subject, const Bench& bench, const Sample& sample) {
  subject.announce("`constants->read` fails, for:\n" + sample.text());
  core::Program program =
      bench.device.compile(core::FlatGraph(sample.graph), core::whole(sample.graph));
  bool asked = false;
  const auto refuse = [](void* flag, std::uint64_t, void*, std::uint64_t) -> stepdown_status {
    *static_cast<bool*>(flag) = true;
    return STEPDOWN_FAILED;
  };
  try {
    program.prepare({sizeof(stepdown_constants), &asked, refuse});
  } catch (const Failure&) {
    return;
  }
  if (asked)
    fail_rule("It went on without a weight that it asked for.", "STEPDOWN_OK from `prepare`",
              "the status that `read` gave");
}

std::string check_failures(const Subject& subject) {
  const Bench bench(subject);
  for (const auto& [op, type, form] : bench.claims({1, 0})) {
    const Sample sample = core::make_sample(op, type, form);
    check_unreadable_weights(subject, bench, sample);
    if (op == STEPDOWN_OP_GATHER) check_bad_index(subject, bench, type);
    const std::optional<SampleRun> trial = bench.compile(sample);
    if (!trial) continue;
    subject.announce("after a failed `prepare` of its twin, and with `should_stop` saying yes:\n" +
                     sample.text());
    // One that only renames its input has no kernel to stop before.
    if (op == STEPDOWN_OP_RESHAPE) continue;
    expect_status(STEPDOWN_CANCELLED, "STEPDOWN_CANCELLED", [&] {
      stepdown_run hooks{};
      hooks.should_stop = [](void*) { return 1; };
      bench.run(*trial, sample, hooks);
    });
    bench.run(*trial, sample);
  }
  if (!bench.device.in_host_memory()) {
    subject.announce("`allocate` is asked for 2^60 bytes");
    expect_status(STEPDOWN_OUT_OF_MEMORY, "STEPDOWN_OUT_OF_MEMORY",
                  [&] { std::ignore = bench.device.allocate(std::uint64_t{1} << 60); });
  }
  return "unreadable weights, bad indices, cancelling, too much memory";
}

constexpr Check kChecks[] = {{"abi", check_abi},          {"ops", check_ops},
                             {"graphs", check_graphs},    {"programs", check_programs},
                             {"threads", check_threads},  {"leaks", check_leaks},
                             {"failures", check_failures}};

}  // namespace

std::span<const Check> conformance_checks() { return kChecks; }

}  // namespace stepdown::tools
