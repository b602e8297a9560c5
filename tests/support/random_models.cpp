#include "tests/support/random_models.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>
#include <random>

namespace stepdown::test {
namespace {

struct Made {
  std::string name;
  Shape shape;
};

// Not the standard distributions, which differ between libraries.
class Maker {
 public:
  explicit Maker(unsigned seed) : random_(seed) {}

  int between(std::int64_t low, std::int64_t high) {
    return static_cast<int>(low + static_cast<std::int64_t>(random_() % (high - low + 1)));
  }
  bool chance(int percent) { return between(1, 100) <= percent; }
  template <class T>
  T one_of(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }
  int axis_of(const Made& x) { return between(0, std::ssize(x.shape) - 1); }

  Made input(const Shape& shape, Type type = STEPDOWN_FLOAT32) {
    const std::string name = "input" + std::to_string(model_.feeds.size());
    model_.feeds.emplace_back(name, noise(shape, static_cast<unsigned>(random_()), type));
    return {writer_.input(name, shape, type), shape};
  }

  // Usually a constant, scaled so that layers keep their results near 1.
  std::string weight(const Shape& shape, std::int64_t fan_in = 1) {
    if (chance(10)) return input(shape).name;
    std::vector<double> values = noise(shape, static_cast<unsigned>(random_())).reals();
    for (double& value : values) value /= std::sqrt(fan_in);
    return writer_.weight(floats(shape, values));
  }
  std::string constant(const Tensor& tensor) { return writer_.weight(tensor); }

  Made node(const std::string& op, const std::vector<std::string>& inputs, Shape shape,
            const std::vector<NodeAttribute>& attributes = {}) {
    Made made{writer_.node(op, inputs, attributes), std::move(shape)};
    model_.story +=
        fmt::format("{} = ({}) -> {}", made.name, fmt::join(inputs, ", "), shape_text(made.shape));
    for (const NodeAttribute& each : attributes) {
      if (const auto* many = std::get_if<Shape>(&each.value))
        model_.story += fmt::format(" {}={}", each.name, shape_text(*many));
      if (const auto* one = std::get_if<int>(&each.value))
        model_.story += fmt::format(" {}={}", each.name, *one);
    }
    model_.story += '\n';
    return made;
  }

  void output(const Made& made) { writer_.output(made.name); }

  RandomModel finish() {
    model_.bytes = writer_.bytes();
    return std::move(model_);
  }

  // ---- Ops on any type ----

  Made transpose(const Made& x) {
    Shape axes(x.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 1; i < std::ssize(axes); ++i) std::swap(axes[i], axes[between(0, i)]);
    Shape shape;
    for (const std::int64_t axis : axes) shape.push_back(x.shape[axis]);
    return node("Transpose", {x.name}, shape, {{"perm", axes}});
  }

  Made slice(const Made& x) {
    const int axis = axis_of(x);
    const int step = one_of<int>({1, 1, 2, -1, -2});
    const int start = between(0, x.shape[axis] - 1);
    Shape shape = x.shape;
    shape[axis] = (step > 0 ? x.shape[axis] - 1 - start : start) / std::abs(step) + 1;
    return node("Slice",
                {x.name, constant(list({start})), constant(list({step * 1000000L})),
                 constant(list({axis})), constant(list({step}))},
                shape);
  }

  Made concat(const Made& a, const Made& b) {
    const int axis = chance(50) && a.shape.size() > 1 ? 1 : axis_of(a);
    Shape shape = a.shape;
    shape[axis] *= 2;
    return node("Concat", {a.name, b.name}, shape, {{"axis", axis}});
  }

  Made pad(const Made& x) {
    Shape pads(2 * x.shape.size());
    Shape shape = x.shape;
    for (std::size_t i = 0; i < pads.size(); ++i)
      shape[i % shape.size()] += pads[i] = between(0, 1);
    return node("Pad", {x.name, constant(list(pads))}, shape,
                {{"mode", one_of<std::string>({"constant", "constant", "edge"})}});
  }

  Made reshape(const Made& x) {
    Shape shape = x.shape;
    std::swap(shape[axis_of(x)], shape[axis_of(x)]);
    if (const int axis = axis_of(x); axis > 0 && chance(50))
      shape[axis - 1] *= std::exchange(shape[axis], 1);
    return node("Reshape", {x.name, constant(list(shape))}, shape);
  }

  Made gather(const Made& x) {
    const int axis = axis_of(x);
    Shape picks(between(1, 4));
    for (std::int64_t& pick : picks) pick = between(-x.shape[axis], x.shape[axis] - 1);
    Shape shape = x.shape;
    shape[axis] = std::ssize(picks);
    const Type type = chance(50) ? STEPDOWN_INT32 : STEPDOWN_INT64;
    return node("Gather", {x.name, constant(integers({shape[axis]}, picks, type))}, shape,
                {{"axis", axis}});
  }

  Made reduce(const Made& x, const std::string& op) {
    Shape axes;
    Shape shape = x.shape;
    const bool spatial = shape.size() > 2 && chance(40);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (spatial ? axis < 2 : !(chance(40) || (axes.empty() && axis + 1 == std::ssize(shape))))
        continue;
      axes.push_back(axis);
      shape[axis] = 1;
    }
    return node(op, {x.name, constant(list(axes))}, shape);
  }

  Made move(const Made& x) {
    switch (between(0, 4)) {
      case 0: return transpose(x);
      case 1: return slice(x);
      case 2: return pad(x);
      case 3: return reshape(x);
      default: return gather(x);
    }
  }

  Shape broadcastable(Shape shape) {
    for (std::int64_t& size : shape) size = chance(50) ? 1 : size;
    shape.erase(shape.begin(), shape.begin() + (chance(50) ? 0 : between(0, std::ssize(shape))));
    return shape;
  }

  // ---- Layers ----

  Made window(const Made& x, const std::string& op) {
    const bool convolves = op.starts_with("Conv");
    Shape kernel, strides, dilations, before, after;
    Shape shape{x.shape[0], x.shape[1]};
    for (const std::int64_t size : std::span(x.shape).subspan(2)) {
      dilations.push_back(size >= 5 && chance(15) ? 2 : 1);
      kernel.push_back(std::min<std::int64_t>(one_of<int>({1, 2, 3, 3}), size));
      strides.push_back(chance(25) ? 2 : 1);
      before.push_back(between(0, kernel.back() / 2));
      after.push_back(between(0, (kernel.back() - 1) / 2));
      const std::int64_t room =
          (kernel.back() - 1) * dilations.back() + 1 - before.back() - after.back();
      shape.push_back(op == "ConvTranspose" ? (size - 1) * strides.back() + room
                                            : (size - room) / strides.back() + 1);
    }
    before.insert(before.end(), after.begin(), after.end());
    std::vector<NodeAttribute> attributes{
        {"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", before}};
    if (op == "AveragePool") attributes.push_back({"count_include_pad", between(0, 1)});
    if (!convolves) return node(op, {x.name}, shape, attributes);

    const std::int64_t in = x.shape[1];
    const std::int64_t groups = chance(15) ? in : (in % 2 == 0 && chance(15) ? 2 : 1);
    const std::int64_t out =
        chance(50) || groups > 2 ? in : groups * one_of<int>({3, 8, 16, 20, 32});
    shape[1] = out;
    Shape weights = op == "Conv" ? Shape{out, in / groups} : Shape{in, out / groups};
    weights.insert(weights.end(), kernel.begin(), kernel.end());
    std::vector<std::string> inputs{x.name, weight(weights, element_count(weights) / out)};
    if (chance(60)) inputs.push_back(weight({out}));
    attributes.push_back({"group", static_cast<int>(groups)});
    return node(op, inputs, shape, attributes);
  }

  Made dense(const Made& x) {
    Shape shape = x.shape;
    if (chance(50)) shape.back() = one_of<int>({1, 5, 16, 33});
    Shape weights{x.shape.back(), shape.back()};
    if (chance(20)) weights.insert(weights.begin(), x.shape.end()[-3]);
    const Made product = node("MatMul", {x.name, weight(weights, x.shape.back())}, shape);
    return chance(60) ? node("Add", {weight({shape.back()}), product.name}, shape) : product;
  }

  Made batch_norm(const Made& x) {
    const Shape row{x.shape[1]};
    const Made variance = node("Exp", {weight(row)}, row);
    return node("BatchNormalization",
                {x.name, weight(row), weight(row), weight(row), variance.name}, x.shape);
  }

  Made activation(const Made& x) {
    if (chance(10))
      return node("Clip", {x.name, constant(floats({}, {-0.2})), constant(floats({}, {0.6}))},
                  x.shape);
    return node(
        one_of<std::string>({"Relu", "Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "Elu",
                             "HardSwish", "HardSigmoid", "Softplus", "Swish", "Abs", "Erf", "Neg"}),
        {x.name}, x.shape);
  }

 private:
  std::mt19937 random_;
  ModelWriter writer_{24};
  RandomModel model_;
};

Made grow(Maker& make, const Made& x, const Made& twin) {
  const int roll = make.between(1, 100);
  if (roll <= 28) return make.window(x, "Conv");
  if (roll <= 43) return make.activation(x);
  if (roll <= 56) return make.node("Add", {x.name, twin.name}, x.shape);
  if (roll <= 62) return make.dense(x);
  if (roll <= 67) return make.window(x, make.one_of<std::string>({"MaxPool", "AveragePool"}));
  if (roll <= 70) return make.window(x, "ConvTranspose");
  if (roll <= 74) return make.batch_norm(x);
  if (roll <= 78) return make.concat(x, twin);
  if (roll <= 86) return make.move(x);
  if (roll <= 90) {
    const Made gate =
        make.reduce(twin, make.one_of<std::string>({"ReduceMean", "ReduceMean", "ReduceMax"}));
    return make.node("Mul", {gate.name, x.name}, x.shape);
  }
  if (roll <= 94) {
    return make.node(make.one_of<std::string>({"Add", "Mul", "Sub", "Max"}),
                     {x.name, make.weight(make.broadcastable(x.shape))}, x.shape);
  }
  if (roll <= 96) return make.node("Softmax", {x.name}, x.shape, {{"axis", make.axis_of(x)}});
  if (roll <= 98) {
    return make.node("LayerNormalization", {x.name, make.weight({x.shape.back()})}, x.shape,
                     {{"epsilon", 0.1}});
  }
  Shape axes(x.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.end()[-1], axes.end()[-2]);
  Shape shape = x.shape;
  shape.back() = shape.end()[-2];
  return make.node("MatMul",
                   {x.name, make.node("Transpose", {twin.name}, {}, {{"perm", axes}}).name}, shape);
}

}  // namespace

RandomModel random_network(unsigned seed) {
  Maker make(seed);
  Shape shape{make.between(1, 3), make.one_of<int>({1, 3, 8, 16, 16, 20, 32})};
  for (int axes = make.one_of<int>({1, 2, 2, 2, 3}); axes > 0; --axes)
    shape.push_back(make.between(2, 9));
  std::vector<Made> all{make.input(shape)};
  for (int left = make.between(3, 12); left > 0 && element_count(all.back().shape) < 30000;
       --left) {
    const Made x = make.chance(80) ? all.back() : make.one_of(all);
    std::vector<Made> twins;
    std::copy_if(all.begin(), all.end(), std::back_inserter(twins),
                 [&](const Made& each) { return each.shape == x.shape; });
    all.push_back(grow(make, x, make.one_of(twins)));
    if (make.chance(10)) make.output(all.back());
  }
  make.output(all.back());
  return make.finish();
}

RandomModel random_op(unsigned seed) {
  Maker make(seed);
  const Type type = kTypes[make.between(0, std::ssize(kTypes) - 1)].type;
  Shape shape;
  for (int axes = make.between(1, 4); axes > 0; --axes)
    shape.push_back(make.one_of<int>({1, 2, 3, 7}));
  // Enough elements that threads share the work.
  if (make.chance(10))
    shape[make.between(0, std::ssize(shape) - 1)] = 40001 / element_count(shape) + 3;
  Made x = make.input(shape, type);
  if (make.chance(40)) x = make.move(x);
  const auto other = [&] { return make.input(make.broadcastable(x.shape), type).name; };
  const auto named = [&](const std::vector<std::string>& ops) { return make.one_of(ops); };

  switch (make.between(0, type == STEPDOWN_BOOL ? 4 : 10)) {
    case 0: x = make.move(x); break;
    case 1: x = make.concat(x, make.input(x.shape, type)); break;
    case 2:
      x = make.node("Cast", {x.name}, {},
                    {{"to", kTypes[make.between(0, std::ssize(kTypes) - 1)].type}});
      break;
    case 3:
      x = make.node("Where",
                    {make.input(make.broadcastable(x.shape), STEPDOWN_BOOL).name, other(), x.name},
                    {});
      break;
    case 4: x = make.node(named({"Equal", "Min", "Max"}), {other(), x.name}, {}); break;
    case 5:
      x = make.node(named({"Add", "Sub", "Mul", "Div", "Less", "GreaterOrEqual"}),
                    {x.name, other()}, {});
      break;
    case 6: x = make.node(named({"Mod", "Pow"}), {x.name, other()}, {}); break;
    case 7: x = make.node(named({"Abs", "Neg", "Sign", "Relu"}), {x.name}, {}); break;
    case 8: x = make.reduce(x, named({"ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"})); break;
    case 9:
      x = make.node(named({"ArgMax", "ArgMin"}), {x.name}, {}, {{"axis", make.axis_of(x)}});
      break;
    default: x = make.node("CumSum", {x.name, make.constant(integers({}, {make.axis_of(x)}))}, {});
  }
  make.output(x);
  return make.finish();
}

RandomModel random_recurrent_layer(unsigned seed) {
  std::mt19937 random(seed);
  const auto one_of = [&](std::initializer_list<int> all) {
    return all.begin()[random() % all.size()];
  };
  const bool is_lstm = seed % 2 == 0;
  const int steps = seed % 10 < 2 ? 400 : one_of({1, 2, 7});
  const int batch = seed % 10 / 2 == 1 ? 101 : one_of({1, 1, 2, 5});
  const int hidden = seed % 10 / 2 == 2 ? 150 : one_of({1, 7, 20});
  const int features = one_of({1, 5, 33});
  const int way = one_of({0, 1, 2});
  const std::int64_t directions = way == 2 ? 2 : 1;
  const std::int64_t rows = std::int64_t{is_lstm ? 4 : 3} * hidden;

  ModelWriter model;
  RandomModel made;
  const auto input = [&](const Tensor& tensor) {
    made.feeds.emplace_back("input" + std::to_string(made.feeds.size()), tensor);
    return model.input(made.feeds.back().first, tensor.type().shape, tensor.type().type);
  };
  const auto weight = [&](const Shape& shape) {
    std::vector<double> values = noise(shape, static_cast<unsigned>(random())).reals();
    for (double& value : values) value /= std::sqrt(shape.back());
    return one_of({0, 0, 0, 1}) == 1 ? input(floats(shape, values))
                                     : model.weight(floats(shape, values));
  };
  Shape lengths(batch);
  for (std::int64_t& length : lengths) length = one_of({0, 1, steps / 2, steps, steps});
  std::vector<std::string> inputs{
      input(noise({steps, batch, features}, seed)), weight({directions, rows, features}),
      weight({directions, rows, hidden}), weight({directions, 2 * rows})};
  inputs.push_back(one_of({0, 1}) == 1 ? input(integers({batch}, lengths, STEPDOWN_INT32)) : "");
  std::vector<std::string> outputs{"all", "hidden"};
  if (is_lstm) outputs.emplace_back("cell");
  while (inputs.size() < 4 + outputs.size()) inputs.push_back(weight({directions, batch, hidden}));
  std::vector<NodeAttribute> attributes{
      {"direction", std::string(std::array{"forward", "reverse", "bidirectional"}.at(way))}};
  if (!is_lstm) attributes.push_back({"linear_before_reset", one_of({0, 1})});
  model.node("layer", is_lstm ? "LSTM" : "GRU", inputs, outputs, attributes);
  for (const std::string& output : outputs) model.output(output);
  made.bytes = model.bytes();
  made.story = fmt::format("recurrent layer {}", seed);
  return made;
}

void expect_like_reference(const RandomModel& model, const Options& options) {
  SCOPED_TRACE(model.story);
  const std::vector<Tensor> expected = run(open(model.bytes, only("reference")), model.feeds);
  const Session session = open(model.bytes, options);
  // The second run finds the first one's leftovers in its scratch.
  for (int round = 0; round < 2; ++round) {
    std::vector<Tensor> got;
    ASSERT_EQ(failure_of([&] { got = run(session, model.feeds); }), Reason{.code = "no error"});
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const Type type = expected[i].type().type;
      double tolerance = type_info(type).bytes == 2 ? 1e-2 : 1e-4;
      if (type == STEPDOWN_BFLOAT16) tolerance = 3e-2;  // It has three bits fewer than float16.
      ASSERT_TRUE(close(got.at(i), expected[i], tolerance)) << "output " << i;
    }
  }
}

}  // namespace stepdown::test
