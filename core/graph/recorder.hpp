// Recording how a graph depends on the sizes of its inputs, while it is built for one set of them.
//
// Translators and passes work with concrete shapes. But whatever may differ for other inputs (a
// shape, a node's attributes, a folded constant) also gets a symbol, and each way in which it is
// used leaves a formula or a guard. To resize the graph is to evaluate those, and no more:
//
//   What the code does with a value whose shape varies    What is recorded
//   emits a node that reads it                            the op's own rule for its output's shape
//   asks for one size, or whether a test holds            a guard: the answer must stay the same
//   reads all of it, within a Step                        the step, which is run again
//   reads all of it, elsewhere                            a pin: it must stay as it is
//
// All of this is seen by Value's accessors, so code that knows nothing of symbols is still right.
// At worst it pins a size, and each size then has a family of its own.
//
// Equal values share one symbol, and equal formulas are kept once. So thirty layers that are alike
// cost what one does. The price is one more guard: what was equal must stay equal.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "core/graph/builder.hpp"
#include "core/graph/symbols.hpp"

namespace stepdown::core {

class Recorder {
 public:
  // Adds nodes, given only these inputs. Those that were omitted are empty.
  using Build = std::function<std::vector<Value>(Builder& builder, std::vector<Value> inputs)>;

  // Spans the building of a few nodes that `Build` can repeat, such as an ONNX node's translation.
  // Steps don't nest. Without a recorder, or an input that varies, one does nothing.
  class Step {
   public:
    Step(Builder& builder, std::span<const Value> inputs);
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step();

    // Steps with equal identities must build the same from the same inputs.
    void finish(std::span<const Value> results, const std::function<std::uint64_t()>& identity,
                const Build& build);

   private:
    Builder& builder_;
    Recorder* recorder_ = nullptr;
    std::vector<Value> inputs_;
  };

  explicit Recorder(Evaluator evaluator) : evaluator_(evaluator) {}

  // Gives symbols to all that a node has: for an input, or a constant from outside the graph.
  void note_varying(Node& node);
  // The graph's last node, which has just been added.
  void note_emitted(Graph& graph);
  // The code has seen all of this symbol's value.
  void note_read(Symbol symbol);
  // It has used more than a step's inputs hold: how one was computed, or a run's data.
  void note_unrepeatable();
  void pin(const Symbols& symbols);
  // It has asked something of two nodes' shapes. Equal tests are the same function, with the same
  // argument.
  void note_test(const Node& a, const Node& b, ShapeTest test, std::int64_t argument);

  Formulas finish() { return std::move(formulas_); }

 private:
  struct OpenStep {
    NodeId first_node = 0;
    bool has_read_sizes = false;
    bool is_repeatable = true;
  };

  Symbol symbol_for(const SymbolValue& value);
  void add_shape_rule(const Graph& graph, Node& node);
  void add_step(Graph& graph, std::span<const Value> inputs, std::span<const Value> results,
                std::uint64_t identity, const Build& build);
  bool is_new(std::uint64_t formula_key) { return formula_keys_.insert(formula_key).second; }

  Evaluator evaluator_;
  Formulas formulas_;
  std::unordered_map<std::uint64_t, Symbol> symbols_;  // By the hash of their values.
  std::unordered_set<std::uint64_t> formula_keys_;
  std::optional<OpenStep> step_;
};

// Builds one value as a Step, so that `build` may read its inputs' sizes without pinning them. It
// must not ask how they were computed. Some of them may be empty.
Value repeatably(const std::vector<Value>& inputs, std::uint64_t identity,
                 const std::function<Value(const std::vector<Value>& inputs)>& build);

}  // namespace stepdown::core
