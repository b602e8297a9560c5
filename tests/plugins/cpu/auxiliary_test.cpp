// The kernels of the ops around a network's layers, at the sizes and in the layouts where they cut
// their work up. Small cases with values from outside are in tests/conformance.

#include <cmath>
#include <numbers>
#include <random>

#include "tests/plugins/cpu/backends.hpp"
#include "tests/support/random_models.hpp"

namespace stepdown::test {
namespace {

class AuxiliaryKernels : public CpuBackendTest {
 protected:
  template <class T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  }

  std::string fed(const Tensor& tensor) {
    feeds.emplace_back("x" + std::to_string(feeds.size()), tensor);
    return model.input(feeds.back().first, tensor.type().shape, tensor.type().type);
  }

  Tensor spread(Shape shape, double least, double most, Type type = STEPDOWN_FLOAT32) {
    std::vector<double> values(element_count(shape));
    for (double& value : values) {
      value = std::uniform_real_distribution(least, most)(random);
      if (!is_float(type)) value = std::floor(value);
    }
    return floats(std::move(shape), values, type);
  }

  // Of four axes. Half of them lie with their channels last, as after a convolution.
  std::string image(const Shape& shape, Type type = STEPDOWN_FLOAT32) {
    if (random() % 2 == 0) return fed(spread(shape, -9, 9, type));
    const Tensor turned = spread({shape[0], shape[2], shape[3], shape[1]}, -9, 9, type);
    return model.node("Transpose", {fed(turned)}, {{"perm", Shape{0, 3, 1, 2}}});
  }

  // These three start a new model.
  RandomModel finish(const std::string& result) {
    return {std::exchange(model.output(result), ModelWriter(21)).bytes(), std::exchange(feeds, {}),
            ""};
  }
  void check(const std::string& result) {
    expect_like_reference(finish(result), options().set("threads", std::to_string(any_of({1, 3}))));
  }
  Tensor result(const std::string& name) {
    const RandomModel made = finish(name);
    return run(open(made.bytes, options().set("threads", "2")), made.feeds)[0];
  }

  std::string top_indices(const std::string& x, std::int64_t k, int axis, int largest) {
    model.node("top", "TopK", {x, model.weight(list({k}))}, {"values", "indices"},
               {{"axis", axis}, {"largest", largest}});
    return "indices";
  }

  std::mt19937 random{1};
  ModelWriter model{21};
  Feeds feeds;
};

INSTANTIATE_TEST_SUITE_P(On, AuxiliaryKernels, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

TEST_P(AuxiliaryKernels, ResizeAndSampleImagesOfAnyLayout) {
  for (int trial = 0; trial < 18; ++trial) {
    const Shape x{any_of({1, 2}), any_of({1, 3, 6, 37}), any_of({5, 24}), any_of({7, 40})};
    SCOPED_TRACE(shape_text(x));
    const Tensor scales = floats({4}, {1, 1, any_of({0.4, 2.0}), any_of({0.3, 2.0, 30.0})});
    check(model.node("Resize", {image(x), "", model.weight(scales)},
                     {{"mode", any_of<std::string>({"nearest", "linear", "cubic"})},
                      {"antialias", any_of({0, 1})}}));

    // In sixteenths, so that every backend finds the same nearest pixel.
    const Tensor sixteenths = spread({x[0], any_of({2, 50}), 45, 2}, -20, 20, STEPDOWN_INT8);
    const std::string grid = fed(floats(sixteenths.type().shape, sixteenths.reals()));
    check(model.node("GridSample", {image(x), model.node("Div", {grid, model.scalar(16)})},
                     {{"mode", any_of<std::string>({"nearest", "linear", "cubic"})},
                      {"padding_mode", any_of<std::string>({"zeros", "border", "reflection"})}}));

    const std::int64_t count = any_of({1, 9});
    const std::string boxes = fed(spread({count, 4}, -5, 45));
    const std::string images = fed(spread({count}, 0, static_cast<double>(x[0]), STEPDOWN_INT64));
    check(model.node("RoiAlign", {image(x), boxes, images},
                     {{"mode", any_of<std::string>({"avg", "max"})},
                      {"output_height", any_of({2, 30})},
                      {"output_width", any_of({3, 28})},
                      {"sampling_ratio", any_of({0, 2})}}));
  }
}

TEST_P(AuxiliaryKernels, PoolAndReduceImagesOfAnyLayout) {
  for (int trial = 0; trial < 40; ++trial) {
    const Shape x{any_of({1, 2}), any_of({1, 3, 11}), any_of({13, 70}), any_of({13, 45})};
    SCOPED_TRACE(shape_text(x));
    const Shape kernel{any_of({1, 2, 5}), any_of({1, 3, 7})};
    std::vector<NodeAttribute> window{
        {"kernel_shape", kernel},
        {"strides", Shape{any_of({1, 2}), any_of({1, 1, 2, 3, 9})}},
        {"dilations", Shape{any_of({1, 1, 2}), any_of({1, 1, 2})}},
        {"pads", Shape{kernel[0] / 2, kernel[1] / 2, 0, kernel[1] - 1}}};
    if (trial % 2 == 0) window.push_back({"count_include_pad", any_of({0, 1})});
    check(model.node(trial % 2 == 0 ? "AveragePool" : "MaxPool", {image(x)}, window));

    const Type type =
        any_of<Type>({STEPDOWN_FLOAT32, STEPDOWN_FLOAT64, STEPDOWN_INT32, STEPDOWN_INT64});
    const auto axes = any_of<Shape>({{1}, {2}, {3}, {2, 3}, {1, 3}, {0, 2}, {0, 1, 2, 3}});
    const auto op = any_of<std::string>({"ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"});
    check(model.node(op, {image(x, type), model.weight(list(axes))}));
    const int axis = any_of({1, 2, 3});
    check(model.node(trial % 2 == 0 ? "ArgMax" : "ArgMin", {image(x, type)}, {{"axis", axis}}));
    check(model.node("CumSum", {image(x, type), model.weight(integers({}, {axis}))}));
  }
}

TEST_P(AuxiliaryKernels, ANanIsTheExtremeWhereverItLies) {
  constexpr std::int64_t kSide = 43;
  std::vector<double> values = spread({kSide, kSide}, -1, 1).reals();
  Shape diagonal;
  for (std::int64_t i = 0; i < kSide; ++i) {
    values[i * kSide + i] = NAN;
    diagonal.push_back(i);
  }
  const Tensor x = floats({1, 1, kSide, kSide}, values);
  const auto expect_all_nan = [&](const std::string& name) {
    EXPECT_THAT(result(name).reals(), testing::Each(testing::IsNan()));
  };
  for (const int axis : {2, 3}) {
    for (const char* op : {"ArgMax", "ArgMin"})
      EXPECT_EQ(result(model.node(op, {fed(x)}, {{"axis", axis}})).integers(), diagonal);
    EXPECT_EQ(result(top_indices(fed(x), 1, axis, 1)).integers(), diagonal);
    for (const char* op : {"ReduceMax", "ReduceMin"})
      expect_all_nan(model.node(op, {fed(x), model.weight(list({axis}))}));
    const Shape line = axis == 2 ? Shape{kSide, 1} : Shape{1, kSide};
    expect_all_nan(model.node("MaxPool", {fed(x)}, {{"kernel_shape", line}}));
  }
}

TEST_P(AuxiliaryKernels, GatherScatterAndSortInAnyLayout) {
  for (int trial = 0; trial < 24; ++trial) {
    const Shape x{any_of({1, 5}), any_of({4, 19}), any_of({3, 5}), any_of({6, 200})};
    SCOPED_TRACE(shape_text(x));
    const Type type = any_of<Type>({STEPDOWN_FLOAT32, STEPDOWN_INT8, STEPDOWN_INT64});
    const int axis = any_of({0, 1, 2, 3});
    const auto size = static_cast<double>(x[axis]);
    // As exporters write them: one list, expanded along the other axes.
    const auto indices = [&] {
      Shape shape = trial % 2 == 0 ? x : Shape(4, 1);
      shape[axis] = x[axis];
      const Tensor given =
          spread(shape, -size, size, any_of<Type>({STEPDOWN_INT32, STEPDOWN_INT64}));
      return model.node("Expand", {fed(given), model.weight(list(x))});
    };
    check(model.node("GatherElements", {image(x, type), indices()}, {{"axis", axis}}));
    check(model.node("ScatterElements", {image(x, type), indices(), image(x, type)},
                     {{"axis", axis}, {"reduction", any_of<std::string>({"none", "add", "max"})}}));
    const Tensor picks = spread({any_of({5, 1100})}, -size, size, STEPDOWN_INT64);
    if (axis == 3) check(model.node("Gather", {image(x, type), fed(picks)}, {{"axis", axis}}));
    const std::int64_t k = std::min<std::int64_t>(any_of({1, 2, 20}), x[axis]);
    check(top_indices(image(x, type), k, axis, any_of({0, 1})));
  }
}

TEST_P(AuxiliaryKernels, AScatterLeavesItsInputToLaterReaders) {
  const std::string x = model.node("Neg", {fed(floats({3}, {1, 2, 3}))});
  const std::string changed =
      model.node("ScatterElements", {x, fed(list({1})), fed(floats({1}, {10}))});
  EXPECT_THAT(result(model.node("Add", {changed, x})).reals(), testing::ElementsAre(-2, 8, -6));
}

TEST_P(AuxiliaryKernels, IndicesOutOfRangeAreTheCallersFault) {
  const auto expect_refused = [&](const std::string& name) {
    const Reason reason = failure_of([&] { result(name); });
    EXPECT_EQ(reason.code, "input.index");
    EXPECT_THAT(reason.message, HasSubstr(name));
  };
  const Tensor x = spread({2, 1, 3, 3}, -1, 1);
  for (const std::int64_t index : {std::int64_t{2}, std::int64_t{-3}, INT64_MIN}) {
    const Tensor indices = integers({1, 1, 1, 2}, {0, index});
    expect_refused(model.node("GatherElements", {fed(x), fed(indices)}));
    expect_refused(
        model.node("ScatterElements", {fed(x), fed(indices), fed(spread({1, 1, 1, 2}, 0, 1))}));
    expect_refused(model.node("ScatterND",
                              {fed(x), fed(integers({1}, {index})), fed(spread({1, 3, 3}, 0, 1))}));
    expect_refused(model.node("RoiAlign", {fed(x), fed(spread({1, 4}, 0, 2)), fed(list({index}))}));
  }
}

TEST_P(AuxiliaryKernels, CoordinatesThatAreNoNumbersHaveDefinedResults) {
  const double infinity = HUGE_VAL;
  const Tensor ones = floats({1, 1, 2, 2}, {1, 1, 1, 1});
  const Tensor grid = floats({1, 1, 4, 2}, {NAN, 9, infinity, 0, 0, -1e30, 0, 0});
  EXPECT_THAT(result(model.node("GridSample", {fed(ones), fed(grid)})).reals(),
              testing::ElementsAre(testing::IsNan(), 0, 0, 1));

  const Tensor regions =
      floats({4, 4}, {NAN, 0, 1, 1, 0, 0, infinity, 1, 0, 0, 1e30, 1e30, 0, 0, 1, 1});
  EXPECT_THAT(
      result(model.node("RoiAlign", {fed(ones), fed(regions), fed(list({0, 0, 0, 0}))})).reals(),
      testing::ElementsAre(0, 0, 0, 1));

  // A box with a NaN hides none and is never hidden. A score of NaN is no candidate.
  const Tensor boxes =
      floats({1, 5, 4}, {0, 0, NAN, 1, 0, 0, 1, 1, 0, 0, 1, 1, NAN, 0, 1, 1, 5, 5, 6, 6});
  const Tensor scores = floats({1, 1, 5}, {4, 3, 2, 1, NAN});
  EXPECT_THAT(
      result(model.node("NonMaxSuppression", {fed(boxes), fed(scores), model.weight(list({9}))}))
          .integers(),
      testing::ElementsAre(0, 0, 0, 0, 0, 1, 0, 0, 3));

  const Tensor far = floats({4}, {infinity, -1e30, 1, NAN});
  const auto near = [](double turns) {
    return testing::DoubleNear(2 * std::numbers::pi * turns, 1e-6);
  };
  EXPECT_THAT(result(model.node("Atan", {fed(far)})).reals(),
              testing::ElementsAre(near(0.25), near(-0.25), near(0.125), testing::IsNan()));
}

TEST_P(AuxiliaryKernels, SuppressManyBoxes) {
  for (const std::int64_t most : {3, 40, 1000}) {
    const std::string boxes = fed(spread({2, 600, 4}, 0, 100));
    const std::string scores = fed(spread({2, 8, 600}, 0, 1));
    check(model.node("NonMaxSuppression", {boxes, scores, model.weight(list({most})),
                                           model.scalar(0.1), model.scalar(0.2)}));
  }
}

// A plain sum over all pairs would take minutes.
TEST_P(AuxiliaryKernels, AToneOfPrimeLengthHasOnePeak) {
  constexpr std::int64_t kLength = 100'003;
  constexpr std::int64_t kFrequency = 1234;
  std::vector<double> tone;
  for (std::int64_t i = 0; i < kLength; ++i)
    tone.push_back(std::cos(2 * std::numbers::pi * static_cast<double>(i * kFrequency) / kLength));
  std::vector<double> spectrum(2 * (kLength / 2 + 1));
  spectrum[2 * kFrequency] = kLength / 2.0;
  const std::string x = fed(floats({1, kLength, 1}, tone));
  EXPECT_TRUE(close(result(model.node("DFT", {x}, {{"onesided", 1}})),
                    floats({1, kLength / 2 + 1, 2}, spectrum), 1e-7));
}

TEST_P(AuxiliaryKernels, MultiplyIntegersAndFloat64) {
  for (int trial = 0; trial < 16; ++trial) {
    const Shape a{any_of({1, 2}), any_of({1, 9, 150}), any_of({3, 200, 600})};
    const Shape b{any_of<std::int64_t>({1, a[0]}), a[2], any_of({1, 21, 140})};
    SCOPED_TRACE(shape_text(a) + " by " + shape_text(b));
    const auto operand = [&](const Tensor& values) {
      return trial % 2 == 0 ? fed(values) : model.weight(values);
    };
    const Type type = any_of<Type>({STEPDOWN_FLOAT64, STEPDOWN_INT32, STEPDOWN_INT64});
    const std::string product =
        model.node("MatMul", {fed(spread(a, -99, 99, type)), operand(spread(b, -99, 99, type))});
    check(model.node("Add", {product, model.weight(spread({b[2]}, -9, 9, type))}));

    const auto bytes = [&](const Shape& shape, Type kind) {
      return kind == STEPDOWN_INT8 ? spread(shape, -128, 128, kind) : spread(shape, 0, 256, kind);
    };
    const Type left = any_of<Type>({STEPDOWN_INT8, STEPDOWN_UINT8});
    const Type right = any_of<Type>({STEPDOWN_INT8, STEPDOWN_UINT8});
    check(model.node("MatMulInteger", {fed(bytes(a, left)), operand(bytes(b, right)),
                                       fed(bytes(trial % 4 == 0 ? Shape{a[1]} : Shape{}, left)),
                                       operand(bytes({b[2]}, right))}));
  }
}

// The sum is odd, and far above the whole numbers that float32 has.
TEST_P(AuxiliaryKernels, LongSumsOfBytesAreExact) {
  constexpr std::int64_t kDepth = 30'001;
  const std::string a = fed(integers({1, kDepth}, Shape(kDepth, 255), STEPDOWN_UINT8));
  const std::string b = fed(integers({kDepth, 1}, Shape(kDepth, -128), STEPDOWN_INT8));
  const std::string b_zero = fed(integers({}, {127}, STEPDOWN_INT8));
  EXPECT_THAT(result(model.node("MatMulInteger", {a, b, "", b_zero})).integers(),
              testing::ElementsAre(kDepth * 255 * -255));
}

}  // namespace
}  // namespace stepdown::test
