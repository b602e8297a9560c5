// Goldberg and Tarjan's push-relabel method, highest vertex first. The source floods its
// neighbours, and each vertex passes its excess downhill, where a height is at most the distance to
// the sink over edges that have room. Once no excess can reach the sink, the vertices that can't
// reach it are the source's side of a minimum cut.
//
// A model is mostly one long chain. Augmenting paths would walk it once for each node, while here
// the excess gathers as it goes.

#include "core/plan/min_cut.hpp"

#include <algorithm>
#include <queue>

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
  do {
    yield();
    measure_heights();
  } while (drain());

  std::vector<bool> with_source;
  with_source.reserve(heights_.size());
  for (const std::size_t height : heights_) with_source.push_back(height == leaving_.size());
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

// Makes each height the very distance to the sink, or the number of vertices if there is no way.
void MinCut::measure_heights() {
  const std::size_t unreachable = leaving_.size();
  heights_.assign(leaving_.size(), unreachable);
  heights_[kSink] = 0;
  std::vector<Vertex> reached{kSink};
  for (std::size_t next = 0; next < reached.size(); ++next) {
    const Vertex vertex = reached[next];
    for (const std::size_t edge : leaving_[vertex]) {
      const Vertex neighbour = edges_[edge].to;
      if (heights_[neighbour] != unreachable || edges_[edge ^ 1].room == 0) continue;
      heights_[neighbour] = heights_[vertex] + 1;
      reached.push_back(neighbour);
    }
  }
}

// Moves excess until the heights are worth measuring again. False if there was none to move.
bool MinCut::drain() {
  const std::size_t unreachable = leaving_.size();
  std::priority_queue<std::pair<std::size_t, Vertex>> active;
  for (Vertex vertex = kSink + 1; vertex < leaving_.size(); ++vertex) {
    if (excess_[vertex] > 0 && heights_[vertex] < unreachable)
      active.emplace(heights_[vertex], vertex);
  }
  if (active.empty()) return false;

  for (std::size_t relabels = 0; !active.empty() && relabels < leaving_.size();) {
    const Vertex vertex = active.top().second;
    active.pop();
    std::size_t lowest = unreachable;  // Of the neighbours that could take more.
    for (const std::size_t edge : leaving_[vertex]) {
      const auto [to, room] = edges_[edge];
      if (room == 0) continue;
      if (heights_[to] + 1 != heights_[vertex]) {
        lowest = std::min(lowest, heights_[to]);
        continue;
      }
      if (excess_[to] == 0 && to != kSink) active.emplace(heights_[to], to);
      push(edge, std::min(excess_[vertex], room));
      if (excess_[vertex] == 0) break;
    }
    if (excess_[vertex] == 0) continue;
    ++relabels;
    heights_[vertex] = std::min(lowest + 1, unreachable);
    if (heights_[vertex] < unreachable) active.emplace(heights_[vertex], vertex);
  }
  return true;
}

}  // namespace stepdown::core
