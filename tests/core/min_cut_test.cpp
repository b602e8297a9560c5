// The minimum cut, against trying every cut.

#include "core/plan/min_cut.hpp"

#include <gmock/gmock.h>

#include <random>

namespace stepdown::test {
namespace {

using core::MinCut;

TEST(MinimumCut, IsTheCheapestOfAllCutsAndHasTheMostWithTheSource) {
  struct Link {
    MinCut::Vertex from;
    MinCut::Vertex to;
    std::int64_t capacity;
  };
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    const std::size_t count = 3 + random() % 8;
    MinCut network;
    for (std::size_t vertex = 2; vertex < count; ++vertex) network.add_vertex();
    std::vector<Link> links(random() % (4 * count));
    for (Link& link : links) {
      link = {random() % count, random() % count, static_cast<std::int64_t>(random() % 9)};
      network.add_edge(link.from, link.to, link.capacity);
    }

    // A set has a bit for each vertex that is with the source. Cheapest cuts are closed under
    // union.
    std::int64_t least = INT64_MAX;
    unsigned expected = 0;
    for (unsigned set = 1; set < 1U << count; set += 4) {
      std::int64_t cost = 0;
      for (const Link& link : links) {
        if ((set >> link.from & 1) == 1 && (set >> link.to & 1) == 0) cost += link.capacity;
      }
      if (cost < least) expected = 0;
      least = std::min(least, cost);
      if (cost == least) expected |= set;
    }
    const std::vector<bool> with_source = network.solve([] {});
    unsigned found = 0;
    for (std::size_t vertex = 0; vertex < count; ++vertex)
      found |= (with_source[vertex] ? 1U : 0U) << vertex;
    ASSERT_EQ(found, expected) << "in round " << round;
  }
}

// As placement builds it for layers that are alike: each saves a little, and all copies cost the
// same.
TEST(MinimumCut, PassesOverALongChainOnlyAFewTimes) {
  constexpr int kLayers = 2000;
  MinCut network;
  std::vector<MinCut::Vertex> layers;
  for (int i = 0; i < kLayers; ++i) {
    network.add_edge(MinCut::kSource, layers.emplace_back(network.add_vertex()), 1);
    if (i == 0) continue;
    const MinCut::Vertex inside = network.add_vertex();
    const MinCut::Vertex outside = network.add_vertex();
    network.add_edge(inside, outside, 100);
    for (const MinCut::Vertex layer : {layers[i - 1], layers[i]}) {
      network.add_edge(layer, inside, MinCut::kUnlimited);
      network.add_edge(outside, layer, MinCut::kUnlimited);
    }
  }
  network.add_edge(layers.front(), MinCut::kSink, 100);
  network.add_edge(layers.back(), MinCut::kSink, 100);
  int passes = 0;
  const std::vector<bool> with_source = network.solve([&] { ++passes; });
  for (const MinCut::Vertex layer : layers) ASSERT_TRUE(with_source[layer]);
  EXPECT_LT(passes, 10);
}

}  // namespace
}  // namespace stepdown::test
