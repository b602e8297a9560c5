// A push-relabel method that works in waves. The source floods its neighbours. Each wave measures
// every vertex's height, which is its distance to the sink over edges that have room. Then each
// vertex, from the highest down, passes on what it can of its excess. One that keeps some is higher
// in the next wave, so this ends. Once no excess can reach the sink, the vertices that can't reach
// it are the source's side of a minimum cut.
//
// A model is mostly one long chain. Augmenting paths, or raising one vertex at a time, would walk
// it once for each node, while a wave settles all of it.

#include "core/plan/min_cut.hpp"

#include <algorithm>

namespace stepdown::core {

MinCut::Vertex MinCut::add_vertex() {
  leaving_.emplace_back();
  return leaving_.size() - 1;
}

void MinCut::add_edge(Vertex from, Vertex to, std::int64_t capacity) {
  leaving_[from].push_back(edges_.size());
  edges_.push_back({to, capacity});
  leaving_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

std::vector<bool> MinCut::solve(const std::function<void()>& yield) {
  excess_.assign(leaving_.size(), 0);
  for (const std::size_t edge : leaving_[kSource]) push(edge, edges_[edge].room);
  while (send_wave()) yield();

  std::vector<bool> with_source;
  with_source.reserve(heights_.size());
  for (const std::size_t height : heights_) with_source.push_back(height == kUnreachable);
  return with_source;
}

void MinCut::push(std::size_t edge, std::int64_t amount) {
  Edge& forward = edges_[edge];
  Edge& reverse = edges_[edge ^ 1];
  forward.room -= amount;
  reverse.room += amount;
  excess_[forward.to] += amount;
  excess_[reverse.to] -= amount;
}

// Returns the vertices that can reach the sink, lowest first.
std::vector<MinCut::Vertex> MinCut::measure_heights() {
  heights_.assign(leaving_.size(), kUnreachable);
  heights_[kSink] = 0;
  std::vector<Vertex> reached{kSink};
  for (std::size_t next = 0; next < reached.size(); ++next) {
    const Vertex vertex = reached[next];
    for (const std::size_t edge : leaving_[vertex]) {
      const Vertex neighbour = edges_[edge].to;
      if (heights_[neighbour] != kUnreachable || edges_[edge ^ 1].room == 0) continue;
      heights_[neighbour] = heights_[vertex] + 1;
      reached.push_back(neighbour);
    }
  }
  return reached;
}

// False if there was no excess to move.
bool MinCut::send_wave() {
  const std::vector<Vertex> reached = measure_heights();
  bool has_moved_any = false;
  for (std::size_t position = reached.size() - 1; position > 0; --position) {
    const Vertex vertex = reached[position];
    if (excess_[vertex] == 0) continue;
    has_moved_any = true;
    for (const std::size_t edge : leaving_[vertex]) {
      const auto [to, room] = edges_[edge];
      if (heights_[to] < heights_[vertex]) push(edge, std::min(excess_[vertex], room));
    }
  }
  return has_moved_any;
}

}  // namespace stepdown::core
