#include "sdk/onnxruntime/env.hpp"

#include <mutex>
#include <vector>

#include "sdk/onnxruntime/allocators.hpp"
#include "sdk/onnxruntime/memory_info.hpp"
#include "sdk/onnxruntime/table.hpp"

// All of it is under env_mutex.
struct OrtEnv {
  stepdown::ort::EnvSettings settings{};
  std::size_t references = 0;
  std::vector<OrtAllocator*> registered_allocators{};  // The host's.
};

struct OrtThreadingOptions {
  int threads = 0;
};

namespace stepdown::ort {
namespace {

// Neither has a destructor, since hosts release their environment from static destructors.
std::mutex env_mutex;
OrtEnv* process_env = nullptr;

OrtEnv* acquire_env(OrtLoggingFunction function, void* parameter, int severity, const char* id,
                    const OrtThreadingOptions* threading) {
  EnvSettings settings;
  settings.logger = {function, parameter, severity_from(severity), id != nullptr ? id : ""};
  if (threading != nullptr) settings.threads = threading->threads;

  const std::lock_guard lock(env_mutex);
  if (process_env == nullptr) process_env = new OrtEnv{std::move(settings)};
  ++process_env->references;
  return process_env;
}

void release_env(OrtEnv* env) {
  if (env == nullptr) return;
  const std::lock_guard lock(env_mutex);
  if (--env->references > 0) return;
  delete env;
  process_env = nullptr;
}

// Null if there is none. Under env_mutex.
OrtAllocator* registered_allocator(const OrtEnv& env, const OrtMemoryInfo& info) {
  for (OrtAllocator* allocator : env.registered_allocators) {
    if (memory_info_of(*allocator).is_same_memory(info)) return allocator;
  }
  return nullptr;
}

void add_env_creation(OrtApi& api) {
  implement(api.CreateEnv, [](OrtLoggingLevel severity, const char* id, OrtEnv*& out) {
    out = acquire_env(nullptr, nullptr, severity, id, nullptr);
  });
  implement(
      api.CreateEnvWithCustomLogger,
      [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel severity, const char* id,
         OrtEnv*& out) { out = acquire_env(function, parameter, severity, id, nullptr); });
  implement(api.CreateEnvWithGlobalThreadPools,
            [](OrtLoggingLevel severity, const char* id, const OrtThreadingOptions* threading,
               OrtEnv*& out) { out = acquire_env(nullptr, nullptr, severity, id, threading); });
  implement(api.CreateEnvWithCustomLoggerAndGlobalThreadPools,
            [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel severity,
               const char* id, const OrtThreadingOptions* threading,
               OrtEnv*& out) { out = acquire_env(function, parameter, severity, id, threading); });
  implement(api.CreateEnvWithOptions, [](const OrtEnvCreationOptions& options, OrtEnv*& out) {
    out = acquire_env(options.custom_logging_function, options.custom_logging_param,
                      options.logging_severity_level, options.log_id, options.threading_options);
  });
  api.ReleaseEnv = release_env;

  implement(api.UpdateEnvWithCustomLogLevel, [](OrtEnv& env, OrtLoggingLevel severity) {
    const std::lock_guard lock(env_mutex);
    env.settings.logger.least_severity = severity_from(severity);
  });
  // Stepdown has no telemetry.
  do_nothing(api.EnableTelemetryEvents);
  do_nothing(api.DisableTelemetryEvents);
  do_nothing(api.SetLanguageProjection);
}

void add_threading_options(OrtApi& api) {
  implement(api.CreateThreadingOptions,
            [](OrtThreadingOptions*& out) { out = new OrtThreadingOptions(); });
  release_with_delete(api.ReleaseThreadingOptions);
  implement(api.SetGlobalIntraOpNumThreads,
            [](OrtThreadingOptions& options, int threads) { options.threads = threads; });

  // These tune ONNX Runtime's thread pools.
  do_nothing(api.SetGlobalInterOpNumThreads);
  do_nothing(api.SetGlobalSpinControl);
  do_nothing(api.SetGlobalDenormalAsZero);
  do_nothing(api.SetGlobalIntraOpThreadAffinity);
  do_nothing(api.SetGlobalCustomCreateThreadFn);
  do_nothing(api.SetGlobalCustomThreadCreationOptions);
  do_nothing(api.SetGlobalCustomJoinThreadFn);
}

// The host can get these back, but sessions plan their own memory and don't use them.
void add_shared_allocators(OrtApi& api) {
  implement(api.RegisterAllocator, [](OrtEnv& env, OrtAllocator& allocator) {
    const std::lock_guard lock(env_mutex);
    OrtAllocator* replaced = registered_allocator(env, memory_info_of(allocator));
    std::erase(env.registered_allocators, replaced);
    env.registered_allocators.push_back(&allocator);
  });
  implement(api.UnregisterAllocator, [](OrtEnv& env, const OrtMemoryInfo& info) {
    const std::lock_guard lock(env_mutex);
    std::erase(env.registered_allocators, registered_allocator(env, info));
  });
  implement(api.GetSharedAllocator, [](OrtEnv& env, const OrtMemoryInfo& info, OrtAllocator*& out) {
    const std::lock_guard lock(env_mutex);
    out = registered_allocator(env, info);
    if (out == nullptr && info.is_same_memory(cpu_memory())) out = &default_allocator();
  });
  do_nothing(api.CreateAndRegisterAllocator);
  do_nothing(api.CreateAndRegisterAllocatorV2);
}

}  // namespace

EnvSettings settings_of(const OrtEnv& env) {
  const std::lock_guard lock(env_mutex);
  return env.settings;
}

void add_env(OrtApi& api) {
  add_env_creation(api);
  add_threading_options(api);
  add_shared_allocators(api);
}

}  // namespace stepdown::ort
