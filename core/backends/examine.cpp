#include "core/backends/examine.hpp"

#include <algorithm>
#include <set>

#include "core/backends/self_test.hpp"
#include "core/os/library.hpp"
#include "core/os/process.hpp"

namespace stepdown::core {
namespace {

std::string text(const char* string) { return string != nullptr ? string : ""; }

class Examiner {
 public:
  Examiner(const ProbeRequest& request, const Observer& observer)
      : request_(request), observer_(observer) {}

  // Whatever has been loaded so far is something that the verdict depends on.
  void step(std::string doing, std::optional<Verdict> result = {}) {
    Progress progress{.step = std::move(doing), .result = std::move(result)};
    for (const std::string& library : os::loaded_libraries()) {
      if (seen_.insert(library).second)
        progress.consulted.push_back(observe(STEPDOWN_SOURCE_PATH, library, "loaded"));
    }
    observer_(progress);
  }

  const stepdown_plugin& load() {
    step("loading the plugin");
    if (!request_.plugin.empty()) adopt_the_hosts_libraries();
    return load_plugin(os::path_from_utf8(request_.plugin));
  }

  Verdict list() {
    try {
      const stepdown_plugin& table = load();
      verdict_.options.emplace(table.options, table.options + table.option_count);
      step("listing devices");
      const FlatSettings settings(request_.settings);
      const std::vector<const char*> loaded = c_strings(request_.loaded);
      const stepdown_probe probe{sizeof(stepdown_probe), this,      settings.get(), loaded.size(),
                                 loaded.data(),          on_device, on_consulted,   on_step};
      call_plugin(table.list_devices, &probe);
    } catch (const Error& error) {
      verdict_.reason = error.reason();
      verdict_.devices.clear();
    }
    return verdict_;
  }

 private:
  [[nodiscard]] Consulted observe(stepdown_source source, std::string name,
                                  std::string note) const {
    Consulted consulted{source, std::move(name), std::move(note)};
    consulted.state = consulted.current_state(request_.loaded);
    return consulted;
  }

  // In the host the plugin will bind to the copies that are there already, so test those.
  void adopt_the_hosts_libraries() const {
    try {
      for (const std::string& name : os::needed_libraries(os::path_from_utf8(request_.plugin))) {
        const auto has_the_name = [&](const std::string& path) {
          return os::is_named(os::path_from_utf8(path), name);
        };
        observer_({.consulted = {observe(STEPDOWN_SOURCE_LOADED, name, "")}});
        const auto hosts =
            std::find_if(request_.loaded.begin(), request_.loaded.end(), has_the_name);
        if (hosts != request_.loaded.end() &&
            std::none_of(seen_.begin(), seen_.end(), has_the_name)) {
          os::load_symbol(os::path_from_utf8(*hosts), "");
        }
      }
    } catch (const os::LoadError&) {
      return;  // If it matters, loading the plugin fails too, and explains.
    }
  }

  static void on_device(void* self, const stepdown_device_info* from) noexcept {
    plugin::DeviceInfo info{text(from->kind),   text(from->name),   text(from->facts),
                            text(from->domain), from->memory_bytes, from->precision};
    info.token = text(from->token);
    info.overhead_bytes = from->overhead_bytes;
    info.machine_count = from->machine_count;
    for (const stepdown_library* each : std::span(from->libraries, from->library_count)) {
      info.libraries.push_back({text(each->name), text(each->version), text(each->path)});
    }
    if (from->reason != nullptr) info.reason = completed(Reason::from_c(*from->reason));
    static_cast<Examiner*>(self)->verdict_.devices.push_back(std::move(info));
  }

  static void on_consulted(void* context, stepdown_source source, const char* name,
                           const char* note) noexcept {
    const auto& self = *static_cast<Examiner*>(context);
    self.observer_({.consulted = {self.observe(source, text(name), text(note))}});
  }

  static void on_step(void* self, const char* doing) noexcept {
    static_cast<Examiner*>(self)->step(text(doing));
  }

  const ProbeRequest& request_;
  const Observer& observer_;
  std::set<std::string> seen_;
  Verdict verdict_;
};

// Adds what a task consulted and printed to `whole`, and returns the task's own result.
Verdict absorb(const TaskRecord& record, Verdict& whole) {
  Verdict result;
  for (const Progress& progress : record.progress) {
    for (const Consulted& each : progress.consulted) whole.add(each);
    if (progress.result) result = *progress.result;
  }
  whole.output += record.output;
  return record.mishap ? Verdict{.reason = record.mishap} : result;
}

}  // namespace

void Task::perform(const Observer& observer) const {
  Examiner examiner(request, observer);
  if (!device) return examiner.step("exiting", examiner.list());
  Verdict result;
  try {
    const stepdown_plugin& table = examiner.load();
    examiner.step("opening the device");
    const Device opened(table, "", *device, request.settings);
    result.reason = self_test(opened, [&](const std::string& doing) { examiner.step(doing); });
    examiner.step("closing the device");
  } catch (const Error& error) {
    result.reason = error.reason();
  }
  examiner.step("exiting", std::move(result));
}

Verdict examine(const ProbeRequest& request,
                const std::function<std::vector<TaskRecord>(const std::vector<Task>&)>& perform) {
  const os::Clock::time_point start = os::Clock::now();
  Verdict verdict;
  Verdict listed = absorb(perform({Task{request}}).front(), verdict);
  verdict.reason = std::move(listed.reason);
  verdict.devices = std::move(listed.devices);
  verdict.options = std::move(listed.options);

  // A task each, so that one bad device can't condemn its neighbours.
  std::vector<Task> tests;
  std::vector<plugin::DeviceInfo*> tested;
  for (plugin::DeviceInfo& device : verdict.devices) {
    if (device.reason) continue;
    tested.push_back(&device);
    tests.push_back({request, device});
  }
  const std::vector<TaskRecord> records = perform(tests);
  for (std::size_t i = 0; i < records.size(); ++i)
    tested[i]->reason = absorb(records[i], verdict).reason;
  verdict.seconds = std::chrono::duration<double>(os::Clock::now() - start).count();
  return verdict;
}

Verdict examine_here(const ProbeRequest& request) {
  return examine(request, [](const std::vector<Task>& tasks) {
    std::vector<TaskRecord> records(tasks.size());
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      tasks[i].perform([&](const Progress& progress) { records[i].progress.push_back(progress); });
    }
    return records;
  });
}

}  // namespace stepdown::core
