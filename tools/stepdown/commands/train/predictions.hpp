// A model's outputs for a whole set of examples, in files.
#pragma once

#include "tools/stepdown/commands/train/examples.hpp"

namespace stepdown::tools {

class Predictions {
 public:
  void add(const Outputs& outputs, const Batch& batch);

  // The first output goes to `path`, with a row for each example. Other outputs go beside it, and
  // so do the examples' names if they are files. Returns the "predictions" of docs/json.md.
  [[nodiscard]] Json write(const std::string& path, const Examples& examples) const;

 private:
  struct Column {
    std::string name;
    std::vector<Tensor> batches{};
    bool has_rows = true;  // One for each example, all of one shape.
  };

  std::vector<Column> columns_;
  Shape numbers_;
};

}  // namespace stepdown::tools
