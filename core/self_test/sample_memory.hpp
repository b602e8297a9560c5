// The inputs, the outputs and the scratch of a sample's run. They lie in blocks that go to the
// device whole and come back whole, so that a write to any other byte shows.
#pragma once

#include "core/plugin/device.hpp"
#include "core/self_test/comparison.hpp"
#include "core/self_test/sample.hpp"

namespace stepdown::core {

class SampleMemory {
 public:
  enum Layout {
    kGuarded,  // In one block if the device allows, with guard bytes around each.
    kApart     // Each in an allocation of exactly its size, whose ends a sanitizer can watch.
  };

  SampleMemory(const Device& device, const Sample& sample, std::uint64_t scratch_bytes,
               Layout layout);

  // Puts the inputs of a sample of the same graph in place on the host, and garbage in all else.
  void fill(const Sample& sample);

  // These enqueue the copies, if the device has memory of its own. `in_pieces` cuts up those of the
  // tensors, as the rows of a key-value cache are.
  void upload(void* queue, bool in_pieces = false) const;
  void download(void* queue, bool in_pieces = false) const;

  // The inputs, the outputs, and last the scratch.
  [[nodiscard]] std::vector<Buffer> buffers() const;

  // These two are for after the run, the download and the wait.
  [[nodiscard]] std::optional<Reason> stray_write() const;
  [[nodiscard]] std::optional<Reason> wrong_output(const Sample& sample,
                                                   const Tolerance& tolerance) const;

 private:
  struct Part {
    std::string name;
    bool is_writable;
    std::size_t block;
    std::uint64_t offset;
    std::uint64_t bytes;

    [[nodiscard]] std::uint64_t end() const { return offset + bytes; }
  };

  struct Block {
    std::uint64_t size = 0;
    bool has_guards = false;  // Otherwise it holds one part, and nothing else.
    std::vector<std::byte> original{};
    Handle on_host{};
    Handle on_device{};  // Null for a device in the host's memory.

    [[nodiscard]] std::byte* host() const { return static_cast<std::byte*>(on_host.get()); }
  };

  // The first and the last byte of a range that differ from the original.
  struct Change {
    std::uint64_t first;
    std::uint64_t last;
  };

  void add(std::string name, bool is_writable, std::uint64_t bytes, std::uint64_t skew);
  void copy_blocks(void* queue, stepdown_direction direction, bool in_pieces) const;
  [[nodiscard]] static std::optional<Change> change_in(const Block& block, std::uint64_t begin,
                                                       std::uint64_t end);
  // What was written in the guard between two parts, either of which may be null.
  [[nodiscard]] std::optional<std::string> write_between(const Part* before,
                                                         const Part* after) const;
  [[nodiscard]] std::optional<std::string> write_near(std::size_t index) const;

  const Device& device_;
  Layout layout_;
  std::vector<Part> parts_;
  std::vector<Block> blocks_;
};

}  // namespace stepdown::core
