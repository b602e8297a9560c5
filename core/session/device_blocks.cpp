#include "core/session/device_blocks.hpp"

#include <algorithm>
#include <bit>

namespace stepdown::core {
namespace {

// Four sizes to each doubling, so that outputs of changing shape find blocks to reuse.
std::uint64_t block_size_for(std::uint64_t bytes) {
  constexpr std::uint64_t kMinStep = 512;
  const std::uint64_t step = std::max(std::bit_floor(bytes) / 4, kMinStep);
  return (bytes + step - 1) / step * step;
}

bool has_other_readers(const DeviceBlock& block, std::uint64_t stream_id) {
  return std::ranges::any_of(block.readers,
                             [&](const DeviceBlock::Reader& each) { return each.id != stream_id; });
}

// The reader on that stream stays on the list: the run may fail before it has waited for it.
void wait_for_other_readers(DeviceBlock& block, std::uint64_t stream_id) {
  const auto is_other = [&](const DeviceBlock::Reader& each) { return each.id != stream_id; };
  for (const DeviceBlock::Reader& reader : block.readers) {
    if (is_other(reader)) block.device->finish(reader.stream);
  }
  std::erase_if(block.readers, is_other);
}

}  // namespace

DeviceBlock::DeviceBlock(std::shared_ptr<const Attachment> on, std::uint64_t size)
    : device(std::move(on)), bytes(size), address(size > 0 ? device->allocate(size) : nullptr) {}

DeviceBlock::~DeviceBlock() {
  if (address == nullptr) return;
  for (const Reader& reader : readers) {
    try {
      device->finish(reader.stream);
    } catch (const std::exception&) {
      continue;  // There is nobody to tell, and the block must still be freed.
    }
  }
  device->release(address);
}

DeviceOutput::~DeviceOutput() {
  const std::shared_ptr<BlockPool> pool = pool_.lock();
  if (pool && address() != nullptr) pool->give_back(block_);
}

void DeviceOutput::share_with(void* stream) {
  DeviceBlock::Reader reader{stream, std::nullopt};
  try {
    reader.id = device().check_stream(stream);
  } catch (const Failure& failure) {
    if (failure.status() == STEPDOWN_DEVICE_LOST) throw;
  }
  const std::lock_guard lock(mutex_);
  std::vector<DeviceBlock::Reader>& readers = block_.front().readers;
  if (std::ranges::count(readers, reader) == 0) readers.push_back(reader);
}

std::shared_ptr<DeviceOutput> BlockPool::take(const std::shared_ptr<const Attachment>& device,
                                              std::uint64_t bytes, std::uint64_t stream_id) {
  const std::uint64_t size = block_size_for(bytes);
  Blocks block = reuse(*device, size, stream_id);
  try {
    if (block.empty()) block.emplace_back(device, size);
  } catch (const Failure& failure) {
    if (failure.status() != STEPDOWN_OUT_OF_MEMORY) throw;
    clear();
    block.emplace_back(device, size);
  }
  return std::make_shared<DeviceOutput>(std::move(block), weak_from_this());
}

BlockPool::Blocks BlockPool::reuse(const Attachment& device, std::uint64_t bytes,
                                   std::uint64_t stream_id) {
  // Best is one that needs no wait. Among those the lowest, so that the addresses of a call's
  // outputs repeat, in whatever order the caller lets them go.
  const auto rank = [&](const DeviceBlock& block) {
    const bool is_unfit = block.device.get() != &device || block.bytes != bytes;
    return std::tuple(is_unfit, has_other_readers(block, stream_id),
                      reinterpret_cast<std::uintptr_t>(block.address));
  };
  Blocks found;
  std::unique_lock lock(mutex_);
  const auto best = std::ranges::min_element(idle_, {}, rank);
  if (best == idle_.end() || std::get<0>(rank(*best))) return found;
  found.splice(found.end(), idle_, best);
  lock.unlock();

  try {
    wait_for_other_readers(found.front(), stream_id);
  } catch (const Failure&) {
    give_back(found);  // The caller then allocates, which needs no wait.
  }
  return found;
}

void BlockPool::give_back(Blocks& block) {
  const std::lock_guard lock(mutex_);
  block.front().idle_since = calls_;
  idle_.splice(idle_.begin(), block);
}

void BlockPool::note_call() {
  Blocks freed;  // Declared first, and so destroyed without the lock.
  const std::lock_guard lock(mutex_);
  ++calls_;
  std::uint64_t kept_bytes = 0;
  auto first_freed = idle_.begin();
  for (; first_freed != idle_.end(); ++first_freed) {
    kept_bytes += first_freed->bytes;
    if (kept_bytes > max_idle_bytes_ || calls_ - first_freed->idle_since > kMaxIdleCalls) break;
  }
  freed.splice(freed.end(), idle_, first_freed, idle_.end());
}

void BlockPool::clear() {
  Blocks freed;
  const std::lock_guard lock(mutex_);
  freed.swap(idle_);
}

}  // namespace stepdown::core
