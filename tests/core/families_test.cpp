// Planning once for a family of shapes.

#include "core/graph/algebra.hpp"
#include "core/graph/recorder.hpp"
#include "core/onnx/check.hpp"
#include "core/onnx/reader.hpp"
#include "core/reference/reference.hpp"
#include "core/session/runner.hpp"
#include "tests/support/changing_shapes.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

class ChangingShapes : public testing::TestWithParam<std::string> {};

TEST_P(ChangingShapes, ALongLivedSessionGivesWhatAFreshOneGives) {
  const TemporaryFolder folder;
  folder.add_plugin("toy", "toy");
  Options options{{"plugin_path", folder.path()}, {"backends", GetParam()}, {"threads", "2"}};
  // The toy is a plugin as 0.1 knew them. It declines results with an odd number of columns.
  if (GetParam().starts_with("toy")) options.set("backend_options", "toy.without=odd");
  options.on_message({});

  constexpr unsigned kModels = 100;
  const auto first = static_cast<unsigned>(kModels * GetParam().size());
  int answered = 0;
  for (unsigned seed = first; seed < first + kModels && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    answered += expect_like_fresh_sessions(changing_model(seed), options);
  }
  EXPECT_GT(answered, 9 * kModels);  // Of 14 each. The rest test errors.
}

INSTANTIATE_TEST_SUITE_P(Chains, ChangingShapes,
                         testing::Values("reference", "simd,reference", "onednn,reference",
                                         "toy,onednn,reference"),
                         [](const auto& chain) {
                           return chain.param.substr(0, chain.param.find(','));
                         });

// Plans the start of a model, and counts how often that is done from nothing.
class CountingPlanner {
 public:
  explicit CountingPlanner(const std::string& bytes)
      : model_(core::onnx::check(core::onnx::read_model(std::as_bytes(std::span(bytes))))),
        runner_(on_reference(),
                [this](const auto& bindings, std::size_t start, const core::Yield& yield) {
                  ++families;
                  return core::specialise_for_family(bindings, start, yield);
                }) {}

  // The feeds are by name, in any order.
  void plan(const Feeds& feeds) {
    std::vector<core::Feed> in_order;
    for (const core::onnx::Port& port : model_.inputs) {
      const Tensor& tensor = std::ranges::find(feeds, port.name, &Feeds::value_type::first)->second;
      in_order.push_back({tensor.type(), tensor.data()});
    }
    runner_.prepare({model_, in_order});
  }

  int families = 0;

 private:
  static core::Options on_reference() {
    core::Options options;
    options.set("backends", "reference");
    return options;
  }

  core::onnx::Model model_;
  core::Runner runner_;
};

// Or the test above would pass on a runtime that never resized anything.
TEST(Families, ServeManyOfTheRandomRequests) {
  int new_shapes = 0;
  int resized = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const ChangingModel model = changing_model(seed);
    CountingPlanner planner(model.bytes);
    std::set<std::string> seen;
    for (const Feeds& feeds : model.requests) {
      std::string shapes;
      for (const auto& [name, tensor] : feeds) shapes += tensor.type().text();
      const int before = planner.families;
      if (!seen.insert(shapes).second) continue;
      if (failure_of([&] { planner.plan(feeds); }).code != "no error") continue;
      ++new_shapes;
      if (planner.families == before) ++resized;
    }
  }
  EXPECT_GT(resized, new_shapes / 4);
}

TEST(Families, OneServesARecurrentLayerOfAnyLength) {
  ModelWriter model;
  const std::string x = model.input("x", {-1, -1, 3});
  model.output(model.node(
      "LSTM", {x, model.weight(noise({1, 20, 3}, 1)), model.weight(noise({1, 20, 5}, 2))},
      {{"hidden_size", 5}}));
  CountingPlanner planner(model.bytes());
  for (int length = 100; length > 10; --length)
    planner.plan({{"x", noise({length, 7 + length % 3, 3}, 1)}});
  EXPECT_EQ(planner.families, 1);
}

TEST(Families, ASizeThatIsFoldedIntoAWeightHasOneOfItsOwn) {
  ModelWriter model;
  const std::string x = model.input("x", {1, 1, -1});
  const std::string length =
      model.node("Cast", {model.node("Size", {x})}, {{"to", STEPDOWN_FLOAT32}});
  const std::string copy = model.node("Conv", {x, model.weight(floats({1, 1, 1}, {1}))});
  const std::string bytes = model.output(model.node("Mul", {copy, length})).bytes();
  const Session session = open(bytes, only("reference"));
  CountingPlanner planner(bytes);
  for (const int size : {5, 6, 7}) {
    const Feeds feeds{{"x", floats({1, 1, size}, std::vector(size, 2.0))}};
    planner.plan(feeds);
    EXPECT_THAT(run(session, feeds)[0].reals(), testing::Each(2.0 * size));
  }
  EXPECT_EQ(planner.families, 3);
}

// That work can't be cancelled, and other calls wait for it.
TEST(Families, SeeingThatAShapeIsNoMemberNeverUnrollsALongLayer) {
  for (const int recorded_length : {3, 20000}) {
    int unrolled = 0;
    const auto unroll = [&](core::Builder& /*builder*/, std::vector<core::Value> values) {
      for (auto left = values[0].shape()[0]; left > 0; --left, ++unrolled)
        values[0] = values[0] + values[0];
      return values;
    };
    core::Recorder recorder(core::reference::evaluate);
    core::Builder builder(core::reference::evaluate, {.recorder = &recorder});
    const std::vector x{builder.input({STEPDOWN_FLOAT32, {recorded_length}}, /*varies=*/true)};
    core::Recorder::Step step(builder, x);
    step.finish(
        unroll(builder, x), [] { return 1; }, unroll);
    const core::Formulas formulas = recorder.finish();

    unrolled = 0;
    core::SymbolValues values(formulas);
    const auto holds = [&](const core::Formula& formula) { return values.apply(formula); };
    EXPECT_FALSE(values.define(builder.graph().nodes[0], {.type = {STEPDOWN_FLOAT32, {30000}}}) &&
                 std::ranges::all_of(formulas.in_order, holds));
    EXPECT_LT(unrolled, 2000) << recorded_length;
  }
}

}  // namespace
}  // namespace stepdown::test
