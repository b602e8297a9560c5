// Where a training run stands among its epochs.
//
// A checkpoint counts examples, which tell the epoch only while the data stays the same and none of
// it is skipped. So the command keeps a note in it of the data in use, of how far training had come
// when that began, and of the examples skipped since.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stepdown::tools {

struct Position {
  std::int64_t epoch = 0;  // From 0, so also the epochs that are finished.
  std::int64_t place = 0;  // In that epoch's order of examples.

  bool operator==(const Position&) const = default;
};

struct DataInUse {
  std::uint64_t hash = 0;
  std::int64_t size = 0;  // The examples of one epoch.
  // What was done before training went on with this data.
  std::int64_t earlier_epochs = 0;
  std::int64_t earlier_examples = 0;
  std::string settings{};    // The flags that decide what is learnt from it, and may change.
  std::int64_t skipped = 0;  // The places of bad files that were passed, over all its epochs.
  std::vector<std::string> classes{};

  // Both take the examples that the trainer has seen in all.
  [[nodiscard]] Position position(std::int64_t seen) const;
  void set_position(Position position, std::int64_t seen);

  [[nodiscard]] std::string to_note() const;
  // Nothing if the note is missing, or is another program's.
  static std::optional<DataInUse> from_note(const std::string& note, std::int64_t seen);
};

}  // namespace stepdown::tools
