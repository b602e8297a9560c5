#include "tools/stepdown/commands/train/checkpoints.hpp"

#include <fmt/format.h>

#include "tools/stepdown/commands/train/backups.hpp"

namespace stepdown::tools {
namespace {

[[noreturn]] void fail_for_lack_of_epochs(std::int64_t finished) {
  throw Error(
      {.code = "train.other_checkpoint",
       .message = "The checkpoint was made with other data, and has no epoch left for this.",
       .found = fmt::format("a checkpoint past epoch {}", finished),
       .required = fmt::format("--epochs {} or more, which counts those", finished + 1),
       .remedy = "Raise --epochs, or leave out --resume to train afresh."});
}

// The weights have learnt the classes by number, so new ones may only come after the old.
void require_same_numbers(const std::vector<std::string>& before,
                          const std::vector<std::string>& now) {
  const auto [old_name, new_name] = std::ranges::mismatch(before, now);
  if (old_name == before.end()) return;
  const auto number = old_name - before.begin();
  throw Error({.code = "train.other_checkpoint",
               .message = "The checkpoint was made with other classes.",
               .found = new_name == now.end() ? fmt::format("no class {}", number)
                                              : fmt::format("'{}' as class {}", *new_name, number),
               .required = fmt::format("'{}' as class {}", *old_name, number),
               .remedy =
                   "Keep a subfolder for each old class, even an empty one, and name new ones so "
                   "that they sort last. Or leave out --resume to train afresh."});
}

}  // namespace

Json progress_of(const Trainer& trainer) { return Json::parse(trainer.report())["training"]; }

Checkpoints::Checkpoints(const TrainFlags& flags, const TrainingData& data, Trainer& trainer)
    : flags_(flags),
      trainer_(trainer),
      data_{.hash = data.training->hash(),
            .size = data.training->count(),
            .settings = flags.settings()} {
  // The note is JSON, which can't hold every name of a folder.
  for (const std::string& name : data.classes) data_.classes.push_back(printable(name));
  if (flags_.resume) resume();
  start_ = data_.position(examples_seen());
  trainer_.set_note(data_.to_note());
}

void Checkpoints::resume() {
  const std::string path = flags_.checkpoint();
  if (!is_there(path))
    return note(fmt::format("there is no '{}' yet, so training starts at the beginning.", path));
  trainer_.load_checkpoint(path_from_utf8(path));
  const std::int64_t seen = examples_seen();
  const std::optional<DataInUse> before = DataInUse::from_note(progress_of(trainer_)["note"], seen);
  const bool is_other_data = before && before->hash != data_.hash;
  const bool has_other_settings = before && before->settings != data_.settings;

  // Arrays name no classes, and leave the old names in force.
  if (before && data_.classes.empty()) data_.classes = before->classes;
  if (before) require_same_numbers(before->classes, data_.classes);
  const std::size_t old_classes = before ? before->classes.size() : 0;
  if (data_.classes.size() > old_classes)
    note(fmt::format("the classes from {} '{}' on are new to the checkpoint.", old_classes,
                     data_.classes[old_classes]));

  // With anything changed it may get worse, and the user will then want the old one.
  owns_file_ = before && !is_other_data && !has_other_settings;

  if (before && !is_other_data) {
    data_.earlier_epochs = before->earlier_epochs;
    data_.earlier_examples = before->earlier_examples;
    data_.skipped = before->skipped;
  } else if (before && before->position(seen).epoch < flags_.epochs) {
    data_.earlier_epochs = before->position(seen).epoch;
    data_.earlier_examples = seen;
  }
  // Otherwise the examples so far count as if they had been of this data.

  const std::int64_t finished = data_.position(seen).epoch;
  if (finished < flags_.epochs) {
    const char* change = has_other_settings ? ", with other settings" : "";
    note(fmt::format("going on after {} examples{}.", seen,
                     is_other_data ? ", with other data" : change));
  } else if (is_other_data) {
    fail_for_lack_of_epochs(before->position(seen).epoch);
  } else {
    note(fmt::format("there is nothing to train: the checkpoint has finished epoch {}{}.", finished,
                     before ? "" : ", if it is of the same data"));
    note("raise --epochs to go on.");
  }
}

void Checkpoints::save(Position position) {
  data_.set_position(position, examples_seen());
  trainer_.set_note(data_.to_note());
  const auto write = [&] { trainer_.save_checkpoint(path_from_utf8(flags_.checkpoint())); };
  if (owns_file_) {
    write();
  } else {
    replace_with_backup(flags_.checkpoint(), write);
  }
  owns_file_ = true;
  due_ = Clock::now() + std::chrono::duration<double>(flags_.checkpoint_every);
}

}  // namespace stepdown::tools
