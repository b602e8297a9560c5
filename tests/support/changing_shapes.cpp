#include "tests/support/changing_shapes.hpp"

#include <algorithm>
#include <random>

namespace stepdown::test {
namespace {

class BlockWriter {
 public:
  using Name = std::string;
  static constexpr std::int64_t kWidth = 8;

  explicit BlockWriter(unsigned seed) : random_(seed) {}

  ChangingModel write() {
    using Block = Name (BlockWriter::*)(const Name&);
    const std::vector<std::pair<std::string, Block>> blocks{
        {"dense", &BlockWriter::dense},
        {"quantised", &BlockWriter::quantised},
        {"norm", &BlockWriter::norm},
        {"gelu", &BlockWriter::gelu},
        {"attention", &BlockWriter::attention},
        {"cached attention", &BlockWriter::cached_attention},
        {"convolution", &BlockWriter::convolution},
        {"pooling", &BlockWriter::pooling},
        {"resize", &BlockWriter::resize},
        {"best", &BlockWriter::best},
        {"sample", &BlockWriter::sample},
        {"spectrum", &BlockWriter::spectrum},
        {"suppress", &BlockWriter::suppress},
        {"halve", &BlockWriter::halve},
        {"positions", &BlockWriter::positions},
        {"scale by length", &BlockWriter::scale_by_length},
        {"swap axes", &BlockWriter::swap_axes},
        {"squeeze", &BlockWriter::squeeze},
        {"add other", &BlockWriter::add_other},
        {"add input", &BlockWriter::add_input},
        {"halves", &BlockWriter::halves},
        {"recurrent", &BlockWriter::recurrent},
        {"if long", &BlockWriter::if_long},
        {"keep by data", &BlockWriter::keep_by_data},
        {"pad by data", &BlockWriter::pad_by_data}};
    ChangingModel made;
    Name x = model_.input("x", {-1, -1, kWidth});
    for (int left = one_of({2, 3, 4, 6}); left > 0; --left) {
      const auto& [name, block] = blocks[random_() % blocks.size()];
      // Layers that are alike share their formulas and their programs.
      const std::mt19937 choices = random_;
      for (int times = one_of({1, 1, 2, 3}); times > 0; --times) {
        random_ = choices;
        x = (this->*block)(x);
        made.story += name + "; ";
      }
      random_.discard(1);
    }
    made.bytes = model_.output(x).bytes();
    while (made.requests.size() < 14) made.requests.push_back(request());
    return made;
  }

 private:
  int one_of(std::initializer_list<int> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Feeds request() {
    const int batch = one_of({0, 1, 1, 1, 1, 2, 2, 3, 5, 5, 5, 8});
    const int length = one_of({0, 1, 1, 2, 3, 4, 7, 8, 9, 11, 13, 14, 19, 33, 70});
    const int past = one_of({0, 1, 5, 6, 8, 17, 65});
    Feeds feeds{{"x", noise({batch, length, kWidth}, ++seeds_)}};
    if (has_other_) {
      const Shape shape{one_of({1, 1, batch}), one_of({1, 1, 1, length, length, 4}), kWidth};
      feeds.emplace_back("other", noise(shape, ++seeds_));
    }
    for (const Name& name : pasts_)
      feeds.emplace_back(name, noise({batch, past, kWidth}, ++seeds_));
    if (has_count_) feeds.emplace_back("count", list({one_of({0, 2, 2, 3})}));
    return feeds;
  }

  Name op(const Name& type, const std::vector<Name>& inputs,
          const std::vector<NodeAttribute>& attributes = {}) {
    return model_.node(type, inputs, attributes);
  }
  Name weight(const Shape& shape) { return model_.weight(noise(shape, ++seeds_)); }
  Name numbers(const Shape& values) { return model_.weight(list(values)); }
  Name number(std::int64_t value) { return model_.weight(integers({}, {value})); }
  Name size_of(const Name& x, int axis) {
    return op("Gather", {op("Shape", {x}), numbers({axis})});
  }
  Name count_to(const Name& size) {
    return op("Range", {number(0), op("Squeeze", {size}), number(1)});
  }
  Name transposed(const Name& x, const Shape& axes) {
    return op("Transpose", {x}, {{"perm", axes}});
  }
  Name cast(const Name& x, Type type) { return op("Cast", {x}, {{"to", type}}); }

  Name dense(const Name& x) {
    const Name sums = op("Add", {op("MatMul", {x, weight({kWidth, kWidth})}), weight({kWidth})});
    return op("Tanh", {one_of({0, 1}) == 1 ? op("Add", {sums, x}) : sums});
  }

  Name quantised(const Name& x) {
    const Name name = "quantised" + std::to_string(++seeds_);
    model_.node(name, "DynamicQuantizeLinear", {x}, {name, name + "scale", name + "zero"}, {});
    const Name weights = model_.weight(noise({kWidth, kWidth}, ++seeds_, STEPDOWN_INT8));
    const Name sums = cast(op("MatMulInteger", {name, weights, name + "zero"}), STEPDOWN_FLOAT32);
    return op("Mul", {sums, op("Mul", {name + "scale", weight({kWidth})})});
  }

  Name norm(const Name& x) {
    const auto mean = [&](const Name& of) { return op("ReduceMean", {of}, {{"axes", Shape{-1}}}); };
    const Name centred = op("Sub", {x, mean(x)});
    const Name variance = mean(op("Pow", {centred, model_.scalar(2)}));
    const Name spread = op("Sqrt", {op("Add", {variance, model_.scalar(0.01)})});
    return op("Add",
              {op("Mul", {op("Div", {centred, spread}), weight({kWidth})}), weight({kWidth})});
  }

  Name gelu(const Name& x) {
    const Name gate = op("Erf", {op("Div", {x, model_.scalar(1.4142135)})});
    return op("Mul", {op("Mul", {x, op("Add", {gate, model_.scalar(1)})}), model_.scalar(0.5)});
  }

  Name attend(const Name& x, const Name& seen) {
    const auto split = [&](const Name& whole) {
      const Name shape =
          op("Concat", {size_of(whole, 0), size_of(whole, 1), numbers({2, 4})}, {{"axis", 0}});
      return transposed(op("Reshape", {whole, shape}, {{"allowzero", 1}}), {0, 2, 1, 3});
    };
    const Name keys = split(seen);
    const Name scores = op("MatMul", {split(x), transposed(keys, {0, 1, 3, 2})});
    const Name offset = op("Sub", {size_of(seen, 1), size_of(x, 1)});
    const Name query =
        op("Unsqueeze", {op("Add", {count_to(size_of(x, 1)), offset}), numbers({1})});
    const Name is_visible = op("LessOrEqual", {count_to(size_of(seen, 1)), query});
    const Name mask = op("Where", {is_visible, model_.scalar(0), model_.scalar(-1e4)});
    const Name weights =
        op("Softmax", {op("Add", {op("Mul", {scores, model_.scalar(0.5)}), mask})});
    const Name mixed = transposed(op("MatMul", {weights, keys}), {0, 2, 1, 3});
    return op("Reshape", {mixed, op("Shape", {x})}, {{"allowzero", 1}});
  }

  Name attention(const Name& x) { return attend(x, dense(x)); }

  Name cached_attention(const Name& x) {
    pasts_.push_back(model_.input("past" + std::to_string(pasts_.size()), {-1, -1, kWidth}));
    const Name present = op("Concat", {pasts_.back(), dense(x)}, {{"axis", 1}});
    model_.output(present);
    return dense(attend(x, present));
  }

  // With a stride of 2, its padding depends on whether the length is odd.
  Name convolution(const Name& x) {
    const Name sums = op("Conv", {transposed(x, {0, 2, 1}), weight({kWidth, kWidth, 3})},
                         {{"strides", Shape{one_of({1, 2})}}, {"auto_pad", Name("SAME_UPPER")}});
    const Name scaled = op("Mul", {sums, weight({kWidth, 1})});
    return transposed(op("Tanh", {scaled}), {0, 2, 1});
  }

  // The CPU plugins decline it for a length of 1, where its taps step over the whole input.
  Name pooling(const Name& x) {
    const Name pooled = op("MaxPool", {transposed(x, {0, 2, 1})},
                           {{"kernel_shape", Shape{3}},
                            {"dilations", Shape{2}},
                            {"pads", Shape{2, 2}},
                            {"strides", Shape{2}},
                            {"ceil_mode", one_of({0, 1})}});
    return transposed(pooled, {0, 2, 1});
  }

  Name resize(const Name& x) {
    const Name scales = model_.weight(floats({3}, {1, 1.3, 1}));
    return op("Resize", {x, "", scales},
              {{"mode", Name(one_of({0, 1}) == 1 ? "linear" : "nearest")}});
  }

  // Doubles the three largest of each row.
  Name best(const Name& x) {
    const Name name = "top" + std::to_string(++seeds_);
    model_.node(name, "TopK", {x, numbers({3})}, {name + " values", name + " indices"}, {});
    return op("ScatterElements", {x, name + " indices", name + " values"},
              {{"axis", 2}, {"reduction", Name("add")}});
  }

  // Each item is an image of one channel, and its own numbers are the coordinates.
  Name sample(const Name& x) {
    const Name image = op("Unsqueeze", {x, numbers({1})});
    const Name coordinate = op("Unsqueeze", {op("Tanh", {x}), numbers({3})});
    const Name grid = op("Concat", {coordinate, op("Neg", {coordinate})}, {{"axis", 3}});
    return op("Squeeze", {op("GridSample", {image, grid}), numbers({1})});
  }

  Name spectrum(const Name& x) {
    const Name terms = op("DFT", {op("Unsqueeze", {x, numbers({3})})}, {{"axis", one_of({1, 2})}});
    return op("Atan", {op("ReduceMax", {terms}, {{"axes", Shape{3}}, {"keepdims", 0}})});
  }

  // Adds a number that depends on which boxes were kept.
  Name suppress(const Name& x) {
    const Name boxes = op("Slice", {x, numbers({0}), numbers({4}), numbers({2})});
    const Name kept = op("NonMaxSuppression",
                         {boxes, transposed(x, {0, 2, 1}), numbers({5}), model_.scalar(0.2)});
    return op("Add", {x, op("Sin", {op("ReduceSum", {cast(kept, STEPDOWN_FLOAT32)})})});
  }

  Name halve(const Name& x) {
    const Name middle = op("Div", {size_of(x, 1), numbers({2})});
    return op("Slice", {x, middle, numbers({INT64_MAX}), numbers({1})});
  }

  Name positions(const Name& x) {
    const Name table = weight({60, kWidth});
    const Name rows = one_of({0, 1}) == 1 ? op("Gather", {table, count_to(size_of(x, 1))})
                                          : op("Slice", {table, numbers({0}), size_of(x, 1)});
    return op("Add", {norm(x), rows});
  }

  // For the folding of scales, it is a constant like any other.
  Name scale_by_length(const Name& x) {
    const Name length = cast(op("Add", {size_of(x, 1), numbers({1})}), STEPDOWN_FLOAT32);
    return op("Mul", {one_of({0, 1}) == 1 ? norm(x) : x, op("Reciprocal", {length})});
  }

  Name swap_axes(const Name& x) { return transposed(x, {1, 0, 2}); }

  // Its rank depends on which sizes are 1.
  Name squeeze(const Name& x) {
    const Name weights = op("Softmax", {op("Squeeze", {x})}, {{"axis", 0}});
    return op("Reshape", {weights, op("Shape", {x})}, {{"allowzero", 1}});
  }

  Name add_other(const Name& x) {
    if (!std::exchange(has_other_, true)) model_.input("other", {-1, -1, kWidth});
    return op("Relu", {op("Add", {op("MatMul", {"other", weight({kWidth, kWidth})}), x})});
  }

  Name add_input(const Name& x) {
    return op("Add", {x, op("ReduceMax", {"x"}, {{"axes", Shape{0, 1}}})});
  }

  // The CPU plugins have this product only in float32.
  Name halves(const Name& x) {
    const Name ramp =
        op("Unsqueeze", {cast(count_to(size_of(x, 1)), STEPDOWN_FLOAT16), numbers({1})});
    const Name weights = cast(weight({kWidth, kWidth}), STEPDOWN_FLOAT16);
    const Name sums = op("Add", {op("MatMul", {cast(x, STEPDOWN_FLOAT16), weights}), ramp});
    return cast(op("Sin", {sums}), STEPDOWN_FLOAT32);
  }

  Name recurrent(const Name& x) {
    const int gates = one_of({1, 3, 4});
    const Name type = gates == 1 ? "RNN" : (gates == 3 ? "GRU" : "LSTM");
    const Shape matrix{2, gates * kWidth / 2, kWidth};
    const Name states =
        op(type, {transposed(x, {1, 0, 2}), weight(matrix), weight({2, matrix[1], kWidth / 2})},
           {{"hidden_size", 4}, {"direction", Name("bidirectional")}});
    return op("Reshape", {transposed(states, {2, 0, 1, 3}), op("Shape", {x})}, {{"allowzero", 1}});
  }

  Name if_long(const Name& x) {
    const auto branch = [&](const Name& type) {
      ModelWriter body(17, "branch" + std::to_string(++seeds_));
      return body.output(body.node(type, {x})).graph();
    };
    const Name is_long = op("Greater", {size_of(x, 1), numbers({one_of({1, 8})})});
    return op("If", {is_long}, {{"then_branch", branch("Neg")}, {"else_branch", branch("Abs")}});
  }

  // It ends a segment, and the next one gets a constant from it.
  Name keep_by_data(const Name& x) {
    const Name length = cast(size_of(x, 1), STEPDOWN_FLOAT32);
    const Name largest = op("ReduceMax", {x}, {{"axes", Shape{0, 2}}, {"keepdims", 0}});
    const Name kept =
        op("Compress", {x, op("Greater", {largest, model_.scalar(0.7)})}, {{"axis", 1}});
    return op("Add", {kept, op("Sin", {length})});
  }

  Name pad_by_data(const Name& x) {
    if (!std::exchange(has_count_, true)) model_.input("count", {1}, STEPDOWN_INT64);
    return op("Pad", {x, op("Mul", {"count", numbers({0, 1, 0, 0, 0, 0})})});
  }

  std::mt19937 random_;
  unsigned seeds_ = 0;
  ModelWriter model_{17};
  std::vector<Name> pasts_;
  bool has_other_ = false;
  bool has_count_ = false;
};

struct Outcome {
  Outcome(const Session& session, const Feeds& feeds) {
    std::vector<Tensor> outputs;
    reason = failure_of([&] { outputs = run(session, feeds); });
    for (const Tensor& each : outputs) {
      types.push_back(each.type().text());
      bytes.emplace_back(each.data(), each.data() + each.type().bytes());
    }
    if (!outputs.empty()) backends = placement(session);
  }

  Reason reason;
  std::vector<std::string> types;
  std::vector<std::vector<std::byte>> bytes;
  std::map<std::string, std::string> backends;
};

}  // namespace

ChangingModel changing_model(unsigned seed) { return BlockWriter(seed).write(); }

int expect_like_fresh_sessions(const ChangingModel& model, const Options& options) {
  SCOPED_TRACE(model.story);
  const Session long_lived = open(model.bytes, options);
  std::string history;
  int answered = 0;
  for (const Feeds& feeds : model.requests) {
    for (const auto& [name, tensor] : feeds) history += shape_text(tensor.type().shape) + " ";
    history += "\n";
    const Outcome got(long_lived, feeds);
    const Outcome wanted(open(model.bytes, options), feeds);
    EXPECT_EQ(got.reason, wanted.reason) << history;
    EXPECT_EQ(got.types, wanted.types) << history;
    EXPECT_TRUE(got.bytes == wanted.bytes) << history;
    // The report also has the latest plans of segments that this run didn't reach.
    EXPECT_TRUE(std::ranges::includes(got.backends, wanted.backends)) << history;
    if (!wanted.types.empty()) ++answered;
  }
  return answered;
}

}  // namespace stepdown::test
