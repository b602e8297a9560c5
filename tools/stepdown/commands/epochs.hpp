// Where a training run stands among its epochs.
//
// A checkpoint counts examples, which tell the epoch only while the data stays the same. So the
// command keeps a note in it of the data in use, and of how far training had come when that began.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace stepdown::tools {

struct DataInUse {
  std::uint64_t hash = 0;
  std::int64_t size = 0;  // The examples of one epoch.
  // What was done before training went on with this data.
  std::int64_t earlier_epochs = 0;
  std::int64_t earlier_examples = 0;
  std::string settings{};  // The flags that decide what is learnt from it, and may change.

  // Both take the examples that the trainer has seen in all.
  [[nodiscard]] std::int64_t finished_epochs(std::int64_t seen) const {
    return earlier_epochs + (seen - earlier_examples) / size;
  }
  [[nodiscard]] std::int64_t place_in_epoch(std::int64_t seen) const {
    return (seen - earlier_examples) % size;
  }

  [[nodiscard]] std::string to_note() const;
  // Nothing if the note is missing, or is another program's.
  static std::optional<DataInUse> from_note(const std::string& note, std::int64_t seen);
};

}  // namespace stepdown::tools
