#include "tools/common/amounts.hpp"

#include <fmt/format.h>

namespace stepdown::tools {

std::string counted(std::uint64_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string size_text(std::uint64_t bytes) {
  constexpr double kKibibyte = 1024;
  constexpr double kMebibyte = 1024 * kKibibyte;
  const auto size = static_cast<double>(bytes);
  if (size < kKibibyte) return counted(bytes, "byte");
  if (size < kMebibyte) return fmt::format("{:.1f} KiB", size / kKibibyte);
  return fmt::format("{:.1f} MiB", size / kMebibyte);
}

std::string copies_text(const Json& copies) {
  const auto count = copies["count"].get<std::uint64_t>();
  if (count == 0) return "no copies";
  return fmt::format("{} {} a run, of {}", count, count == 1 ? "copy" : "copies",
                     size_text(copies["bytes"]));
}

}  // namespace stepdown::tools
