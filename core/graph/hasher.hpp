// A hash of several things, by which equal work is recognised and done once.
#pragma once

#include <bit>

#include "core/graph/graph.hpp"

namespace stepdown::core {

class Hasher {
 public:
  explicit Hasher(std::uint64_t seed = 0) : seed_(seed) {}

  Hasher& add(std::uint64_t word) {
    if (count_ == words_.size()) {
      seed_ = value();
      count_ = 0;
    }
    words_[count_++] = word;
    return *this;
  }

  Hasher& add(std::string_view text) { return add(hash_bytes(text.data(), text.size())); }

  Hasher& add(const Shape& sizes) {
    add(sizes.size());
    for (const std::int64_t size : sizes) add(size);
    return *this;
  }

  Hasher& add(const Attributes& attributes) {
    add(attributes.all().size());
    for (const Attribute& each : attributes.all())
      add(each.id).add(each.integers).add(std::bit_cast<std::uint64_t>(each.real));
    return *this;
  }

  // A node as an operand, but for a constant's contents.
  Hasher& add_type_of(const Node& node) {
    return add(node.type.type).add(node.type.shape).add(node.symbols.shape);
  }

  Hasher& add_contents_of(const Node& node) {
    return add(node.constant ? node.constant->id() : 0).add(node.symbols.constant);
  }

  // What a node does, but not to which operands.
  Hasher& add_op_of(const Node& node) {
    return add(node.op).add(node.attributes).add(node.symbols.attributes).add_type_of(node);
  }

  // Never 0.
  [[nodiscard]] std::uint64_t value() const {
    return std::max<std::uint64_t>(1, hash_bytes(words_.data(), count_ * sizeof(words_[0]), seed_));
  }

 private:
  std::array<std::uint64_t, 30> words_{};  // Those since `seed_`.
  std::size_t count_ = 0;
  std::uint64_t seed_;
};

}  // namespace stepdown::core
