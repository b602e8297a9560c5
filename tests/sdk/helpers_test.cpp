#include <random>

#include <stepdown/plugin.hpp>

#include "common/numbers.hpp"
#include "core/graph/algebra.hpp"
#include "core/plugin/device.hpp"
#include "core/reference/reference.hpp"
#include "tests/support/sessions.hpp"

namespace stepdown::test {
namespace {

using plugin::Lifetime;

TEST(MemoryPlan, WhatLivesAtOnceNeverOverlaps) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> all(random() % 30);
    for (Lifetime& each : all) {
      each.first = random() % 20;
      each = {1 + random() % 1000, each.first, each.first + random() % 6};
    }
    const plugin::MemoryPlan plan = plugin::plan_memory(all);
    for (std::size_t a = 0; a < all.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % STEPDOWN_ALIGNMENT, 0);
      ASSERT_LE(plan.offsets[a] + all[a].bytes, plan.bytes);
      for (std::size_t b = 0; b < a; ++b) {
        if (all[a].last < all[b].first || all[b].last < all[a].first) continue;
        ASSERT_TRUE(plan.offsets[a] + all[a].bytes <= plan.offsets[b] ||
                    plan.offsets[b] + all[b].bytes <= plan.offsets[a]);
      }
    }
  }
}

TEST(MemoryPlan, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> chain;
  for (std::size_t step = 0; step < 100; ++step) chain.push_back({6400, step, step + 1});
  EXPECT_EQ(plugin::plan_memory(chain).bytes, 2 * 6400);
}

TEST(SmallFloats, KnownBitPatterns) {
  using plugin::BFloat16;
  using plugin::Float16;
  // IEEE 754's binary16.
  const std::pair<std::uint16_t, double> halves[] = {
      {0x3c00, 1},         {0xc000, -2},      {0x7bff, 65504},   {0x0001, 0x1p-24},
      {0x03ff, 0x3ffp-24}, {0x0400, 0x1p-14}, {0x7c00, HUGE_VAL}};
  for (const auto& [bits, value] : halves) {
    EXPECT_EQ(Float16{bits}.value(), value);
    EXPECT_EQ(Float16::from(value).bits, bits);
  }
  EXPECT_EQ(Float16::from(0x1p-25).bits, 0);
  EXPECT_EQ(Float16::from(0x3p-25).bits, 2);
  EXPECT_TRUE(std::isnan(Float16::from(NAN).value()));
  // A bfloat16 is the top half of a float.
  for (std::uint32_t bits = 0; bits <= 0x7f80; ++bits) {
    const auto value = std::bit_cast<float>(bits << 16);
    ASSERT_EQ(BFloat16{static_cast<std::uint16_t>(bits)}.value(), value);
    ASSERT_EQ(BFloat16::from(-value).bits, bits | 0x8000);
  }
}

TEST(RunHelper, TracesEachKernelAndStopsWhenAsked) {
  core::Builder builder(core::reference::evaluate);
  const core::Value x = builder.input({STEPDOWN_FLOAT32, {1}});
  const core::Graph graph = builder.finish({apply(STEPDOWN_OP_NEG, apply(STEPDOWN_OP_ABS, x))});
  const core::Device device(*core::reference::plugin_table(), "reference:0", {}, {});
  const core::Program program = device.compile(core::FlatGraph(graph), {{1, 2}, {0}, {2}});

  struct Seen {
    std::vector<std::string> kernels;
    std::size_t allowed = 2;
  } seen;
  std::array<float, 3> memory{5, 0, 0};
  const plugin::Buffer input{memory.data(), 0};
  const plugin::Buffer output{memory.data(), 4};
  const stepdown_run run{
      sizeof(stepdown_run),
      &input,
      &output,
      {memory.data(), 8},
      nullptr,
      &seen,
      [](void* context) -> std::int32_t {
        const Seen& so_far = *static_cast<Seen*>(context);
        return so_far.kernels.size() >= so_far.allowed ? 1 : 0;
      },
      [](void* context, const char* kernel, std::uint64_t node, std::uint64_t start,
         std::uint64_t end) {
        EXPECT_LE(start, end);
        static_cast<Seen*>(context)->kernels.push_back(kernel + std::to_string(node));
      }};
  program.run(run);
  EXPECT_EQ(memory[1], -5);
  seen.allowed = 3;
  EXPECT_EQ(failure_of([&] { program.run(run); }).code, "run.cancelled");
  EXPECT_THAT(seen.kernels, testing::ElementsAre("Abs1", "Neg2", "Abs1"));
}

}  // namespace
}  // namespace stepdown::test
