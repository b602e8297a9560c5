#include "core/train/targets.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace stepdown::core {
namespace {

constexpr std::int64_t kIgnored = -1;

Tensor checked_classes(const Tensor& targets, std::optional<std::int64_t> ignore_index) {
  Shape classes = targets.integers();
  for (std::int64_t& label : classes) {
    if (label == ignore_index) {
      label = kIgnored;
    } else if (label < 0) {
      throw Error({"input.index", "A target is no class.", fmt::format("class {}", label),
                   "a class from 0", kCheckTheTargets});
    }
  }
  return Tensor::of({STEPDOWN_INT64, targets.type().shape}, classes);
}

Tensor checked_probabilities(const Tensor& targets, std::optional<std::int64_t> ignore_index) {
  std::vector<double> probabilities = targets.reals();
  for (double& probability : probabilities) {
    if (ignore_index && probability == static_cast<double>(*ignore_index)) {
      probability = kIgnored;
    } else if (std::isnan(probability) || probability < 0 || probability > 1) {
      throw Error({"input.index", "A target is no probability.", fmt::to_string(probability),
                   "a number from 0 to 1", kCheckTheTargets});
    }
  }
  const Type type = targets.type().type == STEPDOWN_FLOAT64 ? STEPDOWN_FLOAT64 : STEPDOWN_FLOAT32;
  return Tensor::of({type, targets.type().shape}, probabilities);
}

// As in PyTorch, a class's probability may be any number: people weigh examples that way. But the
// mark for ignoring is surely not meant as one, unless it is 0 or 1.
void check_none_ignored(const Tensor& probabilities, std::int64_t ignore_index) {
  const bool is_a_probability = ignore_index == 0 || ignore_index == 1;
  const auto mark = static_cast<double>(ignore_index);
  if (is_a_probability || std::ranges::count(probabilities.reals(), mark) == 0) return;
  throw Error({"input.type", "Targets that are floats can't be ignored by cross_entropy.",
               fmt::format("{} among {}", ignore_index, probabilities.type().text()),
               "class numbers, as integers", "Give the targets as integers."});
}

}  // namespace

Tensor checked_targets(const Argument& given, const Recipe& recipe) {
  const TensorType& type = given.feed.type;
  check_size(type.shape);
  if (type_info(type.type).bytes == 0 || type.count() == 0 || given.feed.data == nullptr ||
      given.bytes != type.bytes()) {
    throw Error({"input.shape", "The targets are empty, or have the wrong amount of data.",
                 fmt::format("{} bytes of {}", given.bytes, type.text()), "one target or more",
                 "Give the type and the shape that the data has."});
  }
  Tensor targets(type, given.feed.data);
  if (recipe.loss == "bce") return checked_probabilities(targets, recipe.ignore_index);
  if (recipe.loss == "mse") return targets;
  if (!is_float(type.type)) return checked_classes(targets, recipe.ignore_index);
  if (recipe.ignore_index) check_none_ignored(targets, *recipe.ignore_index);
  return targets;
}

}  // namespace stepdown::core
