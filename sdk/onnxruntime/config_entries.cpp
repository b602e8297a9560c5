#include "sdk/onnxruntime/config_entries.hpp"

#include "sdk/onnxruntime/session_options.hpp"
#include "sdk/onnxruntime/table.hpp"

namespace stepdown::ort {
namespace {

struct UnsupportedEntry {
  std::string_view key;
  std::string_view harmless_value;  // Besides the empty one.
  std::string_view why;
};

// stepdown/onnxruntime/_engine.py has the same keys.
constexpr UnsupportedEntry kUnsupportedEntries[] = {
    {"ep.context_enable", "0", "writes no compiled models"},
    {"session.collect_node_memory_stats_to_file", "", "writes no such file"},
    {"session.compile_only", "0", "writes no compiled models"},
    {"session.debug_layout_transformation", "0", "writes no transformed models"},
    {"session.enable_profiling", "0", "profiles only through EnableProfiling"},
    {"session.gqa_value_layout", "BNSH", "keeps a cache in the layout that the model gives it"},
    {"session.load_model_format", "ONNX", "reads only ONNX's own format"},
    {"session.optimized_model_filepath", "", "writes no optimised models"},
};

// Empty if there is none.
std::string_view entry_for(const TextMap& entries, std::string_view key) {
  const auto found = entries.find(key);
  return found != entries.end() ? found->second : std::string_view();
}

}  // namespace

void check_config_entries(const TextMap& entries) {
  for (const auto& [key, harmless_value, why] : kUnsupportedEntries) {
    const std::string_view value = entry_for(entries, key);
    if (value.empty() || value == harmless_value) continue;
    fail_not_implemented("The config entry " + in_quotes(key) + " can't be " + in_quotes(value) +
                         ": Stepdown " + std::string(why) + ".");
  }
}

bool may_fall_back_to_cpu(const TextMap& entries) {
  return entry_for(entries, "session.disable_cpu_ep_fallback") != "1";
}

std::string external_data_folder(const TextMap& entries) {
  return std::string(entry_for(entries, "session.model_external_initializers_file_folder_path"));
}

void add_config_entries(OrtApi& api) {
  implement(api.AddSessionConfigEntry,
            [](OrtSessionOptions& options, std::string_view key, std::string_view value) {
              if (key.empty()) fail_argument("A config entry's key can't be empty.");
              options.config_entries[std::string(key)] = value;
            });
  implement(api.HasSessionConfigEntry,
            [](const OrtSessionOptions& options, std::string_view key, int& out) {
              out = options.config_entries.contains(key) ? 1 : 0;
            });
  implement(api.GetSessionConfigEntry, [](const OrtSessionOptions& options, std::string_view key,
                                          char* out, std::size_t& size) {
    const auto found = options.config_entries.find(key);
    if (found == options.config_entries.end()) {
      fail_argument("The options have no config entry " + in_quotes(key) + ".");
    }
    const std::string& value = found->second;
    const std::size_t room = size;
    size = value.size() + 1;
    if (out == nullptr) return;  // The caller asks only for the size.
    if (room < size) fail_argument("The buffer is too small for " + in_quotes(key) + ".");
    std::char_traits<char>::copy(out, value.c_str(), size);
  });
  implement(api.GetSessionOptionsConfigEntries,
            [](const OrtSessionOptions& options, OrtKeyValuePairs*& out) {
              out = new OrtKeyValuePairs(options.config_entries);
            });
}

}  // namespace stepdown::ort
