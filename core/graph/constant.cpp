#include "core/graph/constant.hpp"

#include <stepdown/plugin.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "core/base/limits.hpp"

namespace stepdown::core {
namespace {

// Recipes share their ingredients, so reading a deep one could repeat work exponentially.
constexpr std::size_t kMaxEffort = 32;
constexpr std::size_t kLargestMadeAtOnce = std::size_t{64} << 10;

}  // namespace

std::uint64_t hash_bytes(const void* data, std::size_t bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(data, bytes, seed);
}

Constant::Constant(TensorType type, std::uint64_t identity)
    : type_(std::move(type)), stored_(type_.bytes()) {
  Shape words = type_.shape;
  words.push_back(type_.type);
  id_ = std::max<std::uint64_t>(1, hash_bytes(words.data(), words.size() * 8, identity));
}

ConstantPtr Constant::of(Tensor tensor) {
  Constant constant(tensor.type(), hash_bytes(tensor.data(), tensor.type().bytes()));
  constant.resident_ = std::move(tensor);
  return std::make_shared<Constant>(std::move(constant));
}

std::size_t Constant::effort_of(std::span<const ConstantPtr> ingredients) {
  std::size_t effort = 1;
  for (const ConstantPtr& each : ingredients) effort += each->effort_;
  return effort;
}

std::size_t Constant::stored_behind(std::span<const ConstantPtr> ingredients) {
  std::size_t stored = 0;
  for (const ConstantPtr& each : ingredients) stored = std::max(stored, each->stored_);
  return stored;
}

bool Constant::is_affordable(const TensorType& type, std::span<const ConstantPtr> ingredients) {
  if (effort_of(ingredients) > kMaxEffort) return type.bytes() <= kLargestMadeAtOnce;
  return type.bytes() <= kMaxMadeUpBytes + 8 * stored_behind(ingredients);
}

Constant Constant::recipe(TensorType type, std::uint64_t identity, Source source,
                          std::span<const ConstantPtr> ingredients) {
  const std::size_t effort = effort_of(ingredients);
  if (type.count() <= STEPDOWN_INLINE_ELEMENTS || effort > kMaxEffort) {
    Tensor tensor(std::move(type));
    source(tensor.data());
    return *of(std::move(tensor));
  }
  Constant constant(std::move(type), identity);
  constant.source_ = std::move(source);
  constant.effort_ = effort;
  if (!ingredients.empty()) constant.stored_ = stored_behind(ingredients);
  return constant;
}

ConstantPtr Constant::deferred(TensorType type, std::uint64_t identity, Source source,
                               std::span<const ConstantPtr> ingredients) {
  return std::make_shared<Constant>(
      recipe(std::move(type), identity, std::move(source), ingredients));
}

ConstantPtr Constant::unread(TensorType type, std::uint64_t identity, Source source,
                             FileRange range) {
  Constant made = recipe(std::move(type), identity, std::move(source), {});
  made.unread_range_ = std::make_shared<const FileRange>(std::move(range));
  return std::make_shared<Constant>(std::move(made));
}

ConstantPtr Constant::reshaped(const ConstantPtr& constant, Shape shape) {
  const ConstantPtr& original = constant->unshaped_ ? constant->unshaped_ : constant;
  if (shape == original->type_.shape) return original;
  Constant made =
      recipe({original->type_.type, std::move(shape)}, original->id_,
             [original](std::byte* destination) { original->read(destination); }, {&original, 1});
  if (!made.resident_) made.unshaped_ = original;
  return std::make_shared<Constant>(std::move(made));
}

const Tensor* Constant::tiny() const {
  return resident_ && type_.count() <= STEPDOWN_INLINE_ELEMENTS ? &*resident_ : nullptr;
}

Tensor Constant::load() const {
  if (resident_) return *resident_;
  Tensor tensor(type_);
  source_(tensor.data());
  return tensor;
}

void Constant::read(std::byte* destination) const {
  if (!resident_) return source_(destination);
  if (type_.bytes() > 0) std::memcpy(destination, resident_->data(), type_.bytes());
}

}  // namespace stepdown::core
