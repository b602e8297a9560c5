// Which of the nodes that a device takes are worth their copies.
//
// Each candidate either stays on its device or goes to the CPU, and takes the time that
// cost_model.hpp gives it there. A tensor costs one copy for each device's memory that holds some,
// but not all, of the nodes that write and read it. The choice with the least sum is a minimum cut
// between the devices and the CPU.
#pragma once

#include <set>

#include "core/plan/support.hpp"

namespace stepdown::core {

class Weighing {
 public:
  struct Candidate {
    NodeId id;
    const Device* device;
    bool is_in_parts;  // The device takes only its parts, or some of them.
  };

  struct Question {
    std::vector<const Device*> devices;  // By node. Null unless it computes.
    std::vector<Candidate> candidates;   // All other nodes stay where they are.
    std::set<NodeId> caches;             // Inputs that lie wherever they are read.
    bool must_use_devices;  // If none of a device's candidates is worth it, then all of them stay.
  };

  Weighing() = default;  // Of nothing.
  Weighing(const Graph& graph, const Question& question, Turn& turn);

  // By its position among the candidates.
  [[nodiscard]] bool stays(std::size_t candidate) const { return stays_[candidate]; }

  // Whether that choice is nearly as good as the best one when the graph has these sizes.
  [[nodiscard]] bool holds_for(const Graph& graph, const SymbolValues& values, Turn& turn) const;

 private:
  using Choice = std::vector<bool>;  // By candidate, whether it stays.

  // A tensor, as the memory of one device sees those that write and read it.
  struct Crossing {
    NodeId value;
    std::vector<std::size_t> candidates{};
    bool has_one_inside = false;  // Of the others.
    bool has_one_outside = false;
  };

  // In seconds.
  struct Times {
    std::vector<double> on_device;  // These two are by candidate.
    std::vector<double> on_cpu;
    std::vector<double> copies;  // By crossing.
  };

  void find_crossings(const Graph& graph, const Question& question, const std::string& domain);
  [[nodiscard]] Times estimate(const Graph& graph, const SymbolValues& values, Turn& turn) const;
  [[nodiscard]] Choice fastest(const Times& times, Turn& turn) const;
  [[nodiscard]] Choice choose(const Times& times, Turn& turn) const;
  [[nodiscard]] double total_seconds(const Choice& choice, const Times& times) const;

  std::vector<Candidate> candidates_;
  std::vector<Crossing> crossings_;
  bool must_use_devices_ = false;
  Choice stays_;
};

}  // namespace stepdown::core
