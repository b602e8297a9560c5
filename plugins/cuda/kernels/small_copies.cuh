// The device's side of small copies that cross the bus together.
#pragma once

#include "plugins/cuda/kernels/vectors.cuh"

namespace stepdown::cuda {
namespace {

// By all the threads of a block.
template <class Unit>
__device__ __forceinline__ void copy_units(void* to, const void* from, int count) {
  STEPDOWN_ROLLED
  for (int i = static_cast<int>(threadIdx.x); i < count; i += kThreads)
    Vector<Unit, 1>::load(static_cast<const Unit*>(from) + i).store(static_cast<Unit*>(to) + i);
}

// The grid has a block for each piece.
__device__ __forceinline__ void copy_pieces(const SmallCopies& p) {
  constexpr int kWordBytes = sizeof(std::uint32_t);
  const SmallCopies::Piece piece = p.pieces[blockIdx.x];
  void* slot = static_cast<char*>(p.buffer) + piece.offset;
  void* to = p.fills_buffer ? slot : piece.place;
  const void* from = p.fills_buffer ? piece.place : slot;
  const bool is_whole_words = reinterpret_cast<std::uintptr_t>(piece.place) % kWordBytes == 0 &&
                              piece.bytes % kWordBytes == 0;
  if (is_whole_words) {
    copy_units<std::uint32_t>(to, from, piece.bytes / kWordBytes);
  } else {
    copy_units<std::uint8_t>(to, from, piece.bytes);
  }
}

}  // namespace
}  // namespace stepdown::cuda
