// An ONNX model, as its file spells it.
#pragma once

#include <variant>

#include "core/graph/constant.hpp"

namespace stepdown::core::onnx {

inline constexpr std::int64_t kNewestOpset = 29;

// The position of a tensor in Model::names.
using Slot = std::size_t;
inline constexpr Slot kOmitted = SIZE_MAX;

struct Attribute {
  std::string name{};
  // monostate is a kind that Stepdown doesn't read.
  std::variant<std::monostate, std::int64_t, float, std::string, std::vector<std::int64_t>,
               std::vector<float>, ConstantPtr>
      value{};
};

struct Operator;

struct Node {
  std::string name{};  // Never empty after `check`.
  std::string op_type{};
  std::string domain{};
  std::vector<Slot> inputs{};
  std::vector<Slot> outputs{};
  std::vector<Attribute> attributes{};
  const Operator* translator = nullptr;  // Set by `check`.

  [[nodiscard]] std::string label() const { return "Node '" + name + "' (" + op_type + ")"; }
};

struct Port {
  std::string name{};
  Slot slot = kOmitted;
  Type type = 0;
  std::optional<Shape> shape{};  // -1 for a free size.
  std::vector<std::string> axis_names{};

  [[nodiscard]] bool is_fixed() const;
  [[nodiscard]] std::string shape_text() const;  // "batch x 3 x 224 x 224"
};

struct Initializer {
  Slot slot;
  ConstantPtr constant;
};

struct Model {
  std::optional<std::int64_t> opset{};  // Of the default domain.
  std::vector<std::string> names{};
  std::vector<Node> nodes{};
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::vector<Initializer> initializers{};
  // Tensors of a kind that Stepdown has no type for, and what that kind is.
  std::vector<std::pair<Slot, std::string>> unreadable{};
};

// ONNX's name for one of its element types: "string", "float8e4m3fn".
std::string type_name(std::int64_t onnx_type);

}  // namespace stepdown::core::onnx
