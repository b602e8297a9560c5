// Constants. A large one is not kept in memory: it is read or computed whenever a backend asks.
#pragma once

#include <functional>
#include <optional>

#include "core/graph/tensor.hpp"
#include "core/os/file.hpp"

namespace stepdown::core {

std::uint64_t hash_bytes(const void* data, std::size_t bytes, std::uint64_t seed = 0);

struct FileRange {
  std::shared_ptr<const os::File> file;
  std::uint64_t offset;
};

class Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

class Constant {
 public:
  // Fills memory of the constant's size. Must give the same bytes each time, or throw.
  using Source = std::function<void(std::byte* destination)>;

  static ConstantPtr of(Tensor tensor);

  // `identity` is a hash of whatever decides the contents, and `ingredients` are what `source`
  // reads. A constant that is tiny or takes much effort is made at once.
  static ConstantPtr deferred(TensorType type, std::uint64_t identity, Source source,
                              std::span<const ConstantPtr> ingredients = {});

  // A large one that lies in a file, and that nobody has read yet. So `identity` says where it
  // lies.
  static ConstantPtr unread(TensorType type, std::uint64_t identity, Source source,
                            FileRange range);

  // The same elements in another shape. Its id doesn't depend on the shapes that it had on the way,
  // so a weight that two nodes read through different reshapes is still held once.
  static ConstantPtr reshaped(const ConstantPtr& constant, Shape shape);

  // False for one that would take far more memory than the file gave it. That is better left to a
  // run, whose memory is checked beforehand.
  static bool is_affordable(const TensorType& type, std::span<const ConstantPtr> ingredients);

  // Depends on the contents alone, so it is the same in every plan and process. Never 0.
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const TensorType& type() const { return type_; }

  // The contents if there are at most STEPDOWN_INLINE_ELEMENTS, else null.
  [[nodiscard]] const Tensor* tiny() const;

  // Null unless it is an unread one.
  [[nodiscard]] const FileRange* unread_range() const { return unread_range_.get(); }

  [[nodiscard]] Tensor load() const;
  void read(std::byte* destination) const;

 private:
  static Constant recipe(TensorType type, std::uint64_t identity, Source source,
                         std::span<const ConstantPtr> ingredients);
  static std::size_t effort_of(std::span<const ConstantPtr> ingredients);
  static std::size_t stored_behind(std::span<const ConstantPtr> ingredients);

  Constant(TensorType type, std::uint64_t identity);

  TensorType type_;
  std::uint64_t id_;
  std::optional<Tensor> resident_;
  Source source_;
  std::shared_ptr<const FileRange> unread_range_;
  ConstantPtr unshaped_;    // What it is a reshape of, if anything.
  std::size_t effort_ = 0;  // The reads and ops that `source_` takes.
  std::size_t stored_;      // The size of the largest stored weight behind it.
};

}  // namespace stepdown::core
