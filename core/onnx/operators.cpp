#include "core/onnx/operators.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/base/errors.hpp"

namespace stepdown::core::onnx {

void Context::fail_attribute(std::string_view name, std::string_view problem) {
  fail_invalid(fmt::format("Its attribute '{}' {}.", name, problem));
}

std::int64_t Context::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  if (const auto* value = find<std::int64_t>(name)) return *value;
  if (!otherwise) fail_attribute(name, "is missing");
  return *otherwise;
}

bool Context::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Context::real(std::string_view name, double otherwise) const {
  const auto* value = find<float>(name);
  return value != nullptr ? *value : otherwise;
}

Shape Context::list(std::string_view name, std::optional<Shape> otherwise) const {
  if (const auto* value = find<Shape>(name)) return *value;
  if (!otherwise) fail_attribute(name, "is missing");
  return std::move(*otherwise);
}

std::string_view Context::choice(std::string_view name,
                                 std::initializer_list<std::string_view> choices) const {
  const auto* value = find<std::string>(name);
  if (value == nullptr || value->empty()) return *choices.begin();
  if (std::find(choices.begin(), choices.end(), *value) == choices.end()) {
    fail_invalid(fmt::format("Its attribute '{}' has an unknown value.", name), *value,
                 fmt::format("one of {}", fmt::join(choices, ", ")));
  }
  return *value;
}

std::ptrdiff_t Context::position_of(Value input) const {
  return std::find(inputs_.begin(), inputs_.end(), input) - inputs_.begin();
}

Shape Context::integers(Value input) const {
  if (!input) fail_invalid(fmt::format("Its input {} is missing.", position_of(input)));
  if (is_float(input.type())) {
    fail_invalid(fmt::format("Its input {} has the wrong type.", position_of(input)),
                 input.node().type.text(), "integers");
  }
  return known(input).integers();
}

double Context::one_real(Value input) const {
  as_scalar(input);
  return known(input).reals()[0];
}

std::int64_t Context::one_integer(Value input) const {
  const Shape values = integers(input);
  if (values.size() != 1) {
    fail_shape(fmt::format("Its input {} is no scalar.", position_of(input)),
               shape_text(input.shape()), "one element");
  }
  return values[0];
}

std::optional<Shape> Context::integers(std::string_view attribute, Value input) const {
  if (input) return integers(input);
  if (const auto* values = find<Shape>(attribute)) return *values;
  return std::nullopt;
}

Context Context::with_wide_inputs() const {
  std::vector<Value> wide = inputs_;
  for (Value& input : wide) {
    if (input) input = widened(input);
  }
  return {builder_, node_, std::move(wide), resolver_};
}

const std::vector<const Operator*>& all_operators() {
  // Never destroyed: a host's thread may still open a model while the process exits.
  static const auto* const sorted = [] {
    auto* all = new std::vector<const Operator*>();
    for (const auto family :
         {elementwise_operators(),  shape_operators(),         slicing_operators(),
          reduction_operators(),    normalisation_operators(), window_operators(),
          matrix_operators(),       indexing_operators(),      resizing_operators(),
          sampling_operators(),     recurrent_operators(),     attention_operators(),
          loss_operators(),         signal_operators(),        random_operators(),
          quantised_operators(),    searching_operators(),     control_operators(),
          microsoft_operators(),    decoder_operators(),       block_operators(),
          sequence_operators(),     experimental_operators(),  multi_head_operators(),
          qlinear_operators(),      fused_layer_operators(),   diffusion_operators(),
          position_bias_operators()}) {
      for (const Operator& each : family) all->push_back(&each);
    }
    std::sort(all->begin(), all->end(), [](auto* a, auto* b) { return a->name < b->name; });
    return all;
  }();
  return *sorted;
}

const Operator* find_operator(std::string_view name) {
  const auto& all = all_operators();
  const auto found = std::lower_bound(all.begin(), all.end(), name,
                                      [](auto* each, auto key) { return each->name < key; });
  return found != all.end() && (*found)->name == name ? *found : nullptr;
}

Results translate_in_float32(const Context& in, Results (*translate)(const Context&)) {
  const Type type = in[0].type();
  if (!is_half(type)) return translate(in);
  Results results = translate(in.with_wide_inputs());
  for (Value& result : results) {
    if (result && result.type() == STEPDOWN_FLOAT32) result = cast(result, type);
  }
  return results;
}

Results translate_as(std::string_view op, const Context& in, std::vector<Value> inputs) {
  return find_operator(op)->translate(in.for_part(in.node(), std::move(inputs)));
}

Value translate_part(std::string_view op, const Context& in, std::vector<Value> inputs,
                     std::vector<Attribute> attributes, std::int64_t opset) {
  const Node part{.attributes = std::move(attributes), .opset = opset};
  return find_operator(op)->translate(in.for_part(part, std::move(inputs)))[0];
}

std::size_t resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) {
    fail_shape("An axis is out of range.", fmt::format("axis {} of a tensor with {}", axis, rank),
               rank == 0 ? "a tensor with axes" : fmt::format("{} to {}", -count, count - 1));
  }
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

Shape resolve_axes(const Shape& axes, std::size_t rank) {
  Shape resolved;
  for (const std::int64_t given : axes) {
    const auto axis = static_cast<std::int64_t>(resolve_axis(given, rank));
    if (std::find(resolved.begin(), resolved.end(), axis) != resolved.end()) {
      fail_invalid("An axis is named twice.", fmt::format("[{}]", fmt::join(axes, ", ")));
    }
    resolved.push_back(axis);
  }
  return resolved;
}

Shape resolve_axis_set(const Shape& axes, std::size_t rank) {
  std::set<std::int64_t> distinct;
  for (const std::int64_t axis : axes)
    distinct.insert(static_cast<std::int64_t>(resolve_axis(axis, rank)));
  return {distinct.begin(), distinct.end()};
}

void require_rank(Value x, std::size_t least, std::size_t most) {
  if (x.rank() >= least && x.rank() <= most) return;
  std::string wanted = fmt::format("{} to {} axes", least, most);
  if (least == most) wanted = fmt::format("{} axes", least);
  if (most == STEPDOWN_MAX_RANK) wanted = fmt::format("{} axes or more", least);
  fail_shape("A tensor has the wrong number of axes.", shape_text(x.shape()), wanted);
}

Value as_scalar(Value x) {
  if (x.count() != 1) fail_shape("An input is no scalar.", shape_text(x.shape()), "one element");
  return reshape(x, {});
}

Value flatten(Value x, std::size_t axis) {
  const std::span shape(x.shape());
  return reshape(x, {element_count(shape.first(axis)), element_count(shape.subspan(axis))});
}

Value to_channels_first(Value x) {
  require_rank(x, 3);
  return moved_axis(x, x.rank() - 1, 1);
}

Value to_channels_last(Value x) { return moved_axis(x, 1, x.rank() - 1); }

void require_shape(Value x, const Shape& shape, std::string_view what) {
  if (x.shape() != shape)
    fail_shape(fmt::format("{} has the wrong shape.", what), shape_text(x.shape()),
               shape_text(shape));
}

std::int64_t within(std::int64_t number, std::int64_t least, std::int64_t most,
                    std::string_view name) {
  if (number >= least && number <= most) return number;
  fail_shape(fmt::format("Its '{}' is out of range.", name), std::to_string(number),
             fmt::format("{} to {}", least, most));
}

Type element_type(std::int64_t onnx_type) {
  const auto type = static_cast<Type>(onnx_type);
  if (type != onnx_type || type_info(type).bytes == 0) {
    fail_unsupported("It needs a type that Stepdown doesn't have.", type_name(onnx_type));
  }
  return type;
}

}  // namespace stepdown::core::onnx
