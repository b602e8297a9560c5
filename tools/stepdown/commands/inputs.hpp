// The flags that give a model its inputs.
#pragma once

#include "tools/common/command.hpp"
#include "tools/stepdown/formats/array.hpp"

namespace stepdown::tools {

// Owns the elements of its views.
struct Inputs {
  std::vector<Tensor> arrays;
  std::vector<TensorView> views;

  void add(std::string name, Tensor array) {
    views.push_back(view_of(std::move(name), arrays.emplace_back(std::move(array))));
  }
};

// The name of each input, and its file.
using Files = std::vector<std::pair<std::string, std::string>>;

// For a wrong name, a port of no type or shape: the library explains that better.
Port port_named(const std::vector<Port>& ports, const std::string& name);

struct InputFlags {
  std::vector<std::string> files;
  std::vector<std::string> shapes;
  Normalisation normalisation;
  PictureSize size;

  void add_to(CLI::App& app);
  void add_with_shapes_to(CLI::App& app);

  // An .npz without a name goes to the inputs that it has arrays for. Other files without a name go
  // to the inputs that are left, in the model's order.
  [[nodiscard]] Files named(const std::vector<Port>& ports) const;
  [[nodiscard]] Inputs read(const Session& session, const Files& given) const;
  // Without files: floats from -1 to 1, the same each time, and zeros for other types, which may be
  // indices.
  [[nodiscard]] Inputs read_or_make_up(const Session& session) const;
  // For when no input turned out to be pixels.
  void note_unused_normalisation() const;
  // For when none turned out to be a picture.
  void note_unused_size() const;
};

}  // namespace stepdown::tools
