// Runs the threads of a block as fibers. Each warp runs as far as it can before the next one
// starts, and blocks take their warps in alternate orders, so that a missing barrier shows.

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "tests/gpusim/description.hpp"
#include "tests/gpusim/driver/fiber.hpp"
#include "tests/gpusim/driver/kernels.hpp"
#include "tests/gpusim/driver/state.hpp"
#include "tests/gpusim/driver/traffic.hpp"

namespace gpusim {
namespace {

constexpr unsigned kWarp = 32;

struct Thread {
  enum State { kNew, kReady, kAtBarrier, kAtShuffle, kDone } state = kNew;
  Fiber* fiber = nullptr;
  std::uint64_t offered = 0;
  std::uint64_t received = 0;
  unsigned source = 0;
};

class Block {
 public:
  void run(const CUfunc_st& kernel, unsigned threads, const void* parameters) {
    kernel_ = &kernel;
    parameters_ = parameters;
    if (threads % kWarp != 0) violation("only whole warps are simulated");
    const std::span all = std::span(threads_).first(threads);
    for (Thread& thread : all) thread.state = Thread::kNew;
    do {
      for (unsigned i = 0; i < threads; i += kWarp) {
        run_warp(block_index.x % 2 == 0 ? threads - kWarp - i : i);
      }
    } while (release(all, Thread::kAtBarrier));
  }

  Thread& wait(Thread::State state) {
    Thread& self = threads_[thread_index.x];
    self.state = state;
    current_->suspend();
    return self;
  }

  Thread& running() { return threads_[thread_index.x]; }

 private:
  // Lets the threads go on if all of them wait there.
  bool release(std::span<Thread> group, Thread::State state) const {
    const auto waiting = std::count_if(group.begin(), group.end(),
                                       [&](const Thread& each) { return each.state == state; });
    if (waiting == 0) return false;
    if (waiting != std::ssize(group)) {
      violation(std::string(kernel_->name) + " waits for a thread that never comes");
    }
    for (Thread& each : group) {
      each.state = Thread::kReady;
      if (state == Thread::kAtShuffle) each.received = group[each.source].offered;
    }
    return true;
  }

  void run_warp(unsigned first) {
    const std::span warp = std::span(threads_).subspan(first, kWarp);
    do {
      for (thread_index.x = first; thread_index.x < first + kWarp; ++thread_index.x) {
        Fiber* fiber = running().state == Thread::kNew ? idle_fiber() : running().fiber;
        (current_ = fiber)->resume();
        (running().state == Thread::kDone ? idle_.emplace_back() : running().fiber) = fiber;
      }
    } while (release(warp, Thread::kAtShuffle));
  }

  // A fiber runs one thread after another, so a kernel that never waits switches once per warp.
  Fiber* idle_fiber() {
    if (!idle_.empty()) {
      Fiber* fiber = idle_.back();
      idle_.pop_back();
      return fiber;
    }
    return new Fiber([this] {
      while (true) {
        kernel_->run(parameters_);
        const unsigned next = thread_index.x + 1;
        if (next % kWarp != 0 && threads_[next].state == Thread::kNew) {
          threads_[thread_index.x++].state = Thread::kDone;
        } else {
          wait(Thread::kDone);
        }
      }
    });
  }

  const CUfunc_st* kernel_ = nullptr;
  const void* parameters_ = nullptr;
  std::array<Thread, 1024> threads_;
  std::vector<Fiber*> idle_;
  Fiber* current_ = nullptr;
};

Block& block() {
  static auto* const only = new Block();
  return *only;
}

}  // namespace

void run_grid(const CUfunc_st& kernel, unsigned blocks, unsigned threads, const void* parameters) {
  grid_size.x = blocks;
  ++state().counters["kernels run"];
  measure_traffic([&] {
    // Last to first: a kernel may count on no order.
    for (block_index.x = blocks; block_index.x-- > 0;) block().run(kernel, threads, parameters);
  });
}

void wait_for_block() { block().wait(Thread::kAtBarrier); }

std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t offered, unsigned source) {
  if (mask != 0xffffffff) violation("only shuffles of a whole warp are simulated");
  block().running().offered = offered;
  block().running().source = source;
  return block().wait(Thread::kAtShuffle).received;
}

}  // namespace gpusim
