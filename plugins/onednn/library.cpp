#include "plugins/onednn/library.hpp"

#include "plugins/cpu/system/system.hpp"

namespace stepdown::onednn {
namespace {

using dnnl::algorithm;

constexpr dnnl::prop_kind kInference = dnnl::prop_kind::forward_inference;

#if DNNL_VERSION_MAJOR >= 3

using Pooling = dnnl::pooling_forward;
using Softmax = dnnl::softmax_forward;

template <class Primitive, class... Arguments>
Description describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                     const Arguments&... arguments) {
  return typename Primitive::primitive_desc(engine, arguments..., attributes);
}

void append(dnnl::post_ops& ops, const Activation& function) {
  ops.append_eltwise(function.algorithm, function.alpha, function.beta);
}

#else

using Pooling = dnnl::pooling_v2_forward;
using Softmax = dnnl::softmax_v2_forward;

template <class Primitive, class... Arguments>
Description describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                     const Arguments&... arguments) {
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                            engine);
}

void append(dnnl::post_ops& ops, const Activation& function) {
  ops.append_eltwise(1, function.algorithm, function.alpha, function.beta);
}

#endif

dnnl::primitive_attr attributes_for(const PostOps& post = {}) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // Or a variable that the host set for its own use of oneDNN could lower our precision.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  dnnl::post_ops ops;
  if (post.add_destination) ops.append_sum(1);
  if (post.activation) append(ops, *post.activation);
  attributes.set_post_ops(ops);
  return attributes;
}

}  // namespace

std::optional<Activation> activation_of(const plugin::Node& node) {
  const auto real = [&](stepdown_attribute_id id) {
    return static_cast<float>(node.attributes.real(id));
  };
  switch (node.op) {
    case STEPDOWN_OP_RELU: return Activation{algorithm::eltwise_relu};
    case STEPDOWN_OP_LEAKY_RELU:
      return Activation{algorithm::eltwise_relu, real(STEPDOWN_ATTR_ALPHA)};
    case STEPDOWN_OP_ELU: return Activation{algorithm::eltwise_elu, real(STEPDOWN_ATTR_ALPHA)};
    case STEPDOWN_OP_CLIP:
      return Activation{algorithm::eltwise_clip, real(STEPDOWN_ATTR_ALPHA),
                        real(STEPDOWN_ATTR_BETA)};
    case STEPDOWN_OP_EXP: return Activation{algorithm::eltwise_exp};
    case STEPDOWN_OP_TANH: return Activation{algorithm::eltwise_tanh};
    case STEPDOWN_OP_SIGMOID: return Activation{algorithm::eltwise_logistic};
    case STEPDOWN_OP_GELU: return Activation{algorithm::eltwise_gelu_erf};
    case STEPDOWN_OP_GELU_TANH: return Activation{algorithm::eltwise_gelu_tanh};
    case STEPDOWN_OP_SWISH: return Activation{algorithm::eltwise_swish, 1};
    // Version 2 has these parameters built in, and ignores them.
    case STEPDOWN_OP_HARD_SWISH: return Activation{algorithm::eltwise_hardswish, 1.0F / 6, 0.5F};
    default: return std::nullopt;
  }
}

Window Window::of(const plugin::Node& node) {
  Window window{node.attributes.list(STEPDOWN_ATTR_STRIDES),
                node.attributes.list(STEPDOWN_ATTR_DILATIONS),
                node.attributes.list(STEPDOWN_ATTR_PADS_BEFORE),
                node.attributes.list(STEPDOWN_ATTR_PADS_AFTER)};
  for (std::int64_t& dilation : window.dilations) --dilation;
  return window;
}

Window Window::pointwise(std::size_t axes) {
  return {Shape(axes, 1), Shape(axes, 0), Shape(axes, 0), Shape(axes, 0)};
}

Description Library::convolution(bool transposed, const Desc& source, const Desc& weights,
                                 const Desc& bias, const Desc& destination, const Window& window,
                                 const PostOps& post) const {
  if (transposed) {
    return describe<dnnl::deconvolution_forward>(
        engine_, attributes_for(post), kInference, algorithm::deconvolution_direct, source, weights,
        bias, destination, window.strides, window.dilations, window.before, window.after);
  }
  return describe<dnnl::convolution_forward>(
      engine_, attributes_for(post), kInference, algorithm::convolution_direct, source, weights,
      bias, destination, window.strides, window.dilations, window.before, window.after);
}

Description Library::weight_gradient(const Desc& source, const Desc& weights,
                                     const Desc& destination, const Window& window) const {
  using Forward = dnnl::convolution_forward;
  using Backward = dnnl::convolution_backward_weights;
  const auto describing = [&](const auto& make, auto... first) {
    return make(first..., algorithm::convolution_direct, source, weights, destination,
                window.strides, window.dilations, window.before, window.after);
  };
#if DNNL_VERSION_MAJOR >= 3
  const auto hint =
      describing([&](const auto&... all) { return Forward::primitive_desc(engine_, all...); },
                 dnnl::prop_kind::forward_training);
  return describing([&](const auto&... all) {
    return Backward::primitive_desc(engine_, all..., hint, attributes_for());
  });
#else
  const auto hint =
      describing([&](const auto&... all) { return Forward::primitive_desc({all...}, engine_); },
                 dnnl::prop_kind::forward_training);
  return describing([&](const auto&... all) {
    return Backward::primitive_desc({all...}, attributes_for(), engine_, hint);
  });
#endif
}

Description Library::matmul(const Desc& a, const Desc& b, const Desc& destination) const {
  return describe<dnnl::matmul>(engine_, attributes_for(), a, b, destination);
}

Description Library::pooling(algorithm algorithm, const Desc& source, const Desc& destination,
                             const Shape& kernel, const Window& window) const {
  return describe<Pooling>(engine_, attributes_for(), kInference, algorithm, source, destination,
                           window.strides, kernel, window.dilations, window.before, window.after);
}

Description Library::activation(const Desc& data, const Activation& function) const {
  return describe<dnnl::eltwise_forward>(engine_, attributes_for(), kInference, function.algorithm,
#if DNNL_VERSION_MAJOR >= 3
                                         data,
#endif
                                         data, function.alpha, function.beta);
}

Description Library::softmax(const Desc& data, int axis) const {
  return describe<Softmax>(engine_, attributes_for(), kInference, algorithm::softmax_accurate, data,
                           data, axis);
}

Description Library::layer_norm(const Desc& data, float epsilon) const {
  return describe<dnnl::layer_normalization_forward>(
      engine_, attributes_for(), kInference,
#if DNNL_VERSION_MAJOR >= 3
      data,
#endif
      data, epsilon, dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift);
}

Description Library::reorder(const Desc& from, const Desc& to) const {
  return dnnl::reorder::primitive_desc(engine_, from, engine_, to, attributes_for());
}

plugin::Failure failure_of(const dnnl::error& error, std::uint64_t node) {
  const std::string said = std::string("oneDNN ") + error.what();
  switch (error.status) {
    case dnnl_unimplemented:
    case dnnl_invalid_arguments: return {STEPDOWN_UNSUPPORTED, plugin::unsupported(said), node};
    case dnnl_out_of_memory:
      return {STEPDOWN_OUT_OF_MEMORY,
              {.code = "memory.exhausted",
               .message = "oneDNN ran out of memory.",
               .found = said,
               .remedy = "Use a smaller batch, or free some memory."},
              node};
    default:
      return {STEPDOWN_FAILED,
              {.code = "backend.failed",
               .message = "oneDNN reported an error.",
               .found = said,
               .remedy = "Run again with ONEDNN_VERBOSE=1, and report what it prints."},
              node};
  }
}

plugin::Library loaded_library() {
  const dnnl_version_t& version = *dnnl_version();
  return {"oneDNN",
          std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
              std::to_string(version.patch),
          file_containing(&version)};
}

bool has_exact_integer_products() {
  const auto effective = static_cast<unsigned>(dnnl_get_effective_cpu_isa());
  const auto has = [&](unsigned set) { return (effective & set) == set; };
  return has(dnnl_cpu_isa_avx512_core_vnni) ||
         (has(dnnl_cpu_isa_avx2_vnni) && !has(dnnl_cpu_isa_avx512_core));
}

int vector_bits() {
  const std::string set = instruction_set();
  return set == "AVX-512" ? 512 : (set == "AVX2" ? 256 : 0);
}

std::string instruction_set() {
  // Each of these is a set of bits that includes those of the sets it builds on.
  constexpr std::pair<dnnl_cpu_isa_t, const char*> kSets[] = {{dnnl_cpu_isa_avx512_core, "AVX-512"},
                                                              {dnnl_cpu_isa_avx2, "AVX2"},
                                                              {dnnl_cpu_isa_avx, "AVX"},
                                                              {dnnl_cpu_isa_sse41, "SSE4.1"}};
  const auto effective = static_cast<unsigned>(dnnl_get_effective_cpu_isa());
  for (const auto& [set, name] : kSets) {
    if ((effective & set) == static_cast<unsigned>(set)) return name;
  }
  return {};
}

}  // namespace stepdown::onednn
