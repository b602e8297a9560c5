#include "plugins/cuda/compiler/weight_memory.hpp"

namespace stepdown::cuda {
namespace {

constexpr std::uint64_t kSpareBytes = std::uint64_t{512} << 10;

}  // namespace

// Many small programs share one block, so its spare room isn't counted for each.
std::uint64_t WeightMemory::cost_of(std::uint64_t bytes) {
  return allocation_footprint(bytes > kSpareBytes ? bytes + kSpareBytes : bytes);
}

std::shared_ptr<std::byte> WeightMemory::Block::take(std::uint64_t wanted) {
  const std::shared_ptr<std::byte> whole = start.lock();
  if (!whole) return nullptr;
  std::erase_if(pieces, [](const Piece& piece) { return piece.holder.expired(); });
  std::uint64_t offset = 0;
  auto next = pieces.begin();
  for (; next != pieces.end() && next->offset - offset < wanted; ++next)
    offset = next->offset + next->bytes;
  if (bytes - offset < wanted) return nullptr;

  // It has a count of its own, and holds the block.
  std::shared_ptr<std::byte> piece(std::make_shared<std::shared_ptr<std::byte>>(whole),
                                   whole.get() + offset);
  pieces.insert(next, {offset, wanted, piece});
  return piece;
}

std::shared_ptr<std::byte> WeightMemory::take(std::uint64_t bytes) {
  std::erase_if(blocks_, [](const Block& block) { return block.start.expired(); });
  for (Block& block : blocks_) {
    if (std::shared_ptr<std::byte> piece = block.take(bytes)) return piece;
  }
  const std::uint64_t block_bytes = allocation_footprint(bytes + kSpareBytes);
  const std::shared_ptr<std::byte> start(gpu_.allocate(block_bytes),
                                         [&gpu = gpu_](Address made) { gpu.release(made); });
  blocks_.push_back({start, block_bytes});
  return blocks_.back().take(bytes);
}

// A queue that has failed is not used again.
void WeightMemory::upload_and_wait(Address to, std::span<const std::byte> from) {
  Gpu::OwnedQueue queue = queue_ ? std::move(queue_) : gpu_.create_queue();
  gpu_.upload_and_wait(*queue, to, from);
  queue_ = std::move(queue);
}

}  // namespace stepdown::cuda
