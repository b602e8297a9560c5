// The kernels of text and speech: integer products, single rows and recurrent layers.

#include <random>

#include "tests/plugins/cpu/backends.hpp"
#include "tests/support/random_models.hpp"

namespace stepdown::test {
namespace {

class SequenceKernels : public CpuBackendTest {
 protected:
  int one_of(std::initializer_list<int> choices) {
    return choices.begin()[random() % choices.size()];
  }
  Options on_any_threads() {
    Options chosen = options();
    chosen.set("threads", std::to_string(one_of({1, 2, 3})));
    return chosen;
  }
  Tensor any(const Shape& shape) { return noise(shape, static_cast<unsigned>(random())); }

  // Evenly spread, only the two extremes, or mostly so near `centre` that four of them just fit, or
  // just fail to fit, in a 16-bit sum.
  std::vector<std::int64_t> bytes(std::int64_t count, int least, int centre) {
    const int manner = one_of({0, 1, 2, 2});
    std::vector<std::int64_t> values(count);
    for (std::int64_t& value : values) {
      value = least + (manner == 1 ? one_of({0, 255}) : static_cast<int>(random() % 256));
      if (manner == 2 && random() % 200 != 0)
        value =
            std::clamp<int>(centre + one_of({-33, -32, -31, 0, 0, 31, 32, 33}), least, least + 255);
    }
    return values;
  }

  std::mt19937 random{17};
};

INSTANTIATE_TEST_SUITE_P(Cpu, SequenceKernels, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

TEST_P(SequenceKernels, IntegerProductsAreExactForAnyBytesAndZeroPoint) {
  for (int round = 0; round < 150; ++round) {
    const int rows = one_of({1, 1, 2, 5, 6, 7, 13});
    const int depth = one_of({1, 3, 4, 31, 64, 66, 200});
    const int columns = one_of({1, 7, 16, 33, 64, 150});
    const int zero = one_of({0, 1, 63, 64, 127, 128, 191, 192, 255});
    const std::vector<std::int64_t> x = bytes(std::int64_t{rows} * depth, 0, zero);
    const std::vector<std::int64_t> w = bytes(std::int64_t{depth} * columns, -128, 0);
    std::vector<double> wanted(std::size_t{1} * rows * columns, 0);
    for (int i = 0; i < rows * columns; ++i) {
      for (int k = 0; k < depth; ++k)
        wanted[i] +=
            static_cast<double>((x[i / columns * depth + k] - zero) * w[k * columns + i % columns]);
    }

    ModelWriter model;
    const std::string sums =
        model.node("MatMulInteger", {model.input("x", {rows, depth}, STEPDOWN_UINT8),
                                     model.weight(integers({depth, columns}, w, STEPDOWN_INT8)),
                                     model.weight(integers({}, {zero}, STEPDOWN_UINT8))});
    model.output(model.node("Cast", {sums}, {{"to", STEPDOWN_FLOAT32}}));
    const Tensor got =
        result_of(model, {{"x", integers({rows, depth}, x, STEPDOWN_UINT8)}}, on_any_threads());
    ASSERT_TRUE(close(got, floats({rows, columns}, wanted), 0))
        << rows << "x" << depth << "x" << columns << ", zero point " << zero;
  }
}

TEST_P(SequenceKernels, ADynamicallyQuantisedLayerOfManyBlocksWithAllItsEpilogue) {
  ModelWriter model(20);
  const Shape shape{3, 211, 1100};
  model.node("bytes", "DynamicQuantizeLinear", {model.input("x", shape)},
             {"bytes", "scale", "zero"}, {});
  const std::string weights =
      model.weight(integers({1100, 21}, bytes(1100L * 21, -128, 0), STEPDOWN_INT8));
  std::string y = model.node("Cast", {model.node("MatMulInteger", {"bytes", weights, "zero"})},
                             {{"to", STEPDOWN_FLOAT32}});
  y = model.node("Mul", {y, model.node("Mul", {"scale", model.weight(any({21}))})});
  y = model.node("Add",
                 {model.node("Add", {y, model.weight(any({21}))}), model.input("r", {3, 211, 21})});
  model.output(model.node("Gelu", {y}));
  expect_like_reference({model.bytes(), {{"x", any(shape)}, {"r", any({3, 211, 21})}}, ""},
                        options().set("threads", "2"));
}

TEST_P(SequenceKernels, OneRowTimesAnyMatrixWithAScaleAndShiftAfterItsActivation) {
  for (const int depth : {1, 50, 1153, 2500}) {
    for (const int columns : {1, 9, 32, 47, 65, 300}) {
      ModelWriter model;
      std::string y =
          model.node("MatMul", {model.input("x", {1, depth}), model.weight(any({depth, columns}))});
      y = model.node("Add", {model.node("Add", {y, model.weight(any({columns}))}),
                             model.input("r", {1, columns})});
      y = model.node(one_of({0, 1}) == 1 ? "HardSwish" : "Relu", {y});
      for (int i = one_of({0, 1, 2, 3}); i > 0; --i)
        y = model.node(one_of({0, 1}) == 1 ? "Mul" : "Add", {y, model.scalar(i + 0.5)});
      expect_like_reference({model.output(y).bytes(),
                             {{"x", any({1, depth})}, {"r", any({1, columns})}},
                             std::to_string(depth) + "x" + std::to_string(columns)},
                            on_any_threads());
    }
  }
}

TEST_P(SequenceKernels, AttentionForAFewQueries) {
  for (int round = 0; round < 40; ++round) {
    const int queries = one_of({1, 1, 2, 4, 5});
    const int keys = one_of({1, 7, 100, 1300});
    const int depth = one_of({12, 16, 64, 80});
    const bool heads_interleave = one_of({0, 1}) == 1;
    const Shape seen = heads_interleave ? Shape{2, keys, 3, depth} : Shape{2, 3, keys, depth};
    ModelWriter model;
    const auto by_head = [&](const std::string& name) {
      const Shape axes = heads_interleave ? Shape{0, 2, 1, 3} : Shape{0, 1, 2, 3};
      return model.node("Transpose", {model.input(name, seen)}, {{"perm", axes}});
    };
    const std::string columns =
        model.node("Transpose", {by_head("k")}, {{"perm", Shape{0, 1, 3, 2}}});
    const std::string scores =
        model.node("MatMul", {model.input("q", {2, 3, queries, depth}), columns});
    model.output(model.node("MatMul", {model.node("Softmax", {scores}), by_head("v")}));
    const Feeds feeds{{"q", any({2, 3, queries, depth})}, {"k", any(seen)}, {"v", any(seen)}};
    expect_like_reference({model.bytes(), feeds, std::to_string(round)}, on_any_threads());
  }
}

TEST_P(SequenceKernels, RecurrentLayersOfAnySize) {
  for (unsigned seed = 0; seed < 60; ++seed)
    expect_like_reference(random_recurrent_layer(seed), on_any_threads());
}

}  // namespace
}  // namespace stepdown::test
