// The processes that are running.
#pragma once

#include "common/windows/win32.hpp"
// After windows.h.
#include <tlhelp32.h>

#include <vector>

// Empty only if they can't be listed, since the caller is one of them.
inline std::vector<PROCESSENTRY32W> running_processes() {
  const stepdown::win32::Handle snapshot(::CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0));
  std::vector<PROCESSENTRY32W> processes;
  PROCESSENTRY32W each{};
  each.dwSize = sizeof each;
  for (BOOL more = ::Process32FirstW(snapshot.get(), &each); more != 0;
       more = ::Process32NextW(snapshot.get(), &each)) {
    processes.push_back(each);
  }
  return processes;
}
