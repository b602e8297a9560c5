// A map of strings that C can read.
#pragma once

#include <onnxruntime_c_api.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace stepdown::ort {
using TextMap = std::map<std::string, std::string, std::less<>>;
}

struct OrtKeyValuePairs {
  explicit OrtKeyValuePairs(stepdown::ort::TextMap initial = {});
  OrtKeyValuePairs(const OrtKeyValuePairs&) = delete;
  OrtKeyValuePairs& operator=(const OrtKeyValuePairs&) = delete;

  void set(const char* key, const char* value);
  void remove(const char* key);

  stepdown::ort::TextMap entries;
  // These point into `entries`.
  std::vector<const char*> keys;
  std::vector<const char*> values;

 private:
  void list_entries();
};
