// stepdown verify

#include <fmt/format.h>

#include <cmath>
#include <iostream>

#include "core/graph/algebra.hpp"
#include "core/onnx/check.hpp"
#include "core/onnx/reader.hpp"
#include "core/session/session.hpp"
#include "tools/stepdown/commands/backend_list.hpp"
#include "tools/stepdown/commands/commands.hpp"
#include "tools/stepdown/commands/inputs.hpp"

namespace stepdown::tools {
namespace {

namespace onnx = core::onnx;

struct VerifyFlags {
  CommonFlags common;
  InputFlags inputs;
  std::string model;
  std::optional<double> tolerance;
};

struct Difference {
  double error = 0;  // Relative to the largest finite value that was expected.
  std::size_t element = 0;
  double got = 0;
  double expected = 0;
};

Difference compare(const Tensor& got, const Tensor& expected) {
  if (got.type() != expected.type()) return {HUGE_VAL};
  const std::vector<double> ours = got.reals();
  const std::vector<double> theirs = expected.reals();
  const bool are_integers = !is_float(got.type().type);
  const Shape our_integers = are_integers ? got.integers() : Shape();
  const Shape their_integers = are_integers ? expected.integers() : Shape();
  Difference worst;
  double largest = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (std::isfinite(theirs[i])) largest = std::max(largest, std::abs(theirs[i]));
    // Large integers that differ can be the same double.
    if (are_integers && our_integers[i] != their_integers[i] && worst.error < 1)
      worst = {1, i, ours[i], theirs[i]};
    if (ours[i] == theirs[i] || (std::isnan(ours[i]) && std::isnan(theirs[i]))) continue;
    const double gap = std::isnan(ours[i] - theirs[i]) ? HUGE_VAL : std::abs(ours[i] - theirs[i]);
    if (gap > worst.error) worst = {gap, i, ours[i], theirs[i]};
  }
  if (largest > 0) worst.error /= largest;
  return worst;
}

// JSON has no infinity.
Json number(double value) {
  return std::isfinite(value) ? Json(value) : Json(fmt::to_string(value));
}

// Each backend may round a quantised product's input in its own way, and later layers amplify that
// until a fault couldn't be told from it.
onnx::Model without_rounded_inputs(onnx::Model model) {
  std::size_t erased = 0;
  for (onnx::Node& node : model.nodes) {
    erased += std::erase_if(node.attributes,
                            [](const auto& each) { return each.name == "accuracy_level"; });
  }
  if (erased > 0)
    note("comparing without `accuracy_level`, which lets each backend round in its own way.");
  return model;
}

class Verifier {
 public:
  Verifier(const VerifyFlags& flags, const Json& info, const std::string& baseline)
      : model_(without_rounded_inputs(
            onnx::check(onnx::read_model(core::os::path_from_utf8(flags.model))))),
        inputs_(flags.inputs.read_or_make_up(Session(
            path_from_utf8(flags.model), flags.common.options().set("backends", baseline)))),
        tolerance_(flags.tolerance) {
    for (const auto& [name, value] : flags.common.settings()) options_.set(name, value);
    // This program's copy of the core doesn't lie beside the plugins, as the library's does.
    for (const Json& folder : info["installation"]["plugin_folders"]) {
      options_.plugin_path.push_back(core::os::path_from_utf8(folder["path"].get<std::string>()));
    }
    options_.given.insert("plugin_path");
    if (!tolerance_ && options_.resolved().precision == STEPDOWN_PRECISION_FAST)
      tolerance_ = core::kFastTolerance;
    for (std::size_t i = 0; i < model_.nodes.size(); ++i) {
      i += model_.nodes[i].nested;  // What lies inside an If or a loop may not be there at the end.
      const onnx::Node& node = model_.nodes[i];
      for (const onnx::Slot slot : node.outputs) {
        if (slot == onnx::kOmitted || !model_.uses[slot].is_tensor) continue;
        tensors_.push_back({model_.names[slot], slot});
        writers_.push_back(&node);
      }
    }
    expected_outputs_ = compute(baseline, model_.outputs);
    if (!tensors_.empty()) expected_ = compute(baseline, tensors_);
    for (const Tensor& each : expected_) {
      const Type type = each.type().type;
      has_halves_ = has_halves_ || core::is_half(type);
    }
  }

  [[nodiscard]] Json judge(const std::string& backend) const {
    const std::vector<Tensor> outputs = compute(backend, model_.outputs);
    double error = 0;
    bool agrees = true;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Difference difference = compare(outputs[i], expected_outputs_[i]);
      error = std::max(error, difference.error);
      agrees = agrees && difference.error <= tolerance(outputs[i]);
    }
    Json first = first_among_all(backend);
    if (first.is_null() && !agrees) first = first_alone(backend);
    return {{"backend", backend},
            {"error", nullptr},
            {"agrees", agrees && first.is_null()},
            {"output_difference", number(error)},
            {"first", std::move(first)}};
  }

 private:
  [[nodiscard]] std::vector<Tensor> compute(const std::string& backend,
                                            std::vector<onnx::Port> outputs) const {
    onnx::Model model = model_;
    model.outputs = std::move(outputs);
    core::Options options = options_;
    options.set("backends", backend);
    std::vector<core::Argument> arguments;
    for (const TensorView& view : inputs_.views) {
      arguments.push_back(
          {view.name, {{view.type, view.shape}, view.bytes.data()}, view.bytes.size()});
    }
    return core::Session(std::move(model), options).run(arguments);
  }

  [[nodiscard]] double tolerance(const Tensor& tensor) const {
    return is_float(tensor.type().type) ? tolerance_.value_or(has_halves_ ? 2e-2 : 1e-4) : 0;
  }

  [[nodiscard]] Json disagreement(std::size_t i, const Tensor& got, bool fused) const {
    const Difference difference = compare(got, expected_[i]);
    if (difference.error <= tolerance(got)) return nullptr;
    return {{"node", writers_[i]->name},
            {"op", writers_[i]->op_type},
            {"tensor", tensors_[i].name},
            {"shape", got.type().shape},
            {"element", difference.element},
            {"value", number(difference.got)},
            {"expected", number(difference.expected)},
            {"difference", number(difference.error)},
            {"tolerance", tolerance(got)},
            {"only_when_fused", fused}};
  }

  // One run with every tensor as an output, which keeps a backend from fusing.
  [[nodiscard]] Json first_among_all(const std::string& backend) const {
    if (tensors_.empty()) return nullptr;
    const std::vector<Tensor> all = compute(backend, tensors_);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (Json found = disagreement(i, all[i], false); !found.is_null()) return found;
    }
    return nullptr;
  }

  // A run per tensor, with all that leads to it fused as usual.
  [[nodiscard]] Json first_alone(const std::string& backend) const {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      Json found = disagreement(i, compute(backend, {tensors_[i]})[0], true);
      if (!found.is_null()) return found;
    }
    return nullptr;
  }

  onnx::Model model_;
  Inputs inputs_;
  std::optional<double> tolerance_;
  core::Options options_;
  std::vector<onnx::Port> tensors_;  // All that nodes write, in order.
  std::vector<const onnx::Node*> writers_;
  std::vector<Tensor> expected_;
  std::vector<Tensor> expected_outputs_;
  bool has_halves_ = false;
};

std::string text(const Json& value) {
  return value.is_string() ? printable(value) : fmt::format("{:.3g}", value.get<double>());
}

void print_verdict(const Json& row, const std::string& baseline) {
  std::cout << fmt::format("{:14}", text(row["backend"]));
  if (!row["error"].is_null()) {
    std::cout << "failed\n" << reason_text(reason_from(row["error"]), "  ");
    return;
  }
  std::cout << fmt::format("{} with {}; outputs differ by {} of their largest value\n",
                           row["agrees"].get<bool>() ? "agrees" : "DISAGREES", baseline,
                           text(row["output_difference"]));
  const Json& first = row["first"];
  if (first.is_null()) return;
  std::cout << fmt::format(
      "  first at node '{}' ({}){}\n", text(first["node"]), text(first["op"]),
      first["only_when_fused"].get<bool>() ? ", only when it is fused with earlier nodes" : "");
  std::cout << fmt::format(
      "  element {} of '{}' ({}) is {}, not {}: off by {}, and {} is allowed\n",
      first["element"].dump(), text(first["tensor"]), shape_text(first["shape"].get<Shape>()),
      first["value"].dump(), first["expected"].dump(), text(first["difference"]),
      text(first["tolerance"]));
}

int verify(const VerifyFlags& flags) {
  const Json info = Json::parse(backends(flags.common.options()));
  std::vector<std::string> ids = backends_to_try(flags.common, info);
  if (ids.size() == 1 && !ids[0].starts_with("reference")) ids.emplace_back("reference:0");
  if (ids.size() == 1) {
    throw Error(
        {.code = "backend.none_usable",
         .message = "There is no backend to compare with reference.",
         .remedy = "Name another with --backends; rtinfo tells why the others don't work."});
  }
  const std::string baseline = ids.back();
  ids.pop_back();
  const Verifier verifier(flags, info, baseline);
  Json rows = Json::array();
  bool all_agree = true;
  for (const std::string& backend : ids) {
    try {
      rows.push_back(verifier.judge(backend));
    } catch (const Error& error) {
      rows.push_back(
          {{"backend", backend}, {"error", reason_json(error.reason())}, {"agrees", false}});
    }
    all_agree = all_agree && rows.back()["agrees"].get<bool>();
    if (!flags.common.json) print_verdict(rows.back(), baseline);
  }
  if (flags.common.json) print_json({{"schema", 1}, {"baseline", baseline}, {"results", rows}});
  return all_agree ? 0 : 1;
}

}  // namespace

Command add_verify(CLI::App& parent) {
  const auto flags = std::make_shared<VerifyFlags>();
  CLI::App& app =
      *parent.add_subcommand("verify", "Find the first node at which backends disagree");
  app.add_option("model", flags->model, "An ONNX file")->required()->type_name("FILE");
  flags->inputs.add_with_shapes_to(app);
  app.add_option(
         "--tolerance", flags->tolerance,
         "Of a tensor's largest value; default 1e-4, or 2e-2 with 16-bit floats or fast precision")
      ->check(CLI::Range(0.0, 1e9).description(""))
      ->type_name("T");
  flags->common.add_to(app);
  return {&app, [flags] { return verify(*flags); }};
}

}  // namespace stepdown::tools
