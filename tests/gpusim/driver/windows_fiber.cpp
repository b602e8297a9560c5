#include <windows.h>

#include "tests/gpusim/driver/fiber.hpp"

namespace gpusim {

struct Fiber::Context {
  std::function<void()> body;
  void* inside = nullptr;
  void* outside = nullptr;
};

Fiber::Fiber(std::function<void()> endless) : context_(new Context{std::move(endless)}) {
  context_->inside = ::CreateFiberEx(
      64 << 10, 256 << 10, 0, [](void* self) { static_cast<Context*>(self)->body(); }, context_);
}

void Fiber::resume() {
  context_->outside = ::ConvertThreadToFiber(nullptr);
  ::SwitchToFiber(context_->inside);
  ::ConvertFiberToThread();
}

void Fiber::suspend() { ::SwitchToFiber(context_->outside); }

}  // namespace gpusim
