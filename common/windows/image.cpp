// Reading a DLL's headers and tables. Every offset in the file is checked.

#include <algorithm>
#include <cstring>

#include "common/windows/dll.hpp"

namespace stepdown::win32 {
namespace {

struct Flaw : std::runtime_error {
  Flaw(Image::State what, const std::string& words) : std::runtime_error(words), state(what) {}

  Image::State state;
};

std::string machine_name(WORD machine) {
  switch (machine) {
    case IMAGE_FILE_MACHINE_AMD64: return "x86-64";
    case IMAGE_FILE_MACHINE_I386: return "32-bit x86";
    case IMAGE_FILE_MACHINE_ARM64: return "64-bit Arm";
    default: return "machine " + std::to_string(machine);
  }
}

class Reader {
 public:
  explicit Reader(const Path& path) : file_(open_for_reading(path)) {
    LARGE_INTEGER size{};
    if (!file_ || ::GetFileSizeEx(file_.get(), &size) == 0)
      throw Flaw(Image::kUnreadable, "can't be read: " + error_code().message());
    size_ = static_cast<std::uint64_t>(size.QuadPart);
    if (size_ < sizeof(WORD) || one<WORD>(0) != IMAGE_DOS_SIGNATURE)
      throw Flaw(Image::kNoLibrary, "is not a DLL");
    const auto start = static_cast<DWORD>(one<IMAGE_DOS_HEADER>(0).e_lfanew);
    headers_ = one<IMAGE_NT_HEADERS64>(start);
    const IMAGE_FILE_HEADER& header = headers_.FileHeader;
    if (headers_.Signature != IMAGE_NT_SIGNATURE) throw Flaw(Image::kNoLibrary, "is not a DLL");
    if (header.Machine != IMAGE_FILE_MACHINE_AMD64) {
      throw Flaw(Image::kForeign,
                 "is built for " + machine_name(header.Machine) + ", and this process is x86-64");
    }
    sections_ = many<IMAGE_SECTION_HEADER>(
        start + offsetof(IMAGE_NT_HEADERS64, OptionalHeader) + header.SizeOfOptionalHeader,
        header.NumberOfSections);
    for (const IMAGE_SECTION_HEADER& each : sections_)
      many<char>(std::uint64_t{each.PointerToRawData} + each.SizeOfRawData, 0);
  }

  [[nodiscard]] std::vector<Image::Import> imports() const {
    std::vector<Image::Import> all;
    for (DWORD at = table(IMAGE_DIRECTORY_ENTRY_IMPORT); at != 0;
         at += sizeof(IMAGE_IMPORT_DESCRIPTOR)) {
      const auto entry = one<IMAGE_IMPORT_DESCRIPTOR>(offset_of(at));
      if (entry.Name == 0) break;
      all.push_back({text(entry.Name), {}});
      for (std::uint64_t slot = offset_of(entry.OriginalFirstThunk != 0 ? entry.OriginalFirstThunk
                                                                        : entry.FirstThunk);
           const auto name = one<ULONGLONG>(slot); slot += sizeof(ULONGLONG)) {
        // A hint of two bytes comes before the name.
        if (!IMAGE_SNAP_BY_ORDINAL64(name))
          all.back().functions.push_back(text(static_cast<DWORD>(name) + 2));
      }
    }
    return all;
  }

  [[nodiscard]] std::set<std::string> exports() const {
    std::set<std::string> all;
    const DWORD at = table(IMAGE_DIRECTORY_ENTRY_EXPORT);
    const auto list =
        at != 0 ? one<IMAGE_EXPORT_DIRECTORY>(offset_of(at)) : IMAGE_EXPORT_DIRECTORY{};
    if (list.NumberOfNames == 0) return all;
    for (const DWORD name : many<DWORD>(offset_of(list.AddressOfNames), list.NumberOfNames))
      all.insert(text(name));
    return all;
  }

 private:
  template <class T>
  std::vector<T> many(std::uint64_t offset, std::uint64_t count) const {
    const auto cut_short = [this] {
      return Flaw(Image::kCutShort, "is cut short at " + std::to_string(size_) + " bytes");
    };
    if (offset > size_ || count > (size_ - offset) / sizeof(T)) throw cut_short();
    std::vector<T> values(count);
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    const auto bytes = static_cast<DWORD>(count * sizeof(T));
    DWORD got = 0;
    if (bytes > 0) ::ReadFile(file_.get(), values.data(), bytes, &got, &place);
    if (got != count * sizeof(T)) throw cut_short();
    return values;
  }

  template <class T>
  [[nodiscard]] T one(std::uint64_t offset) const {
    return many<T>(offset, 1)[0];
  }

  [[nodiscard]] DWORD table(DWORD index) const {
    const IMAGE_OPTIONAL_HEADER64& header = headers_.OptionalHeader;
    return index < header.NumberOfRvaAndSizes ? header.DataDirectory[index].VirtualAddress : 0;
  }

  // Where in the file lies what is at this address once it is loaded.
  [[nodiscard]] std::uint64_t offset_of(DWORD address) const {
    for (const IMAGE_SECTION_HEADER& each : sections_) {
      if (address - each.VirtualAddress < each.SizeOfRawData)
        return std::uint64_t{each.PointerToRawData} + (address - each.VirtualAddress);
    }
    throw Flaw(Image::kNoLibrary, "has damaged tables");
  }

  [[nodiscard]] std::string text(DWORD address) const {
    const std::uint64_t at = offset_of(address);
    const auto bytes = many<char>(at, std::min<std::uint64_t>(4096, size_ - at));
    return {bytes.begin(), std::find(bytes.begin(), bytes.end(), '\0')};
  }

  Handle file_;
  std::uint64_t size_ = 0;
  IMAGE_NT_HEADERS64 headers_{};
  std::vector<IMAGE_SECTION_HEADER> sections_;
};

}  // namespace

Image read_image(const Path& file, bool with_tables) {
  try {
    const Reader reader(file);
    if (!with_tables) return {};
    return {.imports = reader.imports(), .exports = reader.exports()};
  } catch (const Flaw& flaw) {
    return {flaw.state, utf8(file.native()) + " " + flaw.what()};
  }
}

}  // namespace stepdown::win32
