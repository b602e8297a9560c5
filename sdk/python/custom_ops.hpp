// Custom ops whose functions are Python's. stepdown/_custom_ops.py has the other side.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include <stepdown/stepdown.hpp>

namespace stepdown::python {

// Borrows the `Adapter`, which must outlive every run. A reference from here would be hidden from
// the garbage collector, so a session whose kernel is a method of its owner would never be freed.
void add_python_op(Options& options, std::string domain, std::string name,
                   nanobind::handle adapter);

// While it lives, it gets the exception of a custom op that fails in this thread's run. It needs
// the GIL when it ends.
class CustomOpFailure {
 public:
  CustomOpFailure();
  CustomOpFailure(const CustomOpFailure&) = delete;
  CustomOpFailure& operator=(const CustomOpFailure&) = delete;
  ~CustomOpFailure();

  std::optional<nanobind::python_error> exception;

 private:
  CustomOpFailure* outer_;  // A kernel may run a session itself.
};

}  // namespace stepdown::python
