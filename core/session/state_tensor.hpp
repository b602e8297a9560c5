// One tensor that a state carries from call to call.
#pragma once

#include <map>

#include "core/plugin/device.hpp"

namespace stepdown::core {

// A key-value cache has rows, along one of its axes. They lie in a buffer on the host, which
// may have room for more. A device with memory of its own gets a mirror of that buffer, and then
// only the rows that it lacks. So losing a device loses nothing.
//
// What changes the contents can't fail: new rows wait beside the buffer until the next `lay_out`.
class StateTensor {
 public:
  StateTensor() = default;  // One that has no value yet.
  StateTensor(Tensor value, std::optional<std::size_t> row_axis)
      : type_(value.type()), row_axis_(row_axis.value_or(0)), buffer_(std::move(value)) {}

  [[nodiscard]] StateTensor copy() const;

  [[nodiscard]] bool has_value() const { return type_.type != 0; }
  [[nodiscard]] const TensorType& type() const { return type_; }
  // Null unless the buffer is the tensor itself, with no room to spare.
  [[nodiscard]] const std::byte* dense_data() const;
  const std::byte* make_dense();

  // ---- For one that has rows ----

  [[nodiscard]] std::int64_t length() const { return type_.shape[row_axis_]; }
  // The type of a buffer that will do for a while: it doubles as it fills.
  [[nodiscard]] TensorType roomy_type() const;
  // Gives the buffer that type, and all the rows.
  const std::byte* lay_out(const TensorType& type);

  // It must have been laid out since the last rows. Each item's rows go to its own start if there
  // are `starts`, and otherwise to the end. Either way the length grows by their number.
  void append(Tensor rows, std::optional<Tensor> starts) noexcept;
  void truncate(std::int64_t length) noexcept;

  // Enqueues what brings the device's mirror up to date. Throws Failure. If that work fails, the
  // mirrors must be dropped.
  void update_mirror(const Device& device, void* queue);
  [[nodiscard]] Buffer mirror(const Device& device) const;
  void drop_mirrors_unless(const std::function<bool(const std::string& domain)>& is_wanted);

 private:
  struct Appended {
    Tensor rows;
    std::optional<Tensor> starts;
    std::int64_t old_length;
  };

  struct Mirror {
    std::shared_ptr<const Device> device;
    Handle memory;
    std::int64_t current_rows = 0;  // Those from here on differ from the buffer's.
  };

  [[nodiscard]] Tensor buffer_resized(const TensorType& type) const;
  void write(const Appended& appended);
  void note_changed_from(std::int64_t row) noexcept;

  TensorType type_;
  std::size_t row_axis_ = 0;
  Tensor buffer_;
  std::optional<Appended> appended_;
  std::map<std::string, Mirror> mirrors_;  // By memory domain.
};

}  // namespace stepdown::core
