#include "core/train/recipe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.hpp"
#include "core/options/options.hpp"

namespace stepdown::core {
namespace {

std::string one_of(const std::string& given, std::string_view what,
                   const std::vector<std::string>& known) {
  std::string name = given.empty() ? known[0] : normalised(given);
  if (std::ranges::count(known, name) == 0) fail_unknown_name(what, given, known);
  return name;
}

bool is_finite_from_zero(double value) { return value >= 0 && std::isfinite(value); }

void require(bool holds, std::string_view name, auto value, std::string required) {
  if (holds) return;
  throw Error({"option.invalid", fmt::format("'{}' has a value that can't be used.", name),
               fmt::to_string(value), std::move(required),
               "Correct the value, or leave it unset."});
}

}  // namespace

// The defaults of Adam and AdamW are PyTorch's.
Recipe Recipe::resolved() const {
  Recipe all = *this;
  all.loss = one_of(loss, "loss", {"cross_entropy", "bce", "mse"});
  all.optimizer = one_of(optimizer, "optimizer", {"adam", "adamw", "sgd"});
  require(is_finite_from_zero(learning_rate), "learning_rate", learning_rate, "a number above 0");
  if (learning_rate == 0) all.learning_rate = all.is_adam() ? 0.001 : 0.01;
  if (weight_decay == 0 && all.optimizer == "adamw") all.weight_decay = 0.01;
  all.check();
  return all;
}

void Recipe::check() const {
  require(momentum >= 0 && momentum < 1, "momentum", momentum, "0 or more, and less than 1");
  require(momentum == 0 || !is_adam(), "momentum", momentum, "none, unless the optimizer is sgd");
  require(is_finite_from_zero(learning_rate), "learning_rate", learning_rate, "0 or more");
  require(is_finite_from_zero(weight_decay), "weight_decay", weight_decay, "0 or more");
  require(clip_norm >= 0, "clip_norm", clip_norm, "a number above 0");
  require(accumulate >= 1, "accumulate", accumulate, "1 or more");
  require(!ignore_index || loss != "mse", "ignore_index", ignore_index.value_or(0),
          "none, unless the loss is cross_entropy or bce");
}

std::vector<std::string> Recipe::moments() const {
  if (is_adam()) return {"mean", "square"};
  if (momentum > 0) return {"velocity"};
  return {};
}

}  // namespace stepdown::core
