// Training on a simulated GPU that fails.

#include "tests/plugins/cuda/gpu.hpp"
#include "tests/support/architectures.hpp"
#include "tests/training/tagger.hpp"

namespace stepdown::test {
namespace {

// Each step has its own batch, so that one that is lost or repeated shows in the weights.
class FailoverInTraining : public testing::Test {
 protected:
  void TearDown() override {
    if (services() != nullptr) services()->reset();
  }

  [[nodiscard]] Trainer trainer_with(Options options) const {
    return Trainer(std::as_bytes(std::span(network.bytes)),
                   {.loss = "mse", .optimizer = "sgd", .momentum = 0.9}, options.on_message({}));
  }

  void train(Trainer& trainer, unsigned first, unsigned end) const {
    for (unsigned step = first; step < end; ++step) {
      trainer.step({view(noise(network.feeds[0].second.type().shape, step))},
                   view(noise(output, step)));
    }
  }

  [[nodiscard]] Weights after(unsigned steps) const {
    Trainer trainer = trainer_with(only("reference"));
    train(trainer, 0, steps);
    return weights_of(trainer);
  }

  Network network = tiny_network(2);
  Shape output = run(open(network.bytes, only("reference")), network.feeds)[0].type().shape;
};

TEST_F(FailoverInTraining, ALostGpuCostsNoStepBeforeOrAfterASnapshot) {
  for (const unsigned lost_at : {7, 104}) {
    Trainer trainer = trainer_with({});
    train(trainer, 0, lost_at);
    services()->fail_call(5, CUDA_ERROR_ECC_UNCORRECTABLE);
    train(trainer, lost_at, lost_at + 3);
    const Json report = Json::parse(trainer.report());
    EXPECT_EQ(report["events"][0]["reason"]["code"], "device.lost");
    EXPECT_EQ(report["placement"][0]["backend"], "onednn:0");
    EXPECT_EQ(report["training"]["steps"], lost_at + 3);
    expect_close(weights_of(trainer), after(lost_at + 3), 1e-5);
    services()->reset();
  }
}

// The steps that are learnt again had other rates, and some of them only accumulated.
TEST_F(FailoverInTraining, ALostGpuKeepsTheScheduleAndThePendingGradients) {
  const Tagger tagger(whole_recipe());
  for (int lost_at = 1; lost_at < Tagger::kSteps; ++lost_at) {
    SCOPED_TRACE(lost_at);
    Trainer trainer = tagger.trainer(Options{{"backends", "cublas,reference"}}.on_message({}));
    tagger.train(trainer, 0, lost_at);
    services()->fail_call(2, CUDA_ERROR_ECC_UNCORRECTABLE);
    tagger.train(trainer, lost_at);
    EXPECT_EQ(Json::parse(trainer.report())["events"][0]["reason"]["code"], "device.lost");
    tagger.expect_final_weights(trainer);
    services()->reset();
  }
}

TEST_F(FailoverInTraining, ALostGpuKeepsWeightsThatWereSet) {
  Trainer elsewhere = trainer_with(only("reference"));
  train(elsewhere, 10, 12);
  std::vector<Weights> results;
  for (const bool is_lost : {false, true}) {
    Trainer trainer = trainer_with(is_lost ? Options() : only("reference"));
    train(trainer, 0, 2);
    trainer.set_weights(elsewhere.weights());
    train(trainer, 2, 4);
    if (is_lost) services()->fail_call(2, CUDA_ERROR_ECC_UNCORRECTABLE);
    static_cast<void>(trainer.predict({view(network.feeds[0].second)}));
    EXPECT_EQ(Json::parse(trainer.report())["events"].empty(), !is_lost);
    results.push_back(weights_of(trainer));
  }
  expect_close(results[1], results[0], 1e-5);
}

TEST_F(FailoverInTraining, AnyCallMayFail) {
  const Weights wanted = after(2);
  static_cast<void>(trainer_with({}));  // Loads the driver.
  for (const CUresult status : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_ILLEGAL_ADDRESS}) {
    std::int64_t nth = 0;
    do {
      SCOPED_TRACE(testing::Message() << "call " << ++nth << " gives " << status);
      services()->reset();
      Trainer trainer = trainer_with({{"backends", "cublas,reference"}});
      services()->fail_call(nth, status);
      train(trainer, 0, 2);
      expect_close(weights_of(trainer), wanted, 1e-5);
      ASSERT_FALSE(HasFailure());
    } while (services()->fail_call(0, CUDA_SUCCESS));
    EXPECT_GT(nth, 80);
  }
}

TEST_F(FailoverInTraining, OnlyTheBatchAndTheScoresCrossInASteadyStep) {
  Trainer trainer = trainer_with(only("cudnn"));
  train(trainer, 0, 2);
  const std::array calls{"cuMemAlloc_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"};
  for (const char* call : calls) services()->counter(call) = 0;
  train(trainer, 2, 3);
  // The input, the targets and the rates go up, and are small enough to share one call.
  EXPECT_EQ(Json::parse(trainer.report())["copies"]["count"], 3 + 1);
  EXPECT_THAT((std::array{count_of(calls[0]), count_of(calls[1]), count_of(calls[2])}),
              testing::ElementsAre(0, 1, 1));
}

}  // namespace
}  // namespace stepdown::test
