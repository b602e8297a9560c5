#include "sdk/onnxruntime/table.hpp"

#include <array>
#include <bit>
#include <cstdint>

#include <stepdown/types.h>

namespace stepdown::ort {
namespace {

// The release whose behaviour the tests compare with. Some bindings refuse an older number.
constexpr const char* kRelease = "1.32.0";

// ONNX Runtime only ever appends to its tables, so one table serves every version. A client may be
// newer than our headers, and C#'s wraps each slot that it knows at start-up. So our tables go on
// far past the headers' end, with a function that takes any arguments and returns a status.
using Slot = OrtStatus* (*)() noexcept;
using Slots = std::array<Slot, 1024>;
static_assert(sizeof(OrtApi) <= sizeof(Slots));

// Of version 28. It returns a function, or null if it has none of that name, and not a status.
constexpr std::size_t kGetExperimentalFunction = 422;

// These statuses are static since a caller drops the result of a slot that it knows as void.
OrtStatus* refuse_newer_function() noexcept {
  static OrtStatus status{
      ORT_NOT_IMPLEMENTED,
      "Stepdown doesn't implement this function, which ONNX Runtime's C API gained after 1.24.",
      true};
  return &status;
}

OrtStatus* refuse_other_api() noexcept {
  static OrtStatus status{
      ORT_NOT_IMPLEMENTED,
      "Stepdown doesn't implement ONNX Runtime's APIs for compiling and editing "
      "models, for execution providers, or for importing GPU resources.",
      true};
  return &status;
}

Slots filled_with(Slot slot) {
  Slots slots;
  slots.fill(slot);
  return slots;
}

// For a table besides the main one. C# reads that of the compiler at start-up, so null won't do.
template <class Api>
const Api* other_api() noexcept {
  static const Slots slots = filled_with(refuse_other_api);
  return reinterpret_cast<const Api*>(slots.data());
}

template <class Api>
struct Padded {
  Api api;
  std::array<Slot, (sizeof(Slots) - sizeof(Api)) / sizeof(Slot)> padding;
};

const OrtModelEditorApi* model_editor_api() noexcept {
  static const auto table = [] {
    auto made = std::bit_cast<Padded<OrtModelEditorApi>>(filled_with(refuse_other_api));
    add_value_info_creation(made.api);
    return made;
  }();
  return &table.api;
}

Padded<OrtApi> make_api() {
  Slots slots = filled_with(refuse_newer_function);
  slots[kGetExperimentalFunction] = []() noexcept -> OrtStatus* { return nullptr; };
  auto table = std::bit_cast<Padded<OrtApi>>(slots);

  OrtApi& api = table.api;
  for (const auto add :
       {add_allocators, add_binding, add_config_entries, add_env, add_key_values, add_memory_info,
        add_metadata, add_providers, add_refusals, add_run, add_run_options, add_session,
        add_session_options, add_status, add_types, add_value_info, add_values}) {
    add(api);
  }
  api.GetBuildInfoString = []() noexcept {
    return "ORT Build Info: Stepdown " STEPDOWN_VERSION ", in place of ONNX Runtime";
  };
  api.GetCompileApi = other_api<OrtCompileApi>;
  api.GetEpApi = other_api<OrtEpApi>;
  api.GetInteropApi = other_api<OrtInteropApi>;
  api.GetModelEditorApi = model_editor_api;
  do_nothing(api.GetTrainingApi);  // Null, as from any build of ONNX Runtime without training.
  return table;
}

const OrtApi* get_api(std::uint32_t version) noexcept {
  static const Padded<OrtApi> table = make_api();
  return version == 0 ? nullptr : &table.api;
}

const char* get_version_string() noexcept { return kRelease; }

}  // namespace
}  // namespace stepdown::ort

extern "C" STEPDOWN_EXPORT const OrtApiBase* OrtGetApiBase() noexcept {
  static constexpr OrtApiBase kBase{stepdown::ort::get_api, stepdown::ort::get_version_string};
  return &kBase;
}
