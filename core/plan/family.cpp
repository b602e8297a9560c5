#include "core/plan/family.hpp"

#include <algorithm>

namespace stepdown::core {
namespace {

// Defines the symbols of the graph's inputs, and of the constants that earlier segments left.
bool bind_boundary(const Family& family, const Bindings& bindings, SymbolValues& values) {
  if (!family.segment.is_same_call(bindings)) return false;
  for (std::size_t i = 0; i < family.segment.inputs.size(); ++i) {
    const Segment::Input& input = family.segment.inputs[i];
    const Node& recorded = family.boundary.inputs[i];
    const Feed* feed = bindings.feed(input.slot);
    if (feed == nullptr) return false;
    const bool must_stay = input.values || recorded.symbols.shape == kFixed;
    if (must_stay && !input.fits(*feed)) return false;
    // An empty input is a constant in the graph.
    Node now{.type = feed->type};
    if (now.type.count() == 0) now.constant = Constant::of(Tensor(now.type));
    if (!values.define(recorded, now)) return false;
  }
  for (std::size_t i = 0; i < family.segment.given.size(); ++i) {
    const ConstantPtr constant = bindings.constant(family.segment.given[i].first);
    if (!constant) return false;
    const Node now{.type = constant->type(), .constant = constant};
    if (!values.define(family.boundary.given[i], now)) return false;
  }
  return true;
}

// Shapes that the model doesn't take are of no family.
bool formulas_hold(const Formulas& formulas, SymbolValues& values, Turn& turn) {
  for (const Formula& formula : formulas.in_order) {
    turn.yield();
    try {
      if (!values.apply(formula)) return false;
    } catch (const Error&) {
      return false;
    }
  }
  return true;
}

Segment resized_segment(const Family& family, const Bindings& bindings,
                        const SymbolValues& values) {
  Segment segment = family.segment;
  for (Segment::Input& input : segment.inputs) input.type = bindings.feed(input.slot)->type;
  for (auto& [slot, constant] : segment.given) constant = bindings.constant(slot);
  for (std::size_t i = 0; i < segment.left.size(); ++i)
    segment.left[i].second = values.constant(family.boundary.left[i]);
  return segment;
}

}  // namespace

bool Family::has_lost_device() const {
  return std::ranges::any_of(devices, [](const auto& device) { return device->is_lost(); });
}

std::optional<Plan> Family::plan_for(const Bindings& bindings, ProgramCache& programs,
                                     Turn& turn) const {
  SymbolValues values(formulas);
  if (!bind_boundary(*this, bindings, values) || !formulas_hold(formulas, values, turn) ||
      !queries.have_same_answers(values, turn) ||
      !blueprint.placement.weighing.holds_for(blueprint.graph, values, turn))
    return std::nullopt;
  try {
    Plan plan = assemble(blueprint, values, programs, turn);
    plan.segment = resized_segment(*this, bindings, values);
    plan.provenance = provenance;
    return plan;
  } catch (const PartsRefused&) {
    return std::nullopt;
  }
}

}  // namespace stepdown::core
