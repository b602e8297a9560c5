// stepdown train

#include <fmt/format.h>

#include <cmath>
#include <iostream>

#include "core/graph/algebra.hpp"
#include "tools/stepdown/commands/commands.hpp"
#include "tools/stepdown/commands/dataset.hpp"
#include "tools/stepdown/commands/progress.hpp"

namespace stepdown::tools {
namespace {

struct TrainFlags {
  CommonFlags common;
  InputFlags inputs;
  std::vector<std::string> test_inputs;
  Training training;
  std::string model, targets, test_targets, output;
  std::int64_t epochs = 1;
  std::int64_t batch = 64;
  double checkpoint_every = 30;
  bool resume = false;
};

struct Means {
  Scores sums;
  std::size_t count = 0;

  void add(const Scores& scores, std::size_t examples) {
    sums.loss += scores.loss * static_cast<double>(examples);
    sums.accuracy += scores.accuracy * static_cast<double>(examples);
    count += examples;
  }
  [[nodiscard]] double loss() const { return sums.loss / static_cast<double>(count); }
  [[nodiscard]] double accuracy() const { return sums.accuracy / static_cast<double>(count); }
  [[nodiscard]] Json json() const { return {{"loss", loss()}, {"accuracy", accuracy()}}; }
  [[nodiscard]] std::string text() const {
    return fmt::format("loss {:#.4g}", loss()) +
           (std::isnan(accuracy()) ? "" : fmt::format(", accuracy {:.2f}%", 100 * accuracy()));
  }
};

class Course {
 public:
  explicit Course(const TrainFlags& flags)
      : flags_(flags),
        checkpoint_(flags.output + ".checkpoint"),
        trainer_(path_from_utf8(flags.model), flags.training, flags.common.options()),
        examples_(trainer_.inputs(), flags.inputs, flags.targets) {
    if (!flags.test_targets.empty())
      tests_.emplace(trainer_.inputs(),
                     InputFlags{flags.test_inputs, {}, flags.inputs.normalisation},
                     flags.test_targets);
  }

  int run() {
    std::error_code ignored;
    if (flags_.resume && std::filesystem::exists(path_from_utf8(checkpoint_), ignored)) {
      trainer_.load_checkpoint(path_from_utf8(checkpoint_));
    } else if (flags_.resume) {
      note(fmt::format("there is no '{}' yet, so training starts at the beginning.", checkpoint_));
    }
    const std::int64_t seen = Json::parse(trainer_.report())["training"]["examples"];
    if (seen > 0) note(fmt::format("going on after {} examples.", seen));
    Json epochs = Json::array();
    try {
      for (std::int64_t first = seen / examples_.count(), epoch = first; epoch < flags_.epochs;
           ++epoch) {
        epochs.push_back(run_epoch(epoch, epoch == first ? seen % examples_.count() : 0));
      }
    } catch (const Error& error) {
      if (error.reason().code != "train.diverged") throw;
      trainer_.save(path_from_utf8(flags_.output));
      note(fmt::format("the last good weights are in '{}'.", flags_.output));
      throw;
    }
    trainer_.save(path_from_utf8(flags_.output));
    if (flags_.common.json)
      print_json({{"schema", 1}, {"epochs", epochs}, {"report", Json::parse(trainer_.report())}});
    return 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::span<const std::int64_t> batch_at(const Shape& order,
                                                       std::int64_t start) const {
    return std::span(order).subspan(start, std::min(flags_.batch, std::ssize(order) - start));
  }

  void save_checkpoint() {
    trainer_.save_checkpoint(path_from_utf8(checkpoint_));
    due_ = Clock::now() + std::chrono::duration<double>(flags_.checkpoint_every);
  }

  Means test(const Examples& tests) {
    Means means;
    const Shape order = core::sequence(tests.count());
    for (std::int64_t at = 0; at < tests.count(); at += flags_.batch) {
      const Examples::Batch batch = tests.batch(batch_at(order, at));
      means.add(trainer_.evaluate(batch.inputs.views, view_of("", batch.targets)),
                batch_at(order, at).size());
    }
    return means;
  }

  Json run_epoch(std::int64_t epoch, std::int64_t start) {
    const Clock::time_point began = Clock::now();
    const Shape order = examples_.shuffled(flags_.training.seed, epoch);
    const std::string title = fmt::format("epoch {} of {}: ", epoch + 1, flags_.epochs);
    Means means;
    ProgressBar bar(examples_.count() - start);
    for (std::int64_t at = start; at < examples_.count(); at += flags_.batch) {
      const Examples::Batch batch = examples_.batch(batch_at(order, at));
      means.add(trainer_.step(batch.inputs.views, view_of("", batch.targets)),
                batch_at(order, at).size());
      bar.show(means.count, title + means.text());
      if (Clock::now() >= due_) save_checkpoint();
    }
    const double seconds = std::chrono::duration<double>(Clock::now() - began).count();
    save_checkpoint();
    const std::optional<Means> tested = tests_ ? std::optional(test(*tests_)) : std::nullopt;
    bar.clear();
    if (!flags_.common.json) {
      std::cout << fmt::format("{}{}{} ({:.1f} s)\n", title, means.text(),
                               tested ? "; test " + tested->text() : "", seconds)
                << std::flush;
    }
    return {{"epoch", epoch + 1},
            {"seconds", seconds},
            {"train", means.json()},
            {"test", tested ? tested->json() : Json()}};
  }

  const TrainFlags& flags_;
  std::string checkpoint_;
  Trainer trainer_;
  Examples examples_;
  std::optional<Examples> tests_;
  // The first comes at once, to find out early whether the folder can be written.
  std::chrono::time_point<Clock, std::chrono::duration<double>> due_ = Clock::now();
};

}  // namespace

Command add_train(CLI::App& parent) {
  const auto flags = std::make_shared<TrainFlags>();
  CLI::App& app =
      *parent.add_subcommand("train", "Train a model, and write it with its new weights");
  const auto count = CLI::Range(1, INT32_MAX).description("");
  app.add_option("model", flags->model, "An ONNX file")->required()->type_name("FILE");
  flags->inputs.add_to(app);
  app.get_option("--input")
      ->description("The examples for an input: .npy or IDX, gzipped or not")
      ->required();
  app.add_option("--targets", flags->targets, "Their classes, or the values wanted")
      ->required()
      ->type_name("FILE");
  app.add_option("-o,--output", flags->output, "The trained model; FILE.checkpoint goes beside it")
      ->required()
      ->type_name("FILE");
  CLI::Option* tests =
      app.add_option("--test-input", flags->test_inputs, "Examples to score after each epoch")
          ->type_name("[NAME=]FILE");
  tests->needs(app.add_option("--test-targets", flags->test_targets, "Their targets")
                   ->type_name("FILE")
                   ->needs(tests));
  app.add_option("--epochs", flags->epochs, "In all, with those before --resume; default 1")
      ->check(count)
      ->type_name("N");
  app.add_option("--batch", flags->batch, "Default 64")->check(count)->type_name("N");
  app.add_option("--loss", flags->training.loss, "cross_entropy, the default, or mse")
      ->type_name("NAME");
  app.add_option("--optimizer", flags->training.optimizer, "adam, the default, or sgd")
      ->type_name("NAME");
  app.add_option("--learning-rate", flags->training.learning_rate,
                 "Default 0.001 for adam, 0.01 for sgd")
      ->check(above_zero())
      ->type_name("R");
  app.add_option("--momentum", flags->training.momentum, "For sgd; default 0")->type_name("M");
  app.add_option("--frozen", flags->training.frozen, "Weights to leave as they are; * is any text")
      ->delimiter(',')
      ->type_name("NAMES");
  app.add_option("--seed", flags->training.seed, "Of the examples' order and of dropout; default 0")
      ->type_name("N");
  app.add_option("--checkpoint-every", flags->checkpoint_every, "And after each epoch; default 30")
      ->check(above_zero())
      ->type_name("SECONDS");
  app.add_flag("--resume", flags->resume, "Go on from the checkpoint");
  flags->common.add_to(app);
  return {&app, [flags] { return Course(*flags).run(); }};
}

}  // namespace stepdown::tools
