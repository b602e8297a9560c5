// Reads, plans and runs whatever it is given as a model. Only an Error may come of it.

#include "core/onnx/reader.hpp"
#include "core/session/report.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  namespace core = stepdown::core;
  core::Options options{
      .backends = {{"reference"}}, .threads = 1, .workers = 1, .memory_limit = 1 << 16};
  options.environment = false;
  core::Session session(core::onnx::read_model(std::as_bytes(std::span(data, size))), options);
  std::vector<core::Tensor> tensors;
  std::vector<core::Argument> arguments;
  for (const core::onnx::Port& port : session.model().inputs) {
    core::TensorType type{port.type, port.shape.value_or(stepdown::Shape())};
    std::replace(type.shape.begin(), type.shape.end(), -1, 2);
    core::check_size(type.shape);
    if (type.count() > 4096) return 0;
    const core::Tensor& ones =
        tensors.emplace_back(core::Tensor::of(type, std::vector<double>(type.count(), 1)));
    arguments.push_back({port.name, {type, ones.data()}, type.bytes()});
  }
  session.run(arguments, {1, {}});
  core::report_json(session);
  return 0;
} catch (const stepdown::Error&) {
  return 0;
}
