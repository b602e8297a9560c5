// Copies, conversions and ops along an axis, on tensors that lie in any order.

#include <algorithm>

#include "tests/plugins/cpu/fixture.hpp"

namespace stepdown::test {
namespace {

class Layouts : public KernelTest {
 protected:
  // A tensor of this shape, which lies with its channels last.
  std::string channels_last(Shape shape) {
    Shape axes{0, std::ssize(shape) - 1};
    for (int axis = 1; axis + 1 < std::ssize(shape); ++axis) axes.push_back(axis);
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    return model.node("Transpose", {input(shape)}, {{"perm", axes}});
  }

  static Tensor cast(const Tensor& x, Type type, const Options& where) {
    ModelWriter one;
    one.output(one.node("Cast", {one.input("x", x.type().shape, x.type().type)}, {{"to", type}}));
    return result_of(one, {{"x", x}}, where);
  }

  static void expect_same_numbers(const Tensor& got, const Tensor& wanted) {
    const std::vector<double> ours = got.reals();
    const std::vector<double> theirs = wanted.reals();
    ASSERT_EQ(ours.size(), theirs.size());
    for (std::size_t i = 0; i < ours.size(); ++i)
      ASSERT_THAT(ours[i], testing::NanSensitiveDoubleEq(theirs[i])) << "at " << i;
  }
};

INSTANTIATE_TEST_SUITE_P(On, Layouts, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

TEST_P(Layouts, TransposesOfEveryWidthMoveEachElementToItsPlace) {
  for (const Type type : {STEPDOWN_UINT8, STEPDOWN_INT16, STEPDOWN_INT32, STEPDOWN_INT64}) {
    for (const auto& [rows, columns] : {std::pair{3, 700}, {700, 3}, {16, 16}, {83, 301}}) {
      const Shape shape{2, rows, columns};
      std::vector<std::int64_t> given(element_count(shape));
      std::vector<std::int64_t> wanted(given.size());
      for (int i = 0; i < std::ssize(given); ++i) {
        given[i] = static_cast<std::int64_t>(random() % 251);
        const int matrix = i / (rows * columns);
        wanted[(matrix * columns + i % columns) * rows + i / columns % rows] = given[i];
      }
      ModelWriter one;
      one.output(one.node("Transpose", {one.input("x", shape, type)}, {{"perm", Shape{0, 2, 1}}}));
      EXPECT_TRUE(close(result_of(one, {{"x", integers(shape, given, type)}}, options()),
                        integers({2, columns, rows}, wanted, type), 0))
          << shape_text(shape) << " of type " << type;
    }
  }
}

TEST_P(Layouts, ChannelsAreJoinedAndPaddedInShortRuns) {
  for (const int channels : {1, 3, 8, 20, 300}) {
    const std::string joined = model.node(
        "Concat", {channels_last({2, channels, 9, 11}), input({2, 5, 9, 11})}, {{"axis", 1}});
    const std::string pads = model.weight(list({0, 1, 2, 0, 1, 0, 1, 3}));
    check(model.node("Pad", {joined, pads, model.scalar(7)}));
  }
}

TEST_P(Layouts, SoftmaxAlongAnyAxisNeedsNoCopy) {
  for (const int axis : {0, 1, 2, 3}) {
    SCOPED_TRACE(axis);
    EXPECT_EQ(check(model.node("Softmax", {input({3, 16, 130, 9})}, {{"axis", axis}}))["copy"], 0);
    check(model.node("Softmax", {channels_last({3, 70, 130, 3})}, {{"axis", axis}}));
  }
}

TEST_P(Layouts, AnInstanceNormLeavesTheChannelsLast) {
  for (const int channels : {8, 21, 150}) {
    const std::string y =
        model.node("InstanceNormalization",
                   {channels_last({1, channels, 300}), weight({channels}), weight({channels})});
    const auto kernels = check(model.node("Transpose", {y}, {{"perm", Shape{0, 2, 1}}}));
    EXPECT_FALSE(kernels.contains("copy")) << channels;
  }
}

TEST_P(Layouts, AResultReplacesOnlyWhatNobodyReadsAgain) {
  const Shape shape{1, 24, 7, 9};
  const std::string x = model.node("Tanh", {channels_last(shape)});
  const std::string view = model.node("Transpose", {x}, {{"perm", Shape{0, 2, 3, 1}}});
  const std::string scaled = model.node("Mul", {x, input({24, 1, 1})});
  const std::string shifted = model.node("Add", {scaled, input({1, 1, 7, 1})});
  const std::string squared = model.node("Mul", {shifted, shifted});
  model.output(model.node("Sin", {squared}));
  model.output(model.node("Softmax", {squared}, {{"axis", 2}}));
  EXPECT_EQ(check(model.node("Neg", {view}))["multiply and add"], 1);
}

TEST_P(Layouts, Every16BitFloatSurvivesWideningAndEachMidpointRoundsToEven) {
  for (const Type type : {STEPDOWN_FLOAT16, STEPDOWN_BFLOAT16}) {
    constexpr int kCount = 1 << 16;
    Tensor all({type, {kCount}});
    for (int i = 0; i < kCount; ++i)
      reinterpret_cast<std::uint16_t*>(all.data())[i] = static_cast<std::uint16_t>(i);
    const Tensor wide = cast(all, STEPDOWN_FLOAT32, options());
    expect_same_numbers(wide, all);

    std::vector<double> between = wide.reals();
    for (int i = 0; i + 1 < kCount; ++i) between.push_back((between[i] + between[i + 1]) / 2);
    between.insert(between.end(), {65519.9, 65520, 1e30, 3.4e38, 1e-30});
    const Tensor x = floats({std::ssize(between)}, between);
    expect_same_numbers(cast(x, type, options()), cast(x, type, only("reference")));
  }
}

TEST_P(Layouts, FloatsSaturateAsIntegers) {
  std::vector<double> given;
  std::vector<double> as_bytes;
  std::vector<double> as_words;
  for (int repeat = 0; repeat < 5; ++repeat) {
    given.insert(given.end(), {NAN, -HUGE_VAL, HUGE_VAL, -0x1p31, 0x1p31, -0.9, 254.9, 256, -7.5});
    as_bytes.insert(as_bytes.end(), {0, 0, 255, 0, 255, 0, 254, 255, 0});
    as_words.insert(as_words.end(),
                    {0, INT32_MIN, INT32_MAX, INT32_MIN, INT32_MAX, 0, 254, 256, -7});
  }
  const Tensor x = floats({std::ssize(given)}, given);
  EXPECT_EQ(cast(x, STEPDOWN_UINT8, options()).reals(), as_bytes);
  EXPECT_EQ(cast(x, STEPDOWN_INT32, options()).reals(), as_words);
}

TEST_P(Layouts, ArcSinesAndCosinesAreRightUpToTheEnds) {
  const Tensor x = floats({9}, {-1.5, -1, -0.9999999, -0.3, 0, 1e-20, 0.7, 0.9999999, 1});
  for (const std::string op : {"Asin", "Acos"}) {
    ModelWriter one;
    one.output(one.node(op, {one.input("x", {9})}));
    const std::vector<double> got = result_of(one, {{"x", x}}, options()).reals();
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double wanted = op == "Asin" ? std::asin(x.reals()[i]) : std::acos(x.reals()[i]);
      const double allowed = std::isnan(wanted) ? 0 : 4e-7 * std::fabs(wanted);
      EXPECT_THAT(got[i], testing::NanSensitiveDoubleNear(wanted, allowed)) << op << " " << i;
    }
  }
}

TEST_P(Layouts, TheSmallestInt32OverMinusOneWraps) {
  model.output(model.node(
      "Div", {model.input("a", {3}, STEPDOWN_INT32), model.input("b", {3}, STEPDOWN_INT32)}));
  const Feeds given{{"a", integers({3}, {INT32_MIN, 7, -7}, STEPDOWN_INT32)},
                    {"b", integers({3}, {-1, 0, 2}, STEPDOWN_INT32)}};
  EXPECT_EQ(result_of(model, given, options()).reals(), (std::vector<double>{INT32_MIN, 0, -3}));
}

TEST_P(Layouts, AWeightThatTheModelTransposesGivesTheSameProduct) {
  const Tensor table = noise({300, 40}, 1);
  const Tensor x = noise({3, 40}, 2);
  model.output(model.node(
      "MatMul", {model.input("x", {3, 40}), model.node("Transpose", {model.weight(table)})}));
  const std::vector<double> rows = x.reals();
  const std::vector<double> columns = table.reals();
  std::vector<double> wanted(std::size_t{3} * 300, 0);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    for (std::size_t k = 0; k < 40; ++k)
      wanted[i] += rows[i / 300 * 40 + k] * columns[i % 300 * 40 + k];
  }
  EXPECT_TRUE(close(result_of(model, {{"x", x}}, options()), floats({3, 300}, wanted)));
}

}  // namespace
}  // namespace stepdown::test
