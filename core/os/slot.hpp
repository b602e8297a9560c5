// Numbers that the processes of a machine take, and that their death frees.
#pragma once

#include <memory>
#include <string>

namespace stepdown::core::os {

// The lowest number below `count` that no other process of this group holds; null if there is none.
// A process has one per group, for as long as a copy of the pointer lives. A forked child has none.
std::shared_ptr<const int> claim_slot(const std::string& group, int count);

}  // namespace stepdown::core::os
