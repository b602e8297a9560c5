// stepdown bench

#include <fmt/format.h>

#include <chrono>
#include <iostream>

#include "tools/stepdown/commands/backend_list.hpp"
#include "tools/stepdown/commands/commands.hpp"
#include "tools/stepdown/commands/inputs.hpp"

namespace stepdown::tools {
namespace {

struct BenchFlags {
  CommonFlags common;
  InputFlags inputs;
  std::string model;
  double seconds = 1;
};

class Stopwatch {
 public:
  [[nodiscard]] double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// What is wrong with the model or its inputs is wrong on every backend.
bool fails_everywhere(const Reason& reason) {
  for (const std::string_view area : {"model.", "input.", "file.", "option.", "limit."}) {
    if (reason.code.starts_with(area)) return true;
  }
  return false;
}

Json measure(const BenchFlags& flags, const std::string& backend, std::optional<Inputs>& inputs) {
  const Stopwatch opening;
  const Session session(path_from_utf8(flags.model),
                        flags.common.options().set("backends", backend));
  const double open = opening.milliseconds();
  if (!inputs) inputs = flags.inputs.read_or_make_up(session);
  const auto time_one = [&] {
    const Stopwatch running;
    const Outputs outputs = session.run(inputs->views);
    return running.milliseconds();
  };
  const double first = time_one();
  std::vector<double> times;
  for (const Stopwatch all; times.empty() || all.milliseconds() < flags.seconds * 1000;) {
    times.push_back(time_one());
  }
  std::sort(times.begin(), times.end());

  std::map<std::string, int> nodes;
  const Json report = Json::parse(session.report());
  for (const Json& entry : report["placement"]) ++nodes[entry["backend"].get<std::string>()];
  return {{"backend", backend},
          {"error", nullptr},
          {"open_ms", open},
          {"first_run_ms", first},
          {"runs", times.size()},
          {"min_ms", times.front()},
          {"median_ms", times[times.size() / 2]},
          {"p90_ms", times[times.size() * 9 / 10]},
          {"nodes", nodes}};
}

void print_times(const Json& row) {
  const auto backend = row["backend"].get<std::string>();
  if (!row["error"].is_null()) {
    std::cout << backend << '\n' << reason_text(reason_from(row["error"]), "  ");
    return;
  }
  std::cout << fmt::format("{:14}", backend);
  for (const char* key : {"median_ms", "min_ms", "p90_ms", "open_ms", "first_run_ms"}) {
    std::cout << fmt::format("{:>11.3f}", row[key].get<double>());
  }
  std::cout << fmt::format("{:>8}", row["runs"].get<int>());
  for (const auto& each : row["nodes"].items()) {
    if (!each.key().starts_with(backend))
      std::cout << fmt::format("  ({} nodes on {})", each.value().get<int>(), each.key());
  }
  std::cout << std::endl;
}

int bench(const BenchFlags& flags) {
  std::optional<Inputs> inputs;
  Json rows = Json::array();
  bool any = false;
  bool headed = false;
  for (const std::string& backend :
       backends_to_try(flags.common, Json::parse(backends(flags.common.options())))) {
    try {
      rows.push_back(measure(flags, backend, inputs));
      any = true;
    } catch (const Error& error) {
      if (fails_everywhere(error.reason())) throw;
      rows.push_back({{"backend", backend}, {"error", reason_json(error.reason())}});
    }
    if (flags.common.json) continue;
    if (any && !std::exchange(headed, true)) {
      std::cout << fmt::format("{:14}{:>11}{:>11}{:>11}{:>11}{:>11}{:>8}\n", "milliseconds",
                               "median", "least", "90%", "open", "first run", "runs");
    }
    print_times(rows.back());
  }
  if (!flags.common.json) return any ? 0 : 1;
  if (!any) throw Error(reason_from(rows[0]["error"]));
  Json shapes = Json::object();
  const Inputs used = inputs.value_or(Inputs());
  for (const TensorView& input : used.views) shapes[input.name] = input.shape;
  print_json({{"schema", 1}, {"shapes", shapes}, {"results", rows}});
  return 0;
}

}  // namespace

Command add_bench(CLI::App& parent) {
  const auto flags = std::make_shared<BenchFlags>();
  CLI::App& app =
      *parent.add_subcommand("bench", "Measure a model's latency on each usable backend");
  app.add_option("model", flags->model, "An ONNX file")->required()->type_name("FILE");
  flags->inputs.add_with_shapes_to(app);
  app.add_option("--seconds", flags->seconds, "How long to time each backend; default 1")
      ->check(CLI::Range(0.0, 3600.0).description(""))
      ->type_name("S");
  flags->common.add_to(app);
  return {&app, [flags] { return bench(*flags); }};
}

}  // namespace stepdown::tools
