// The engines that can run one convolution.
#pragma once

#include <set>

#include "plugins/cudnn/graph.hpp"

namespace stepdown::cuda {

// cuDNN's heuristics list engines, best first. The plan takes the first whose numbers and workspace
// are acceptable. An engine that was planned may still fail to execute: it is then struck off, and
// the next one takes over in the same run. Safe from many threads. The context must be current.
class Plan {
 public:
  Plan(const Cudnn& cudnn, Problem problem)
      : cudnn_(cudnn), problem_(std::move(problem)), ids_(tensor_ids(problem_)) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  // The workspace that a run should have; nothing if no engine does with `limit`.
  [[nodiscard]] std::optional<std::uint64_t> workspace_within(std::uint64_t limit);

  // The addresses are the workspace's, and then those of `tensor_ids`.
  void run(const Queue& queue, std::span<const Address> addresses, std::uint64_t workspace_bytes);

 private:
  // A place in the heuristics' lists, which are the same each time.
  using Rank = std::pair<cudnnBackendHeurMode_t, std::size_t>;

  struct Engine {
    Rank rank;
    Descriptor execution_plan;
    std::uint64_t workspace_bytes;
  };

  // These two give null if there is none.
  std::shared_ptr<const Engine> engine_within(std::uint64_t limit);
  std::shared_ptr<const Engine> search(cudnnHandle_t handle, std::uint64_t limit) const;
  void strike_off(const std::shared_ptr<const Engine>& engine, const Reason& why);
  [[noreturn]] void fail_for_want_of_an_engine();

  const Cudnn& cudnn_;
  const Problem problem_;
  const Shape ids_;

  std::mutex mutex_;  // Guards the rest, and is taken before the handle's.
  std::vector<std::shared_ptr<const Engine>> engines_;
  std::vector<std::shared_ptr<const Engine>> struck_off_;  // A CUDA graph may still have them.
  std::optional<std::uint64_t> searched_in_vain_;          // The largest limit that no engine met.
  std::set<Rank> failed_;
  std::string first_failure_;
};

}  // namespace stepdown::cuda
