#include "core/backends/probe.hpp"

#include <algorithm>

#include "core/backends/abi.hpp"

namespace stepdown::core {
namespace {

std::string text(const char* string) { return string != nullptr ? string : ""; }

void add_device(void* context, const stepdown_device_info* from) noexcept {
  plugin::DeviceInfo info{text(from->kind),   text(from->name),   text(from->facts),
                          text(from->domain), from->memory_bytes, from->precision};
  info.token = text(from->token);
  for (const stepdown_library* each : std::span(from->libraries, from->library_count)) {
    info.libraries.push_back({text(each->name), text(each->version), text(each->path)});
  }
  if (from->reason != nullptr) info.reason = completed(Reason::from_c(*from->reason));
  static_cast<Verdict*>(context)->devices.push_back(std::move(info));
}

void consulted(void* context, stepdown_source source, const char* name, const char* note) noexcept {
  static_cast<Verdict*>(context)->consulted.push_back({source, text(name), text(note)});
}

}  // namespace

plugin::Settings settings_for(const std::string& backend, const Options& options) {
  plugin::Settings settings{.threads = options.threads};
  if (options.backend_options.contains(backend)) {
    settings.options = options.backend_options.at(backend);
  }
  for (const os::Path& folder : options.library_path) {
    settings.library_folders.push_back(os::utf8(folder));
  }
  return settings;
}

Verdict probe(const PluginEntry& entry, const Options& options) {
  if (entry.reason) return {.reason = entry.reason};
  const plugin::Settings settings = settings_for(entry.name, options);
  Verdict verdict;
  try {
    const stepdown_plugin& table = load_plugin(entry.file);
    verdict.options.emplace(table.options, table.options + table.option_count);
    const FlatSettings flat(settings);
    const stepdown_probe probe{
        sizeof(stepdown_probe),   &verdict, flat.get(), 0, nullptr, add_device, consulted,
        [](void*, const char*) {}};
    call_plugin(table.list_devices, &probe);
  } catch (const Error& error) {
    verdict.reason = error.reason();
    verdict.devices.clear();
  }
  for (const auto& [name, value] : settings.options) {
    if (verdict.options &&
        std::count(verdict.options->begin(), verdict.options->end(), name) == 0) {
      fail_unknown_name(entry.name + " option", name, *verdict.options);
    }
  }
  return verdict;
}

}  // namespace stepdown::core
