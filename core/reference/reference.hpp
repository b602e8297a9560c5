// The built-in backend: plain C++ that defines what each op means.
#pragma once

#include <stepdown/plugin.h>

#include "core/graph/ops.hpp"

namespace stepdown::core::reference {

inline constexpr const char* kName = "reference";

// The backend, behind the same ABI as any plugin.
const stepdown_plugin* plugin_table();

// The Evaluator that folds constants.
void evaluate(Op op, const Attributes& attributes, std::span<const Tensor> inputs,
              const TensorType& type, std::byte* output);

}  // namespace stepdown::core::reference
