#include <unistd.h>

#include <algorithm>

#include "core/os/environment.hpp"
#include "core/os/library.hpp"
#include "core/os/machine.hpp"
#include "core/os/storage.hpp"
#include "tools/stepdown/plugin_check/sanitizer.hpp"

namespace stepdown::tools::check {
namespace {

bool names_sanitizer(const std::string& text) {
  return text.find("libasan.so") != std::string::npos ||
         text.find("libclang_rt.asan") != std::string::npos;
}

// The user's own come last, and so win.
void prepend_to_variable(const std::string& name, const std::string& value) {
  const std::optional<std::string> old = core::os::variable(name);
  core::os::set_variable(name, old ? value + ":" + *old : value);
}

}  // namespace

void restart_with_sanitizer_of(const core::os::Path& plugin) try {
  const std::vector<std::string> needed = core::os::needed_libraries(plugin);
  const auto library = std::ranges::find_if(needed, names_sanitizer);
  const bool was_tried = names_sanitizer(core::os::variable("LD_PRELOAD").value_or(""));
  if (library == needed.end() || was_tried) return;
  if (std::ranges::any_of(core::os::loaded_libraries(), names_sanitizer)) return;

  prepend_to_variable("LD_PRELOAD", *library);
  // One check asks for too much memory. NVIDIA's driver needs the addresses of the gap. And the
  // search for leaks can crash on the thread-local storage of a library that was loaded late.
  prepend_to_variable("ASAN_OPTIONS",
                      "allocator_may_return_null=1:protect_shadow_gap=0:intercept_tls_get_addr=0");
  std::string words = core::os::read_text("/proc/self/cmdline").value_or("");
  std::vector<char*> arguments;
  for (std::size_t at = 0; at < words.size(); at = words.find('\0', at) + 1)
    arguments.push_back(&words[at]);
  arguments.push_back(nullptr);
  ::execv(core::os::own_program().c_str(), arguments.data());
} catch (const core::os::LoadError&) {
  return;  // The probe says what is wrong with the file.
}

}  // namespace stepdown::tools::check
