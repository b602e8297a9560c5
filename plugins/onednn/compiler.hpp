// The CPU compiler, with oneDNN's primitives as one more kind of step.
#pragma once

#include "plugins/cpu/compiler/compiler.hpp"
#include "plugins/onednn/library.hpp"

namespace stepdown::onednn {

using cpu::Group;
using cpu::Layout;
using cpu::Place;
using cpu::Size;
using cpu::View;

// As float32.
Desc desc_of(const Layout& layout);
// Nothing unless it is row-major, channels-last or blocked.
std::optional<Layout> layout_of(const Desc& desc, const Shape& shape);

// One argument of a primitive.
struct Argument {
  int role;  // DNNL_ARG_*
  Desc desc;
  Place place;
};

// Throws dnnl::error. The steps that it adds throw plugin::Failure.
class Compiler final : public cpu::Compiler {
 public:
  // Without `kernels`, all that oneDNN can do is left to it.
  Compiler(Library& library, const cpu::VectorKernels* kernels, cpu::WeightStore& weights,
           cpu::Threads threads)
      : cpu::Compiler(kernels, weights, threads),
        library_(library),
        has_team_(threads.library_loop != nullptr) {}

  [[nodiscard]] const Library& library() const { return library_; }

  void add_primitive(const Description& description, std::vector<Argument> arguments);
  void add_reorder(const Desc& from, Place source, const Desc& to, Place destination);

  // Packs a constant by one of oneDNN's reorders. `from` describes its row-major elements.
  cpu::Packing reordering(const Desc& from, const Desc& to);
  // The same for any float32 value: once if it is a constant, and otherwise in each run.
  Place reordered(const plugin::Value& value, const Desc& from, const Desc& to);

 private:
  View lower(const Group& group) override;
  void copy_blocked(const View& from, const View& to) override;

  Library& library_;
  bool has_team_;  // Of OpenMP's threads.
};

}  // namespace stepdown::onednn
