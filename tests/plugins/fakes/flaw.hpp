// A fake plugin has the one flaw that its file is named for.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>

inline bool has(std::string_view flaw) {
  static const std::string own_name = [] {
    Dl_info info{};
    ::dladdr(reinterpret_cast<void*>(has), &info);
    return std::filesystem::path(info.dli_fname).stem().string().substr(3);
  }();
  return own_name == flaw;
}
