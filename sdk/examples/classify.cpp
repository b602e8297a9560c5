// classify MODEL: loads a model from memory, and runs it on zeros of the shape that it declares.

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>

#include <stepdown/stepdown.hpp>

int main(int argc, char** argv) try {
  std::ifstream file(argc > 1 ? argv[1] : "lenet.onnx", std::ios::binary);
  const std::vector<char> model(std::istreambuf_iterator<char>(file), {});
  const stepdown::Session session(std::as_bytes(std::span(model)), {{"threads", "2"}});

  const stepdown::Port input = session.inputs().at(0);
  stepdown::Shape shape = input.shape.value_or(stepdown::Shape());
  std::replace(shape.begin(), shape.end(), -1, 1);  // Free sizes, such as the batch.
  const std::vector<float> pixels(stepdown::element_count(shape));

  const auto outputs = session.run({stepdown::TensorView::of(input.name, shape, pixels)});
  int i = 0;
  for (const float score : outputs[0].values<float>()) std::printf("%d: %.4f\n", i++, score);
  return 0;
} catch (const std::exception& error) {  // A stepdown::Error has a reason(), too.
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
