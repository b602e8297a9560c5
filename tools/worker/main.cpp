// stepdown-worker: tries or runs a plugin where a crash or a hang harms nobody. The library starts
// it.
//
// This process loads no plugin. To probe, it starts one that lists the devices, then one per device
// for the self-test. To isolate, it starts one that serves the host. It then tells the host how
// they ended, which a host that ignores SIGCHLD couldn't learn.

#include <iostream>

#include "core/isolation/server.hpp"
#include "core/probe/crash_reasons.hpp"
#include "core/probe/probe_task.hpp"
#include "core/probe/serialise.hpp"

namespace stepdown::core {
namespace {

struct Job {
  std::optional<Task> task{};
  std::int64_t door = 0;  // To serve, if there is no task.

  auto fields() { return std::tie(task, door); }
};

void perform(const std::string& packed, const os::Send& send) {
  const Job job = serialise::unpack<Job>(packed).value_or(Job());
  if (job.task)
    return job.task->perform([&](const Progress& progress) { send(serialise::encode(progress)); });
  isolation::serve(static_cast<os::Native>(job.door));
  std::_Exit(0);  // Other threads may still be in a plugin.
}

// Only a result followed by a clean exit is a success.
TaskRecord record_of(const os::Outcome& outcome, double timeout) {
  TaskRecord record{.progress = serialise::decode<Progress>(outcome.sent),
                    .output = outcome.output};
  std::string step = "starting";
  bool finished = false;
  for (const Progress& progress : record.progress) {
    if (!progress.step.empty()) step = progress.step;
    finished = finished || progress.result;
  }
  if (!finished || outcome.end != os::Outcome::kExited || outcome.number != 0) {
    record.crash = reason_for_crash(outcome, step, timeout);
  }
  return record;
}

Verdict examine_apart(const ProbeRequest& request) {
  const os::Clock::time_point deadline = os::deadline_in(request.timeout);
  return run_probe(request, [&](const std::vector<Task>& tasks) {
    std::vector<std::string> jobs;
    jobs.reserve(tasks.size());
    for (const Task& task : tasks) jobs.push_back(serialise::pack(Job{task}));
    std::vector<TaskRecord> records;
    for (const os::Outcome& outcome : os::run_apart(jobs, deadline)) {
      records.push_back(record_of(outcome, request.timeout));
    }
    return records;
  });
}

Reason serve_apart() {
  const std::string job = serialise::pack(Job{.door = os::door_to_host()});
  return reason_for_death(os::run_apart({job}, os::Clock::time_point::max())[0]);
}

}  // namespace
}  // namespace stepdown::core

int main(int argc, char** /*argv*/) try {
  namespace core = stepdown::core;
  core::os::perform_jobs_with(core::perform);
  const auto question =
      argc > 1 ? std::nullopt : core::os::receive_question(core::serialise::has_frame);
  const auto requests = core::serialise::decode<core::ProbeRequest>(question.value_or(""));
  if (requests.empty()) {
    std::cerr << "stepdown-worker is started by the Stepdown library of the same version. To see "
                 "what works on this machine, run rtinfo.\n";
    return 2;
  }
  core::os::send_answer(core::kWorkerGreeting);
  core::os::send_answer(requests[0].plugin.empty()
                            ? core::serialise::encode(core::serve_apart())
                            : core::serialise::encode(core::examine_apart(requests[0])));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
