// A function with a stack of its own, which runs only while it is resumed. Never destroyed.
#pragma once

#include <functional>

namespace gpusim {

class Fiber {
 public:
  explicit Fiber(std::function<void()> endless);

  void resume();   // Returns once it suspends.
  void suspend();  // From inside.

 private:
  struct Context;
  Context* context_;
};

}  // namespace gpusim
