// oneDNN 2.6 and 3.x behind one interface. No other file asks which it is.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <optional>

#include <stepdown/plugin.hpp>

namespace stepdown::onednn {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

// An element-by-element function that oneDNN has.
struct Activation {
  dnnl::algorithm algorithm;
  float alpha = 0;
  float beta = 0;
};

std::optional<Activation> activation_of(const plugin::Node& node);

// What a primitive does to its result before it stores it.
struct PostOps {
  bool add_destination = false;
  std::optional<Activation> activation{};
};

// In oneDNN's terms: a dilation of 0 is a dense window.
struct Window {
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;

  static Window of(const plugin::Node& node);
  static Window pointwise(std::size_t axes);
};

// A primitive that has been described, with its layouts chosen.
using Description = dnnl::primitive_desc_base;

// Every primitive takes its scratchpad from the caller: oneDNN's own is shared between threads,
// and silently corrupts results. A zero Desc is an absent bias.
class Library {
 public:
  Library() : engine_(dnnl::engine::kind::cpu, 0) {}

  [[nodiscard]] const dnnl::engine& engine() const { return engine_; }

  [[nodiscard]] Description convolution(bool transposed, const Desc& source, const Desc& weights,
                                        const Desc& bias, const Desc& destination,
                                        const Window& window, const PostOps& post) const;
  [[nodiscard]] Description weight_gradient(const Desc& source, const Desc& weights,
                                            const Desc& destination, const Window& window) const;
  [[nodiscard]] Description matmul(const Desc& a, const Desc& b, const Desc& destination) const;
  [[nodiscard]] Description pooling(dnnl::algorithm algorithm, const Desc& source,
                                    const Desc& destination, const Shape& kernel,
                                    const Window& window) const;
  [[nodiscard]] Description activation(const Desc& data, const Activation& function) const;
  [[nodiscard]] Description softmax(const Desc& data, int axis) const;
  [[nodiscard]] Description layer_norm(const Desc& data, float epsilon) const;
  [[nodiscard]] Description reorder(const Desc& from, const Desc& to) const;

 private:
  dnnl::engine engine_;
};

inline Desc floats(const Shape& shape, Tag tag) {
  return {shape, dnnl::memory::data_type::f32, tag};
}

inline Desc floats(const Shape& shape, const Shape& strides) {
  return {shape, dnnl::memory::data_type::f32, strides};
}

// oneDNN's exception as a failure of the right class.
plugin::Failure failure_of(const dnnl::error& error, std::uint64_t node);

// The library that is loaded, and the instructions that it will use.
plugin::Library loaded_library();
std::string instruction_set();
bool has_exact_integer_products();
int vector_bits();  // 0 below AVX2.

}  // namespace stepdown::onednn
