#include "tests/plugins/onednn/faults.hpp"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

namespace {

std::atomic<long> calls_left = 0;
std::atomic<int> fault = 0;
std::atomic<bool> happened = false;

// None of these takes more than six arguments, all integers or pointers.
using Call = int(void*, void*, void*, void*, void*, void*);

Call* real(const char* name) {
  const char* file = "";  // Its name differs between distributions.
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* found) {
        if (std::strstr(info->dlpi_name, "/libdnnl.so") != nullptr)
          *static_cast<const char**>(found) = info->dlpi_name;
        return 0;
      },
      static_cast<void*>(&file));
  if (*file == '\0') std::abort();
  return reinterpret_cast<Call*>(::dlsym(::dlopen(file, RTLD_NOW | RTLD_NOLOAD), name));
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
