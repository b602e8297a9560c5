#include "tools/stepdown/commands/train/arrays.hpp"

#include <fmt/format.h>

#include <cstring>

#include <stepdown/plugin/graph.hpp>

#include "common/axes.hpp"
#include "core/graph/constant.hpp"

namespace stepdown::tools {
namespace {

bool are_pixels(const Tensor& values, const Port& port) {
  return values.type().type == STEPDOWN_UINT8 && is_float(port.type);
}

// The model's own shape for one example, if that differs from the file's only by axes of size 1.
Shape item_shape(const Tensor& values, const Port& port) {
  Shape given(values.type().shape.begin() + 1, values.type().shape.end());
  if (!port.shape || port.shape->empty()) return given;
  const Shape wanted(port.shape->begin() + 1, port.shape->end());
  const auto without_ones = [](Shape shape) { return std::erase(shape, 1), shape; };
  const bool is_flat = wanted.size() == 1 && wanted[0] == element_count(given);
  return is_flat || without_ones(given) == without_ones(wanted) ? wanted : given;
}

Tensor rows_of(const Tensor& all, Shape shape, std::span<const std::int64_t> numbers) {
  shape.insert(shape.begin(), std::ssize(numbers));
  Tensor rows({all.type().type, std::move(shape)});
  const std::size_t bytes = rows.type().bytes() / numbers.size();
  for (std::size_t i = 0; i < numbers.size() && bytes > 0; ++i)
    std::memcpy(rows.data() + i * bytes, all.data() + numbers[i] * bytes, bytes);
  return rows;
}

}  // namespace

ArrayExamples::ArrayExamples(const std::vector<Port>& ports, const InputFlags& inputs,
                             const std::string& targets)
    : normalisation_(inputs.normalisation) {
  if (!targets.empty()) {
    targets_ = read_array(targets, {"targets"}, {}).values;
    count_examples(*targets_, targets);
  }
  bool has_pixels = false;
  for (const auto& [name, file] : inputs.named(ports)) {
    const Port port = port_named(ports, name);
    const Array array = read_array(file, port, normalisation_);
    const Tensor& values = array.values;
    has_pixels = has_pixels || array.is_normalised || are_pixels(values, port);
    count_examples(values, file);
    columns_.push_back({port, values, item_shape(values, port)});
    if (are_pixels(values, port))
      note(fmt::format("taking the bytes of '{}' for pixels, and dividing them by 255.", name));
  }
  if (!has_pixels) inputs.note_unused_normalisation();
}

// The first file sets the count, and the others must have it.
void ArrayExamples::count_examples(const Tensor& values, const std::string& file) {
  const std::int64_t found = values.type().rank() > 0 ? values.type().shape[0] : 0;
  if (found == 0 || (count_ != 0 && found != count_)) {
    const char* others = targets_ ? "the targets have" : "the first input has";
    throw Error({"input.shape", fmt::format("File '{}' has the wrong number of examples.", file),
                 std::to_string(found),
                 count_ == 0 ? "1 or more" : fmt::format("{}, as {}", count_, others),
                 "Give files whose first axis counts the same examples."});
  }
  count_ = found;
}

std::uint64_t ArrayExamples::hash() const {
  const auto hash_of = [](const Tensor& values, std::uint64_t seed) {
    return core::hash_bytes(values.data(), values.type().bytes(), seed);
  };
  // A sum, since the flags may name the inputs in any order.
  std::uint64_t sum = targets_ ? hash_of(*targets_, 0) : 0;
  for (const Column& column : columns_) sum += hash_of(column.values, 1);
  return sum;
}

Tensor ArrayExamples::as_pixels(const Tensor& bytes, Type type) const {
  const plugin::AxisSplit split(bytes.type().shape, bytes.type().rank() > 2 ? 1 : 0);
  const auto of_channel = [&](const std::vector<float>& values, std::int64_t channel) {
    if (values.size() != 1 && (bytes.type().rank() <= 2 || std::ssize(values) != split.size))
      fail_usage("--mean and --std don't fit the channels.",
                 std::to_string(values.size()) + " values", "one, or one for each channel");
    return values[values.size() == 1 ? 0 : channel];
  };
  const Tensor pixels({STEPDOWN_FLOAT32, bytes.type().shape});
  for (std::int64_t plane = 0; plane < split.outer * split.size; ++plane) {
    const float mean = of_channel(normalisation_.mean, plane % split.size);
    const float deviation = of_channel(normalisation_.deviation, plane % split.size);
    for (std::int64_t i = plane * split.inner; i < (plane + 1) * split.inner; ++i) {
      reinterpret_cast<float*>(pixels.data())[i] =
          (static_cast<float>(std::to_integer<int>(bytes.data()[i])) / 255 - mean) / deviation;
    }
  }
  return type == STEPDOWN_FLOAT32 ? pixels : Tensor::of({type, bytes.type().shape}, pixels.reals());
}

Batch ArrayExamples::batch(std::span<const std::int64_t> numbers) const {
  Batch made{Shape(numbers.begin(), numbers.end())};
  if (targets_) made.targets = rows_of(*targets_, item_shape(*targets_, {}), numbers);
  for (const auto& [port, values, item] : columns_) {
    const Tensor rows = rows_of(values, item, numbers);
    made.inputs.add(port.name, are_pixels(rows, port) ? as_pixels(rows, port.type) : rows);
  }
  return made;
}

}  // namespace stepdown::tools
