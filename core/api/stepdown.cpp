#include <stepdown/stepdown.h>

#include "core/api/dlpack.hpp"
#include "core/api/handles.hpp"
#include "core/api/outputs.hpp"
#include "core/onnx/reader.hpp"
#include "core/session/report.hpp"

namespace core = stepdown::core;
using core::api::arguments;
using core::api::copy_out;
using core::api::element;
using core::api::guarded;
using core::api::required;
using core::api::result;

namespace {

std::vector<core::Destination> destinations(const stepdown_run_options* options) {
  constexpr std::size_t kSmallest = offsetof(stepdown_output_buffer, bytes) + sizeof(std::size_t);
  std::vector<core::Destination> all;
  for (std::size_t i = 0; options != nullptr && i < options->buffer_count; ++i) {
    const stepdown_output_buffer& buffer = element(options->buffers, i, kSmallest, "buffers");
    all.push_back(
        {buffer.name != nullptr ? buffer.name : "",
         {static_cast<std::byte*>(buffer.data), buffer.data != nullptr ? buffer.bytes : 0}});
  }
  return all;
}

core::Cancellation control_of(const stepdown_run_options* given) {
  if (given == nullptr) return {};
  element(given, 0, offsetof(stepdown_run_options, buffers) + sizeof(void*), "options");
  if (!(given->timeout >= 0))
    core::api::fail_argument("The run's timeout is negative, or not a number.");
  if (given->is_cancelled == nullptr) return {given->timeout, {}};
  return {given->timeout, [given] { return given->is_cancelled(given->context) != 0; }};
}

stepdown_dlpack_options dlpack_options_of(const stepdown_dlpack_options* given) {
  constexpr std::size_t kSmallest =
      offsetof(stepdown_dlpack_options, device_outputs) + sizeof(std::int32_t);
  return given != nullptr ? element(given, 0, kSmallest, "dlpack") : stepdown_dlpack_options{};
}

void add_dlpack_inputs(const stepdown_dlpack_options& options, std::vector<core::Argument>& all) {
  constexpr std::size_t kSmallest = offsetof(stepdown_dlpack_input, tensor) + sizeof(void*);
  for (std::size_t i = 0; i < options.input_count; ++i) {
    const stepdown_dlpack_input& input = element(options.inputs, i, kSmallest, "inputs");
    const char* name = input.name != nullptr ? input.name : "";
    all.push_back(core::api::from_dlpack(name, required(input.tensor, "tensor")));
  }
}

std::vector<std::string_view> names_of(const char* const* first, std::size_t count) {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < count; ++i)
    names.emplace_back(&required((&required(first, "names"))[i], "names"));
  return names;
}

// `source` is a path or bytes.
template <class Source>
stepdown_session* open_session(const Source& source, const stepdown_options* options) {
  const core::onnx::Supplements supplements = stepdown_options::supplements_of(options);
  return new stepdown_session(core::onnx::read_model(source, supplements), options);
}

}  // namespace

const char* stepdown_version() { return STEPDOWN_VERSION; }

stepdown_error* stepdown_options_create(stepdown_options** options) {
  return guarded([&] {
    auto*& made = result(options, "options");
    made = new stepdown_options();
  });
}

void stepdown_options_free(stepdown_options* options) { delete options; }

stepdown_error* stepdown_options_set(stepdown_options* options, const char* name,
                                     const char* value) {
  return guarded([&] {
    required(options, "options").options.set(&required(name, "name"), &required(value, "value"));
  });
}

void stepdown_options_on_message(stepdown_options* options, stepdown_message_callback callback,
                                 void* context) {
  if (options == nullptr) return;
  options->options.on_message = [=](const std::string& line, const stepdown::Reason& reason) {
    const stepdown_reason flat = reason.to_c();
    if (callback != nullptr) callback(context, line.c_str(), &flat);
  };
}

stepdown_error* stepdown_options_add_external_data(stepdown_options* options, const char* location,
                                                   const void* data, size_t bytes) {
  return guarded([&] {
    const auto* start = static_cast<const std::byte*>(data);
    if (bytes > 0) required(start, "data");
    core::onnx::ExternalData& external = required(options, "options").supplements.external_data;
    external.add_file(&required(location, "location"), {start, bytes});
  });
}

stepdown_error* stepdown_backends(const stepdown_options* options, char** json) {
  return guarded([&] {
    auto*& made = result(json, "json");
    made = copy_out(core::backends_json(stepdown_options::or_default(options)));
  });
}

void stepdown_string_free(char* string) { delete[] string; }

stepdown_error* stepdown_session_open(const char* path, const stepdown_options* options,
                                      stepdown_session** session) {
  return guarded([&] {
    auto*& made = result(session, "session");
    const core::os::Path file = core::os::path_from_utf8(&required(path, "path"));
    made = open_session(file, options);
  });
}

stepdown_error* stepdown_session_open_memory(const void* model, size_t bytes,
                                             const stepdown_options* options,
                                             stepdown_session** session) {
  return guarded([&] {
    auto*& made = result(session, "session");
    const auto* start = static_cast<const std::byte*>(model);
    if (bytes > 0) required(start, "model");
    made = open_session(std::span(start, bytes), options);
  });
}

void stepdown_session_free(stepdown_session* session) {
  const core::os::InCall call;
  delete session;
}

const stepdown_port* stepdown_session_input(const stepdown_session* session, size_t index) {
  return session != nullptr ? session->inputs.at(index) : nullptr;
}

const stepdown_port* stepdown_session_output(const stepdown_session* session, size_t index) {
  return session != nullptr ? session->outputs.at(index) : nullptr;
}

const stepdown_port* stepdown_session_overridable_initializer(const stepdown_session* session,
                                                              size_t index) {
  return session != nullptr ? session->overridable.at(index) : nullptr;
}

const stepdown_metadata* stepdown_session_metadata(const stepdown_session* session) {
  return session != nullptr ? session->metadata.get() : nullptr;
}

stepdown_error* stepdown_session_backend(const stepdown_session* session, char** id) {
  return guarded([&] {
    auto*& made = result(id, "id");
    made = copy_out(required(session, "session").session.backend());
  });
}

stepdown_error* stepdown_session_prepare(stepdown_session* session, const stepdown_tensor* inputs,
                                         size_t count) {
  return guarded([&] { required(session, "session").session.prepare(arguments(inputs, count)); });
}

stepdown_error* stepdown_session_run(stepdown_session* session, const stepdown_tensor* inputs,
                                     size_t count, const stepdown_run_options* options,
                                     stepdown_outputs** outputs) {
  return stepdown_session_run_with_state(session, nullptr, inputs, count, options, outputs);
}

stepdown_error* stepdown_session_run_with_state(stepdown_session* session, stepdown_state* state,
                                                const stepdown_tensor* inputs, size_t count,
                                                const stepdown_run_options* options,
                                                stepdown_outputs** outputs) {
  return stepdown_session_run_for_outputs(session, state, inputs, count, nullptr, 0, options,
                                          outputs);
}

stepdown_error* stepdown_session_run_for_outputs(stepdown_session* session, stepdown_state* state,
                                                 const stepdown_tensor* inputs, size_t count,
                                                 const char* const* names, size_t name_count,
                                                 const stepdown_run_options* options,
                                                 stepdown_outputs** outputs) {
  return stepdown_session_run_with_dlpack(session, state, inputs, count, names, name_count, options,
                                          nullptr, outputs);
}

stepdown_error* stepdown_session_run_with_dlpack(stepdown_session* session, stepdown_state* state,
                                                 const stepdown_tensor* inputs, size_t count,
                                                 const char* const* names, size_t name_count,
                                                 const stepdown_run_options* options,
                                                 const stepdown_dlpack_options* dlpack,
                                                 stepdown_outputs** outputs) {
  return guarded([&] {
    auto*& made = result(outputs, "outputs");
    core::Session& open = required(session, "session").session;
    const core::Cancellation cancellation = control_of(options);
    core::SessionState* carried = state != nullptr ? state->state.get() : nullptr;
    const std::vector<std::size_t> asked =
        core::outputs_named(open.model(), names_of(names, name_count));
    const auto named = name_count > 0 ? std::span(asked) : std::span<const std::size_t>();
    if (carried != nullptr) carried->check_takes_none_of(named, open.model());

    std::vector<core::Argument> given = arguments(inputs, count);
    const stepdown_dlpack_options exchanged = dlpack_options_of(dlpack);
    add_dlpack_inputs(exchanged, given);
    core::DeviceCall device_call(open.exchange(), exchanged.stream, exchanged.device_outputs != 0);
    std::vector<core::Tensor> results =
        open.run(given, cancellation, destinations(options), carried, named, &device_call);
    made = new stepdown_outputs(std::move(results), device_call, open.model(), asked);
  });
}

stepdown_error* stepdown_session_report(const stepdown_session* session, char** json) {
  return guarded([&] {
    auto*& made = result(json, "json");
    made = copy_out(core::report_json(required(session, "session").session));
  });
}

stepdown_error* stepdown_session_start_trace(stepdown_session* session) {
  return guarded([&] { required(session, "session").session.start_trace(); });
}

stepdown_error* stepdown_session_stop_trace(stepdown_session* session, char** json) {
  return guarded([&] {
    auto*& made = result(json, "json");
    const auto take = [&](const std::string& text) { made = copy_out(text); };
    required(session, "session").session.stop_trace(take);
  });
}
