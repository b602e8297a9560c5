// What a graph's nodes become when its inputs change in size. recorder.hpp tells how the symbols
// and their formulas come about.
#pragma once

#include <functional>

#include "core/graph/graph.hpp"

namespace stepdown::core {

// A shape, a node's attributes or a constant: only one of the three is set. Values are equal if
// their hashes are, as constants are if their ids are.
struct SymbolValue {
  static SymbolValue of(const Shape& shape);
  static SymbolValue of(const Attributes& attributes);
  static SymbolValue of(const ConstantPtr& constant);

  std::uint64_t hash = 0;
  Shape shape{};
  Attributes attributes{};
  ConstantPtr constant{};
};

class SymbolValues;

// Gives some symbols their values, from those of others. One that writes none is a guard.
struct Formula {
  std::vector<Symbol> reads;
  std::vector<Symbol> writes;
  // False, or an Error, if the graph would be another for these values.
  std::function<bool(SymbolValues&)> evaluate;
};

struct Formulas {
  struct Recorded {
    std::uint64_t hash = 0;
    bool is_pinned = false;  // The graph is right for this value alone.
  };

  std::vector<Recorded> symbols{Recorded()};  // By symbol. The first stands for kFixed.
  std::vector<Formula> in_order{};

  // Nothing about the graph varies.
  [[nodiscard]] bool is_empty() const { return symbols.size() == 1; }
};

// The value of each symbol for one set of input shapes. Only those that differ from the recorded
// ones are held, since the graph's nodes have the others.
class SymbolValues {
 public:
  // All as they were recorded.
  SymbolValues() = default;
  // None is defined yet. Borrows `formulas`.
  explicit SymbolValues(const Formulas& formulas);

  // These give symbols their values: those of a `recorded` node that has become `now`, or those
  // that a formula writes. False if the new shapes are not of the family: a symbol would get a
  // second, different value, or a pinned one would change.
  [[nodiscard]] bool define(const Node& recorded, const Node& now);
  [[nodiscard]] bool apply(const Formula& formula);

  // Null if it is as recorded.
  [[nodiscard]] const SymbolValue* changed(Symbol symbol) const {
    return symbol < entries_.size() ? entries_[symbol].changed : nullptr;
  }
  [[nodiscard]] bool has_changed(const Symbols& symbols) const;

  // Of a recorded node.
  [[nodiscard]] const Shape& shape(const Node& node) const;
  [[nodiscard]] const Attributes& attributes(const Node& node) const;
  [[nodiscard]] const ConstantPtr& constant(const Node& node) const;
  [[nodiscard]] TensorType type(const Node& node) const { return {node.type.type, shape(node)}; }
  [[nodiscard]] std::uint64_t bytes(const Node& node) const;
  // Without symbols or origins.
  [[nodiscard]] Node resized(const Node& node) const;

 private:
  struct Entry {
    std::uint64_t hash = 0;  // 0 until it is defined.
    const SymbolValue* changed = nullptr;
  };

  bool define(Symbol symbol, SymbolValue value);

  const Formulas* formulas_ = nullptr;
  std::vector<Entry> entries_;
  std::deque<SymbolValue> changed_;
};

}  // namespace stepdown::core
