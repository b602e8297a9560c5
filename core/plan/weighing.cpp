#include "core/plan/weighing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "core/plan/cost_model.hpp"
#include "core/plan/min_cut.hpp"

namespace stepdown::core {
namespace {

constexpr std::size_t kNoCandidate = SIZE_MAX;

// Capacities are whole numbers, and all of them together come to this.
constexpr double kTotalCapacity = 1e18;

double sum_of(const std::vector<double>& seconds) {
  return std::accumulate(seconds.begin(), seconds.end(), 0.0);
}

}  // namespace

Weighing::Weighing(const Graph& graph, const Question& question, Turn& turn)
    : candidates_(question.candidates), must_use_devices_(question.must_use_devices) {
  if (candidates_.empty()) return;
  std::set<std::string> domains;
  for (const Candidate& candidate : candidates_) domains.insert(candidate.device->domain());
  for (const std::string& domain : domains) find_crossings(graph, question, domain);
  stays_ = choose(estimate(graph, {}, turn), turn);
}

bool Weighing::holds_for(const Graph& graph, const SymbolValues& values, Turn& turn) const {
  if (candidates_.empty()) return true;
  const Times times = estimate(graph, values, turn);
  const double best = total_seconds(choose(times, turn), times);
  return total_seconds(stays_, times) <= best * kCosts.family_tolerance;
}

// Keeps only those that the choice can change.
void Weighing::find_crossings(const Graph& graph, const Question& question,
                              const std::string& domain) {
  std::vector<std::size_t> candidate_of(graph.nodes.size(), kNoCandidate);
  for (std::size_t i = 0; i < candidates_.size(); ++i) candidate_of[candidates_[i].id] = i;
  std::vector<Crossing> by_value;
  by_value.reserve(graph.nodes.size());
  const auto touch = [&](NodeId value, NodeId by) {
    Crossing& crossing = by_value[behind_reshapes(graph, value)];
    const Device* device = question.devices[by];
    if (device == nullptr || device->domain() != domain) {
      crossing.has_one_outside = true;
    } else if (candidate_of[by] == kNoCandidate) {
      crossing.has_one_inside = true;
    } else {
      crossing.candidates.push_back(candidate_of[by]);
    }
  };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    by_value.push_back({id});
    const Node& node = graph.nodes[id];
    if (node.op == STEPDOWN_OP_RESHAPE) continue;
    touch(id, id);
    for (const NodeId input : node.inputs) touch(input, id);
  }
  for (const NodeId output : graph.outputs)
    by_value[behind_reshapes(graph, output)].has_one_outside = true;

  for (Crossing& crossing : by_value) {
    const bool is_never_copied =
        graph.nodes[crossing.value].constant || question.caches.contains(crossing.value);
    const bool is_always_copied = crossing.has_one_inside && crossing.has_one_outside;
    if (!is_never_copied && !is_always_copied && !crossing.candidates.empty())
      crossings_.push_back(std::move(crossing));
  }
}

Weighing::Times Weighing::estimate(const Graph& graph, const SymbolValues& values,
                                   Turn& turn) const {
  std::unordered_map<std::uint64_t, double> known;  // Like layers are taken apart once.
  const auto seconds_on_device = [&](const Candidate& candidate) {
    if (!candidate.is_in_parts) return node_seconds(graph, candidate.id, values, kCosts.device);
    const std::uint64_t key = query_key(*candidate.device, graph, graph.nodes[candidate.id]);
    if (!known.contains(key)) {
      known[key] =
          seconds_in_parts(offer_parts(*candidate.device, graph, candidate.id, values, turn));
    }
    return known[key];
  };
  Times times;
  for (const Candidate& candidate : candidates_) {
    times.on_device.push_back(seconds_on_device(candidate));
    times.on_cpu.push_back(node_seconds(graph, candidate.id, values, kCosts.cpu));
  }
  for (const Crossing& crossing : crossings_)
    times.copies.push_back(copy_seconds(values.bytes(graph.nodes[crossing.value])));
  return times;
}

// The source stands for the devices, and the sink for the CPU. A tensor is an edge between two
// vertices of its own. Unlimited edges hold the first with the source if any of the tensor's nodes
// is there, and the second with the sink likewise. So its copy is paid once, however many read it.
Weighing::Choice Weighing::fastest(const Times& times, Turn& turn) const {
  const double total = sum_of(times.on_device) + sum_of(times.on_cpu) + sum_of(times.copies);
  const auto capacity_of = [&](double seconds) -> std::int64_t {
    return std::llround(seconds / total * kTotalCapacity);
  };
  MinCut network;
  std::vector<MinCut::Vertex> vertices;
  for (std::size_t i = 0; i < candidates_.size(); ++i) {
    const MinCut::Vertex vertex = vertices.emplace_back(network.add_vertex());
    const std::int64_t saved = capacity_of(times.on_cpu[i] - times.on_device[i]);
    if (saved > 0) network.add_edge(MinCut::kSource, vertex, saved);
    if (saved < 0) network.add_edge(vertex, MinCut::kSink, -saved);
  }
  for (std::size_t i = 0; i < crossings_.size(); ++i) {
    const Crossing& crossing = crossings_[i];
    const MinCut::Vertex inside = crossing.has_one_inside ? MinCut::kSource : network.add_vertex();
    const MinCut::Vertex outside = crossing.has_one_outside ? MinCut::kSink : network.add_vertex();
    network.add_edge(inside, outside, capacity_of(times.copies[i]));
    for (const std::size_t candidate : crossing.candidates) {
      const MinCut::Vertex vertex = vertices[candidate];
      if (!crossing.has_one_inside) network.add_edge(vertex, inside, MinCut::kUnlimited);
      if (!crossing.has_one_outside) network.add_edge(outside, vertex, MinCut::kUnlimited);
    }
  }
  const std::vector<bool> with_source = network.solve([&turn] { turn.yield(); });
  Choice choice;
  for (const MinCut::Vertex vertex : vertices) choice.push_back(with_source[vertex]);
  return choice;
}

Weighing::Choice Weighing::choose(const Times& times, Turn& turn) const {
  Choice choice = fastest(times, turn);
  if (!must_use_devices_) return choice;
  std::set<std::string_view> used_domains;
  for (std::size_t i = 0; i < candidates_.size(); ++i) {
    if (choice[i]) used_domains.insert(candidates_[i].device->domain());
  }
  for (std::size_t i = 0; i < candidates_.size(); ++i) {
    if (!used_domains.contains(candidates_[i].device->domain())) choice[i] = true;
  }
  return choice;
}

double Weighing::total_seconds(const Choice& choice, const Times& times) const {
  double seconds = 0;
  for (std::size_t i = 0; i < candidates_.size(); ++i)
    seconds += choice[i] ? times.on_device[i] : times.on_cpu[i];
  const auto stays = [&](std::size_t candidate) { return choice[candidate]; };
  for (std::size_t i = 0; i < crossings_.size(); ++i) {
    const Crossing& crossing = crossings_[i];
    const bool is_inside =
        crossing.has_one_inside || std::ranges::any_of(crossing.candidates, stays);
    const bool is_outside =
        crossing.has_one_outside || !std::ranges::all_of(crossing.candidates, stays);
    if (is_inside && is_outside) seconds += times.copies[i];
  }
  return seconds;
}

}  // namespace stepdown::core
