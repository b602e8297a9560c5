// Pipes and new processes, for this folder only. Failures throw std::system_error.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "common/windows/win32.hpp"

namespace stepdown::core::os {

// Both ways. Our end is for `move_some`. So is theirs, unless it is to be inherited: a standard
// stream must block.
struct Pipe {
  explicit Pipe(bool to_be_inherited);

  win32::Handle ours;
  win32::Handle theirs;
};

// How many bytes it sent or received. None if the other end has gone, or `keep_waiting`, which is
// asked every few milliseconds, says no.
std::size_t move_some(HANDLE pipe, std::span<char> bytes, bool sending,
                      const std::function<bool()>& keep_waiting);
bool move_all(HANDLE pipe, std::span<char> bytes, bool sending,
              const std::function<bool()>& keep_waiting);

struct Spawned {
  win32::Handle process;
  win32::Handle group;  // Closing it, as our own death does, ends the process and its descendants.
};

// With no console and no dialogs. It inherits its two streams and `others`, and nothing else.
Spawned spawn(const win32::Path& program, const std::wstring& arguments, HANDLE input,
              HANDLE output, std::vector<HANDLE> others = {});

}  // namespace stepdown::core::os
