// All of a GPU plugin but its convolutions.
#pragma once

#include "plugins/cuda/compiler/builder.hpp"
#include "plugins/cuda/runtime/exchange.hpp"
#include "plugins/gpu/families.hpp"

namespace stepdown::cuda {

using gpu::Family;
using gpu::family_of;

class Device : public plugin::DeviceWithMemory {
 public:
  static constexpr std::array kOptions = DeviceOptions::kNames;
  static constexpr const stepdown_exchange& kExchange = kCudaExchange;

  Device(const Token& token, const plugin::Settings& settings);

  [[nodiscard]] std::optional<Reason> refusal(const Node& node) const override;
  std::unique_ptr<plugin::Program> compile(plugin::Subgraph subgraph) final;

  void* allocate(std::uint64_t bytes) final { return gpu_->allocate(bytes); }
  void release(void* handle) noexcept final { gpu_->release(static_cast<Address>(handle)); }
  void* create_queue() final { return gpu_->create_queue().release(); }
  void destroy_queue(void* queue) noexcept final {
    gpu_->destroy_queue(static_cast<Queue*>(queue));
  }
  void wait(void* queue) final { gpu_->wait(*static_cast<Queue*>(queue)); }
  void wait_for_stream(void* queue, void* stream) final {
    gpu_->wait_for_stream(*static_cast<Queue*>(queue), stream);
  }
  void copy(void* queue, stepdown_direction direction, plugin::Buffer to, plugin::Buffer from,
            std::uint64_t bytes) final;
  std::optional<std::uint64_t> device_memory_in_use() final { return gpu_->memory_in_use(); }

 protected:
  // A convolution, transposed or not, with its whole tail. Throws `op.unsupported` if it can't.
  virtual View convolve(Builder& builder, const Node& node, Tail tail) = 0;

  [[nodiscard]] const Gpu& gpu() const { return *gpu_; }
  // Asked for, and the GPU has it.
  [[nodiscard]] bool tf32() const { return tf32_; }

 private:
  class Lowering;

  [[nodiscard]] std::optional<Reason> refuse_type(Family family, Type type) const;
  // See gpu::Lowering.
  View lower_head(Builder& builder, const gpu::Group& group, Tail& tail);

  DeviceOptions options_;
  std::shared_ptr<const Gpu> gpu_;
  std::uint64_t share_;
  bool tf32_;
  bool fuses_attention_;
  bool holds_small_copies_;
  ReplayPolicy replay_policy_;
  Blas blas_;
  std::unique_ptr<BlasLt> blas_lt_;  // Null if its tier is off.
  gpu::Weights weights_;
  WeightMemory weight_memory_;
};

}  // namespace stepdown::cuda
