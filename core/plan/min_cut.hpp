// The cheapest way to part the vertices of a network into those with its source and those with its
// sink.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace stepdown::core {

class MinCut {
 public:
  using Vertex = std::size_t;

  static constexpr Vertex kSource = 0;
  static constexpr Vertex kSink = 1;
  // For an edge that must not be cut. It can't leave the source, and the capacities of the edges
  // that do must sum to less.
  static constexpr std::int64_t kUnlimited = INT64_MAX / 2;

  Vertex add_vertex();
  // It costs its capacity if `from` ends up with the source and `to` with the sink.
  void add_edge(Vertex from, Vertex to, std::int64_t capacity);

  // By vertex, whether it is with the source. One that could be on either side is. Call it once.
  // `yield` is called after each pass over the network, and may throw.
  std::vector<bool> solve(const std::function<void()>& yield);

 private:
  static constexpr std::size_t kUnreachable = SIZE_MAX;  // As a height.

  // An edge is followed by its reverse, so `index ^ 1` is the other of a pair.
  struct Edge {
    Vertex to;
    std::int64_t room;
  };

  void push(std::size_t edge, std::int64_t amount);
  std::vector<Vertex> measure_heights();
  bool send_wave();

  std::vector<Edge> edges_;
  std::vector<std::vector<std::size_t>> leaving_{2};  // These three are by vertex.
  std::vector<std::int64_t> excess_;
  std::vector<std::size_t> heights_;
};

}  // namespace stepdown::core
