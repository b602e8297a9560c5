#include "core/train/loss.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/graph/algebra.hpp"
#include "core/train/last_layer.hpp"

namespace stepdown::core {
namespace {

// ---- The targets ----

[[noreturn]] void fail_targets(Value targets, Value output, const std::string& required) {
  throw Error({"input.shape", "The targets don't fit the model's output.",
               fmt::format("{} for an output of {}", targets.node().type.text(),
                           shape_text(output.shape())),
               required, "Give one target for each example, or choose another loss."});
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// For the losses that take a target for each element of the output.
Value shaped_like(Value targets, Value output) {
  if (without_ones(targets.shape()) != without_ones(output.shape()))
    fail_targets(targets, output, shape_text(output.shape()));
  return cast(reshape(targets, output.shape()), output.type());
}

Value is_ignored(Value targets) { return less(targets, scalar_like(targets, 0)); }

// ---- Means ----

Value count_of(Value elements, Type type) {
  return elements.builder().scalar(type, static_cast<double>(elements.count()));
}

Value count_not_ignored(Value targets, Type type) {
  return over_all(STEPDOWN_OP_REDUCE_SUM, cast(logical_not(is_ignored(targets)), type));
}

// `losses` and `hits` are 0 for each target that is ignored.
Score means(Value losses, Value hits, Value count) {
  const Value divisor = apply(STEPDOWN_OP_MAX, count, scalar_like(count, 1));
  return {.loss = over_all(STEPDOWN_OP_REDUCE_SUM, losses) * (scalar_like(count, 1) / divisor),
          .accuracy = over_all(STEPDOWN_OP_REDUCE_SUM, hits) / count,
          .count = count};
}

// ---- Squared error ----

Score squared_error(Value output, Value targets) {
  const Value values = widened(output);
  const Value gap = values - shaped_like(targets, values);
  return {.loss = over_all(STEPDOWN_OP_REDUCE_MEAN, gap * gap),
          .accuracy = scalar_like(gap, NAN),
          .count = count_of(gap, gap.type())};
}

// ---- Cross-entropy ----

Shape with_one_at(Shape shape, std::size_t axis) {
  shape[axis] = 1;
  return shape;
}

bool has_a_class_for_each(Value targets, Value logits, std::size_t axis) {
  Shape without_axis = logits.shape();
  without_axis.erase(without_axis.begin() + static_cast<std::ptrdiff_t>(axis));
  return targets.shape() == without_axis || targets.shape() == with_one_at(logits.shape(), axis);
}

// A final softmax says which it is, and so may the targets' shape. Where two axes would fit, as
// with as many tokens as classes, a linear layer has its classes last. Otherwise they lie along
// axis 1, as in PyTorch.
std::size_t class_axis(Value output, Value targets) {
  if (output.op() == STEPDOWN_OP_SOFTMAX || output.op() == STEPDOWN_OP_LOG_SOFTMAX)
    return output.node().attributes.axis();
  const std::size_t last = output.rank() - 1;
  const bool second_fits = has_a_class_for_each(targets, output, 1);
  const bool last_fits = has_a_class_for_each(targets, output, last);
  if (second_fits != last_fits) return last_fits ? last : 1;
  return ends_in_a_linear_layer(output) ? last : 1;
}

Value is_highest(Value labels, Value logits, std::size_t axis) {
  return cast(equal(along(STEPDOWN_OP_ARG_MAX, logits, axis), labels), logits.type());
}

Score cross_entropy_with_probabilities(Value logits, Value probabilities, std::size_t axis) {
  const Value logarithms = along(STEPDOWN_OP_LOG_SOFTMAX, logits, axis);
  const Value labels = along(STEPDOWN_OP_ARG_MAX, probabilities, axis);
  const Value losses = logarithms * (cast(probabilities, logits.type()) * -1);
  return means(losses, is_highest(labels, logits, axis), count_of(labels, logits.type()));
}

Score cross_entropy_with_classes(Value logits, Value targets, std::size_t axis, bool may_ignore) {
  const std::int64_t classes = logits.shape()[axis];
  const Value given = reshape(targets, with_one_at(logits.shape(), axis));
  Value labels = checked_indices(given, classes);
  Value count = count_of(labels, logits.type());
  if (may_ignore) {
    // As an index, -1 has become the last class. As itself, it equals none.
    labels = where(is_ignored(given), given, labels);
    count = count_not_ignored(given, logits.type());
  }
  const Value logarithms = along(STEPDOWN_OP_LOG_SOFTMAX, logits, axis);
  const Value is_label = equal(labels, iota(logits.builder(), classes, logits.rank() - 1 - axis));
  const Value zero = scalar_like(logits, 0);
  const Value likelihood = over_all(STEPDOWN_OP_REDUCE_SUM, where(is_label, logarithms, zero));
  return means(zero - likelihood, is_highest(labels, logits, axis), count);
}

Score cross_entropy(Value output, Value targets, bool may_ignore) {
  if (output.rank() < 2) fail_targets(targets, output, "an output with a score for each class");
  const std::size_t axis = class_axis(output, targets);
  const Value logits = widened(without_softmax(output));
  if (logits.shape()[axis] < 2)
    fail_targets(targets, output, "an output with scores for two classes or more, or the loss bce");

  if (is_float(targets.type()) && targets.shape() == logits.shape())
    return cross_entropy_with_probabilities(logits, targets, axis);
  if (!is_float(targets.type()) && has_a_class_for_each(targets, logits, axis))
    return cross_entropy_with_classes(logits, targets, axis, may_ignore);
  if (has_a_class_for_each(targets, logits, axis)) {
    throw Error({"input.shape", "The targets are floats, but have the shape of class numbers.",
                 targets.node().type.text(), "integers, or a probability for each class",
                 "Convert them to integers."});
  }
  fail_targets(targets, output,
               "a class's number for each example, or floats with a probability for each class");
}

// ---- Binary cross-entropy ----

// With p = sigmoid(x), -log(p) is softplus(-x) and -log(1 - p) is softplus(x). These stay finite
// where p rounds to 0 or 1.
Score binary_cross_entropy(Value output, Value targets, bool may_ignore) {
  if (ends_in(STEPDOWN_OP_SOFTMAX, output) || ends_in(STEPDOWN_OP_LOG_SOFTMAX, output)) {
    throw Error({"option.invalid", "The loss bce doesn't suit a model that ends in a softmax.",
                 "Softmax or LogSoftmax", "raw scores, or a Sigmoid of them",
                 "Use cross_entropy, or export the model without its softmax."});
  }
  const Value logits = widened(without_sigmoid(output));
  const Value wanted = shaped_like(targets, logits);
  const Value zero = scalar_like(logits, 0);
  const Value loss_if_true = apply(STEPDOWN_OP_SOFTPLUS, logits * -1);
  const Value loss_if_false = apply(STEPDOWN_OP_SOFTPLUS, logits);
  const Value losses = wanted * loss_if_true + (scalar_like(wanted, 1) - wanted) * loss_if_false;

  const Value says_true = less(zero, logits);
  const Value is_true = less(scalar_like(wanted, 0.5), wanted);
  const Value hits = cast(equal(says_true, is_true), logits.type());
  if (!may_ignore) return means(losses, hits, count_of(wanted, logits.type()));
  const Value ignored = is_ignored(wanted);
  return means(where(ignored, zero, losses), where(ignored, zero, hits),
               count_not_ignored(wanted, logits.type()));
}

}  // namespace

Score score(std::string_view loss, Value output, Value targets, bool may_ignore) {
  if (loss == "mse") return squared_error(output, targets);
  if (loss == "bce") return binary_cross_entropy(output, targets, may_ignore);
  return cross_entropy(output, targets, may_ignore);
}

}  // namespace stepdown::core
