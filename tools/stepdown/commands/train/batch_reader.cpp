#include "tools/stepdown/commands/train/batch_reader.hpp"

#include <numeric>
#include <random>

#include "tools/stepdown/commands/train/class_folders.hpp"

namespace stepdown::tools {
namespace {

// As when a drive is unplugged. To skip file after file would then finish the epoch in name only.
void require_still_there(const std::string& folder) {
  std::error_code error;
  const bool is_empty = std::filesystem::is_empty(path_from_utf8(folder), error);
  if (error || is_empty) fail_no_pictures(folder, error ? error.message() : "no files");
}

}  // namespace

// std::shuffle differs between libraries, and the generator doesn't.
Shape shuffled(std::int64_t count, std::uint64_t seed, std::uint64_t epoch) {
  std::seed_seq seeds{seed, seed >> 32, epoch};
  std::mt19937_64 random(seeds);
  Shape order(count);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random() % (i + 1)]);
  return order;
}

BatchReader::BatchReader(const Examples& examples, Shape order, std::int64_t start,
                         std::int64_t batch, BadFiles& bad_files)
    : examples_(examples), order_(std::move(order)), batch_size_(batch), bad_files_(bad_files) {
  request(start);
  advance(start);
  if (start == 0 && is_done()) fail_no_pictures(examples_.folder(), "only bad files");
}

Batch BatchReader::next() {
  Batch batch = std::exchange(ready_, {});
  advance(end_of_batch(place_));
  return batch;
}

std::int64_t BatchReader::end_of_batch(std::int64_t place) const {
  return std::min<std::int64_t>(place + batch_size_, std::ssize(order_));
}

void BatchReader::request(std::int64_t place) {
  if (place == std::ssize(order_)) return;
  const auto numbers = std::span(order_).subspan(place, end_of_batch(place) - place);
  // Rows in memory are not worth a thread.
  const std::launch policy = examples_.folder().empty()
                                 ? std::launch::deferred
                                 : std::launch::async | std::launch::deferred;
  requested_ = std::async(policy, [this, numbers] { return examples_.batch(numbers); });
}

// To the first good batch from `place` on. The batch at `place` has been requested.
void BatchReader::advance(std::int64_t place) {
  for (place_ = place; !is_done(); place_ = end_of_batch(place_)) {
    ready_ = requested_.get();
    if (!ready_.bad_files.empty()) require_still_there(examples_.folder());
    request(end_of_batch(place_));
    for (const BadFile& file : ready_.bad_files) bad_files_.add(file);
    if (!ready_.numbers.empty()) return;
  }
}

}  // namespace stepdown::tools
