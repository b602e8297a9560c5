// Models made at random, to compare a backend with `reference`.
#pragma once

#include "tests/support/sessions.hpp"

namespace stepdown::test {

struct RandomModel {
  std::string bytes;
  Feeds feeds;
  std::string story;  // Its nodes, for a failure's message.
};

// A float32 network of layers, with branches, residuals, slices and transposes between them: what
// makes a backend's layouts and fusions meet each other.
RandomModel random_network(unsigned seed);

// One op without layers, on any element type, with awkward shapes.
RandomModel random_op(unsigned seed);

// One LSTM or GRU that is an op, with all its outputs. A few have many steps, sequences or units.
RandomModel random_recurrent_layer(unsigned seed);

// Expects `options` to give what `reference` gives, on two runs of one session.
void expect_like_reference(const RandomModel& model, const Options& options);

}  // namespace stepdown::test
