#include "core/os/library.hpp"

#include "common/windows/dll.hpp"

namespace stepdown::core::os {

const std::string_view kLibrarySuffix = ".dll";

void* load_symbol(const Path& library, const char* symbol) {
  try {
    return reinterpret_cast<void*>(::GetProcAddress(win32::load_dll(library), symbol));
  } catch (const win32::DllError& error) {
    static_assert(int{LoadError::kOldDependency} == win32::DllError::kOldDependency);
    throw LoadError(error.what(), static_cast<LoadError::Culprit>(error.culprit), error.dependency);
  }
}

std::vector<std::string> needed_libraries(const Path& library) {
  const win32::Image image = win32::read_image(library);
  if (image.state != win32::Image::kWhole) throw LoadError(image.problem, LoadError::kItself);
  std::vector<std::string> names;
  for (const win32::Image::Import& each : image.imports) names.push_back(each.library);
  return names;
}

bool is_named(const Path& file, const std::string& name) {
  return win32::same_name(file.filename().native(), win32::wide(name));
}

std::string remedy_for(const LoadError& error) {
  if (error.culprit == LoadError::kOldDependency) return win32::remedy_for_old(error.dependency);
  const std::string package = win32::package_of(error.dependency);
  if (package != error.dependency) return "Install " + package + ".";
  return "Put " + package + " beside the plugin. PATH and the current folder aren't searched.";
}

std::vector<std::string> loaded_libraries() { return win32::loaded_dlls(); }

LoaderInputs loader_inputs() { return {{}, {own_folder(), win32::system_folder()}}; }

Path own_folder() {
  return win32::file_of(win32::module_containing(&kLibrarySuffix)).parent_path();
}

}  // namespace stepdown::core::os
