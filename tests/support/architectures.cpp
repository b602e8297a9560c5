#include "tests/support/architectures.hpp"

#include <cmath>

#include "common/numbers.hpp"

namespace stepdown::test {
namespace {

using Name = std::string;
using Size = std::int64_t;

class Writer {
 public:
  Writer(Type type, Size batch) : type_(type), batch_(batch) {}

  Network lenet() {
    Name x = pictures(1, 28);
    for (const auto& [outputs, pad] : {std::pair(6, 2), std::pair(16, 0)}) {
      x = node("MaxPool", {relu(conv(x, outputs, 5, 1, 1, pad))},
               {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
    }
    x = relu(gemm(relu(gemm(node("Flatten", {x}), 400, 120)), 120, 84));
    return finish(node("Softmax", {gemm(x, 84, 10)}));
  }

  Network resnet50(Size side) {
    Name x = relu(conv(pictures(3, side), 64, 7, 2));
    x = node(
        "MaxPool", {x},
        {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape{1, 1, 1, 1}}});
    for (const auto& [width, blocks] :
         {std::pair(64, 3), std::pair(128, 4), std::pair(256, 6), std::pair(512, 3)}) {
      for (int block = 0; block < blocks; ++block) {
        const Size stride = block == 0 && width > 64 ? 2 : 1;
        const Size inputs = channels_;
        const Name y = conv(relu(conv(relu(conv(x, width, 1)), width, 3, stride)), 4 * width, 1);
        if (block == 0) channels_ = inputs;
        x = relu(node("Add", {y, block == 0 ? conv(x, 4 * width, 1, stride) : x}));
      }
    }
    return classify(x);
  }

  Network mobilenet(Size side) {
    // A rectifier halves the variance. Unless the weights make up for that, the picture fades out
    // on its way through the layers, and the scores depend on the biases alone.
    const auto rectified = [&](const Name& x, Size outputs, Size kernel, Size stride = 1,
                               Size groups = 1) {
      const Name y = conv(x, outputs, kernel, stride, groups, kernel / 2, 2);
      return node("Clip", {y, scalar(0), scalar(6)});
    };
    Name x = rectified(pictures(3, side), 32, 3, 2);
    constexpr Size kStages[][4] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                   {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
    for (const auto& [expansion, outputs, blocks, stride] : kStages) {
      for (Size block = 0; block < blocks; ++block) {
        const Size hidden = channels_ * expansion;
        Name y = expansion > 1 ? rectified(x, hidden, 1) : x;
        y = conv(rectified(y, hidden, 3, block == 0 ? stride : 1, hidden), outputs, 1);
        x = block == 0 ? y : node("Add", {x, y});
      }
    }
    return classify(rectified(x, 1280, 1));
  }

  Network minilm(Size tokens) {
    std::vector<Size> ids;
    std::vector<Size> mask;
    for (Size i = 0; i < batch_ * tokens; ++i) {
      const Size place = i % (kDistinctItems * tokens);
      ids.push_back(place * 7919 % 30522);
      mask.push_back(place < tokens || i % tokens < tokens - 2 ? 1 : 0);
    }
    Name x =
        node("Gather", {weight({30522, kWidth}, 1), input("ids", integers({batch_, tokens}, ids))});
    x = layer_norm(node("Add", {x, weight({tokens, kWidth}, 1)}));
    Name bias = node(
        "Cast", {reshape(input("mask", integers({batch_, tokens}, mask)), {batch_, 1, 1, tokens})},
        {{"to", type_}});
    bias = node("Mul", {node("Sub", {scalar(1), bias}), scalar(-10000)});
    for (int layer = 0; layer < 6; ++layer) {
      x = layer_norm(node("Add", {attention(x, 12, bias), x}));
      x = layer_norm(node("Add", {feed_forward(x), x}));
    }
    return finish(x);
  }

  // ViT-S/16.
  Network vit(Size side) {
    Name x = transpose(reshape(conv(pictures(3, side), kWidth, 16, 16, 1, 0), {batch_, kWidth, -1}),
                       {0, 2, 1});
    const Name first =
        node("Expand", {weight({1, 1, kWidth}, 1), model_.weight(list({batch_, 1, kWidth}))});
    x = node("Add", {node("Concat", {first, x}, {{"axis", 1}}),
                     weight({side * side / 256 + 1, kWidth}, 1)});
    for (int layer = 0; layer < 12; ++layer) {
      x = node("Add", {x, attention(layer_norm(x), 6, "")});
      x = node("Add", {x, feed_forward(layer_norm(x))});
    }
    return finish(
        gemm(node("Gather", {layer_norm(x), model_.weight(integers({}, {0}))}, {{"axis", 1}}),
             kWidth, 1000));
  }

 private:
  static constexpr Size kWidth = 384;

  Name node(const std::string& op, const std::vector<Name>& inputs,
            const std::vector<NodeAttribute>& attributes = {}) {
    return model_.node(op, inputs, attributes);
  }
  Name relu(const Name& x) { return node("Relu", {x}); }
  Name scalar(double value) { return model_.weight(floats({}, {value}, type_)); }
  Name reshape(const Name& x, const Shape& to) {
    return node("Reshape", {x, model_.weight(list(to))});
  }
  Name transpose(const Name& x, const Shape& axes) {
    return node("Transpose", {x}, {{"perm", axes}});
  }

  // Drawn from a small table, since there are millions. Sums of `terms` keep their size.
  Tensor random(const Shape& shape, Size terms) {
    std::vector<double> levels;
    for (int i = -128; i < 128; ++i)
      levels.push_back((i + 0.5) / 128 * std::sqrt(3.0 / static_cast<double>(terms)));
    const Tensor table = floats({256}, levels, type_);
    Tensor values({type_, shape});
    plugin::visit_type(type_, [&]<class T>(T) {
      const auto* from = reinterpret_cast<const T*>(table.data());
      for (T& value : std::span(reinterpret_cast<T*>(values.data()), values.type().count())) {
        value = from[(state_ = state_ * 6364136223846793005U + 1) >> 56];
      }
    });
    return values;
  }
  Name weight(const Shape& shape, Size terms) { return model_.weight(random(shape, terms)); }

  Name input(const Name& name, const Tensor& values) {
    feeds_.emplace_back(name, values);
    return model_.input(name, values.type().shape, values.type().type);
  }

  Name pictures(Size channels, Size side) {
    channels_ = channels;
    // Noise over a colour of each item's own, which an average over the picture doesn't hide.
    const Size plane = side * side;
    std::vector<double> items = noise({kDistinctItems, channels, plane}, 1).reals();
    const std::vector<double> colours = noise({kDistinctItems, channels}, 2).reals();
    for (std::size_t i = 0; i < items.size(); ++i) items[i] += 2 * colours[i / plane];
    const Tensor distinct = floats({kDistinctItems, channels, plane}, items, type_);
    const Tensor all({type_, {batch_, channels, side, side}});
    const std::size_t bytes = distinct.type().bytes() / kDistinctItems;
    for (Size i = 0; i < batch_; ++i)
      std::copy_n(distinct.data() + i % kDistinctItems * bytes, bytes, all.data() + i * bytes);
    return input("pictures", all);
  }

  Name conv(const Name& x, Size outputs, Size side, Size stride = 1, Size groups = 1, Size pad = -1,
            Size gain = 1) {
    const Size inputs = std::exchange(channels_, outputs) / groups;
    return node("Conv",
                {x, weight({outputs, inputs, side, side}, inputs * side * side / gain),
                 weight({outputs}, 100)},
                {{"strides", Shape(2, stride)},
                 {"pads", Shape(4, pad < 0 ? side / 2 : pad)},
                 {"group", static_cast<int>(groups)}});
  }

  Name gemm(const Name& x, Size inputs, Size outputs) {
    return node("Gemm", {x, weight({outputs, inputs}, inputs), weight({outputs}, 100)},
                {{"transB", 1}});
  }

  Name linear(const Name& x, Size inputs, Size outputs) {
    return node("Add",
                {weight({outputs}, 100), node("MatMul", {x, weight({inputs, outputs}, inputs)})});
  }

  Name layer_norm(const Name& x) {
    return node("LayerNormalization", {x, weight({kWidth}, 1), weight({kWidth}, 100)});
  }

  Name attention(const Name& x, Size heads, const Name& bias) {
    const auto project = [&](const Shape& axes) {
      return transpose(reshape(linear(x, kWidth, kWidth), {batch_, -1, heads, kWidth / heads}),
                       axes);
    };
    Name scores = node("MatMul", {project({0, 2, 1, 3}), project({0, 2, 3, 1})});
    scores = node("Div", {scores, scalar(std::sqrt(kWidth / static_cast<double>(heads)))});
    if (!bias.empty()) scores = node("Add", {scores, bias});
    const Name mixed = node("MatMul", {node("Softmax", {scores}), project({0, 2, 1, 3})});
    return linear(reshape(transpose(mixed, {0, 2, 1, 3}), {batch_, -1, kWidth}), kWidth, kWidth);
  }

  Name feed_forward(const Name& x) {
    const Name wide = linear(x, kWidth, 4 * kWidth);
    const Name gate =
        node("Add", {node("Erf", {node("Div", {wide, scalar(std::sqrt(2.0))})}), scalar(1)});
    return linear(node("Mul", {node("Mul", {wide, gate}), scalar(0.5)}), 4 * kWidth, kWidth);
  }

  Network classify(const Name& x) {
    return finish(gemm(node("Flatten", {node("GlobalAveragePool", {x})}), channels_, 1000));
  }

  Network finish(const Name& result) { return {model_.output(result).bytes(), feeds_}; }

  ModelWriter model_;
  Feeds feeds_;
  Type type_;
  Size batch_;
  Size channels_ = 0;  // Of the latest convolution's result.
  std::uint64_t state_ = 1;
};

}  // namespace

Network architecture(const std::string& name, Type type, std::int64_t batch, bool small) {
  Writer writer(type, batch);
  const Size side = small ? 32 : 224;
  if (name == "LeNet") return writer.lenet();
  if (name == "ResNet50") return writer.resnet50(side);
  if (name == "MobileNetV2") return writer.mobilenet(side);
  return name == "MiniLM" ? writer.minilm(small ? 9 : 128) : writer.vit(side);
}

Network tiny_network(std::int64_t batch) {
  ModelWriter model;
  Name x = model.node("Conv", {model.input("x", {-1, 2, 6, 6}),
                               model.weight(noise({4, 2, 3, 3}, 1)), model.weight(noise({4}, 2))});
  x = model.node("MaxPool", {model.node("Relu", {x})},
                 {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  x = model.node(
      "Softmax",
      {model.node("MatMul", {model.node("Flatten", {x}), model.weight(noise({16, 5}, 3))})});
  return {model.output(x).bytes(), {{"x", noise({batch, 2, 6, 6}, 4)}}};
}

}  // namespace stepdown::test
