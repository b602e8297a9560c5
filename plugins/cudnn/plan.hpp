// A convolution as a cuDNN graph, and the engine that will run it.
#pragma once

#include "plugins/cudnn/library.hpp"

namespace stepdown::cuda {

// relu(convolution + residual + bias), over 2 or 3 spatial axes. That is the one pattern that cuDNN
// has fast precompiled engines for: the residual and the Relu need the bias.
struct Problem {
  Type type = 0;
  // Whichever it is, x and w are the node's inputs and y is its result.
  enum Kind { kForward, kDataGradient, kWeightGradient } kind = kForward;
  bool channels_last = false;
  Shape x{}, w{}, y{};
  Shape strides{}, dilations{}, pads_before{}, pads_after{};
  bool bias = false, residual = false, relu = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a pointer in the comparison with 0.
  auto operator<=>(const Problem&) const = default;
};

class Plan {
 public:
  // The first engine that the heuristics offer whose numbers and workspace are acceptable; null if
  // there is none. The context must be current.
  static std::shared_ptr<const Plan> make(const Cudnn& cudnn, const Problem& problem, bool tf32,
                                          std::uint64_t most_workspace);

  Plan(const Cudnn& cudnn, Descriptor plan, const Problem& problem, std::uint64_t workspace);

  [[nodiscard]] std::uint64_t workspace_bytes() const { return workspace_; }

  // The workspace, x, w, y, and then the bias and the residual if the problem has them.
  void run(const Queue& queue, std::span<const Address> addresses) const;

 private:
  const Cudnn& cudnn_;
  Descriptor plan_;
  Shape ids_;
  std::uint64_t workspace_;
};

}  // namespace stepdown::cuda
