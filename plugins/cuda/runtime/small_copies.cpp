// Gpu's functions for the copies that a queue holds back. They lie side by side in the staging
// block, and cross the bus in that form, to or from a buffer on the device. One kernel moves them
// between that buffer and their own places.

#include <algorithm>

#include "plugins/cuda/runtime/gpu.hpp"

namespace stepdown::cuda {
namespace {

// One block of threads moves a copy, so a larger one is better off alone.
constexpr std::uint64_t kMaxHeldBytes = std::uint64_t{8} << 10;
constexpr std::uint64_t kBufferBytes = std::uint64_t{256} << 10;
// Together they take a copy and a kernel.
constexpr std::size_t kMinCopiesTogether = 3;

std::uint64_t bytes_from_to(const HeldCopy& first, const HeldCopy& last) {
  return static_cast<std::uint64_t>(last.staged - first.staged) + last.bytes;
}

// The kernel keeps no order, so it can't take two uploads to one place.
bool overlap_on_device(std::vector<HeldCopy> copies) {
  std::ranges::sort(copies, std::less(), &HeldCopy::on_device);
  const auto runs_into = [](const HeldCopy& a, const HeldCopy& b) {
    return std::less()(b.on_device, a.on_device + a.bytes);
  };
  return std::ranges::adjacent_find(copies, runs_into) != copies.end();
}

}  // namespace

bool Gpu::hold(Queue& queue, const HeldCopy& copy, bool is_upload) const {
  if (copy.bytes > kMaxHeldBytes) return false;
  HeldCopies& held = queue.held;
  const bool can_join = !held.copies.empty() && held.are_uploads == is_upload &&
                        held.copies.size() < SmallCopies::kMaxPieces &&
                        bytes_from_to(held.copies.front(), copy) <= kBufferBytes;
  if (!can_join) send_held_copies(queue);
  held.are_uploads = is_upload;
  held.copies.push_back(copy);
  return true;
}

void Gpu::send_held_copies(Queue& queue) const {
  HeldCopies& held = queue.held;
  const std::vector<HeldCopy> copies = std::exchange(held.copies, {});
  const bool suit_the_kernel =
      copies.size() >= kMinCopiesTogether && !(held.are_uploads && overlap_on_device(copies));
  if (suit_the_kernel && provide_buffer(held)) return send_together(queue, copies);
  for (const HeldCopy& copy : copies) send_alone(queue, copy, held.are_uploads);
}

bool Gpu::provide_buffer(HeldCopies& held) const {
  if (held.buffer != nullptr) return true;
  CUdeviceptr buffer = 0;
  const CUresult status = driver_.cuMemAlloc_v2(&buffer, kBufferBytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return false;
  if (status != CUDA_SUCCESS) fail(status, driver_.cuMemAlloc_v2.name(), kBufferBytes);
  held.buffer = std::bit_cast<Address>(buffer);
  return true;
}

void Gpu::send_alone(const Queue& queue, const HeldCopy& copy, bool is_upload) const {
  const CUdeviceptr place = on_device(copy.on_device);
  if (is_upload) {
    call(driver_.cuMemcpyHtoDAsync_v2, place, copy.staged, copy.bytes, queue.stream);
  } else {
    call(driver_.cuMemcpyDtoHAsync_v2, copy.staged, place, copy.bytes, queue.stream);
  }
}

void Gpu::send_together(const Queue& queue, std::span<const HeldCopy> copies) const {
  const bool are_uploads = queue.held.are_uploads;
  const HeldCopy all{queue.held.buffer, copies.front().staged,
                     bytes_from_to(copies.front(), copies.back())};
  SmallCopies p{.buffer = all.on_device, .fills_buffer = !are_uploads};
  for (const HeldCopy& copy : copies) {
    p.pieces[p.count++] = {copy.on_device, static_cast<int>(copy.staged - all.staged),
                           static_cast<int>(copy.bytes)};
  }
  if (are_uploads) send_alone(queue, all, are_uploads);
  launch(queue, Kernel::small_copies, Index{p.count} * kThreads, &p);
  if (!are_uploads) send_alone(queue, all, are_uploads);
}

}  // namespace stepdown::cuda
