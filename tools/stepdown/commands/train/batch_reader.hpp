// One pass over a set of examples, a batch at a time.
#pragma once

#include <future>

#include "tools/stepdown/commands/train/examples.hpp"

namespace stepdown::tools {

// The numbers below `count`, in an order that is the same on every machine.
Shape shuffled(std::int64_t count, std::uint64_t seed, std::uint64_t epoch);

// A bad file keeps its place in the order and leaves its batch smaller, so what a batch holds never
// depends on the batches before it. A batch of bad files alone is passed over. To tell where the
// next good one begins, the reader holds that one too. Files are read for a third in the meantime.
class BatchReader {
 public:
  // Begins at the place `start` in `order`. Throws if all of a whole pass is bad.
  BatchReader(const Examples& examples, Shape order, std::int64_t start, std::int64_t batch,
              BadFiles& bad_files);
  BatchReader(const BatchReader&) = delete;
  BatchReader& operator=(const BatchReader&) = delete;
  ~BatchReader() = default;

  [[nodiscard]] bool is_done() const { return place_ == std::ssize(order_); }
  // Where the next batch begins in the order, or the end of that.
  [[nodiscard]] std::int64_t place() const { return place_; }
  // Never an empty one. Throws if the examples' folder is gone.
  Batch next();

 private:
  [[nodiscard]] std::int64_t end_of_batch(std::int64_t place) const;
  void request(std::int64_t place);
  void advance(std::int64_t place);

  const Examples& examples_;
  Shape order_;
  std::int64_t batch_size_;
  BadFiles& bad_files_;
  std::int64_t place_ = 0;
  Batch ready_;                   // The one at place_.
  std::future<Batch> requested_;  // Last, since its thread uses the members above.
};

}  // namespace stepdown::tools
