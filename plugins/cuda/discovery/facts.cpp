#include "plugins/cuda/discovery/facts.hpp"

#include <fmt/format.h>

#include <locale>

namespace stepdown::cuda {

std::string Copy::version_text() const {
  if (version[0] == 0) return std::to_string(major);
  return fmt::format("{}.{}.{}", version[0], version[1], version[2]);
}

std::string Copy::folder() const {
  return files.back().substr(0, files.back().find_last_of("/\\"));
}

// Turing's TU116 and TU117 have none, and only the name tells them from the chips that do. Its
// words are compared whole, since the T4 has them and the T400 doesn't.
bool has_tensor_cores(const GpuFacts& gpu) {
  if (gpu.capability != 75) return gpu.capability >= 70;
  const std::string name = gpu.name + ' ';
  for (const char* model : {"GTX 16", "MX450 ", "MX550 ", " T400 ", " T500 ", " T550 ", " T600 ",
                            " T1000 ", " T1200 ", " T2000 ", "CMP 30HX "}) {
    if (name.find(model) != std::string::npos) return false;
  }
  return true;
}

std::string status_text(const std::string& call, int status, const char* name) {
  const std::string text = fmt::format("{} gave {}", call, status);
  return name != nullptr ? fmt::format("{} ({})", text, name) : text;
}

std::string cuda_text(int version) {
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

std::string capability_text(int capability) {
  return fmt::format("compute capability {}.{}", capability / 10, capability % 10);
}

std::string sentence(std::string phrase) {
  phrase[0] = std::toupper(phrase[0], std::locale::classic());
  return phrase + '.';
}

std::string phrase(std::string sentence) {
  sentence[0] = std::tolower(sentence[0], std::locale::classic());
  sentence.pop_back();
  return sentence;
}

std::string size_text(std::uint64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.0f} MiB", mebibytes)
                          : fmt::format("{:.3g} GiB", mebibytes / 1024);
}

}  // namespace stepdown::cuda
