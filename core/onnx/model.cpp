#include "core/onnx/model.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace stepdown::core::onnx {

bool Port::is_fixed() const {
  return shape && std::find(shape->begin(), shape->end(), -1) == shape->end();
}

std::string Port::shape_text() const {
  if (!shape) return "any shape";
  if (is_fixed()) return stepdown::shape_text(*shape);
  std::vector<std::string> sizes;
  for (std::size_t axis = 0; axis < shape->size(); ++axis) {
    const std::string& free = axis_names[axis].empty() ? "?" : axis_names[axis];
    sizes.push_back((*shape)[axis] < 0 ? free : std::to_string((*shape)[axis]));
  }
  return join(sizes, " x ");
}

std::string type_name(std::int64_t onnx_type) {
  constexpr std::pair<int, const char*> kOthers[] = {
      {8, "string"},          {14, "complex64"},  {15, "complex128"},     {17, "float8e4m3fn"},
      {18, "float8e4m3fnuz"}, {19, "float8e5m2"}, {20, "float8e5m2fnuz"}, {21, "uint4"},
      {22, "int4"},           {23, "float4e2m1"}, {24, "float8e8m0"},     {25, "uint2"},
      {26, "int2"},           {27, "float6e2m3"}, {28, "float6e3m2"}};
  for (const TypeInfo& info : kTypes) {
    if (info.type == onnx_type) return std::string(info.name);
  }
  for (const auto& [number, name] : kOthers) {
    if (number == onnx_type) return name;
  }
  return "element type " + std::to_string(onnx_type);
}

}  // namespace stepdown::core::onnx
