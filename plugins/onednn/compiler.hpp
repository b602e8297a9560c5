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

// One argument of a primitive.
struct Argument {
  int role;  // DNNL_ARG_*
  Desc desc;
  Place place;
};

// One execution of a primitive.
struct Call {
  Description description;
  std::vector<Argument> arguments;
};

// Calls that one thread makes, in order.
using Piece = std::vector<Call>;

// Throws dnnl::error or plugin::Failure. The steps that it adds throw only the latter.
class Compiler final : public cpu::Compiler {
 public:
  // Without `kernels`, all layers are left to oneDNN.
  Compiler(Library& library, const cpu::VectorKernels* kernels,
           const cpu::FunctionKernels& functions, cpu::WeightStore& weights, int threads)
      : cpu::Compiler(kernels, functions, weights, threads), library_(library) {}

  [[nodiscard]] const Library& library() const { return library_; }
  [[nodiscard]] bool has_primitives() const { return has_primitives_; }

  // One step, whose pieces run side by side.
  void add_pieces(const std::vector<Piece>& pieces);
  [[nodiscard]] Call reorder_call(const Desc& from, Place source, const Desc& to,
                                  Place destination) const;

  // Packs a constant by one of oneDNN's reorders. `from` describes its row-major elements.
  cpu::Packing reordering(const Desc& from, const Desc& to);
  // The same for any float32 value: once if it is a constant, and otherwise in each run.
  Place reordered(const plugin::Value& value, const Desc& from, const Desc& to);

 private:
  View lower(const Group& group) override;
  void add_reorder(const Desc& from, Place source, const Desc& to, Place destination);

  Library& library_;
  bool has_primitives_ = false;
};

}  // namespace stepdown::onednn
