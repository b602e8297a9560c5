#include "core/session/state_tensor.hpp"

#include <algorithm>
#include <bit>

namespace stepdown::core {
namespace {

constexpr std::int64_t kMinCapacity = 64;

// A tensor as matrices of rows, one for each item and head.
struct Matrices {
  Matrices(const Tensor& tensor, std::size_t row_axis)
      : data(tensor.data()),
        rows(tensor.type().shape[row_axis]),
        row_bytes(element_count(std::span(tensor.type().shape).subspan(row_axis + 1)) *
                  static_cast<std::int64_t>(type_info(tensor.type().type).bytes)),
        count(element_count(std::span(tensor.type().shape).first(row_axis))) {}

  [[nodiscard]] std::int64_t offset(std::int64_t matrix, std::int64_t row) const {
    return (matrix * rows + row) * row_bytes;
  }
  [[nodiscard]] std::byte* at(std::int64_t matrix, std::int64_t row) const {
    return data + offset(matrix, row);
  }

  std::byte* data;
  std::int64_t rows, row_bytes, count;
};

}  // namespace

StateTensor StateTensor::copy() const {
  if (!has_value()) return {};
  if (dense_data() != nullptr) return {Tensor(type_, buffer_.data()), row_axis_};
  StateTensor made(buffer_resized(buffer_.type()), row_axis_);
  made.type_ = type_;
  made.appended_ = appended_;
  return made;
}

const std::byte* StateTensor::dense_data() const {
  return buffer_.type() == type_ && !appended_ ? buffer_.data() : nullptr;
}

const std::byte* StateTensor::make_dense() { return lay_out(type_); }

// After a rewind, it shrinks only once it is four times too large.
TensorType StateTensor::roomy_type() const {
  const auto rows = static_cast<std::uint64_t>(std::max(length(), kMinCapacity));
  const auto enough = static_cast<std::int64_t>(std::bit_ceil(rows));
  TensorType type = buffer_.type();
  std::int64_t& capacity = type.shape[row_axis_];
  if (capacity != 2 * enough) capacity = enough;
  return type;
}

Tensor StateTensor::buffer_resized(const TensorType& type) const {
  Tensor resized(type);
  const Matrices from(buffer_, row_axis_);
  const Matrices to(resized, row_axis_);
  const std::int64_t rows = appended_ ? std::min(appended_->old_length, length()) : length();
  for (std::int64_t matrix = 0; matrix < from.count; ++matrix)
    std::copy_n(from.at(matrix, 0), rows * from.row_bytes, to.at(matrix, 0));
  return resized;
}

const std::byte* StateTensor::lay_out(const TensorType& type) {
  if (buffer_.type() != type) {
    mirrors_.clear();
    buffer_ = buffer_resized(type);
  }
  if (appended_) write(*appended_);
  appended_.reset();
  return buffer_.data();
}

// A shorter item of a batch leaves a gap before the common length, which gets zeros.
void StateTensor::write(const Appended& appended) {
  const Matrices from(appended.rows, row_axis_);
  const Matrices to(buffer_, row_axis_);
  const Shape starts = appended.starts ? appended.starts->integers() : Shape{appended.old_length};
  const std::int64_t kept = std::min(appended.old_length, length());
  for (std::int64_t matrix = 0; matrix < to.count; ++matrix) {
    const std::int64_t given = starts[matrix * std::ssize(starts) / to.count];
    const std::int64_t start = std::clamp<std::int64_t>(given, 0, kept);
    const std::int64_t rows = std::min(from.rows, length() - start);
    std::fill(to.at(matrix, kept), to.at(matrix, length()), std::byte{0});
    std::copy_n(from.at(matrix, 0), rows * from.row_bytes, to.at(matrix, start));
    note_changed_from(start);
  }
}

void StateTensor::append(Tensor rows, std::optional<Tensor> starts) noexcept {
  const std::int64_t count = rows.type().shape[row_axis_];
  appended_ = {std::move(rows), std::move(starts), length()};
  type_.shape[row_axis_] += count;
}

void StateTensor::truncate(std::int64_t length) noexcept {
  type_.shape[row_axis_] = length;
  note_changed_from(length);
}

void StateTensor::note_changed_from(std::int64_t row) noexcept {
  for (auto& [domain, mirror] : mirrors_) mirror.current_rows = std::min(mirror.current_rows, row);
}

void StateTensor::update_mirror(const Device& device, void* queue) {
  if (!mirrors_.contains(device.domain())) {
    mirrors_.emplace(device.domain(),
                     Mirror{device.shared_from_this(), device.allocate(buffer_.type().bytes())});
  }
  Mirror& mirror = mirrors_.at(device.domain());
  const Matrices rows(buffer_, row_axis_);
  const auto upload = [&](std::int64_t begin, std::int64_t end) {
    const auto offset = static_cast<std::uint64_t>(begin);
    device.copy(queue, STEPDOWN_HOST_TO_DEVICE, {mirror.memory.get(), offset},
                {buffer_.data(), offset}, static_cast<std::uint64_t>(end - begin));
  };
  if (mirror.current_rows == 0) {
    upload(0, rows.offset(rows.count - 1, length()));
  } else if (mirror.current_rows < length()) {
    for (std::int64_t matrix = 0; matrix < rows.count; ++matrix)
      upload(rows.offset(matrix, mirror.current_rows), rows.offset(matrix, length()));
  }
  mirror.current_rows = length();
}

Buffer StateTensor::mirror(const Device& device) const {
  return {mirrors_.at(device.domain()).memory.get(), 0};
}

void StateTensor::drop_mirrors_unless(
    const std::function<bool(const std::string& domain)>& is_wanted) {
  std::erase_if(mirrors_, [&](const auto& each) {
    return each.second.device->is_lost() || !is_wanted(each.first);
  });
}

}  // namespace stepdown::core
