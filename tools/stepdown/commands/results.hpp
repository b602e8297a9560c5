// Outputs as `stepdown run` saves and shows them.
#pragma once

#include <set>

#include "tools/common/command.hpp"

namespace stepdown::tools {

// A safe name for an output's file. It differs from those `taken` on every system, those that
// ignore letter case too, and joins them.
std::string npy_name(const std::string& output, std::set<std::string>& taken);

std::vector<std::string> read_labels(const std::string& path);

// The "outputs" of docs/json.md. With a folder they are written there; with `top`, the largest
// values of the first are listed.
Json describe_outputs(const Outputs& outputs, const std::filesystem::path& folder, std::int64_t top,
                      const std::vector<std::string>& labels);

void print_output(const Json& output);

}  // namespace stepdown::tools
