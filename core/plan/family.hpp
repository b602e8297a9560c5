// The input shapes for which a segment comes out as the same graph, placed in the same way. The
// costly work is done for the first of them. For the others it is only checked: see
// core/graph/recorder.hpp. The plan computes what one made from nothing would, on the same devices
// unless weighing.hpp finds two placements about as fast.
#pragma once

#include "core/plan/blueprint.hpp"
#include "core/plan/support.hpp"

namespace stepdown::core {

// Never changed once made.
struct Family {
  // Those that were asked, whether or not they got work. They outlive the rest.
  std::vector<std::shared_ptr<const Device>> devices;
  Blueprint blueprint;
  Formulas formulas;
  SupportQueries queries;
  Segment segment;  // Of the first member.
  Boundary boundary;
  std::shared_ptr<const Provenance> provenance;

  [[nodiscard]] bool has_lost_device() const;

  // Nothing if these shapes are not of the family, or if a backend refuses them: planning from
  // nothing then finds out what is wrong, and steps down. Throws Failure for a lost device or a bad
  // input.
  std::optional<Plan> plan_for(const Bindings& bindings, ProgramCache& programs, Turn& turn) const;
};

}  // namespace stepdown::core
