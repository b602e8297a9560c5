#include "sdk/python/gil.hpp"

#include <atomic>
#include <thread>

namespace stepdown::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;

// The threads that are in the library and will want the GIL back. One that has called out to Python
// isn't counted meanwhile, since the interpreter's exit may then stop it at any point.
std::atomic<int> calls_under_way = 0;
std::atomic<std::thread::id> exiting_thread;

[[noreturn]] void park() {
  while (true) std::this_thread::sleep_for(1h);
}

void park_if_exiting() {
  if (!must_leave()) return;
  --calls_under_way;
  park();
}

// Python kills a thread by unwinding its stack, which would abort the process at the library's
// edge.
struct ParkIfKilled {
  bool has_returned = false;

  ~ParkIfKilled() {
    if (!has_returned) park();
  }
};

}  // namespace

bool must_leave() {
  return exiting_thread.load() != std::thread::id() &&
         exiting_thread.load() != std::this_thread::get_id();
}

void before_exit() {
  exiting_thread = std::this_thread::get_id();
  const nb::gil_scoped_release released;
  for (int waited = 0; calls_under_way > 0 && waited < 5000; ++waited)
    std::this_thread::sleep_for(1ms);
}

void after_fork() { calls_under_way = 0; }

WithoutGil::WithoutGil() {
  ++calls_under_way;
  state_ = PyEval_SaveThread();
  park_if_exiting();
}

WithoutGil::~WithoutGil() {
  park_if_exiting();
  PyEval_RestoreThread(state_);
  --calls_under_way;
}

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  --calls_under_way;
  ParkIfKilled guard;
  PyObject* result = PyObject_CallObject(function.ptr(), arguments.ptr());
  guard.has_returned = true;
  if (must_leave()) {
    PyEval_SaveThread();
    park();
  }
  ++calls_under_way;
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace stepdown::python
