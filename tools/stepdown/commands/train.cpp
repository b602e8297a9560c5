// stepdown train

#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <iostream>

#include "core/graph/algebra.hpp"
#include "tools/stepdown/commands/backups.hpp"
#include "tools/stepdown/commands/commands.hpp"
#include "tools/stepdown/commands/dataset.hpp"
#include "tools/stepdown/commands/epochs.hpp"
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

// The signal that asked the command to stop, or 0.
volatile std::sig_atomic_t stop_signal = 0;

// So that it can save a checkpoint first. A second signal ends it at once.
void put_off_stopping() {
  for (const int signal : {SIGINT, SIGTERM}) {
    const auto before = std::signal(signal, [](int number) {
      stop_signal = number;
      std::signal(number, SIG_DFL);
    });
    if (before == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

// So that a shell's loop ends too.
[[noreturn]] void end_by_signal() {
  std::cout.flush();
  std::raise(stop_signal);
  std::_Exit(1);
}

bool is_there(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path_from_utf8(path), ignored);
}

[[noreturn]] void fail_for_lack_of_epochs(std::int64_t finished) {
  throw Error(
      {.code = "train.other_checkpoint",
       .message = "The checkpoint was made with other data, and has no epoch left for this.",
       .found = fmt::format("a checkpoint past epoch {}", finished),
       .required = fmt::format("--epochs {} or more, which counts those", finished + 1),
       .remedy = "Raise --epochs, or leave out --resume to train afresh."});
}

// Before the training, which would be in vain.
void require_no_folder(const std::string& output) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path_from_utf8(output), ignored)) return;
  throw Error({.code = "file.unwritable",
               .message = fmt::format("The model can't be written to '{}'.", output),
               .found = "a folder",
               .remedy = "Give -o the name of a file."});
}

class TrainingRun {
 public:
  explicit TrainingRun(const TrainFlags& flags)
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
    require_no_folder(flags_.output);
    const DataInUse data = resume_if_asked();
    trainer_.set_note(data.to_note());
    const std::int64_t seen = examples_seen();
    const std::int64_t first = data.finished_epochs(seen);

    put_off_stopping();
    Json epochs = Json::array();
    try {
      for (std::int64_t epoch = first; epoch < flags_.epochs; ++epoch)
        epochs.push_back(run_epoch(epoch, epoch == first ? data.place_in_epoch(seen) : 0));
    } catch (const Error& error) {
      if (error.reason().code == "train.diverged") save_last_good_weights();
      throw;
    }
    save_model();
    if (flags_.common.json)
      print_json({{"schema", 1}, {"epochs", epochs}, {"report", Json::parse(trainer_.report())}});
    if (stop_signal != 0) end_by_signal();
    return 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] Json progress() const { return Json::parse(trainer_.report())["training"]; }
  [[nodiscard]] std::int64_t examples_seen() const { return progress()["examples"]; }

  // ---- Going on from a checkpoint ----

  [[nodiscard]] DataInUse given_data() const {
    const Normalisation& pixels = flags_.inputs.normalisation;
    const Json settings{flags_.training.learning_rate, flags_.training.momentum, flags_.batch,
                        pixels.mean, pixels.deviation};
    return {.hash = examples_.hash(), .size = examples_.count(), .settings = settings.dump()};
  }

  DataInUse resume_if_asked() {
    DataInUse data = given_data();
    if (!flags_.resume) return data;
    if (!is_there(checkpoint_)) {
      note(fmt::format("there is no '{}' yet, so training starts at the beginning.", checkpoint_));
      return data;
    }
    trainer_.load_checkpoint(path_from_utf8(checkpoint_));
    const std::int64_t seen = examples_seen();
    const std::optional<DataInUse> before = DataInUse::from_note(progress()["note"], seen);
    const bool is_other_data = before && before->hash != data.hash;
    // With anything changed it may get worse, and the user will then want the old one.
    owns_checkpoint_ = before && !is_other_data && before->settings == data.settings;

    if (before && !is_other_data) {
      data.earlier_epochs = before->earlier_epochs;
      data.earlier_examples = before->earlier_examples;
    } else if (before && before->finished_epochs(seen) < flags_.epochs) {
      data.earlier_epochs = before->finished_epochs(seen);
      data.earlier_examples = seen;
    }
    // Otherwise the examples so far count as if they had been of this data.

    if (data.finished_epochs(seen) < flags_.epochs) {
      note(fmt::format("going on after {} examples{}.", seen,
                       is_other_data ? ", with other data" : ""));
    } else if (is_other_data) {
      fail_for_lack_of_epochs(before->finished_epochs(seen));
    } else {
      note(fmt::format("there is nothing to train: the checkpoint has finished epoch {}{}.",
                       data.finished_epochs(seen), before ? "" : ", if it is of the same data"));
      note("raise --epochs to go on.");
    }
    return data;
  }

  // ---- Saving. No file of another run is replaced without a copy. ----

  void save_checkpoint() {
    const auto save = [&] { trainer_.save_checkpoint(path_from_utf8(checkpoint_)); };
    if (owns_checkpoint_) {
      save();
    } else {
      replace_with_backup(checkpoint_, save);
    }
    owns_checkpoint_ = true;
    due_ = Clock::now() + std::chrono::duration<double>(flags_.checkpoint_every);
  }

  // Even after --resume, the model that is there may be that of a run before the checkpoint's.
  void save_model() {
    replace_with_backup(flags_.output, [&] { trainer_.save(path_from_utf8(flags_.output)); });
  }

  // These weights are no match for a model that was trained to its end, and never replace one.
  void save_last_good_weights() {
    if (examples_seen() == 0) return note("no step was taken, so no model is written.");
    const std::string diverged = flags_.output + ".diverged";
    std::string path = is_there(flags_.output) ? diverged : flags_.output;
    if (is_there(path)) path = unused_name(diverged);
    trainer_.save(path_from_utf8(path));
    note(fmt::format("the last good weights are in '{}'.", path));
  }

  [[noreturn]] void stop_by_signal() {
    save_checkpoint();
    note(fmt::format("stopped; --resume goes on from '{}'.", checkpoint_));
    end_by_signal();
  }

  // ---- Training ----

  [[nodiscard]] std::span<const std::int64_t> batch_at(const Shape& order,
                                                       std::int64_t start) const {
    return std::span(order).subspan(start, std::min(flags_.batch, std::ssize(order) - start));
  }

  Means test(const Examples& tests) {
    Means means;
    const Shape order = core::sequence(tests.count());
    for (std::int64_t at = 0; at < tests.count() && stop_signal == 0; at += flags_.batch) {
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
      if (stop_signal != 0) {
        bar.clear();
        stop_by_signal();
      }
      if (Clock::now() >= due_) save_checkpoint();
    }
    const double seconds = std::chrono::duration<double>(Clock::now() - began).count();
    save_checkpoint();
    const std::optional<Means> tested = tests_ ? std::optional(test(*tests_)) : std::nullopt;
    bar.clear();
    if (stop_signal != 0) stop_by_signal();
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
  bool owns_checkpoint_ = false;  // This run saved the file, or goes on from it unchanged.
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
      ->description("The examples for an input: .npy, .npz or IDX, gzipped or not")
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
  return {&app, [flags] { return TrainingRun(*flags).run(); }};
}

}  // namespace stepdown::tools
