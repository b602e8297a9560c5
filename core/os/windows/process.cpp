#include "core/os/process.hpp"

#include "core/os/windows/spawn.hpp"

namespace stepdown::core::os {

const std::string_view kProgramSuffix = ".exe";

Child::Child(const Path& program) {
  Pipe pipe(true);
  Spawned spawned = spawn(program, L"", pipe.theirs.get(), pipe.theirs.get());
  socket_ = pipe.ours.release();
  process_ = spawned.process.release();
  group_ = spawned.group.release();
}

Child::~Child() {
  hang_up();
  ::WaitForSingleObject(::LongToHandle(process_), 500);
  for (const Native handle : {socket_, process_, group_}) ::CloseHandle(::LongToHandle(handle));
}

void Child::hang_up() const { ::TerminateJobObject(::LongToHandle(group_), 1); }

Reply Child::ask(const std::string& question, Clock::time_point deadline,
                 const std::function<bool(std::string_view)>& is_whole) const {
  // The pipe alone doesn't tell of its end: a process that the host started may have inherited it.
  const auto keep_waiting = [&] {
    return Clock::now() < deadline &&
           ::WaitForSingleObject(::LongToHandle(process_), 0) == WAIT_TIMEOUT;
  };
  std::string chunk = question;
  move_all(::LongToHandle(socket_), chunk, true, keep_waiting);
  chunk.resize(65536);
  Reply reply;
  while (Clock::now() < deadline) {
    const std::size_t got = move_some(::LongToHandle(socket_), chunk, false, keep_waiting);
    if (got == 0) break;
    reply.add({chunk.data(), got});
    if (is_whole(reply.text)) return reply;
  }
  reply.timed_out = Clock::now() >= deadline;
  return reply;
}

}  // namespace stepdown::core::os
