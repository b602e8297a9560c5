#include "common/windows/dll.hpp"
#include "tests/gpusim/system.hpp"

namespace gpusim {

namespace win32 = stepdown::win32;

std::filesystem::path own_file() {
  return win32::file_of(win32::module_containing(reinterpret_cast<void*>(own_file)));
}

long process_id() { return static_cast<long>(::GetCurrentProcessId()); }

bool has_asan() { return false; }

bool is_worker() { return stepdown::win32::file_of(nullptr).stem() == "stepdown-worker"; }

void* loaded_driver() { return ::GetModuleHandleW(L"nvcuda.dll"); }

void* symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(win32::exported<void()>(static_cast<HMODULE>(library), name));
}

std::string part_name(const std::string& part, int major) {
  return "cudnn_" + part + "64_" + std::to_string(major) + ".dll";
}

// By bare name, which doesn't find a file beside the library unless that is loaded or on PATH.
void* open_part(const std::filesystem::path& /*file*/, const std::string& part,
                const std::array<int, 3>& version) {
  const std::string name = part_name(part, version[0]);
  HMODULE loaded = ::GetModuleHandleA(name.c_str());
  return loaded != nullptr ? loaded : ::LoadLibraryA(name.c_str());
}

std::size_t page_size() { return 4096; }

std::byte* reserve_pages(std::size_t bytes) {
  return static_cast<std::byte*>(
      ::VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_NOACCESS));
}

void protect_pages(std::byte* start, std::size_t bytes, bool accessible) {
  DWORD before = 0;
  ::VirtualProtect(start, bytes, accessible ? PAGE_READWRITE : PAGE_NOACCESS, &before);
}

void release_pages(std::byte* start, std::size_t /*bytes*/) {
  ::VirtualFree(start, 0, MEM_RELEASE);
}

void crash() {
  *static_cast<volatile std::byte*>(reserve_pages(1)) = {};
  std::abort();
}

void hang() {
  while (true) ::Sleep(INFINITE);
}

}  // namespace gpusim
