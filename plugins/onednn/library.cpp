#include "plugins/onednn/library.hpp"

#include <algorithm>

namespace stepdown::onednn {
namespace {

using dnnl::algorithm;

constexpr dnnl::prop_kind kInference = dnnl::prop_kind::forward_inference;

#if DNNL_VERSION_MAJOR >= 3

template <class Primitive, class... Arguments>
Description describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                     const Arguments&... arguments) {
  return typename Primitive::primitive_desc(engine, arguments..., attributes);
}

#else

template <class Primitive, class... Arguments>
Description describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                     const Arguments&... arguments) {
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                            engine);
}

#endif

dnnl::primitive_attr attributes_for(bool adds = false) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // Or a variable that the host set for its own use of oneDNN could lower our precision.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  dnnl::post_ops ops;
  if (adds) ops.append_sum(1);
  attributes.set_post_ops(ops);
  return attributes;
}

// oneDNN's dilations count the gaps between taps, so a dense window has 0.
Shape gaps_of(const Window& window) {
  Shape gaps = window.dilations;
  for (std::int64_t& gap : gaps) --gap;
  return gaps;
}

// Each of oneDNN's instruction sets is a set of bits that includes those of the sets it builds on.
bool will_use(dnnl_cpu_isa_t set) {
  const auto wanted = static_cast<unsigned>(set);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace

Description Library::convolution(bool transposed, const Desc& source, const Desc& weights,
                                 const Desc& bias, const Desc& destination, const Window& window,
                                 bool adds) const {
  if (transposed) {
    return describe<dnnl::deconvolution_forward>(
        engine_, attributes_for(adds), kInference, algorithm::deconvolution_direct, source, weights,
        bias, destination, window.strides, gaps_of(window), window.pads_before, window.pads_after);
  }
  return describe<dnnl::convolution_forward>(
      engine_, attributes_for(adds), kInference, algorithm::convolution_direct, source, weights,
      bias, destination, window.strides, gaps_of(window), window.pads_before, window.pads_after);
}

Description Library::weight_gradient(const Desc& source, const Desc& weights,
                                     const Desc& destination, const Window& window) const {
  using Forward = dnnl::convolution_forward;
  using Backward = dnnl::convolution_backward_weights;
  // A backward primitive is described with the forward one as a hint.
  constexpr dnnl::prop_kind kTraining = dnnl::prop_kind::forward_training;
  constexpr algorithm kDirect = algorithm::convolution_direct;
  const Shape& strides = window.strides;
  const Shape gaps = gaps_of(window);
  const Shape& before = window.pads_before;
  const Shape& after = window.pads_after;
#if DNNL_VERSION_MAJOR >= 3
  const Forward::primitive_desc hint(engine_, kTraining, kDirect, source, weights, destination,
                                     strides, gaps, before, after);
  return Backward::primitive_desc(engine_, kDirect, source, weights, destination, strides, gaps,
                                  before, after, hint, attributes_for());
#else
  const Forward::desc forward(kTraining, kDirect, source, weights, destination, strides, gaps,
                              before, after);
  const Backward::desc backward(kDirect, source, weights, destination, strides, gaps, before,
                                after);
  return Backward::primitive_desc(backward, attributes_for(), engine_,
                                  Forward::primitive_desc(forward, engine_));
#endif
}

Description Library::matmul(const Desc& a, const Desc& b, const Desc& destination) const {
  return describe<dnnl::matmul>(engine_, attributes_for(), a, b, destination);
}

Description Library::reorder(const Desc& from, const Desc& to) const {
  return dnnl::reorder::primitive_desc(engine_, from, engine_, to, attributes_for());
}

std::int64_t Library::number_of(const Desc& desc) {
  const std::int64_t number =
      std::find(numbered_.begin(), numbered_.end(), desc) - numbered_.begin();
  if (number == std::ssize(numbered_)) numbered_.push_back(desc);
  return number;
}

Shape shape_of(const Desc& desc) {
#if DNNL_VERSION_MAJOR >= 3
  return desc.get_dims();
#else
  return desc.dims();
#endif
}

void require_room_for_onednn() {
  constexpr std::uint64_t kRoomMebibytes = 64;
  if (cpu::has_room_for(kRoomMebibytes << 20)) return;
  throw plugin::Failure(
      STEPDOWN_OUT_OF_MEMORY,
      {.code = "memory.exhausted",
       .message = "The process is too near its limit on memory to call oneDNN safely.",
       .required = std::to_string(kRoomMebibytes) + " MiB to spare",
       .remedy = "Free some memory, or raise the limit (`ulimit -v`)."});
}

dnnl::primitive create_primitive(const Description& description) {
  require_room_for_onednn();
  try {
    return dnnl::primitive(description.get());
  } catch (const std::bad_alloc&) {
    // oneDNN leaves the unfinished primitive in its cache, where it would fail every later request
    // for the same one, in any session. The only way to drop it is to empty the cache.
    const int capacity = dnnl::get_primitive_cache_capacity();
    dnnl::set_primitive_cache_capacity(0);
    dnnl::set_primitive_cache_capacity(capacity);
    throw;
  }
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
          cpu::file_containing(&version)};
}

std::string instruction_set_name() {
  if (instruction_set() == cpu::InstructionSet::kNeon) return "NEON";
  if (will_use(dnnl_cpu_isa_avx512_core)) return "AVX-512";
  if (will_use(dnnl_cpu_isa_avx2)) return "AVX2";
  if (will_use(dnnl_cpu_isa_avx)) return "AVX";
  if (will_use(dnnl_cpu_isa_sse41)) return "SSE4.1";
  return {};
}

cpu::InstructionSet instruction_set() {
  // oneDNN names only x86's.
  if (cpu::widest_instruction_set() == cpu::InstructionSet::kNeon)
    return cpu::InstructionSet::kNeon;
  if (will_use(dnnl_cpu_isa_avx512_core)) return cpu::InstructionSet::kAvx512;
  if (will_use(dnnl_cpu_isa_avx2)) return cpu::InstructionSet::kAvx2;
  return cpu::InstructionSet::kNone;
}

bool has_exact_integer_products() {
  if (will_use(dnnl_cpu_isa_avx512_core)) return will_use(dnnl_cpu_isa_avx512_core_vnni);
  return will_use(dnnl_cpu_isa_avx2_vnni);
}

}  // namespace stepdown::onednn
