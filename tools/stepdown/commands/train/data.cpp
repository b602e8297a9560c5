#include "tools/stepdown/commands/train/data.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/base/text.hpp"
#include "core/os/machine.hpp"
#include "tools/common/amounts.hpp"
#include "tools/stepdown/commands/folders.hpp"
#include "tools/stepdown/commands/train/arrays.hpp"
#include "tools/stepdown/commands/train/pictures.hpp"

namespace stepdown::tools {
namespace {

// Each holds one photo at its full size.
int decoding_threads(const CommonFlags& flags) {
  constexpr int kMaxThreads = 16;
  int threads = std::min(core::os::allowed_cpus(), kMaxThreads);
  if (const std::optional<double> quota = core::os::cpu_quota())
    threads = static_cast<int>(std::min<double>(threads, std::ceil(*quota)));
  if (const long asked = std::strtol(flags.threads.value_or("").c_str(), nullptr, 10); asked > 0)
    threads = static_cast<int>(std::min<long>(threads, asked));
  return threads;
}

struct FolderInput {
  Port port;
  std::string folder;
};

// Nothing if the flags name only files.
std::optional<FolderInput> folder_among(const InputFlags& inputs, const std::vector<Port>& ports,
                                        const std::string& targets) {
  const Files files = inputs.named(ports);
  const auto found = std::ranges::find_if(files, is_folder, &Files::value_type::second);
  if (found == files.end()) return std::nullopt;
  const auto& [name, folder] = *found;
  if (files.size() > 1) {
    fail_usage("A folder of pictures can't be combined with other inputs.",
               fmt::format("'{}' among {}", folder, counted(files.size(), "input")),
               "one folder, or arrays for all inputs");
  }
  if (!targets.empty()) {
    fail_usage("A folder of pictures takes no targets: its subfolders are the classes.",
               fmt::format("'{}' for '{}'", targets, folder), "no file of targets");
  }
  return FolderInput{port_named(ports, name), folder};
}

// A path that leads nowhere may have been meant for a folder, so that is said first.
[[noreturn]] void fail_no_targets(const InputFlags& inputs, const std::vector<Port>& ports,
                                  std::string_view flag, std::string_view alternative) {
  for (const auto& [name, file] : inputs.named(ports)) {
    std::error_code error;
    const bool may_name_an_array = file.find(".npz:") != std::string::npos;
    if (!exists(status(path_from_utf8(file), error)) && !may_name_an_array)
      fail_no_pictures(file, error.message());
  }
  fail_usage(fmt::format("{} is required.", flag), "examples in files, without targets",
             fmt::format("{} FILE, or {}", flag, alternative));
}

void note_odd_classes(const FolderListing& listing) {
  std::vector<bool> has_pictures(listing.classes.size());
  for (const ListedFile& file : listing.files) has_pictures[file.label] = true;
  for (std::size_t i = 0; i < has_pictures.size(); ++i) {
    if (!has_pictures[i])
      note(fmt::format("class '{}' has no pictures, and keeps its number.", listing.classes[i]));
  }
  if (listing.classes.size() == 1)
    note(fmt::format("there is only one class. Did you mean '{}'?",
                     listing.path_of({listing.classes[0]})));
}

// `output` is the model's first, for a batch of pictures.
TargetCoding coding_for(const Shape& output, const std::string& loss,
                        const FolderListing& listing) {
  const Shape item(output.begin() + (output.empty() ? 0 : 1), output.end());
  const std::int64_t scores = element_count(item);
  const auto class_axis = std::ranges::find(item, scores);
  if (output.empty() || (scores > 1 && class_axis == item.end())) {
    throw Error({.code = "input.shape",
                 .message = "The model doesn't give one score for each class of a picture.",
                 .found = "an output of " + shape_text(output),
                 .required = "pictures x classes",
                 .remedy = "Give its examples and their --targets as arrays."});
  }

  const bool is_one_hot = core::normalised(loss) == "bce" || core::normalised(loss) == "mse";
  const std::int64_t classes = std::ssize(listing.classes);
  const bool is_binary = scores == 1 && classes <= 2;
  if (is_binary ? !is_one_hot : classes > scores) {
    throw Error({.code = "input.shape",
                 .message = fmt::format("Folder '{}' has more classes than the model has scores.",
                                        listing.folder),
                 .found = fmt::format("{} classes: {}", classes, classes_text(listing.classes)),
                 .required = fmt::format("at most {}", scores),
                 .remedy = is_binary ? "One score tells two classes apart with --loss bce."
                                     : "Export the model with a score for each class."});
  }
  if (is_one_hot) return {item, true};
  return {Shape(item.size() - 1, 1), false};
}

std::string labels_text(const std::vector<std::string>& classes, std::int64_t scores) {
  if (scores == 1) return printable(classes.back()) + '\n';
  std::string text;
  for (std::int64_t i = 0; i < scores; ++i)
    text += (i < std::ssize(classes) ? printable(classes[i]) : fmt::format("class {}", i)) + '\n';
  return text;
}

class DataOpener {
 public:
  DataOpener(const TrainFlags& flags, Trainer& trainer, BadFiles& bad_files)
      : flags_(flags), trainer_(trainer), bad_files_(bad_files), ports_(trainer.inputs()) {}

  TrainingData open() {
    open_training_set();
    if (!flags_.test_inputs.empty()) open_test_set();
    if (!decoding_) flags_.inputs.note_unused_size();
    return std::move(data_);
  }

 private:
  // The test set's pictures get the size of the training set's.
  std::unique_ptr<PictureExamples> open_pictures(const Port& port, FolderListing listing) {
    const PictureDecoding asked{port, flags_.inputs.normalisation, flags_.inputs.size,
                                decoding_threads(flags_.common)};
    auto pictures = std::make_unique<PictureExamples>(std::move(listing), decoding_.value_or(asked),
                                                      bad_files_);
    decoding_ = pictures->decoding();
    return pictures;
  }

  void open_training_set() {
    const std::optional<FolderInput> input = folder_among(flags_.inputs, ports_, flags_.targets);
    if (!input) {
      if (flags_.targets.empty())
        fail_no_targets(flags_.inputs, ports_, "--targets", "a folder of pictures");
      data_.training = std::make_unique<ArrayExamples>(ports_, flags_.inputs, flags_.targets);
      return;
    }

    data_.classes = class_names_in(input->folder);
    auto pictures = open_pictures(input->port, list_by_class(input->folder, data_.classes));
    note_odd_classes(pictures->listing());
    // A whole batch, since a model may have its batch size built in.
    const Inputs sample = pictures->sample(std::min(flags_.batch, pictures->count()));
    const Shape output = trainer_.predict(sample.views)[0].shape;
    coding_ = coding_for(output, flags_.training.loss, pictures->listing());
    pictures->set_target_coding(coding_);
    data_.labels = labels_text(data_.classes, element_count(output) / output[0]);
    data_.training = std::move(pictures);
  }

  void open_test_set() {
    InputFlags inputs = flags_.inputs;
    inputs.files = flags_.test_inputs;
    const std::optional<FolderInput> input = folder_among(inputs, ports_, flags_.test_targets);
    if (!input) {
      if (flags_.test_targets.empty() && flags_.predictions.empty())
        fail_no_targets(inputs, ports_, "--test-targets", "--predictions FILE");
      data_.test = std::make_unique<ArrayExamples>(ports_, inputs, flags_.test_targets);
      return;
    }

    auto pictures = open_pictures(input->port, list_test_folder(input->folder));
    pictures->set_target_coding(coding_);
    data_.test = std::move(pictures);
  }

  [[nodiscard]] FolderListing list_test_folder(const std::string& folder) const {
    const std::vector<std::string> subfolders = class_names_in(folder);
    const bool names_a_class =
        std::ranges::find_first_of(subfolders, data_.classes) != subfolders.end();
    if (!names_a_class && !flags_.predictions.empty()) {
      note(fmt::format("no subfolder of '{}' is a class, so its pictures are not scored.", folder));
      return list_without_classes(folder);
    }
    if (data_.classes.empty()) {
      fail_usage("The test set's classes have names, and the training set's have none.",
                 fmt::format("the folder '{}', after training on arrays", folder),
                 "a folder for both, arrays for both, or --predictions FILE");
    }
    return list_by_class(folder, data_.classes);
  }

  const TrainFlags& flags_;
  Trainer& trainer_;
  BadFiles& bad_files_;
  std::vector<Port> ports_;
  std::optional<PictureDecoding> decoding_;  // Once there are pictures.
  TargetCoding coding_;
  TrainingData data_;
};

}  // namespace

TrainingData open_training_data(const TrainFlags& flags, Trainer& trainer, BadFiles& bad_files) {
  return DataOpener(flags, trainer, bad_files).open();
}

}  // namespace stepdown::tools
