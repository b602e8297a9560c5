#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include "tests/gpusim/driver/fiber.hpp"

namespace gpusim {

namespace context = boost::context;

struct Fiber::Context {
  context::fiber inside;
  context::fiber outside;
};

Fiber::Fiber(std::function<void()> endless) : context_(new Context()) {
  context_->inside = {std::allocator_arg, context::protected_fixedsize_stack(256 << 10),
                      [this, body = std::move(endless)](context::fiber&& outside) {
                        context_->outside = std::move(outside);
                        body();
                        return std::move(context_->outside);
                      }};
}

void Fiber::resume() { context_->inside = std::move(context_->inside).resume(); }

void Fiber::suspend() { context_->outside = std::move(context_->outside).resume(); }

}  // namespace gpusim
