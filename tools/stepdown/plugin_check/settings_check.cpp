// The device, opened with each of the settings that a session may give it.

#include <fmt/format.h>

#include <filesystem>
#include <random>

#include "tools/stepdown/plugin_check/harness.hpp"
#include "tools/stepdown/plugin_check/sample_builder.hpp"

namespace stepdown::tools::check {
namespace {

// A path that doesn't exist yet, and won't afterwards.
class TemporaryCache {
 public:
  TemporaryCache()
      : path_(std::filesystem::temp_directory_path() /
              fmt::format("stepdown-check-{:x}", std::random_device()())) {}
  TemporaryCache(const TemporaryCache&) = delete;
  TemporaryCache& operator=(const TemporaryCache&) = delete;
  ~TemporaryCache() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] std::string path() const { return core::os::utf8(path_); }

  // As a full disk leaves them, or another process that is still writing.
  void cut_files_short() const {
    if (!std::filesystem::exists(path_)) return;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
      if (entry.is_regular_file())
        std::filesystem::resize_file(entry.path(), entry.file_size() / 2);
    }
  }

 private:
  core::os::Path path_;
};

// The common layers, and one op that the plugin surely takes.
void try_with(const Subject& subject, const plugin::Settings& settings, const std::string& context,
              std::span<const Claim> claims) {
  subject.cases.describe("`open`, " + context);
  Harness harness(subject, settings);
  harness.set_context(context);
  for (const Layer& layer : common_layers()) harness.try_sample(layer.sample(33));
  if (!claims.empty()) harness.try_sample(claims.front().sample());
}

void try_cache_folder(const Subject& subject, std::span<const Claim> claims) {
  const TemporaryCache cache;
  plugin::Settings settings = subject.settings;
  settings.cache_folder = cache.path();
  try_with(subject, settings, "with a `cache_folder` that doesn't exist yet", claims);
  try_with(subject, settings, "with the `cache_folder` that it has filled", claims);
  cache.cut_files_short();
  try_with(subject, settings, "with the files of its `cache_folder` cut short", claims);
}

}  // namespace

std::string check_settings(const Subject& subject) {
  const std::vector<Claim> claims = Harness(subject).claims();
  const auto try_change = [&](const std::string& context, void (*change)(plugin::Settings&)) {
    plugin::Settings settings = subject.settings;
    change(settings);
    subject.cases.next([&] { try_with(subject, settings, context, claims); });
  };
  try_change("with 1 thread", [](plugin::Settings& settings) { settings.threads = 1; });
  try_change("with 7 threads", [](plugin::Settings& settings) { settings.threads = 7; });
  try_change("with a share of 64 MiB",
             [](plugin::Settings& settings) { settings.memory_bytes = 64 << 20; });
  subject.cases.next([&] { try_cache_folder(subject, claims); });
  std::string covered = "threads, a share of memory, the cache folder";
  if (!subject.settings.tiers.empty()) {
    try_change("without its tiers", [](plugin::Settings& settings) { settings.tiers.clear(); });
    covered += ", no tiers";
  }
  if (!subject.device.fast_format.empty()) {
    try_change("with fast precision",
               [](plugin::Settings& settings) { settings.precision = STEPDOWN_PRECISION_FAST; });
    covered += ", fast precision";
  }
  return covered;
}

}  // namespace stepdown::tools::check
