// Leaving Python for a call into the library, and calling Python from there.
//
// At exit, Python kills a daemon thread that asks for the GIL, and the libraries that it is running
// in are torn down. So runs are cancelled first, and their threads never come back.
#pragma once

#include <nanobind/nanobind.h>

namespace stepdown::python {

// Whether another thread has begun Python's exit.
bool must_leave();

// For Python's `atexit`, and for a forked child.
void before_exit();
void after_fork();

class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

// For a callback that has taken the GIL within a WithoutGil. The function may take any time: the
// exit doesn't wait for it. Throws nanobind::python_error.
nanobind::object call_python(nanobind::handle function, const nanobind::tuple& arguments);

}  // namespace stepdown::python
