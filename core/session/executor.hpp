// Running a plan.
#pragma once

#include "core/plan/plan.hpp"
#include "core/session/control.hpp"

namespace stepdown::core {

// The memory and queues of one run at a time. It grows to fit the plans that it runs, so that a
// steady run allocates nothing on any device.
class Executor {
 public:
  // Throws Failure. Whatever happens, no work is left in any queue.
  void run(const Plan& plan, std::span<const Feed> inputs, std::span<const Tensor> outputs,
           const Control& control);

  // The device that was at work when `run` threw, if any.
  [[nodiscard]] const Device* culprit() const { return working_; }

 private:
  struct Domain {
    std::shared_ptr<const Device> device;  // Null for the host.
    Handle queue;
    Handle memory;
    std::uint64_t capacity = 0;
  };

  Domain& provide(const Arena& arena);
  static std::int32_t should_stop(void* self);
  void perform(const Plan& plan, const Step& step);
  void enter(Domain* domain);
  [[nodiscard]] Buffer buffer(const Location& location) const;

  std::map<std::string, Domain> domains_;

  // Of the run under way.
  const Control* control_ = nullptr;
  std::vector<Domain*> arenas_;
  std::span<const Feed> inputs_;
  std::span<const Tensor> outputs_;
  std::vector<Buffer> buffers_;
  Domain* active_ = nullptr;
  const Device* working_ = nullptr;
};

}  // namespace stepdown::core
