// The --shape flag.
#pragma once

#include <stepdown/stepdown.hpp>

namespace stepdown::tools {

// A view without data for each of the model's inputs. `flags` are [NAME=]1x3x224x224. A free size
// that no flag gives is taken as 1, with a note on standard error.
std::vector<TensorView> input_shapes(const Session& session, const std::vector<std::string>& flags);

}  // namespace stepdown::tools
