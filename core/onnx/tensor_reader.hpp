// Reading TensorProto messages.
#pragma once

#include <map>

#include "core/onnx/external_data.hpp"
#include "core/onnx/model.hpp"
#include "core/onnx/wire.hpp"
#include "core/os/file.hpp"

namespace stepdown::core::onnx {

// Throws `file.unreadable`. `what` is "The model", or the like.
std::shared_ptr<const os::File> open_file(const os::Path& path, const std::string& what);

// Throws `model.changed` if the file no longer has these bytes.
void read_or_fail(const os::File& file, std::uint64_t offset, std::span<std::byte> into);

// Reads an unread constant once, for the hash that each later reading is checked against. Any other
// comes back as it is.
ConstantPtr with_hash(const ConstantPtr& constant);

inline constexpr std::int64_t kOnnxUint4 = 21;
inline constexpr std::int64_t kOnnxInt4 = 22;

struct StoredTensor {
  std::string name;
  std::int64_t onnx_type;
  ConstantPtr constant;  // Null if Stepdown has no such type.
  // Of int4 and uint4: the bytes as they are stored, and the shape of the elements.
  ConstantPtr packed{};
  Shape shape{};
};

class TensorReader {
 public:
  // For messages in memory: every tensor that they hold is copied.
  explicit TensorReader(ExternalData external = {}) : external_(std::move(external)) {}
  // For messages inside `contents`, a passing copy of `file`: large tensors stay in the file.
  TensorReader(ExternalData external, std::shared_ptr<const os::File> file, const char* contents)
      : external_(std::move(external)), file_(std::move(file)), contents_(contents) {}
  // It only adds each tensor to the totals, and gives no constants.
  explicit TensorReader(WeightTotals& totals) : totals_(&totals) {}

  [[nodiscard]] bool only_counts() const { return totals_ != nullptr; }

  StoredTensor read(Bytes message);
  // A SparseTensorProto, as the dense tensor that it stands for.
  StoredTensor read_sparse(Bytes message);

 private:
  struct Proto;

  ConstantPtr raw(const Proto& proto, const TensorType& type) const;
  ConstantPtr external(const Proto& proto, const TensorType& type);
  std::shared_ptr<const os::File> external_file(const Proto& proto, const os::Path& location);
  [[nodiscard]] bool may_read(const os::Path& weights) const;

  ExternalData external_;
  std::shared_ptr<const os::File> file_;
  const char* contents_ = nullptr;
  WeightTotals* totals_ = nullptr;
  std::map<std::string, std::shared_ptr<const os::File>> external_files_;
};

}  // namespace stepdown::core::onnx
