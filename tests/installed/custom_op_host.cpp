// A host that opens a model from memory, with a custom op and external data, and prints its result.
//
// Usage: host FOLDER folder|bytes ROWS

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <numeric>

#include <stepdown/custom_op.hpp>

namespace {

std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<stepdown::CustomOutput> swish_shapes(const stepdown::CustomCall& call) {
  if (call.input(0).shape.at(0) > 100) throw std::length_error("too many rows");
  return {{STEPDOWN_FLOAT32, call.input(0).shape}};
}

void swish(const stepdown::CustomCall& call) {
  const auto beta = call.attribute<float>("beta");
  std::ranges::transform(call.input(0).values<float>(), call.output_values<float>(0).begin(),
                         [&](float x) { return x / (1 + std::exp(-beta * x)); });
}

}  // namespace

int main(int /*count*/, char** arguments) try {
  const std::filesystem::path folder = arguments[1];
  stepdown::Options options;
  options.add_custom_op({"com.acme", "Swish", swish_shapes, swish});
  if (std::string_view(arguments[2]) == "folder") {
    options.set("external_data_dir", folder.string());
  } else {
    const std::string weights = contents_of(folder / "w.bin");
    options.add_external_data("w.bin", std::as_bytes(std::span(weights)));
  }
  const std::string model = contents_of(folder / "model.onnx");
  const stepdown::Session session(std::as_bytes(std::span(model)), options);

  const std::int64_t rows = std::stoi(arguments[3]);
  std::vector<float> x(rows * 4);
  std::iota(x.begin(), x.end(), 0.0F);
  const stepdown::Outputs outputs = session.run({stepdown::TensorView::of("x", {rows, 4}, x)});
  for (const float y : outputs[0].values<float>()) std::cout << y << '\n';
} catch (const stepdown::Error& error) {
  std::cout << error.reason().message << ' ' << error.reason().found << '\n';
  return 1;
}
