#include "sdk/onnxruntime/key_values.hpp"

#include <new>

#include "sdk/onnxruntime/table.hpp"

OrtKeyValuePairs::OrtKeyValuePairs(stepdown::ort::TextMap initial) : entries(std::move(initial)) {
  list_entries();
}

void OrtKeyValuePairs::set(const char* key, const char* value) {
  // First, so that listing can't fail and leave a pointer to a value that was replaced.
  keys.reserve(entries.size() + 1);
  values.reserve(entries.size() + 1);
  entries.insert_or_assign(key, value);
  list_entries();
}

void OrtKeyValuePairs::remove(const char* key) {
  const auto found = entries.find(key);
  if (found != entries.end()) entries.erase(found);
  list_entries();
}

void OrtKeyValuePairs::list_entries() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}

namespace stepdown::ort {

// None of these returns a status. Without memory the map is null, or stays as it was.
void add_key_values(OrtApi& api) {
  using Pairs = OrtKeyValuePairs;
  api.CreateKeyValuePairs = [](Pairs** out) { *out = new (std::nothrow) Pairs(); };
  release_with_delete(api.ReleaseKeyValuePairs);
  api.AddKeyValuePair = [](Pairs* pairs, const char* key, const char* value) {
    if (pairs == nullptr || key == nullptr || *key == '\0' || value == nullptr) return;
    try {
      pairs->set(key, value);
    } catch (const std::bad_alloc&) {
      return;
    }
  };
  api.RemoveKeyValuePair = [](Pairs* pairs, const char* key) {
    if (pairs != nullptr && key != nullptr) pairs->remove(key);
  };
  api.GetKeyValue = [](const Pairs* pairs, const char* key) -> const char* {
    if (pairs == nullptr || key == nullptr) return nullptr;
    const auto found = pairs->entries.find(key);
    return found != pairs->entries.end() ? found->second.c_str() : nullptr;
  };
  api.GetKeyValuePairs = [](const Pairs* pairs, const char* const** keys,
                            const char* const** values, std::size_t* count) {
    *keys = pairs->keys.data();
    *values = pairs->values.data();
    *count = pairs->keys.size();
  };
}

}  // namespace stepdown::ort
