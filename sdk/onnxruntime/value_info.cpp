// A name with a type. The C++ wrapper's GetInputs and GetOutputs give these, and make them with the
// one function of the API for editing models that Stepdown has.

#include "sdk/onnxruntime/table.hpp"
#include "sdk/onnxruntime/types.hpp"

struct OrtValueInfo {
  std::string name;
  OrtTypeInfo type;
};

namespace stepdown::ort {

void add_value_info(OrtApi& api) {
  implement(api.GetValueInfoName,
            [](const OrtValueInfo& info, const char*& out) { out = info.name.c_str(); });
  implement(api.GetValueInfoTypeInfo,
            [](const OrtValueInfo& info, const OrtTypeInfo*& out) { out = &info.type; });
  release_with_delete(api.ReleaseValueInfo);
}

void add_value_info_creation(OrtModelEditorApi& api) {
  implement(api.CreateValueInfo,
            [](std::string_view name, const OrtTypeInfo& type, OrtValueInfo*& out) {
              out = new OrtValueInfo{std::string(name), type};
            });
}

}  // namespace stepdown::ort
