// Uses the classes of stepdown.hpp. Arguments: the demo's LeNet, and the folder of plugin.cpp.

#include <cmath>
#include <iostream>

#include <stepdown/stepdown.hpp>

namespace {

void expect(bool holds, const std::string& text) {
  if (!holds) throw std::runtime_error("not so: " + text);
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  using namespace stepdown;
  Options options{{"plugin_path", argv[2]}, {"cache_dir", ""}};
  options.set("backends", "released,reference").on_message([](const std::string&, const Reason&) {
  });
  expect(backends(options).find("released:0") != std::string::npos, "the plugin is usable");

  const std::vector<float> pixels(28 * 28, 0.5F);
  const TensorView image = TensorView::of("image", {1, 1, 28, 28}, pixels);
  const Session session(argv[1], options);
  expect(session.inputs().at(0).name == "image" && session.outputs().at(0).type == type_of<float>(),
         "ports");
  session.prepare({image});
  session.start_trace();
  const Outputs outputs = session.run({image}, {.timeout = std::chrono::minutes(1)});
  expect(!session.stop_trace().empty() && !session.report().empty(), "reports");
  expect(outputs.size() == 1 && shape_text(outputs[0].shape) == "1x10", "the shape");
  try {
    std::ignore = session.run({TensorView::of("image", {28, 28}, pixels)});
    expect(false, "a wrong shape is refused");
  } catch (const Error& error) {
    expect(error.reason().code == "input.shape", error.reason().line());
  }

  Trainer trainer(argv[1], {.optimizer = "sgd", .learning_rate = 0.001}, options);
  const std::vector<std::int64_t> label{3};
  const Scores before = trainer.step({image}, TensorView::of("", {1}, label));
  const float chance = outputs.named("probabilities").values<float>()[3];
  expect(std::abs(before.loss + std::log(chance)) < 1e-3, "the loss is the cross-entropy");
  expect(trainer.evaluate({image}, TensorView::of("", {1}, label)).loss < before.loss, "it learns");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
