// Small graphs for each op, to try a backend with.
#pragma once

#include "core/self_test/sample.hpp"

namespace stepdown::core {

bool takes_type(Op op, Type type);

// Form 0 has odd sizes and every operand an input. Form 1 has round sizes, and the operands after
// the first as weights: a narrow plugin is likely to take one of the two. Later forms are random,
// and grow with their number. The numbers have all their digits, since small integers would hide
// lost precision, and `draw` gives others for the same inputs. Each of `followers`, which are
// element by element or MatMul, goes on from the result.
Sample make_sample(Op op, Type type, unsigned form, std::span<const Op> followers = {},
                   unsigned draw = 0);
// Without `expected`, which is wasted work if the device declines it.
Sample make_unsolved_sample(Op op, Type type, unsigned form);

}  // namespace stepdown::core
