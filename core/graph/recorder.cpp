#include "core/graph/recorder.hpp"

#include <algorithm>

#include "core/graph/hasher.hpp"

namespace stepdown::core {
namespace {

// A shape that varies, of a node in the open step. How it is defined is known when that ends.
constexpr Symbol kPending = UINT32_MAX;
constexpr NodeId kNoNode = SIZE_MAX;
// A step is repeated without a pause for other calls, so a longer one pins its inputs instead.
constexpr std::size_t kMaxStepNodes = 1024;

bool reads_a_varying_shape(const Graph& graph, const Node& node) {
  const auto varies = [&](NodeId input) { return graph.nodes[input].symbols.shape != kFixed; };
  return std::ranges::any_of(node.inputs, varies);
}

// Whether its shape can follow those of its operands.
bool may_vary(const Node& node) {
  return node.type.rank() > 0 && node.op != STEPDOWN_OP_QUANTIZATION_PARAMETERS;
}

Folding folding_for(std::span<const Value> step_inputs) {
  const auto is_computed = [](Value input) { return input && !input.is_constant(); };
  return std::ranges::any_of(step_inputs, is_computed) ? Folding::kButLargeBroadcasts
                                                       : Folding::kButLargeBroadcastsOrSlices;
}

// A step with its inputs, as a graph of its own.
struct RecordedStep {
  std::vector<Node> nodes;  // First a leaf for each distinct input.
  std::size_t leaf_count = 0;
  std::vector<NodeId> inputs;  // These two have kNoNode for an empty Value.
  std::vector<NodeId> results;
  Evaluator evaluator;
  Recorder::Build build;

  struct Outgrown {};

  // Builds it again. It must come out as the same ops, wired in the same way.
  bool operator()(SymbolValues& values) const try {
    Builder builder(evaluator);
    builder.graph().observers.yield = [&] {  // Or a layer is unrolled to its end for nothing.
      if (builder.graph().nodes.size() > nodes.size()) throw Outgrown();
    };
    for (NodeId id = 0; id < leaf_count; ++id) builder.append(values.resized(nodes[id]));
    std::vector<Value> given;
    given.reserve(inputs.size());
    for (const NodeId id : inputs) given.push_back(id != kNoNode ? Value(builder, id) : Value());
    builder.set_folding(folding_for(given));
    const std::vector<Value> made = build(builder, std::move(given));

    const auto is_as_recorded = [](Value value, NodeId id) {
      return (value ? value.id() : kNoNode) == id;
    };
    const std::deque<Node>& now = builder.graph().nodes;
    if (now.size() != nodes.size() || !std::ranges::equal(made, results, is_as_recorded))
      return false;
    for (NodeId id = leaf_count; id < nodes.size(); ++id) {
      if (now[id].inputs != nodes[id].inputs || !values.define(nodes[id], now[id])) return false;
    }
    return true;
  } catch (const Outgrown&) {
    return false;
  }
};

// Which of the nodes from `first` on the results need.
std::vector<bool> needed_from(const Graph& graph, NodeId first, std::span<const Value> results) {
  std::vector<bool> needed(graph.nodes.size() - first, false);
  for (const Value result : results) {
    if (result && result.id() >= first) needed[result.id() - first] = true;
  }
  for (NodeId id = graph.nodes.size(); id-- > first;) {
    if (!needed[id - first]) continue;
    for (const NodeId input : graph.nodes[id].inputs) {
      if (input >= first) needed[input - first] = true;
    }
  }
  return needed;
}

// For each distinct input of a step: from its id in the graph to its id in the RecordedStep.
using LeafNumbers = std::unordered_map<NodeId, NodeId>;

LeafNumbers number_leaves(std::span<const Value> inputs) {
  LeafNumbers leaves;
  for (const Value input : inputs) {
    if (input) leaves.try_emplace(input.id(), leaves.size());
  }
  return leaves;
}

// Equal for two steps that do the same to equal inputs.
std::uint64_t step_key(const Graph& graph, std::uint64_t identity, std::span<const Value> inputs,
                       const LeafNumbers& leaves) {
  Hasher key(identity);
  for (const Value input : inputs) {
    if (!input) {
      key.add(kNoNode);
      continue;
    }
    const Node& node = graph.nodes[input.id()];
    key.add(leaves.at(input.id())).add_type_of(node).add_contents_of(node);
  }
  return key.value();
}

// The nodes from `first` on, renumbered to follow the leaves. It has no evaluator or `build` yet.
RecordedStep copy_of_step(const Graph& graph, NodeId first, std::span<const Value> inputs,
                          std::span<const Value> results, const LeafNumbers& leaves) {
  const auto renumbered = [&](NodeId id) {
    return id < first ? leaves.at(id) : id - first + leaves.size();
  };
  RecordedStep step{};
  step.leaf_count = leaves.size();
  step.nodes.resize(leaves.size());
  for (const auto& [id, leaf] : leaves) step.nodes[leaf] = leaf_like(graph.nodes[id]);
  for (NodeId id = first; id < graph.nodes.size(); ++id) {
    Node& node = step.nodes.emplace_back(graph.nodes[id]);
    std::ranges::transform(node.inputs, node.inputs.begin(), renumbered);
  }
  for (const Value input : inputs) step.inputs.push_back(input ? renumbered(input.id()) : kNoNode);
  for (const Value each : results) step.results.push_back(each ? renumbered(each.id()) : kNoNode);
  return step;
}

}  // namespace

Recorder::Step::Step(Builder& builder, std::span<const Value> inputs) : builder_(builder) {
  const Graph& graph = builder.graph();
  const auto varies = [&](Value input) { return input && graph.nodes[input.id()].varies(); };
  if (std::ranges::none_of(inputs, varies) || graph.observers.recorder == nullptr) return;
  inputs_.assign(inputs.begin(), inputs.end());
  recorder_ = graph.observers.recorder;
  recorder_->step_ = {.first_node = graph.nodes.size()};
  builder.set_folding(folding_for(inputs));
}

Recorder::Step::~Step() {
  if (recorder_ == nullptr) return;
  recorder_->step_.reset();
  builder_.set_folding(Folding::kAll);
}

void Recorder::Step::finish(std::span<const Value> results,
                            const std::function<std::uint64_t()>& identity, const Build& build) {
  if (recorder_ == nullptr) return;
  Graph& graph = builder_.graph();
  OpenStep step = recorder_->step_.value_or(OpenStep());
  if (graph.nodes.size() - step.first_node > kMaxStepNodes) step.is_repeatable = false;
  if (step.is_repeatable && step.has_read_sizes)
    return recorder_->add_step(graph, inputs_, results, identity(), build);

  // Either it would add the same nodes for any sizes, or it is right for these alone.
  for (const Value input : inputs_) {
    if (input && !step.is_repeatable) recorder_->pin(graph.nodes[input.id()].symbols);
  }
  for (NodeId id = step.first_node; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    node.symbols = {};
    if (step.is_repeatable) recorder_->add_shape_rule(graph, node);
  }
}

Value repeatably(const std::vector<Value>& inputs, std::uint64_t identity,
                 const std::function<Value(const std::vector<Value>& inputs)>& build) {
  Recorder::Step step(inputs[0].builder(), inputs);
  const Value result = build(inputs);
  step.finish(
      {&result, 1}, [identity] { return identity; },
      [build](Builder& /*builder*/, const std::vector<Value>& given) {
        return std::vector{build(given)};
      });
  return result;
}

Symbol Recorder::symbol_for(const SymbolValue& value) {
  const auto next = static_cast<Symbol>(formulas_.symbols.size());
  const auto [known, is_added] = symbols_.try_emplace(value.hash, next);
  if (is_added) formulas_.symbols.push_back({.hash = value.hash});
  return known->second;
}

void Recorder::note_varying(Node& node) {
  if (node.type.rank() > 0) node.symbols.shape = symbol_for(SymbolValue::of(node.type.shape));
  if (!node.attributes.all().empty())
    node.symbols.attributes = symbol_for(SymbolValue::of(node.attributes));
  if (node.constant) node.symbols.constant = symbol_for(SymbolValue::of(node.constant));
}

void Recorder::note_emitted(Graph& graph) {
  Node& node = graph.nodes.back();
  if (!step_) return add_shape_rule(graph, node);
  if (may_vary(node) && reads_a_varying_shape(graph, node)) node.symbols.shape = kPending;
}

void Recorder::note_read(Symbol symbol) {
  if (symbol == kFixed) return;
  if (step_) {
    step_->has_read_sizes = true;
  } else {
    formulas_.symbols[symbol].is_pinned = true;
  }
}

void Recorder::note_unrepeatable() {
  if (step_) step_->is_repeatable = false;
}

void Recorder::pin(const Symbols& symbols) {
  for (const Symbol symbol : {symbols.shape, symbols.attributes, symbols.constant}) {
    if (symbol != kFixed && symbol != kPending) formulas_.symbols[symbol].is_pinned = true;
  }
}

void Recorder::note_test(const Node& a, const Node& b, ShapeTest test, std::int64_t argument) {
  if (a.symbols.shape == kFixed && b.symbols.shape == kFixed) return;
  if (a.symbols.shape == kPending || b.symbols.shape == kPending) return note_read(kPending);
  Hasher key(reinterpret_cast<std::uintptr_t>(test));
  if (!is_new(key.add(argument).add_type_of(a).add_type_of(b).value())) return;

  const auto guard = [a = leaf_like(a), b = leaf_like(b), test,
                      argument](const SymbolValues& values) {
    const bool held = test(a.type.shape, b.type.shape, argument);
    return test(values.shape(a), values.shape(b), argument) == held;
  };
  formulas_.in_order.push_back({{a.symbols.shape, b.symbols.shape}, {}, guard});
}

// For a node whose attributes, and whose wanted shape if it has one, depend on no size.
void Recorder::add_shape_rule(const Graph& graph, Node& node) {
  if (!reads_a_varying_shape(graph, node)) return;
  if (may_vary(node)) node.symbols.shape = symbol_for(SymbolValue::of(node.type.shape));
  Hasher key;
  for (const NodeId input : node.inputs) key.add_type_of(graph.nodes[input]);
  if (!is_new(key.add_op_of(node).value())) return;

  Formula formula;
  std::vector<Node> operands;
  for (const NodeId input : node.inputs) {
    formula.reads.push_back(graph.nodes[input].symbols.shape);
    operands.push_back(leaf_like(graph.nodes[input]));
  }
  node.symbols.append_to(formula.writes);
  formula.evaluate = [node, operands = std::move(operands)](SymbolValues& values) {
    std::vector<TensorType> types;
    std::vector<const TensorType*> pointers;
    types.reserve(operands.size());
    pointers.reserve(operands.size());
    for (const Node& operand : operands)
      pointers.push_back(&types.emplace_back(values.type(operand)));
    const TensorType type = infer(node.op, {pointers, node.attributes, node.type});
    return values.define(node, {.op = node.op, .type = type});
  };
  formulas_.in_order.push_back(std::move(formula));
}

// Anything about its nodes may depend on the sizes that it read, so all of that gets symbols. Its
// formula builds a copy of the step again, which reads the inputs' symbols and writes the others.
void Recorder::add_step(Graph& graph, std::span<const Value> inputs, std::span<const Value> results,
                        std::uint64_t identity, const Build& build) {
  const NodeId first = step_.value_or(OpenStep()).first_node;
  const std::vector<bool> needed = needed_from(graph, first, results);
  for (NodeId id = first; id < graph.nodes.size(); ++id) {
    graph.nodes[id].symbols = {};
    if (needed[id - first]) note_varying(graph.nodes[id]);
  }

  const LeafNumbers leaves = number_leaves(inputs);
  if (!is_new(step_key(graph, identity, inputs, leaves))) return;

  RecordedStep step = copy_of_step(graph, first, inputs, results, leaves);
  step.evaluator = evaluator_;
  step.build = build;
  Formula formula;
  for (NodeId id = 0; id < step.nodes.size(); ++id) {
    const bool is_input = id < step.leaf_count;
    step.nodes[id].symbols.append_to(is_input ? formula.reads : formula.writes);
  }
  formula.evaluate = std::move(step);
  formulas_.in_order.push_back(std::move(formula));
}

}  // namespace stepdown::core
