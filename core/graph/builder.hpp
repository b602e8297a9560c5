// Building a graph. Each node is checked as it is added, and folded if its inputs are constants.
#pragma once

#include "core/graph/graph.hpp"

namespace stepdown::core {

// Computes one op on the host, into memory of `type`.
using Evaluator = void (*)(Op op, const Attributes& attributes, std::span<const Tensor> inputs,
                           const TensorType& type, std::byte* output);

class Builder;

// A node of a graph under construction.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}

  bool operator==(const Value&) const = default;
  explicit operator bool() const { return builder_ != nullptr; }

  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] NodeId id() const { return id_; }
  [[nodiscard]] const Node& node() const;
  [[nodiscard]] Op op() const { return node().op; }
  [[nodiscard]] Value input(std::size_t index) const { return {*builder_, node().inputs[index]}; }
  [[nodiscard]] Type type() const { return node().type.type; }
  [[nodiscard]] const Shape& shape() const { return node().type.shape; }
  [[nodiscard]] std::size_t rank() const { return shape().size(); }
  [[nodiscard]] std::int64_t count() const { return node().type.count(); }
  [[nodiscard]] bool is_constant() const { return node().constant != nullptr; }

  // The number, if this is a constant of one element.
  [[nodiscard]] std::optional<double> scalar() const;

 private:
  Builder* builder_ = nullptr;
  NodeId id_ = 0;
};

class Builder {
 public:
  explicit Builder(Evaluator evaluator) : evaluator_(evaluator) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // Nodes added from now on come from these.
  void set_origins(std::vector<Origin> origins) { origins_ = std::move(origins); }

  Value input(TensorType type);
  Value constant(ConstantPtr constant);
  Value constant(Tensor tensor) { return constant(Constant::of(std::move(tensor))); }
  Value scalar(Type type, double value);
  Value integers(Shape shape, std::span<const std::int64_t> values);  // int64

  // An empty result becomes a constant, and no other node may read an empty tensor: this is what
  // keeps empty tensors from plugins. For `wanted`, see Signature.
  Value emit(Op op, const std::vector<Value>& inputs, Attributes attributes = {},
             const TensorType& wanted = {});

  // Adds a node as it is, unchecked.
  Value append(Node node);

  [[nodiscard]] Graph& graph() { return graph_; }

  // The graph that computes `outputs`, pruned.
  Graph finish(const std::vector<Value>& outputs);

 private:
  Evaluator evaluator_;
  Graph graph_;
  std::vector<Origin> origins_;
};

inline const Node& Value::node() const { return builder_->graph().nodes[id_]; }

}  // namespace stepdown::core
