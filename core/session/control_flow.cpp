#include "core/session/control_flow.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/axes.hpp"
#include "core/base/errors.hpp"
#include "core/os/machine.hpp"
#include "core/session/host_node.hpp"
#include "core/session/sequence_ops.hpp"

namespace stepdown::core {
namespace {

using onnx::kOmitted;

bool is_true(const Tensor& condition) {
  if (condition.type().count() != 1)
    fail_shape("A condition is no scalar.", shape_text(condition.type().shape), "one element");
  return condition.integers()[0] != 0;
}

// Copies between step `index` along an axis of `whole`, and `step`.
void exchange_step(const Tensor& whole, std::size_t axis, std::int64_t index, const Tensor& step,
                   bool into_whole) {
  const plugin::AxisSplit split(whole.type().shape, axis);
  const auto bytes = split.inner * static_cast<std::int64_t>(type_info(whole.type().type).bytes);
  for (std::int64_t outer = 0; outer < split.outer && bytes > 0; ++outer) {
    std::byte* there = whole.data() + (outer * split.size + index) * bytes;
    std::byte* here = step.data() + outer * bytes;
    std::copy_n(into_whole ? here : there, bytes, into_whole ? there : here);
  }
}

}  // namespace

std::size_t ControlFlow::perform(std::size_t position) try {
  const onnx::Node& node = nodes_[position];
  if (node.handles_sequences) {
    perform_sequence_op(node, bindings_);
    return position + node.to_next_mark + 1;
  }
  if (node.mark == onnx::Mark::kNone) {
    compute(node);
    return position + 1;
  }
  node.mark == onnx::Mark::kLoop ? enter(position) : take_results(node);
  const Loop& loop = loops_.back();
  if (!loop.goes_on || loop.trip >= loop.max_trips) return leave();
  bind_body_inputs(loop);
  return loop.start + 1;
} catch (const Error& error) {
  throw Error(at_node(error.reason(), bindings_, position));
}

void ControlFlow::compute(const onnx::Node& node) {
  const HostNode host(node, bindings_);
  const onnx::Results results = node.translator->translate(host.context());
  if (node.outputs.size() > results.size()) fail_invalid("It has too many outputs.");
  for (std::size_t i = 0; i < node.outputs.size(); ++i)
    bindings_.bind(node.outputs[i], host.context().known(results[i]));
}

void ControlFlow::enter(std::size_t position) {
  const onnx::Node& node = nodes_[position];
  const HostNode host(node, bindings_);
  const onnx::Context& in = host.context();
  Loop loop{position, node.op_type == "Scan"};
  const std::size_t count = node.outputs.size();
  const std::size_t first = loop.is_scan ? 0 : onnx::kFirstCarriedInput;
  const std::size_t end =
      count - (loop.is_scan ? onnx::within(in.integer("num_scan_inputs"), 1,
                                           std::ssize(node.outputs), "num_scan_inputs")
                            : 0);
  const auto scanned = [&](const std::string& side, std::size_t index) {
    const Shape axes = in.list("scan_" + side + "_axes", Shape());
    const Shape directions = in.list("scan_" + side + "_directions", Shape());
    return Scanned{index < axes.size() ? axes[index] : 0,
                   index < directions.size() && directions[index] != 0};
  };
  for (std::size_t i = first; i < count; ++i) {
    if (node.inputs[i] == kOmitted) fail_invalid(fmt::format("Its input {} is missing.", i));
    if (i < end) {
      loop.carried.push_back(bindings_.value(node.inputs[i]));
      continue;
    }
    loop.inputs.push_back(scanned("input", i - end));
    loop.inputs.back().steps.push_back(in.known(in[i]));
    std::int64_t& axis = loop.inputs.back().axis;
    axis = static_cast<std::int64_t>(onnx::resolve_axis(axis, in[i].rank()));
    if (i == end) loop.max_trips = in[i].shape()[axis];
    if (in[i].shape()[axis] != loop.max_trips)
      fail_shape("Its inputs differ in length.", shape_text(in[i].shape()),
                 fmt::format("{} steps", loop.max_trips));
  }
  if (!loop.is_scan) {
    const Value trip_count = in[0];
    const Value condition = in[1];
    if (trip_count) loop.max_trips = in.one_integer(trip_count);
    if (condition) loop.goes_on = is_true(in.known(condition));
  }
  const std::size_t first_result = loop.is_scan ? 0 : onnx::kFirstCarriedResult;
  const std::size_t results = nodes_[position + node.nested].inputs.size() - first_result;
  if (results < loop.carried.size()) fail_invalid("Its body has too few outputs.");
  while (loop.carried.size() + loop.outputs.size() < results)
    loop.outputs.push_back(scanned("output", loop.outputs.size()));
  loops_.push_back(std::move(loop));
}

void ControlFlow::take_results(const onnx::Node& end) {
  Loop& loop = loops_.back();
  auto slot = end.inputs.begin();
  if (!loop.is_scan) loop.goes_on = is_true(bindings_.tensor(*slot++));
  for (HostValue& each : loop.carried) each = bindings_.value(*slot++);
  for (Scanned& each : loop.outputs) {
    const TensorType& type = each.steps.emplace_back(bindings_.tensor(*slot++)).type();
    if (type != each.steps[0].type())
      fail_shape("Its steps give results of different shapes.", type.text(),
                 each.steps[0].type().text());
    loop.gathered_bytes += 2 * type.bytes() + 256;
  }
  if (loop.gathered_bytes > os::usable_memory())
    throw Error(over_budget("Its output", loop.gathered_bytes, os::usable_memory()));
  ++loop.trip;
}

void ControlFlow::bind_body_inputs(const Loop& loop) {
  auto slot = nodes_[loop.start].outputs.begin();
  if (!loop.is_scan) {
    bindings_.bind(*slot++, Tensor::of({STEPDOWN_INT64, {}}, Shape{loop.trip}));
    bindings_.bind(*slot++, Tensor::of({STEPDOWN_BOOL, {}}, Shape{1}));
  }
  for (const HostValue& each : loop.carried) bindings_.bind(*slot++, each);
  for (const auto& [axis, backwards, whole] : loop.inputs) {
    TensorType type = whole[0].type();
    type.shape.erase(type.shape.begin() + axis);
    if (loop.max_trips == 0) {
      bindings_.bind(*slot++, Feed{std::move(type)});  // There is no step, only its shape.
      continue;
    }
    const Tensor step(std::move(type));
    const std::int64_t index = backwards ? loop.max_trips - 1 - loop.trip : loop.trip;
    exchange_step(whole[0], axis, index, step, false);
    bindings_.bind(*slot++, step);
  }
}

// Specialising the body for its first trip tells the shapes of its results, and runs nothing. Where
// they depend on data, or the first trip could not be made, what the body declares has to do.
std::vector<TensorType> ControlFlow::row_types_without_a_trip(const Loop& loop) {
  const std::size_t position = loop.start + nodes_[loop.start].nested;
  const onnx::Node& end = nodes_[position];
  std::map<onnx::Slot, TensorType> inferred;
  bind_body_inputs(loop);
  bindings_.bind_draw(0, 0);  // Each segment that runs gets one of its own.
  try {
    const Specialised body = specialise(bindings_, loop.start + 1);
    for (std::size_t i = 0; i < body.segment.outputs.size(); ++i)
      inferred[body.segment.outputs[i]] = body.graph.nodes[body.graph.outputs[i]].type;
    for (const auto& [slot, constant] : body.segment.left) inferred[slot] = constant->type();
  } catch (const Error&) {
    inferred.clear();
  }

  std::vector<TensorType> types;
  for (std::size_t i = end.inputs.size() - loop.outputs.size(); i < end.inputs.size(); ++i) {
    const onnx::Slot slot = end.inputs[i];
    if (const Feed* feed = bindings_.feed(slot)) inferred.try_emplace(slot, feed->type);
    if (const ConstantPtr constant = bindings_.constant(slot))
      inferred.try_emplace(slot, constant->type());
    const onnx::Port& port = std::get<onnx::BodyPtr>(end.attributes[0].value)->outputs[i];
    TensorType declared{port.type != 0 ? port.type : STEPDOWN_FLOAT32,
                        port.shape.value_or(Shape())};
    std::ranges::replace(declared.shape, -1, 0);
    types.push_back(inferred.contains(slot) ? inferred.at(slot) : declared);
  }
  return types;
}

std::size_t ControlFlow::leave() {
  Loop loop = std::move(loops_.back());
  loops_.pop_back();
  const std::size_t position = loop.start + nodes_[loop.start].nested;
  const onnx::Node& end = nodes_[position];
  std::vector<TensorType> row_types;
  if (loop.trip == 0 && !loop.outputs.empty()) row_types = row_types_without_a_trip(loop);
  std::vector<HostValue> results = std::move(loop.carried);
  for (std::size_t output = 0; output < loop.outputs.size(); ++output) {
    const auto& [given_axis, backwards, steps] = loop.outputs[output];
    TensorType type = loop.trip == 0 ? row_types[output] : steps[0].type();
    const std::size_t axis = onnx::resolve_axis(given_axis, type.rank() + 1);
    type.shape.insert(type.shape.begin() + static_cast<std::ptrdiff_t>(axis), loop.trip);
    check_size(type.shape);
    const Tensor whole(std::move(type));
    results.emplace_back(whole);
    for (std::int64_t i = 0; i < loop.trip; ++i)
      exchange_step(whole, axis, backwards ? loop.trip - 1 - i : i, steps[i], true);
  }
  for (std::size_t i = 0; i < end.outputs.size(); ++i) bindings_.bind(end.outputs[i], results[i]);
  return position + 1;
}

}  // namespace stepdown::core
