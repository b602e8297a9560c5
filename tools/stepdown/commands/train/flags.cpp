#include "tools/stepdown/commands/train/flags.hpp"

#include <fmt/format.h>

#include "tools/stepdown/commands/folders.hpp"

namespace stepdown::tools {
namespace {

CLI::Validator count_from(int least) {
  return {[least](const std::string& text) {
            if (CLI::Range(least, INT32_MAX)(text).empty()) return std::string();
            return fmt::format("'{}' is not a whole number from {} to {}", text, least, INT32_MAX);
          },
          ""};
}

void add_file_flags(CLI::App& app, TrainFlags& flags) {
  app.add_option("model", flags.model, "An ONNX file")->required()->type_name("FILE");
  flags.inputs.add_to(app);
  app.get_option("--input")
      ->description(
          "The examples for an input: .npy, .npz or IDX, or a folder of pictures with a subfolder "
          "for each class")
      ->required();
  app.add_option("--targets", flags.targets,
                 "Their classes, or the values wanted; not for a folder")
      ->type_name("FILE");
  app.add_option("-o,--output", flags.output, "The trained model; FILE.checkpoint goes beside it")
      ->required()
      ->type_name("FILE");
  CLI::Option* tests =
      app.add_option("--test-input", flags.test_inputs, "Examples to score after each epoch")
          ->type_name("[NAME=]FILE");
  app.add_option("--test-targets", flags.test_targets, "Their targets")
      ->type_name("FILE")
      ->needs(tests);
  app.add_option("--predictions", flags.predictions,
                 "Write the trained model's outputs for the test inputs, as .npy")
      ->type_name("FILE")
      ->needs(tests);
}

void add_recipe_flags(CLI::App& app, Training& training) {
  app.add_option("--loss", training.loss, "cross_entropy, the default, mse or bce")
      ->type_name("NAME");
  app.add_option("--ignore-index", training.ignore_index,
                 "A target that doesn't count, such as -100")
      ->type_name("N");
  app.add_option("--optimizer", training.optimizer, "adam, the default, adamw or sgd")
      ->type_name("NAME");
  app.add_option("--learning-rate", training.learning_rate,
                 "Default 0.001 for adam and adamw, 0.01 for sgd")
      ->check(above_zero())
      ->type_name("R");
  app.add_option("--momentum", training.momentum, "For sgd; default 0")->type_name("M");
  app.add_option("--weight-decay", training.weight_decay, "Default 0.01 for adamw, otherwise 0")
      ->type_name("D");
  app.add_option("--clip-norm", training.clip_norm, "The largest norm of all gradients together")
      ->type_name("NORM");
  app.add_option("--accumulate", training.accumulate, "Batches for each update; default 1")
      ->check(count_from(1))
      ->type_name("N");
  app.add_option("--frozen", training.frozen, "Weights to leave as they are; * is any text")
      ->delimiter(',')
      ->type_name("NAMES");
  app.add_option("--seed", training.seed, "Of the examples' order and of dropout; default 0")
      ->type_name("N");
}

void require_no_folder(const std::string& path, std::string_view what, std::string_view flag) {
  if (!is_folder(path)) return;
  throw Error({.code = "file.unwritable",
               .message = fmt::format("The {} can't be written to '{}'.", what, path),
               .found = "a folder",
               .remedy = fmt::format("Give {} the name of a file.", flag)});
}

// Neither need exist.
bool are_same_place(const std::string& one, const std::string& other) {
  const auto place = [](const std::string& path) {
    std::error_code ignored;
    return weakly_canonical(absolute(path_from_utf8(path), ignored), ignored);
  };
  return !place(one).empty() && place(one) == place(other);
}

}  // namespace

void TrainFlags::add_to(CLI::App& app) {
  add_file_flags(app, *this);
  app.add_option("--epochs", epochs, "In all, with those before --resume; default 1")
      ->check(count_from(1))
      ->type_name("N");
  app.add_option("--batch", batch, "Default 64")->check(count_from(1))->type_name("N");
  add_recipe_flags(app, training);
  app.add_option("--warmup", schedule.warmup, "Updates over which the rate rises from 0")
      ->check(count_from(0))
      ->type_name("N");
  app.add_option("--schedule", schedule.decay, "How the rate then falls to 0; default constant")
      ->check(CLI::IsMember({"constant", "cosine", "linear"}).description(""))
      ->type_name("constant|cosine|linear");
  app.add_option("--checkpoint-every", checkpoint_every, "And after each epoch; default 30")
      ->check(above_zero())
      ->type_name("SECONDS");
  app.add_flag("--resume", resume, "Go on from the checkpoint");
  common.add_to(app);
}

// Checkpoints hold this text. So a setting that is added must leave it as it was while not in use.
std::string TrainFlags::settings() const {
  Json all{training.learning_rate, training.momentum, batch, inputs.normalisation.mean,
           inputs.normalisation.deviation};
  Json named;
  if (training.weight_decay) named["weight_decay"] = *training.weight_decay;
  if (training.clip_norm != 0) named["clip_norm"] = training.clip_norm;
  if (training.ignore_index) named["ignore_index"] = *training.ignore_index;
  if (training.accumulate > 1) named["accumulate"] = training.accumulate;
  if (schedule.warmup > 0) named["warmup"] = schedule.warmup;
  if (schedule.decays()) named["schedule"] = {schedule.decay, epochs};
  if (inputs.size != PictureSize()) named["size"] = {inputs.size.width, inputs.size.height};
  if (!named.empty()) all.push_back(named);
  return all.dump();
}

void TrainFlags::check_outputs() const {
  require_no_folder(output, "model", "-o");
  if (predictions.empty()) return;
  require_no_folder(predictions, "predictions", "--predictions");
  for (const std::string& taken : {model, output, checkpoint()}) {
    if (are_same_place(predictions, taken))
      fail_usage("--predictions would replace a model or its checkpoint.",
                 fmt::format("'{}'", predictions), "a file of its own");
  }
  if (!predictions.ends_with(".npy"))
    note(fmt::format("'{}' will be in NumPy's .npy format, whatever its name.", predictions));
}

}  // namespace stepdown::tools
