// Which of cuDNN's engines run, on machines where the first choice is wrong.

#include "tests/plugins/cuda/gpu.hpp"
#include "tests/support/architectures.hpp"

namespace stepdown::test {
namespace {

// Runs LeNet, which has two convolutions, twice on cuDNN.
void expect_right_on_cudnn(Type type) {
  const Network network = architecture("LeNet", type, 2, true);
  const Tensor expected = run(open(network.bytes, only("reference")), network.feeds)[0];
  const Session session = open(network.bytes, only("cudnn"));
  for (int round = 0; round < 2; ++round)
    EXPECT_TRUE(close(run(session, network.feeds)[0], expected, 1e-2));
}

// Needs the machine `first_engine_fails`.
TEST(FirstEngineFails, TheNextRunsInTheSameCallAndTheFirstIsNotTriedAgain) {
  expect_right_on_cudnn(STEPDOWN_FLOAT32);
  EXPECT_EQ(count_of("failed executions"), 2);
  EXPECT_EQ(count_of("direct convolutions"), 4);
}

// Needs the machine `h100_in_a_sandbox`.
TEST(Hopper, AnEngineFarDownTheListComesBeforeTheFallbackList) {
  expect_right_on_cudnn(STEPDOWN_FLOAT32);
  EXPECT_EQ(count_of("implicit convolutions"), 4);
  EXPECT_EQ(count_of("direct convolutions"), 0);
}

TEST(Hopper, Float16TakesTensorCoresAndChannelsLast) {
  expect_right_on_cudnn(STEPDOWN_FLOAT16);
  EXPECT_EQ(count_of("tensor cores convolutions"), 4);
  EXPECT_GT(count_of("channels-last convolutions"), 0);
}

// Needs the machine `gtx_1660`.
TEST(NoTensorCores, Float16KeepsChannelsFirst) {
  expect_right_on_cudnn(STEPDOWN_FLOAT16);
  EXPECT_EQ(count_of("implicit convolutions"), 4);
  EXPECT_EQ(count_of("channels-last convolutions"), 0);
}

}  // namespace
}  // namespace stepdown::test
