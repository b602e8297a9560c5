#include "core/self_test/sample_memory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include <stepdown/plugin/memory.hpp>

namespace stepdown::core {
namespace {

constexpr std::byte kGarbage{0xff};  // NaN as any float.
constexpr std::uint64_t kGuardBytes = 256;
constexpr std::uint64_t kPieceBytes = 192;

std::string count_of_bytes(std::uint64_t count) {
  return fmt::format("{} byte{}", count, count == 1 ? "" : "s");
}

}  // namespace

SampleMemory::SampleMemory(const Device& device, const Sample& sample, std::uint64_t scratch_bytes,
                           Layout layout)
    : device_(device), layout_(layout) {
  const auto add_tensors = [&](const char* kind, bool is_writable, const std::vector<NodeId>& ids) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const TensorType& type = sample.graph.nodes[ids[i]].type;
      // On the host, a tensor is aligned to no more than its elements.
      const std::uint64_t skew = device.in_host_memory() ? type_info(type.type).bytes : 0;
      add(fmt::format("{} {}", kind, i), is_writable, type.bytes(), skew);
    }
  };
  add_tensors("input", false, sample.graph.inputs);
  add_tensors("output", true, sample.graph.outputs);
  add("the scratch", true, scratch_bytes, 0);

  for (Block& block : blocks_) {
    block.on_host = allocate_on_host(block.size);
    if (!device.in_host_memory()) block.on_device = device.allocate(block.size);
  }
}

// A part that would leave no room for guards in the device's largest allocation does without them.
void SampleMemory::add(std::string name, bool is_writable, std::uint64_t bytes,
                       std::uint64_t skew) {
  const std::uint64_t alignment = device_.info().alignment;
  const std::uint64_t guard = std::max(kGuardBytes, alignment);
  const std::uint64_t with_guard = plugin::aligned_size(skew + bytes, alignment) + guard;
  const auto has_room_after = [&](std::uint64_t size) {
    return size + with_guard <= device_.max_allocation();
  };
  if (layout_ == kApart || !has_room_after(guard)) {
    parts_.push_back({std::move(name), is_writable, blocks_.size(), 0, bytes});
    blocks_.push_back({.size = std::max<std::uint64_t>(bytes, 1)});
    return;
  }
  const bool joins_last_block =
      !blocks_.empty() && blocks_.back().has_guards && has_room_after(blocks_.back().size);
  if (!joins_last_block) blocks_.push_back({.size = guard, .has_guards = true});
  Block& block = blocks_.back();
  parts_.push_back({std::move(name), is_writable, blocks_.size() - 1, block.size + skew, bytes});
  block.size += with_guard;
}

void SampleMemory::fill(const Sample& sample) {
  for (Block& block : blocks_) block.original.assign(block.size, kGarbage);
  for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
    const Part& part = parts_[i];
    std::memcpy(&blocks_[part.block].original[part.offset], sample.inputs[i].data(), part.bytes);
  }
  for (const Block& block : blocks_) std::ranges::copy(block.original, block.host());
}

void SampleMemory::upload(void* queue, bool in_pieces) const {
  copy_blocks(queue, STEPDOWN_HOST_TO_DEVICE, in_pieces);
}

void SampleMemory::download(void* queue, bool in_pieces) const {
  copy_blocks(queue, STEPDOWN_DEVICE_TO_HOST, in_pieces);
}

void SampleMemory::copy_blocks(void* queue, stepdown_direction direction, bool in_pieces) const {
  if (device_.in_host_memory()) return;
  const Part& scratch = parts_.back();
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    void* to = block.on_device.get();
    void* from = block.on_host.get();
    if (direction == STEPDOWN_DEVICE_TO_HOST) std::swap(to, from);
    const std::uint64_t tensors_end = i == scratch.block ? scratch.offset : block.size;
    for (std::uint64_t done = 0; done < block.size;) {
      const std::uint64_t left = block.size - done;
      const std::uint64_t piece =
          in_pieces && done < tensors_end ? std::min(kPieceBytes, left) : left;
      device_.copy(queue, direction, {to, done}, {from, done}, piece);
      done += piece;
    }
  }
}

std::vector<Buffer> SampleMemory::buffers() const {
  std::vector<Buffer> all;
  all.reserve(parts_.size());
  for (const Part& part : parts_) {
    const Block& block = blocks_[part.block];
    const Handle& memory = device_.in_host_memory() ? block.on_host : block.on_device;
    all.push_back({memory.get(), part.offset});
  }
  return all;
}

std::optional<SampleMemory::Change> SampleMemory::change_in(const Block& block, std::uint64_t begin,
                                                            std::uint64_t end) {
  if (std::memcmp(block.host() + begin, block.original.data() + begin, end - begin) == 0)
    return std::nullopt;
  Change change{begin, end - 1};
  while (change.first < change.last && block.host()[change.first] == block.original[change.first])
    ++change.first;
  while (change.first < change.last && block.host()[change.last] == block.original[change.last])
    --change.last;
  return change;
}

// It is put down to the part that it lies nearer to.
std::optional<std::string> SampleMemory::write_between(const Part* before,
                                                       const Part* after) const {
  const Block& block = blocks_[before != nullptr ? before->block : after->block];
  const std::uint64_t begin = before != nullptr ? before->end() : 0;
  const std::uint64_t end = after != nullptr ? after->offset : block.size;
  const std::optional<Change> change = change_in(block, begin, end);
  if (!change) return std::nullopt;

  if (change->first == 0) return "wrote at the very start of an allocation, where no tensor lies";
  const bool is_nearer_to_begin = change->first - begin <= end - 1 - change->last;
  if (after != nullptr && (before == nullptr || !is_nearer_to_begin)) {
    return fmt::format("wrote as far as {} before the start of {}",
                       count_of_bytes(end - change->first), after->name);
  }
  const char* or_more = change->last == end - 1 ? " or more" : "";
  return fmt::format("wrote {}{} past the end of {}", count_of_bytes(change->last + 1 - begin),
                     or_more, before->name);
}

std::optional<std::string> SampleMemory::write_near(std::size_t index) const {
  const Part& part = parts_[index];
  const bool is_first = index == 0 || parts_[index - 1].block != part.block;
  const bool is_last = index + 1 == parts_.size() || parts_[index + 1].block != part.block;
  if (is_first) {
    if (auto write = write_between(nullptr, &part)) return write;
  }
  if (!part.is_writable) {
    if (const auto change = change_in(blocks_[part.block], part.offset, part.end()))
      return fmt::format("wrote to byte {} of {}", change->first - part.offset, part.name);
  }
  return write_between(&part, is_last ? nullptr : &parts_[index + 1]);
}

std::optional<Reason> SampleMemory::stray_write() const {
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    if (std::optional<std::string> write = write_near(index)) {
      return wrong_result("It wrote where it may not.", std::move(*write),
                          "writes to the outputs and the scratch alone");
    }
  }
  return std::nullopt;
}

std::optional<Reason> SampleMemory::wrong_output(const Sample& sample,
                                                 const Tolerance& tolerance) const {
  for (std::size_t i = 0; i < sample.expected.size(); ++i) {
    const Part& part = parts_[sample.inputs.size() + i];
    const Tensor result(sample.expected[i].type(), blocks_[part.block].host() + part.offset);
    std::optional<Reason> reason = compare(result, sample.expected[i], tolerance);
    if (reason && sample.expected.size() > 1) reason->found += " of " + part.name;
    if (reason) return reason;
  }
  return std::nullopt;
}

}  // namespace stepdown::core
