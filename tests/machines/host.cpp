// Preloaded into a command, this does what a host may have done before it calls Stepdown.
// HOST_DOES is "context", "fork", or a library to load.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

namespace {

template <class... Arguments>
void call(void* library, const char* name, Arguments... arguments) {
  if (reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name))(arguments...) != 0)
    std::abort();
}

[[gnu::constructor]] void act() {
  const std::string what = std::getenv("HOST_DOES");
  if (program_invocation_short_name == std::string("stepdown-worker")) return;
  const bool starts_cuda = what == "context" || what == "fork";
  void* library = ::dlopen(starts_cuda ? std::getenv("HOST_DRIVER") : what.c_str(), RTLD_NOW);
  if (library == nullptr) std::abort();
  if (!starts_cuda) return;
  call(library, "cuInit", 0U);
  void* context = nullptr;
  call(library, "cuDevicePrimaryCtxRetain", &context, 0);
  if (int status = 0; what == "fork" && ::fork() != 0) {
    ::wait(&status);
    ::_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 99);
  }
}

}  // namespace
