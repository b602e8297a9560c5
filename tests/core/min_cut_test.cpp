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

TEST(MinimumCut, PassesOverALongChainOnlyAFewTimes) {
  constexpr std::int64_t kLength = 100000;
  MinCut network;
  MinCut::Vertex last = MinCut::kSink;
  for (std::int64_t i = 0; i < kLength; ++i) {
    const MinCut::Vertex vertex = network.add_vertex();
    network.add_edge(MinCut::kSource, vertex, 1);
    network.add_edge(vertex, last, kLength / 2);
    network.add_edge(last, vertex, kLength / 2);
    last = vertex;
  }
  int passes = 0;
  EXPECT_EQ(std::ranges::count(network.solve([&] { ++passes; }), true), kLength + 1);
  EXPECT_LT(passes, 10);
}

}  // namespace
}  // namespace stepdown::test
