// Writes small ONNX models, straight from onnx.proto's field numbers.
#pragma once

#include <variant>

#include "core/graph/tensor.hpp"

namespace stepdown::test {

using core::Tensor;

Tensor floats(Shape shape, const std::vector<double>& values, Type type = STEPDOWN_FLOAT32);
Tensor integers(Shape shape, const std::vector<std::int64_t>& values, Type type = STEPDOWN_INT64);
Tensor list(const std::vector<std::int64_t>& values);
// From -1 to 1, or for integers, small ones.
Tensor noise(Shape shape, unsigned seed, Type type = STEPDOWN_FLOAT32);

struct NodeAttribute {
  std::string name;
  struct Graph {
    std::string bytes;
  };
  struct Reference {  // To an attribute of a function's caller.
    std::string name;
  };
  std::variant<int, double, std::string, Shape, Tensor, Graph, Reference> value;
};

std::string tensor_proto(const Tensor& tensor, const std::string& name = "");

class ModelWriter {
 public:
  // A graph within another needs a prefix for its names.
  explicit ModelWriter(int opset = 17, std::string prefix = "")
      : opset_(opset), prefix_(std::move(prefix)) {}

  // A size of -1 is free. These return the tensor's name.
  std::string input(const std::string& name, const Shape& shape, Type type = STEPDOWN_FLOAT32);
  std::string weight(const Tensor& tensor);
  std::string scalar(double value) { return weight(floats({}, {value})); }
  std::string external(const std::string& name, const core::TensorType& type,
                       const std::string& location, std::size_t offset);
  // A weight that is already a TensorProto.
  void raw_weight(const std::string& proto);

  // The node is named like its output: "relu3" for the fourth node.
  std::string node(const std::string& op, const std::vector<std::string>& inputs,
                   const std::vector<NodeAttribute>& attributes = {});
  void node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
            const std::vector<std::string>& outputs, const std::vector<NodeAttribute>& attributes,
            const std::string& domain = "");

  ModelWriter& output(const std::string& name);

  // One of the model's own keys.
  void property(const std::string& key, const std::string& value);

  // The nodes of `body`, as an op of the domain "local".
  void function(const std::string& name, const std::vector<std::string>& inputs,
                const ModelWriter& body, const std::string& output);

  [[nodiscard]] NodeAttribute::Graph graph() const { return {graph_}; }
  [[nodiscard]] std::string bytes() const;

 private:
  int opset_;
  std::string prefix_;
  std::string functions_and_properties_;
  int nodes_ = 0;
  int weights_ = 0;
  std::string graph_;
};

}  // namespace stepdown::test
