// Registering a host's op. custom_call.cpp has what its functions may call.

#include <stepdown/custom_op.h>

#include "core/api/custom_call.hpp"
#include "core/api/flat.hpp"

namespace stepdown::core::api {
namespace {

class RegisteredOp final : public onnx::CustomOp {
 public:
  explicit RegisteredOp(const stepdown_custom_op& op)
      : shapes_(op.shapes), kernel_(op.kernel), context_(op.context) {}
  RegisteredOp(const RegisteredOp&) = delete;
  RegisteredOp& operator=(const RegisteredOp&) = delete;

  ~RegisteredOp() override {
    const os::OutOfCall out;
    if (release_ != nullptr) release_(context_);
  }

  // Until then the context is the caller's.
  void own_context(void (*release)(void*)) noexcept { release_ = release; }

  [[nodiscard]] std::vector<Tensor> compute(const onnx::Node& node, Inputs inputs,
                                            const Allocate& allocate) const override {
    stepdown_custom_call call(node, inputs);
    call.invoke(shapes_, context_, "shape function");
    call.set_outputs(allocate(call.output_types));
    call.invoke(kernel_, context_, "kernel");
    return std::move(call.outputs);
  }

 private:
  stepdown_custom_function shapes_;
  stepdown_custom_function kernel_;
  void* context_;
  void (*release_)(void*) = nullptr;
};

void register_op(stepdown_options& options, const stepdown_custom_op* given) {
  constexpr std::size_t kSmallest = offsetof(stepdown_custom_op, release) + sizeof(void*);
  const stepdown_custom_op& op = element(given, 0, kSmallest, "op");
  if (op.shapes == nullptr || op.kernel == nullptr)
    fail_argument("A custom op needs both a shape function and a kernel.");
  const auto registered = std::make_shared<RegisteredOp>(op);
  onnx::add_custom_op(options.supplements.custom_ops, op.domain != nullptr ? op.domain : "",
                      op.name != nullptr ? op.name : "", registered);
  registered->own_context(op.release);
}

}  // namespace
}  // namespace stepdown::core::api

stepdown_error* stepdown_options_add_custom_op(stepdown_options* options,
                                               const stepdown_custom_op* op) {
  namespace api = stepdown::core::api;
  return api::guarded([&] { api::register_op(api::required(options, "options"), op); });
}
