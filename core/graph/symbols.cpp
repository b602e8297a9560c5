#include "core/graph/symbols.hpp"

#include <algorithm>

#include "core/graph/hasher.hpp"

namespace stepdown::core {

// The letters keep values of different kinds apart.
SymbolValue SymbolValue::of(const Shape& shape) {
  return {.hash = Hasher('s').add(shape).value(), .shape = shape};
}

SymbolValue SymbolValue::of(const Attributes& attributes) {
  return {.hash = Hasher('a').add(attributes).value(), .attributes = attributes};
}

SymbolValue SymbolValue::of(const ConstantPtr& constant) {
  return {.hash = Hasher('c').add(constant->id()).value(), .constant = constant};
}

SymbolValues::SymbolValues(const Formulas& formulas)
    : formulas_(&formulas), entries_(formulas.symbols.size()) {}

bool SymbolValues::define(Symbol symbol, SymbolValue value) {
  Entry& entry = entries_[symbol];
  if (entry.hash != 0) return entry.hash == value.hash;
  entry.hash = value.hash;
  const Formulas::Recorded& recorded = formulas_->symbols[symbol];
  if (value.hash == recorded.hash) return true;
  entry.changed = &changed_.emplace_back(std::move(value));
  return !recorded.is_pinned;
}

bool SymbolValues::define(const Node& recorded, const Node& now) {
  if (!is_alike(recorded, now)) return false;
  const auto& [shape, attributes, constant] = recorded.symbols;
  if (shape != kFixed && !define(shape, SymbolValue::of(now.type.shape))) return false;
  if (attributes != kFixed && !define(attributes, SymbolValue::of(now.attributes))) return false;
  return constant == kFixed || define(constant, SymbolValue::of(now.constant));
}

bool SymbolValues::apply(const Formula& formula) {
  const auto has_changed = [&](Symbol symbol) { return changed(symbol) != nullptr; };
  if (std::ranges::any_of(formula.reads, has_changed)) return formula.evaluate(*this);
  // From the values that it was recorded with, it gives those that it gave then.
  return std::ranges::all_of(formula.writes, [&](Symbol symbol) {
    return define(symbol, {.hash = formulas_->symbols[symbol].hash});
  });
}

bool SymbolValues::has_changed(const Symbols& symbols) const {
  return changed(symbols.shape) != nullptr || changed(symbols.attributes) != nullptr ||
         changed(symbols.constant) != nullptr;
}

const Shape& SymbolValues::shape(const Node& node) const {
  const SymbolValue* value = changed(node.symbols.shape);
  return value != nullptr ? value->shape : node.type.shape;
}

const Attributes& SymbolValues::attributes(const Node& node) const {
  const SymbolValue* value = changed(node.symbols.attributes);
  return value != nullptr ? value->attributes : node.attributes;
}

const ConstantPtr& SymbolValues::constant(const Node& node) const {
  const SymbolValue* value = changed(node.symbols.constant);
  return value != nullptr ? value->constant : node.constant;
}

std::uint64_t SymbolValues::bytes(const Node& node) const {
  return static_cast<std::uint64_t>(element_count(shape(node))) * type_info(node.type.type).bytes;
}

Node SymbolValues::resized(const Node& node) const {
  return {.op = node.op,
          .inputs = node.inputs,
          .attributes = attributes(node),
          .type = type(node),
          .constant = constant(node)};
}

}  // namespace stepdown::core
