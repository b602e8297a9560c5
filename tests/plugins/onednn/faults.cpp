#include "tests/plugins/onednn/faults.hpp"

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl_version.h>

#include <atomic>
#include <string>

namespace {

std::atomic<long> calls_left = 0;
std::atomic<int> fault = 0;
std::atomic<bool> happened = false;

// None of these takes more than six arguments, all integers or pointers.
using Call = int(void*, void*, void*, void*, void*, void*);

Call* real(const char* name) {
  const std::string file = "libdnnl.so." + std::to_string(DNNL_VERSION_MAJOR);
  return reinterpret_cast<Call*>(::dlsym(::dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD), name));
}

bool is_due() { return calls_left > 0 && --calls_left == 0 && (happened = true); }

}  // namespace

bool fail_onednn_call(long nth, int status) {
  calls_left = nth;
  fault = status;
  return happened.exchange(false);
}

#define MAY_FAIL(name)                                                                           \
  extern "C" __attribute__((visibility("default"))) int name(void* a, void* b, void* c, void* d, \
                                                             void* e, void* f) {                 \
    static Call* const next = real(#name);                                                       \
    return is_due() ? fault.load() : next(a, b, c, d, e, f);                                     \
  }

MAY_FAIL(dnnl_engine_create)
MAY_FAIL(dnnl_stream_create)
MAY_FAIL(dnnl_stream_wait)
MAY_FAIL(dnnl_memory_create)
MAY_FAIL(dnnl_post_ops_create)
MAY_FAIL(dnnl_primitive_attr_create)
MAY_FAIL(dnnl_primitive_desc_iterator_create)
MAY_FAIL(dnnl_reorder_primitive_desc_create)
MAY_FAIL(dnnl_primitive_create)
MAY_FAIL(dnnl_primitive_execute)
