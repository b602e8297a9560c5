// Random models with free sizes, and sequences of shapes to run them on.
#pragma once

#include "tests/support/sessions.hpp"

namespace stepdown::test {

struct ChangingModel {
  std::string bytes;
  std::vector<Feeds> requests;
  std::string story;  // Its blocks, for a failure's message.
};

// Blocks from [batch, length, 8] to the same, as exporters write them: with arithmetic on shapes,
// masks, positions, a cache, and choices that depend on sizes or on data. Some requests have sizes
// of 0 or 1, sizes that equal the model's own numbers, or shapes that don't fit each other.
ChangingModel changing_model(unsigned seed);

// Expects one session to give, for each request in turn, exactly what a fresh one gives: the same
// bytes from the same backends, or the same error. Returns how many gave no error.
int expect_like_fresh_sessions(const ChangingModel& model, const Options& options);

}  // namespace stepdown::test
