// Sequences: what the session does about them, and their mistakes. The values of each op are in
// tests/conformance.

#include <cstring>

#include "tests/core/toy_device.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;

std::string position(ModelWriter& model, std::int64_t number) {
  return model.weight(integers({}, {number}));
}

TEST_F(ToyDevice, AListThatTheGraphSpellsOutCutsNoPlan) {
  ModelWriter model;
  const auto rows = model.node("SplitToSequence", {product(model, model.input("x", {-1, 2}))});
  const auto last = model.node("SequenceAt", {rows, position(model, -1)});
  const auto both = model.node("SequenceConstruct", {last, model.node("Relu", {last})});
  model.output(product(model, model.node("SequenceAt", {both, position(model, 0)})));
  const Session session = open(model.bytes(), chain("toy"));
  EXPECT_THAT(run(session, feeds)[0].reals(), ElementsAre(-8, -12));
  EXPECT_EQ(counters.uploads, 1);
  EXPECT_EQ(counters.downloads, 1);
}

TEST(Lists, FollowTheShapesOfEachCall) {
  ModelWriter model;
  const auto parts = model.node("SplitToSequence", {model.input("x", {-1}), position(model, 3)});
  model.output(model.node("SequenceAt", {parts, position(model, -1)}));
  const Session session = open(model.output(model.node("SequenceLength", {parts})).bytes());
  for (const std::int64_t size : {7, 8, 11, 30, 2}) {
    const Tensor x = noise({size}, 1);
    const std::vector<double> all = x.reals();
    const std::int64_t count = (size + 2) / 3;
    const std::vector<Tensor> results = run(session, {{"x", x}});
    EXPECT_EQ(results[0].reals(), std::vector(all.begin() + 3 * (count - 1), all.end()));
    EXPECT_THAT(results[1].integers(), ElementsAre(count));
  }
}

TEST(Lists, APositionOutOfRangeIsNamed) {
  ModelWriter model;
  const auto one = model.node("SequenceConstruct", {model.input("x", {1})});
  model.output(model.node("SequenceAt", {one, model.input("at", {}, STEPDOWN_INT64)}));
  const Reason reason = failure_of([&] {
    result_of(model, {{"x", floats({1}, {1})}, {"at", integers({}, {-2})}});
  });
  EXPECT_EQ(reason.code, "input.index");
  EXPECT_THAT(reason.message, HasSubstr("sequenceat1"));
  EXPECT_EQ(reason.found, "position -2 in a sequence of 1");
}

TEST(Lists, AreNotTakenForTensorsNorTensorsForThem) {
  const auto failure_after = [](const std::string& first, const std::string& second) {
    ModelWriter model;
    model.output(model.node(second, {model.node(first, {model.input("x", {1})})}));
    return failure_of([&] { result_of(model, {{"x", floats({1}, {1})}}); });
  };
  EXPECT_THAT(failure_after("SequenceConstruct", "Neg").message, HasSubstr("read as a tensor"));
  EXPECT_THAT(failure_after("Neg", "SequenceLength").message, HasSubstr("read as a sequence"));
  EXPECT_EQ(failure_after("SequenceConstruct", "Identity").code, "model.unsupported");
}

TEST(Lists, AreNoTripCount) {
  ModelWriter body(17, "body_");
  body.input("trip", {}, STEPDOWN_INT64);
  body.input("go", {}, STEPDOWN_BOOL);
  body.output(body.node("Not", {"go"})).output(body.node("Neg", {"x"}));
  ModelWriter model;
  const auto one = model.node("SequenceConstruct", {model.input("x", {1})});
  model.output(model.node("Loop", {one, ""}, {{"body", body.graph()}}));
  EXPECT_THAT(failure_of([&] {
                result_of(model, {{"x", floats({1}, {1})}});
              }).message,
              HasSubstr("read as a tensor"));
}

TEST(Lists, StayAsTheyAreWhenTwoOthersAreMadeByAppending) {
  ModelWriter model;
  const auto x = model.input("x", {-1});
  const auto parts = model.node("SplitToSequence", {x});
  const auto first = model.node("SequenceInsert", {parts, model.node("Neg", {x})});
  const auto second = model.node("SequenceInsert", {parts, x});
  for (const auto& each : {parts, first, second})
    model.output(model.node("ConcatFromSequence", {each}, {{"axis", 0}}));
  const std::vector<Tensor> results = run(open(model.bytes()), {{"x", floats({2}, {1, 2})}});
  EXPECT_THAT(results[0].reals(), ElementsAre(1, 2));
  EXPECT_THAT(results[1].reals(), ElementsAre(1, 2, -1, -2));
  EXPECT_THAT(results[2].reals(), ElementsAre(1, 2, 1, 2));
}

TEST(Lists, AnEmptyOneCannotBeJoined) {
  ModelWriter model;
  model.output(model.node("ConcatFromSequence", {model.node("SequenceEmpty", {})}, {{"axis", 0}}));
  EXPECT_EQ(failure_of([&] { result_of(model, {}); }).found, "an empty sequence");
}

TEST(Lists, MayJoinIntoFarMoreThanAnyOfTheirElements) {
  constexpr std::int64_t kRows = 20;
  constexpr std::int64_t kColumns = 4 << 20;
  ModelWriter model;
  const auto rows =
      model.node("SplitToSequence", {model.input("x", {kRows, kColumns}, STEPDOWN_UINT8)});
  model.output(model.node("ConcatFromSequence", {rows}, {{"axis", 1}}));
  const Tensor x({STEPDOWN_UINT8, {kRows, kColumns}});
  for (std::int64_t row = 0; row < kRows; ++row)
    std::fill_n(x.data() + row * kColumns, kColumns, static_cast<std::byte>(row));
  const Tensor joined = result_of(model, {{"x", x}});
  ASSERT_EQ(joined.type().shape, (Shape{1, kRows * kColumns}));
  EXPECT_EQ(std::memcmp(joined.data(), x.data(), x.type().bytes()), 0);
}

}  // namespace
}  // namespace stepdown::test
