// From a model and the shapes of its inputs to a graph. Where a shape or a choice depends on data,
// the graph ends; the rest is specialised once that data is there.
#pragma once

#include "core/graph/recorder.hpp"
#include "core/plan/bindings.hpp"

namespace stepdown::core {

// A run of the model's nodes, and all that its graph took for granted.
struct Segment {
  struct Input {
    onnx::Slot slot;
    TensorType type;
    std::optional<Tensor> values{};  // If they decided a shape or a choice.

    [[nodiscard]] bool fits(const Feed& feed) const;
  };
  // One of the state's pairs that stays in place. Its output has only the new rows.
  struct Cache {
    std::size_t pair;
    std::optional<std::size_t> starts{};  // The output that says where they go, if not at the end.
  };
  using Constants = std::vector<std::pair<onnx::Slot, ConstantPtr>>;

  std::size_t start = 0;
  std::vector<Input> inputs;  // The graph's.
  Constants given;            // That earlier segments left.

  std::size_t end = 0;              // Past the last node if the graph's outputs are the model's.
  std::vector<onnx::Slot> outputs;  // Otherwise.
  Constants left;

  std::vector<StatePair> pairs;  // Of the state that it was made for.
  std::vector<Cache> caches;
  CallVariant variant;

  // Whether the call asks for the same work, whatever its shapes.
  [[nodiscard]] bool is_same_call(const Bindings& bindings) const;
  [[nodiscard]] bool fits(const Bindings& bindings) const;
};

// The inputs and outputs of a graph that stay on its device from run to run. They lie in one block,
// and each run writes the next version of that block.
struct Residency {
  std::uint64_t bytes = 0;
  std::map<std::size_t, std::uint64_t> inputs{};  // The offset, by the input's position.
  std::vector<std::uint64_t> outputs{};           // Those of the last outputs.
  // A state's caches stay too, each in a block of its own: the pair, by the input's position.
  std::map<std::size_t, std::size_t> caches{};
};

// The leaves that stand for a segment's inputs and constants, in its order, with their symbols.
struct Boundary {
  std::vector<Node> inputs;
  std::vector<Node> given;
  std::vector<Node> left;
};

struct Specialised {
  Graph graph;  // Its origins are positions in model.nodes.
  Segment segment;
  Residency residency{};
  // If the graph is to serve other shapes too. The recorder is among its observers.
  std::unique_ptr<Recorder> recorder{};
  Boundary boundary{};
};

// See Observers.
using Yield = std::function<void()>;
using Specialising =
    std::function<Specialised(const Bindings& bindings, std::size_t start, Yield yield)>;

// Errors name the node, and the inputs that led there.
Specialised specialise(const Bindings& bindings, std::size_t start = 0, Yield yield = {});
// The same for a session: with a recorder, with attention as one op, and with a state's caches in
// place.
Specialised specialise_for_family(const Bindings& bindings, std::size_t start, Yield yield);

// Whether the session performs a node itself, between two plans.
bool lies_between_plans(const onnx::Node& node);

}  // namespace stepdown::core
