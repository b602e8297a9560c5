// The kernels of language models: attention on a cache, and weights that are quantised in blocks.

#include "tests/support/decoders.hpp"

#include <cmath>
#include <random>

#include "tests/plugins/cpu/backends.hpp"

namespace stepdown::test {
namespace {

class DecoderKernels : public CpuBackendTest {
 protected:
  static Options on_threads(unsigned round) {
    Options chosen = options();
    chosen.set("threads", std::to_string(1 + round / 3 % 3));
    return chosen;
  }
};

INSTANTIATE_TEST_SUITE_P(Cpu, DecoderKernels, testing::Values("onednn", "simd", "simd_avx2"),
                         name_of_backend);

TEST_P(DecoderKernels, AttentionMatchesReference) {
  for (unsigned seed = 0; seed < 120; ++seed)
    expect_like_reference(random_grouped_attention(seed), on_threads(seed));
}

TEST_P(DecoderKernels, BlockProductsAndGathersMatchReference) {
  for (unsigned seed = 0; seed < 300; ++seed)
    expect_like_reference(random_block_op(seed), on_threads(seed));
}

// A MatMulNBits that may round its input, whose weights the test knows.
struct RoundingProduct {
  RoundingProduct(std::mt19937& random, int bits, int block, int depth, int columns,
                  bool has_zeros) {
    const int blocks = (depth + block - 1) / block;
    const int largest = (1 << bits) - 1;
    const std::vector<double> scales = noise({columns, blocks}, 1).reals();
    const bool are_extreme = random() % 2 == 0;
    const int extreme = random() % 2 == 0 ? 0 : largest;
    std::vector<double> zeros(scales.size(), 1 << (bits - 1));
    if (has_zeros) std::ranges::generate(zeros, [&] { return random() % (largest + 1); });
    std::vector<std::int64_t> packed(std::size_t{1} * columns * blocks * block * bits / 8, 0);
    for (int i = 0; i < columns * blocks * block; ++i) {
      const int number = are_extreme ? extreme : static_cast<int>(random() % (largest + 1));
      packed[i * bits / 8] |= number << (i * bits % 8);
      if (i % (blocks * block) < depth)
        weights.push_back((number - zeros[i / block]) * scales[i / block]);
    }
    model.output(model.node(
        "com.microsoft.MatMulNBits",
        {model.input("x", {-1, depth}),
         model.weight(integers({columns, blocks, block * bits / 8}, packed, STEPDOWN_UINT8)),
         model.weight(floats({columns, blocks}, scales)),
         has_zeros ? model.weight(floats({columns, blocks}, zeros)) : ""},
        {{"K", depth},
         {"N", columns},
         {"bits", bits},
         {"block_size", block},
         {"accuracy_level", 4}}));
  }

  ModelWriter model;
  std::vector<double> weights;  // [column][term]
};

// Each run of 32 spans 254 from its least term to its greatest, so whole numbers round to
// themselves. The ranges lie anywhere about 0, and some rows are nearly all at one end. Others
// change ends every two terms, which strains the sums of 16 bits that each take half of a word.
TEST_P(DecoderKernels, RoundedProductsAreExactForInputsThatNeedNoRounding) {
  std::mt19937 random(18);
  const auto one_of = [&](std::initializer_list<int> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (unsigned round = 0; round < 150; ++round) {
    const int rows = one_of({1, 1, 2, 5, 11, 12, 13, 29});
    const int depth = one_of({2, 32, 70, 256, 1000});
    const int columns = one_of({1, 16, 33, 64, 150});
    const RoundingProduct product(random, one_of({2, 4, 4, 8}), one_of({32, 64, 128}), depth,
                                  columns, round % 2 == 1);
    std::vector<double> x;
    for (int row = 0; row < rows; ++row) {
      const int usual = one_of({-1, -1, 0, 254});
      const bool alternates = random() % 3 == 0;
      for (int term = 0, least = 0; term < depth; ++term) {
        if (term % 32 == 0) least = one_of({0, -1, -127, -200, -254});
        int any = usual < 0 ? static_cast<int>(random() % 255) : usual;
        if (alternates && term % 4 >= 2) any = 254 - any;
        x.push_back(least + (term % 32 < 2 ? term % 32 * 254 : any));
      }
    }
    std::vector<double> wanted(std::size_t{1} * rows * columns, 0);
    for (int i = 0; i < rows * columns; ++i) {
      for (int k = 0; k < depth; ++k)
        wanted[i] += x[i / columns * depth + k] * product.weights[i % columns * depth + k];
    }
    const Tensor got =
        result_of(product.model, {{"x", floats({rows, depth}, x)}}, on_threads(round));
    ASSERT_TRUE(close(got, floats({rows, columns}, wanted), 1e-4)) << "round " << round;
  }
}

TEST_P(DecoderKernels, RoundingErrsByHalfAStepAtMostAndKeepsANanInItsRow) {
  constexpr int kDepth = 64;
  constexpr int kColumns = 20;
  std::mt19937 random(19);
  const RoundingProduct product(random, 4, 32, kDepth, kColumns, false);
  const std::vector<double> sizes{1, 1e-20, 1e20, 0, NAN, INFINITY};
  const std::vector<double> row = noise({kDepth}, 2).reals();
  std::vector<double> x;
  for (const double size : sizes) {
    for (int k = 0; k < kDepth; ++k)
      x.push_back(row[k] * (std::isfinite(size) || k == 40 ? size : 1));
  }
  const std::vector<double> got =
      result_of(product.model, {{"x", floats({std::ssize(sizes), kDepth}, x)}}, options()).reals();
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double size = sizes[i / kColumns];
    double exact = 0;
    double bound = 0;
    for (int k = 0; k < kDepth; ++k) {
      const double weight = product.weights[i % kColumns * kDepth + k];
      exact += size * row[k] * weight;
      bound += size / 254 * std::fabs(weight);
    }
    if (std::isfinite(size)) {
      EXPECT_NEAR(got[i], exact, bound) << i;
    } else {
      EXPECT_FALSE(std::isfinite(got[i])) << i;
    }
  }
}

// Each output is a slice of a result 64 times its size, and all 40 of those would not fit.
TEST_P(DecoderKernels, AnOutputDoesNotKeepAliveWhatItIsCutFrom) {
  ModelWriter model;
  std::string x = model.input("x", {4096, 64});
  for (int layer = 0; layer < 40; ++layer) {
    x = model.node("MatMul", {x, model.weight(noise({64, 64}, layer))});
    model.output(model.node(
        "Slice", {x, model.weight(list({0})), model.weight(list({64})), model.weight(list({0}))}));
  }
  const Session session = open(model.bytes(), options().set("memory_limit", "12MiB"));
  EXPECT_EQ(run(session, {{"x", noise({4096, 64}, 0)}}).size(), 40U);
}

}  // namespace
}  // namespace stepdown::test
