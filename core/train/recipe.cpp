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

void require(bool holds, std::string_view name, double value, std::string required) {
  if (holds) return;
  throw Error({"option.invalid", fmt::format("'{}' has a value that can't be used.", name),
               fmt::to_string(value), std::move(required),
               "Correct the value, or leave it unset."});
}

}  // namespace

Recipe Recipe::resolved() const {
  Recipe all = *this;
  all.loss = one_of(loss, "loss", {"cross_entropy", "mse"});
  all.optimizer = one_of(optimizer, "optimizer", {"adam", "sgd"});
  require(learning_rate >= 0 && std::isfinite(learning_rate), "learning_rate", learning_rate,
          "a number above 0");
  require(momentum >= 0 && momentum < 1, "momentum", momentum, "0 or more, and less than 1");
  require(momentum == 0 || all.optimizer == "sgd", "momentum", momentum,
          "none, unless the optimizer is sgd");
  if (learning_rate == 0) all.learning_rate = all.optimizer == "sgd" ? 0.01 : 0.001;
  return all;
}

std::vector<std::string> Recipe::moments() const {
  if (optimizer == "adam") return {"mean", "square"};
  return momentum > 0 ? std::vector<std::string>{"velocity"} : std::vector<std::string>();
}

std::vector<double> Recipe::rates(std::uint64_t steps) const {
  if (optimizer == "sgd") return {learning_rate, 0};
  const auto count = static_cast<double>(steps + 1);
  const double root = std::sqrt(1 - std::pow(kSquareDecay, count));
  return {learning_rate * root / (1 - std::pow(kMeanDecay, count)), 1e-8 * root};
}

}  // namespace stepdown::core
