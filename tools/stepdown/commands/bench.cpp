// stepdown bench

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <iostream>

#include "tools/common/amounts.hpp"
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
  bool chain_only = false;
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

Json measure(const BenchFlags& flags, const Options& options, std::optional<Inputs>& inputs) {
  const Stopwatch opening;
  const Session session(path_from_utf8(flags.model), options);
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
  return {{"backend", session.backend()},
          {"error", nullptr},
          {"open_ms", open},
          {"first_run_ms", first},
          {"runs", times.size()},
          {"min_ms", times.front()},
          {"median_ms", times[times.size() / 2]},
          {"p90_ms", times[times.size() * 9 / 10]},
          {"nodes", nodes},
          {"subgraphs", report["subgraphs"]},
          {"copies", report["copies"]}};
}

// A failure that is the backends' own becomes the row's error.
Json row_for(const BenchFlags& flags, const Options& options, std::optional<Inputs>& inputs) try {
  return measure(flags, options, inputs);
} catch (const Error& error) {
  if (fails_everywhere(error.reason())) throw;
  return {{"backend", nullptr}, {"error", reason_json(error.reason())}};
}

bool has_times(const Json& row) { return row["error"].is_null(); }

// Prints each row as soon as it is known.
class TimesTable {
 public:
  void print(const std::string& label, const Json& row) {
    if (!has_times(row)) {
      std::cout << label << '\n' << reason_text(reason_from(row["error"]), "  ");
      return;
    }
    if (!std::exchange(has_heading_, true)) {
      std::cout << fmt::format("{:14}{:>11}{:>11}{:>11}{:>11}{:>11}{:>8}\n", "milliseconds",
                               "median", "least", "90%", "open", "first run", "runs");
    }
    std::cout << fmt::format("{:14}", label);
    for (const char* key : {"median_ms", "min_ms", "p90_ms", "open_ms", "first_run_ms"})
      std::cout << fmt::format("{:>11.3f}", row[key].get<double>());
    std::cout << fmt::format("{:>8}\n", row["runs"].get<int>());
    if (!ran_only_on(label, row)) std::cout << "  " << work_text(row) << '\n';
    std::cout << std::flush;
  }

 private:
  static bool ran_only_on(const std::string& backend, const Json& row) {
    const Json& nodes = row["nodes"];
    return nodes.empty() || (nodes.size() == 1 && nodes.begin().key().starts_with(backend));
  }

  static std::string work_text(const Json& row) {
    std::vector<std::string> shares;
    for (const Json& each : row["subgraphs"]) {
      const auto backend = each["backend"].get<std::string>();
      shares.push_back(fmt::format("{} in {} on {}",
                                   counted(row["nodes"].value(backend, 0U), "node"),
                                   counted(each["count"], "subgraph"), backend));
    }
    return fmt::format("{}; {}", fmt::join(shares, ", "), copies_text(row["copies"]));
  }

  bool has_heading_ = false;
};

int bench(const BenchFlags& flags) {
  const std::vector<std::string> alone =
      backends_to_try(flags.common, Json::parse(backends(flags.common.options())));
  std::optional<Inputs> inputs;
  TimesTable table;
  const Json chain = row_for(flags, flags.common.options(), inputs);
  // Then its row would time the same thing again.
  const bool is_one_backend = alone.size() == 1;
  if (!flags.common.json) table.print(is_one_backend ? alone[0] : "the chain", chain);

  Json rows = Json::array();
  for (const std::string& backend : flags.chain_only ? std::vector<std::string>() : alone) {
    Json row = is_one_backend
                   ? chain
                   : row_for(flags, flags.common.options().set("backends", backend), inputs);
    row["backend"] = backend;
    if (!flags.common.json && !is_one_backend) table.print(backend, row);
    rows.push_back(std::move(row));
  }
  const bool has_any_times = has_times(chain) || std::any_of(rows.begin(), rows.end(), has_times);
  if (!flags.common.json) return has_any_times ? 0 : 1;
  if (!has_any_times) throw Error(reason_from((rows.empty() ? chain : rows[0])["error"]));
  Json shapes = Json::object();
  const Inputs used = inputs.value_or(Inputs());
  for (const TensorView& input : used.views) shapes[input.name] = input.shape;
  print_json({{"schema", 1}, {"shapes", shapes}, {"chain", chain}, {"results", rows}});
  return 0;
}

}  // namespace

Command add_bench(CLI::App& parent) {
  const auto flags = std::make_shared<BenchFlags>();
  CLI::App& app = *parent.add_subcommand(
      "bench", "Measure a model's latency on the chain, and on each backend alone");
  app.add_option("model", flags->model, "An ONNX file")->required()->type_name("FILE");
  flags->inputs.add_with_shapes_to(app);
  app.add_option("--seconds", flags->seconds, "How long to time each row; default 1")
      ->check(CLI::Range(0.0, 3600.0).description(""))
      ->type_name("S");
  app.add_flag("--chain-only", flags->chain_only, "Leave out the rows for each backend alone");
  flags->common.add_to(app);
  return {&app, [flags] { return bench(*flags); }};
}

}  // namespace stepdown::tools
