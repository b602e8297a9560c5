// stepdown run

#include <fmt/format.h>

#include <iostream>

#include "tools/stepdown/commands/commands.hpp"
#include "tools/stepdown/commands/folders.hpp"
#include "tools/stepdown/commands/progress.hpp"
#include "tools/stepdown/commands/results.hpp"

namespace stepdown::tools {
namespace {

struct RunFlags {
  CommonFlags common;
  InputFlags inputs;
  std::string model;
  std::string folder;
  std::int64_t top = 0;
  std::string labels;
  double timeout = 0;
  std::string trace;
};

class Runner {
 public:
  explicit Runner(const RunFlags& flags)
      : flags_(flags),
        labels_(flags.labels.empty() ? std::vector<std::string>() : read_labels(flags.labels)),
        session_(path_from_utf8(flags.model), flags.common.options()) {}

  int run() {
    const Files given = flags_.inputs.named(session_.inputs());
    const auto sets = sets_in_folders(given, path_from_utf8(flags_.folder));
    Json document{{"schema", 1}};
    int status = 0;
    if (!flags_.trace.empty()) session_.start_trace();
    try {
      if (sets) status = run_each(*sets, document["results"]);
      if (!sets) document["outputs"] = run_one(given, path_from_utf8(flags_.folder));
    } catch (const Error&) {
      save_trace();
      throw;
    }
    save_trace();
    if (flags_.common.json) {
      document["report"] = Json::parse(session_.report());
      print_json(document);
    } else if (!sets) {
      for (const Json& output : document["outputs"]) print_output(output);
    }
    return status;
  }

 private:
  void save_trace() const {
    if (!flags_.trace.empty()) write_file(path_from_utf8(flags_.trace), {session_.stop_trace()});
  }

  [[nodiscard]] Json run_one(const Files& files, const std::filesystem::path& folder) const {
    const Outputs outputs =
        session_.run(flags_.inputs.read(session_, files).views,
                     {.timeout = std::chrono::duration<double>(flags_.timeout)});
    return describe_outputs(outputs, folder,
                            flags_.top == 0 && !flags_.labels.empty() ? 5 : flags_.top, labels_);
  }

  int run_each(const std::map<std::string, Files>& sets, Json& results) const {
    std::size_t done = 0;
    std::size_t failed = 0;
    ProgressBar bar(sets.size());
    for (const auto& [name, files] : sets) {
      bar.show(done++, failed == 0 ? "" : fmt::format("{} failed", failed));
      Json result{{"input", name}, {"error", nullptr}};
      try {
        result["outputs"] = run_one(
            files,
            flags_.folder.empty() ? "" : path_from_utf8(flags_.folder) / path_from_utf8(name));
      } catch (const Error& error) {
        ++failed;
        result["error"] = reason_json(error.reason());
        bar.clear();
        std::cerr << "error in " << printable(name) << ": "
                  << reason_text(error.reason(), "  ").substr(2);
      }
      if (flags_.common.json) {
        results.push_back(std::move(result));
      } else if (result.contains("outputs") &&
                 (flags_.folder.empty() || result["outputs"][0].contains("top"))) {
        bar.clear();
        std::cout << printable(name) << '\n';
        for (const Json& output : result["outputs"]) print_output(output);
      }
    }
    bar.clear();
    std::cerr << fmt::format("{} of {} done{}.\n", done - failed, done,
                             failed == 0 ? "" : fmt::format("; {} failed", failed));
    return failed == 0 ? 0 : 1;
  }

  const RunFlags& flags_;
  std::vector<std::string> labels_;
  Session session_;
};

}  // namespace

Command add_run(CLI::App& parent) {
  const auto flags = std::make_shared<RunFlags>();
  CLI::App& app =
      *parent.add_subcommand("run", "Run a model on files, or on each file of a folder");
  app.add_option("model", flags->model, "An ONNX file")->required()->type_name("FILE");
  flags->inputs.add_to(app);
  app.add_option("-o,--output", flags->folder, "Write each output here, as NAME.npy")
      ->type_name("DIR");
  app.add_option("--top", flags->top, "Show the K largest values of the first output")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->type_name("K");
  app.add_option("--labels", flags->labels, "Their names, one per line")->type_name("FILE");
  app.add_option("--timeout", flags->timeout, "Fail if the run takes longer")
      ->check(above_zero())
      ->type_name("SECONDS");
  app.add_option("--trace", flags->trace, "Write a Chrome trace of kernels, copies and step downs")
      ->type_name("FILE");
  flags->common.add_to(app);
  return {&app, [flags] { return Runner(*flags).run(); }};
}

}  // namespace stepdown::tools
