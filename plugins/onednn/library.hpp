// oneDNN 2.6 and 3.x behind one interface. No other file asks which it is.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <optional>

#include <stepdown/plugin.hpp>

#include "plugins/cpu/lowering/window.hpp"
#include "plugins/cpu/system/system.hpp"

namespace stepdown::onednn {

using cpu::Window;
using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

// A primitive that has been described, with its layouts chosen.
using Description = dnnl::primitive_desc_base;

// Every primitive takes its scratchpad from the caller: oneDNN's own is shared between threads,
// and silently corrupts results. A zero Desc is an absent bias.
class Library {
 public:
  Library() : engine_(dnnl::engine::kind::cpu, 0) {}

  [[nodiscard]] const dnnl::engine& engine() const { return engine_; }

  // With `adds`, the result is added to what the destination holds.
  [[nodiscard]] Description convolution(bool transposed, const Desc& source, const Desc& weights,
                                        const Desc& bias, const Desc& destination,
                                        const Window& window, bool adds) const;
  [[nodiscard]] Description weight_gradient(const Desc& source, const Desc& weights,
                                            const Desc& destination, const Window& window) const;
  [[nodiscard]] Description matmul(const Desc& a, const Desc& b, const Desc& destination) const;
  [[nodiscard]] Description reorder(const Desc& from, const Desc& to) const;

  // Equal descriptors get equal numbers, by which a cpu::Packing can name them.
  std::int64_t number_of(const Desc& desc);

 private:
  dnnl::engine engine_;
  std::vector<Desc> numbered_;
};

inline Desc floats(const Shape& shape, Tag tag) {
  return {shape, dnnl::memory::data_type::f32, tag};
}

inline Desc floats(const Shape& shape, const Shape& strides) {
  return {shape, dnnl::memory::data_type::f32, strides};
}

Shape shape_of(const Desc& desc);

// oneDNN crashes if it finds no memory for the code that it generates, which it does when a
// primitive is created and when some first run. So this throws a Failure unless there is plenty.
void require_room_for_onednn();

dnnl::primitive create_primitive(const Description& description);

// oneDNN's exception as a failure of the right class.
plugin::Failure failure_of(const dnnl::error& error, std::uint64_t node);

// The library that is loaded, and the instructions that it will use.
plugin::Library loaded_library();
std::string instruction_set_name();
cpu::InstructionSet instruction_set();
// Whether it has VNNI. Without that, its sums of 8-bit products can saturate.
bool has_exact_integer_products();

}  // namespace stepdown::onednn
