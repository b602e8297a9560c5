#include "tools/stepdown/commands/results.hpp"

#include <fmt/format.h>

#include <cmath>
#include <iostream>
#include <numeric>
#include <sstream>

#include "core/base/text.hpp"
#include "tools/stepdown/formats/npy.hpp"

namespace stepdown::tools {
namespace {

// For each row along the last axis, its `count` largest elements.
Json top_of(const TensorView& output, std::int64_t count, const std::vector<std::string>& labels) {
  const std::vector<double> values = copy_of(output).reals();
  // Axes of size 1 at the end, as in 1x1000x1x1, hold no classes.
  const auto axis =
      std::find_if(output.shape.rbegin(), output.shape.rend(), [](auto size) { return size != 1; });
  const bool only_a_batch =
      axis == output.shape.rend() || (axis + 1 == output.shape.rend() && output.shape.size() > 1);
  const std::int64_t classes = only_a_batch ? 1 : *axis;
  if (!labels.empty() && std::ssize(labels) != classes) {
    fail_file(fmt::format("The labels don't fit output '{}'.", output.name),
              fmt::format("{} lines", labels.size()),
              fmt::format("{} lines, one per class", classes));
  }
  Json rows = Json::array();
  for (auto row = values.begin(); row != values.end(); row += classes) {
    std::vector<std::int64_t> order(static_cast<std::size_t>(classes));
    std::iota(order.begin(), order.end(), 0);
    const auto rank = [&](std::int64_t i) {
      return std::pair(std::isnan(row[i]) ? HUGE_VAL : -row[i], i);
    };
    const auto end = order.begin() + std::min(count, classes);
    std::partial_sort(order.begin(), end, order.end(),
                      [&](auto a, auto b) { return rank(a) < rank(b); });
    Json& best = rows.emplace_back(Json::array());
    for (const std::int64_t i : std::span(order.begin(), end)) {
      best.push_back(
          {{"index", i}, {"label", labels.empty() ? Json() : Json(labels[i])}, {"value", row[i]}});
    }
  }
  return rows;
}

Json values_of(const TensorView& output) {
  const Tensor tensor = copy_of(output);
  if (is_float(output.type)) return tensor.reals();
  const std::vector<std::int64_t> integers = tensor.integers();
  if (output.type == STEPDOWN_BOOL) return std::vector<bool>(integers.begin(), integers.end());
  if (output.type == STEPDOWN_UINT64)
    return std::vector<std::uint64_t>(integers.begin(), integers.end());
  return integers;
}

std::string number_text(const Json& value) {
  return value.is_number_float() ? fmt::format("{:.6g}", value.get<double>()) : value.dump();
}

}  // namespace

std::string npy_name(const std::string& output, std::set<std::string>& taken) {
  std::string safe = output.substr(0, 200);
  for (char& c : safe) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-' && c != '.') c = '_';
  }
  if (safe.front() == '.' || safe.front() == '-') safe.front() = '_';
  std::string name = safe;
  for (int n = 2; !taken.insert(core::normalised(name)).second; ++n)
    name = fmt::format("{}_{}", safe, n);
  return name + ".npy";
}

std::vector<std::string> read_labels(const std::string& path) {
  std::string contents = read_file(path);
  if (contents.starts_with("\xff\xfe") || contents.starts_with("\xfe\xff")) {
    fail_file(fmt::format("File '{}' is in an encoding that Stepdown doesn't read.", path),
              "UTF-16", "UTF-8");
  }
  if (contents.starts_with("\xef\xbb\xbf")) contents.erase(0, 3);
  const char newline = contents.find('\n') == std::string::npos ? '\r' : '\n';
  std::istringstream lines(contents);
  std::vector<std::string> labels;
  for (std::string line; std::getline(lines, line, newline);) {
    labels.push_back(core::join(core::split(line, '\n')));
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  return labels;
}

Json describe_outputs(const Outputs& outputs, const std::filesystem::path& folder, std::int64_t top,
                      const std::vector<std::string>& labels) {
  Json results = Json::array();
  std::set<std::string> taken;
  for (const TensorView& output : outputs) {
    Json& result = results.emplace_back(Json{
        {"name", output.name}, {"type", type_info(output.type).name}, {"shape", output.shape}});
    if (folder.empty()) {
      if (top == 0 || results.size() > 1) result["values"] = values_of(output);
      continue;
    }
    const std::filesystem::path path = folder / path_from_utf8(npy_name(output.name, taken));
    write_npy(path, output);
    result["file"] = path.string();
  }
  if (top > 0) results[0]["top"] = top_of(outputs[0], top, labels);
  return results;
}

void print_output(const Json& output) {
  constexpr std::size_t kShown = 10;
  std::cout << fmt::format("{}: {} {}", printable(output["name"]),
                           output["type"].get<std::string>(),
                           shape_text(output["shape"].get<Shape>()));
  std::cout << (output.contains("file") ? ", in " + printable(output["file"]) : "") << '\n';
  if (output.contains("values")) {
    const Json& values = output["values"];
    for (std::size_t i = 0; i < std::min(values.size(), kShown); ++i)
      std::cout << "  " << number_text(values[i]);
    std::cout << (values.size() > kShown ? "  ... (-o DIR saves all)\n" : "\n");
  }
  const Json rows = output.value("top", Json::array());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (rows.size() > 1) std::cout << "row " << row << '\n';
    for (const Json& each : rows[row]) {
      std::cout << fmt::format(
          "  {:<12}  {}\n", number_text(each["value"]),
          each["label"].is_null() ? "class " + each["index"].dump() : printable(each["label"]));
    }
  }
}

}  // namespace stepdown::tools
