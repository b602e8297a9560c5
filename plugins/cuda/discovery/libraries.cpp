#include "plugins/cuda/discovery/libraries.hpp"

#include <fmt/format.h>
#include <library_types.h>

#include <algorithm>
#include <sstream>

#include "common/text_reader.hpp"

namespace stepdown::cuda {
namespace {

using system::Path;
using system::path_from_utf8;
using system::utf8;

[[noreturn]] void fail(const char* code, std::string message, std::string found,
                       std::string required, std::string remedy) {
  throw plugin::Failure(STEPDOWN_FAILED, {code, std::move(message), std::move(found),
                                          std::move(required), sentence(std::move(remedy))});
}

std::array<int, 3> version_from(void* library, const char* function) {
  const Function<int(libraryPropertyType, int*), -1> property(library, function);
  std::array<int, 3> version{};
  property(MAJOR_VERSION, &version[0]);
  property(MINOR_VERSION, &version[1]);
  property(PATCH_LEVEL, &version[2]);
  return version;
}

std::size_t number_from(void* library, const char* function) {
  return Function<std::size_t(), std::size_t{0}>(library, function)();
}

void examine(Copy& copy) {
  void* library = load_copy(copy.name, copy.files);
  if (copy.name == kCublas) {
    copy.version = version_from(library, "cublasGetProperty");
    copy.cuda = static_cast<int>(number_from(library, "cublasGetCudartVersion"));
    const auto light =
        version_from(system::load(path_from_utf8(copy.files[0])), "cublasLtGetProperty");
    if (light[0] != 0 && light != copy.version) {
      fail("library.mixed", "cuBLAS and cuBLASLt come from two installations.",
           fmt::format("cuBLAS {} in {}; cuBLASLt {}.{}.{} as {}", copy.version_text(),
                       copy.folder(), light[0], light[1], light[2], copy.files[0]),
           "both of one version", "reinstall cuBLAS whole in " + copy.folder());
    }
  } else {
    const int version = static_cast<int>(number_from(library, "cudnnGetVersion"));
    copy.version = {version / 10000, version / 100 % 100, version % 100};
    copy.cuda = static_cast<int>(number_from(library, "cudnnGetCudartVersion"));
    copy.newest_capability =
        static_cast<int>(number_from(library, "cudnnGetMaxDeviceVersion") / 10);
    check_cudnn_is_one(copy.files);
  }
  if (copy.version[0] != copy.major) {
    fail("library.wrong_version",
         fmt::format("A file is not the {} that its name says.", copy.name),
         fmt::format("{} is version {}", copy.files.back(), copy.version[0]),
         fmt::format("{} {}", copy.name, copy.major),
         fmt::format("remove that file or link, and install {} {}", copy.name, copy.major));
  }
}

}  // namespace

void* load_copy(const std::string& name, const std::vector<std::string>& files) {
  const std::string folder = utf8(path_from_utf8(files.back()).parent_path());
  try {
    void* library = nullptr;
    for (const std::string& file : files) library = system::load(path_from_utf8(file));
    return library;
  } catch (const system::LoadError& error) {
    if (!error.missing.empty()) {
      const bool zlib = error.missing.starts_with("libz.");
      fail("library.incomplete", fmt::format("{} needs a library that isn't there.", name),
           fmt::format("{} in {}; {}", name, folder, error.what()), error.missing,
           "install " + (zlib ? "zlib (on Debian, zlib1g)" : error.missing));
    }
    if (!error.remedy.empty()) {
      fail("library.unloadable", fmt::format("A library is older than {} needs.", name),
           error.what(), "libraries that work together", phrase(error.remedy));
    }
    const bool too_new = std::string_view(error.what()).find("version `") != std::string::npos;
    fail("library.unloadable", name + " doesn't load.", error.what(), "a copy that loads",
         too_new ? fmt::format("install a {} that was built for this system", name)
                 : fmt::format("reinstall {} in {}", name, folder));
  }
}

void check_cudnn_is_one(const std::vector<std::string>& files) {
  const Path folder = path_from_utf8(files.back()).parent_path();
  for (const std::string& each : system::loaded_libraries()) {
    const Path loaded = path_from_utf8(each);
    const std::string name = system::name_of(loaded);
    const std::string pattern = system::library_name("cudnn_*", 9);
    const std::size_t star = pattern.find('*');
    if (!name.starts_with(pattern.substr(0, star)) || !name.ends_with(pattern.substr(star + 1)))
      continue;
    std::error_code ignored;
    if (equivalent(loaded, folder / name, ignored)) continue;
    fail("library.mixed", "cuDNN took a part from another installation.",
         fmt::format("{} with {}", files.back(), each), "all parts of one cuDNN",
         fmt::format("take {} off the loader's path, or keep only that cuDNN",
                     utf8(loaded.parent_path())));
  }
}

void inspect(Copy& copy) {
  const bool usable = copy.name == kCublas ? copy.major == 12 || copy.major == 13 : copy.major == 9;
  if (!usable || copy.defect) return;
  const system::Apart apart = system::run_apart([copy]() mutable {
    Reason defect;
    try {
      examine(copy);
    } catch (const Error& error) {
      defect = error.reason();
    }
    return fmt::format("{} {} {} {} {}\n{}\n{}\n{}\n{}\n{}", copy.version[0], copy.version[1],
                       copy.version[2], copy.cuda, copy.newest_capability, defect.code,
                       defect.message, defect.found, defect.required, defect.remedy);
  });
  Reason defect{"library.unloadable", copy.name + " ended its process while it was loaded.",
                fmt::format("{}: {}", copy.files.back(), apart.ending), "a copy that loads",
                fmt::format("Reinstall {} in {}.", copy.name, copy.folder())};
  if (apart.result) {
    std::istringstream lines = text_reader(*apart.result + '\n');
    lines >> copy.version[0] >> copy.version[1] >> copy.version[2];
    lines >> copy.cuda >> copy.newest_capability;
    lines.ignore();
    for (auto* field :
         {&defect.code, &defect.message, &defect.found, &defect.required, &defect.remedy}) {
      std::getline(lines, *field);
    }
  }
  if (!defect.code.empty()) copy.defect = std::move(defect);
}

}  // namespace stepdown::cuda
