// A caller's mistakes: each error names the thing, and what was expected.

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

class Mistakes : public testing::TestWithParam<std::string> {
 protected:
  [[nodiscard]] Reason lenet_given(const Feeds& feeds) const {
    return failure_of([&] { run(lenet, feeds); });
  }

  // Tokens and their positions, as a transformer embeds them.
  static Session embedding() {
    ModelWriter model;
    const auto ids = model.input("ids", {-1}, STEPDOWN_INT64);
    const auto words = model.node("Gather", {model.weight(noise({10, 4}, 1)), ids});
    const auto places = model.node("Slice", {model.weight(noise({6, 4}, 2)),
                                             model.weight(list({0})), model.node("Shape", {ids})});
    model.output(model.node("Add", {words, places})).output(model.input("other", {}));
    return open(model.bytes(), only(GetParam()));
  }

  Session lenet{demo_file("lenet.onnx"), only(GetParam())};
  Tensor picture = noise({1, 1, 28, 28}, 1);
  Tensor other = floats({}, {0});
};

INSTANTIATE_TEST_SUITE_P(On, Mistakes, testing::Values("reference", "simd", "onednn"));

TEST_P(Mistakes, A32By100BatchForLeNet) {
  const Reason reason = lenet_given({{"image", noise({32, 100}, 1)}});
  EXPECT_EQ(reason.code, "input.shape");
  EXPECT_THAT(reason.message, HasSubstr("'image'"));
  EXPECT_EQ(reason.found, "32x100");
  EXPECT_EQ(reason.required, "batch x 1 x 28 x 28");
  EXPECT_EQ(lenet_given({{"image", picture}}).code, "no error");
}

TEST_P(Mistakes, AMissingInput) {
  const Reason reason = lenet_given({});
  EXPECT_EQ(reason.code, "input.missing");
  EXPECT_EQ(reason.required, "'image' (float32, batch x 1 x 28 x 28)");
}

TEST_P(Mistakes, AMisnamedInput) {
  const Reason reason = lenet_given({{"Images", picture}});
  EXPECT_EQ(reason.code, "input.missing");
  EXPECT_EQ(reason.found, "'Images'");
  EXPECT_EQ(reason.remedy, "Did you mean 'image'?");
}

TEST_P(Mistakes, AnInputGivenTwice) {
  EXPECT_EQ(lenet_given({{"image", picture}, {"", picture}}).code, "argument.invalid");
}

TEST_P(Mistakes, AWrongType) {
  const Reason reason = lenet_given({{"image", noise({1, 1, 28, 28}, 1, STEPDOWN_FLOAT64)}});
  EXPECT_EQ(reason.code, "input.type");
  EXPECT_THAT(reason.message, HasSubstr("'image'"));
  EXPECT_EQ(reason.found, "float64");
  EXPECT_EQ(reason.required, "float32");
}

TEST_P(Mistakes, TooLittleDataOrImpossibleSizes) {
  const std::vector<float> pixels(784);
  const auto code_for = [&](const Shape& shape) {
    return failure_of([&] { (void)lenet.run({TensorView::of("image", shape, pixels)}); }).code;
  };
  EXPECT_EQ(code_for({2, 1, 28, 28}), "input.shape");
  EXPECT_EQ(code_for({-1, 1, 28, 28}), "input.shape");
  EXPECT_EQ(code_for({INT64_MAX, 1, 28, 28}), "limit.exceeded");
}

TEST_P(Mistakes, AnIndexOutOfRange) {
  const Session session = embedding();
  for (const std::int64_t index : {10L, -11L, INT64_MIN}) {
    const Reason reason = failure_of([&] {
      run(session, {{"ids", list({1, index})}, {"other", other}});
    });
    EXPECT_EQ(reason.code, "input.index");
    EXPECT_THAT(reason.message, AllOf(HasSubstr("'gather0' (Gather)"), HasSubstr("'ids'")));
    EXPECT_EQ(reason.found, "index " + std::to_string(index));
    EXPECT_EQ(reason.required, "an index from -10 to 9");
  }
  EXPECT_EQ(run(session, {{"ids", list({9, -10})}, {"other", other}})[0].type().text(),
            "float32 2x4");
}

TEST_P(Mistakes, ASequencePastTheModelsLimit) {
  const Reason reason = failure_of([&] {
    run(embedding(), {{"ids", list({1, 2, 3, 4, 5, 6, 7})}, {"other", other}});
  });
  EXPECT_EQ(reason.code, "input.shape");
  EXPECT_THAT(reason.message, AllOf(HasSubstr("'add3' (Add)"), HasSubstr("'ids' (7)"),
                                    testing::Not(HasSubstr("other"))));
  EXPECT_EQ(reason.found, "7x4 and 6x4");
}

TEST_P(Mistakes, AShapeThatWouldTakeMoreMemoryThanThereIs) {
  ModelWriter model;
  const auto size = model.input("size", {1}, STEPDOWN_INT64);
  const auto many = model.node("Sin", {model.node("Expand", {model.input("x", {1}), size})});
  const Session session =
      open(model.output(model.node("ReduceMax", {many})).bytes(), only(GetParam()));
  const auto code_for = [&](std::int64_t count) {
    return failure_of([&] {
             run(session, {{"size", list({count})}, {"x", floats({1}, {0})}});
           })
        .code;
  };
  EXPECT_EQ(code_for(1L << 45), "memory.over_budget");
  EXPECT_EQ(code_for(1L << 62), "limit.exceeded");
  EXPECT_EQ(code_for(3), "no error");
}

TEST_P(Mistakes, DivisionByZeroDoesNotTrap) {
  ModelWriter model;
  const auto a = model.input("a", {2}, STEPDOWN_INT64);
  const auto b = model.input("b", {2}, STEPDOWN_INT64);
  model.output(model.node("Div", {a, b})).output(model.node("Mod", {a, b}));
  const auto outputs = run(open(model.bytes(), only(GetParam())),
                           {{"a", list({7, INT64_MIN})}, {"b", list({0, -1})}});
  EXPECT_THAT(outputs[0].integers(), ElementsAre(0, INT64_MIN));
  EXPECT_THAT(outputs[1].integers(), ElementsAre(0, 0));
}

}  // namespace
}  // namespace stepdown::test
