// The device memory that weights lie in. An allocation each would lose up to 2 MiB a weight to
// rounding, so a program's weights take one piece of a block. Each block has room to spare for the
// few constants that later shapes bring, such as masks and positions, so those allocate nothing.
#pragma once

#include "plugins/cuda/runtime/gpu.hpp"

namespace stepdown::cuda {

// For one thread at a time, as `compile` and `prepare` are. A piece may be let go on any thread.
class WeightMemory {
 public:
  // Borrows the GPU, which must outlive all pieces too.
  explicit WeightMemory(const Gpu& gpu) : gpu_(gpu) {}

  // About what `take` would add to the memory in use.
  static std::uint64_t cost_of(std::uint64_t bytes);

  // `bytes` is a multiple of the alignment that pieces need. A block goes with its last piece.
  std::shared_ptr<std::byte> take(std::uint64_t bytes);

  void upload_and_wait(Address to, std::span<const std::byte> from);

 private:
  struct Piece {
    std::uint64_t offset;
    std::uint64_t bytes;
    std::weak_ptr<std::byte> holder;
  };

  struct Block {
    std::weak_ptr<std::byte> start;
    std::uint64_t bytes;
    std::vector<Piece> pieces{};  // By offset.

    // From the first gap that is large enough, or null.
    std::shared_ptr<std::byte> take(std::uint64_t wanted);
  };

  const Gpu& gpu_;
  std::vector<Block> blocks_;
  Gpu::OwnedQueue queue_;  // For uploads. Null until the first.
};

}  // namespace stepdown::cuda
