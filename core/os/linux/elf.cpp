// Reading a library's headers.

#include <fmt/format.h>
#include <link.h>

#include <cstring>
#include <system_error>

#include "core/os/library.hpp"

namespace stepdown::core::os {
namespace {

using Header = ElfW(Ehdr);
using Segment = ElfW(Phdr);

extern "C" const Header __ehdr_start;  // Our own, from the linker.

[[noreturn]] void fail(const File& file, const std::string& problem) {
  throw LoadError(fmt::format("{} {}", utf8(file.path()), problem), LoadError::kItself);
}

template <class T>
std::vector<T> read_many(const File& file, std::uint64_t offset, std::uint64_t count) {
  if (offset > file.size() || count > (file.size() - offset) / sizeof(T)) {
    fail(file, fmt::format("is cut short at {} bytes", file.size()));
  }
  std::vector<T> values(count);
  if (!file.read(offset, std::as_writable_bytes(std::span(values)))) fail(file, "is cut short");
  return values;
}

std::string machine_name(const Header& header) {
  constexpr std::pair<int, const char*> kMachines[] = {
      {EM_X86_64, "x86-64"},  {EM_386, "32-bit x86"}, {EM_AARCH64, "64-bit Arm"},
      {EM_ARM, "32-bit Arm"}, {EM_PPC64, "POWER"},    {EM_RISCV, "RISC-V"}};
  for (const auto& [number, name] : kMachines) {
    if (number == header.e_machine) return name;
  }
  return fmt::format("ELF machine {}", header.e_machine);
}

std::vector<Segment> checked_segments(const File& file) {
  if (file.size() < SELFMAG ||
      std::memcmp(read_many<char>(file, 0, SELFMAG).data(), ELFMAG, SELFMAG) != 0) {
    fail(file, "is not a shared library of this system");
  }
  const Header header = read_many<Header>(file, 0, 1)[0];
  if (header.e_machine != __ehdr_start.e_machine ||
      header.e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS]) {
    fail(file, fmt::format("is built for {}, and this process is {}", machine_name(header),
                           machine_name(__ehdr_start)));
  }
  std::vector<Segment> segments = read_many<Segment>(file, header.e_phoff, header.e_phnum);
  for (const Segment& segment : segments) {
    if (segment.p_type == PT_LOAD) read_many<char>(file, segment.p_offset + segment.p_filesz, 0);
  }
  return segments;
}

std::vector<std::string> needed_by(const File& file) {
  const std::vector<Segment> segments = checked_segments(file);
  std::vector<ElfW(Dyn)> entries;
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_DYNAMIC) continue;
    entries = read_many<ElfW(Dyn)>(file, segment.p_offset, segment.p_filesz / sizeof(ElfW(Dyn)));
  }
  std::uint64_t strings = 0;
  for (const auto& entry : entries) {
    for (const Segment& segment : segments) {
      if (entry.d_tag == DT_STRTAB && segment.p_type == PT_LOAD &&
          entry.d_un.d_ptr - segment.p_vaddr < segment.p_filesz) {
        strings = entry.d_un.d_ptr - segment.p_vaddr + segment.p_offset;
      }
    }
  }
  std::vector<std::string> names;
  for (const auto& entry : entries) {
    if (entry.d_tag != DT_NEEDED) continue;
    const std::uint64_t at = strings + entry.d_un.d_val;
    const auto bytes = read_many<char>(file, at, std::min<std::uint64_t>(255, file.size() - at));
    names.emplace_back(bytes.data(), ::strnlen(bytes.data(), bytes.size()));
  }
  return names;
}

}  // namespace

std::vector<std::string> needed_libraries(const Path& library) {
  try {
    return needed_by(File(library));
  } catch (const std::system_error& error) {
    throw LoadError(fmt::format("{}: {}", utf8(library), error.code().message()),
                    LoadError::kItself);
  }
}

}  // namespace stepdown::core::os
