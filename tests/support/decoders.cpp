#include "tests/support/decoders.hpp"

#include <fmt/format.h>

#include <cmath>
#include <random>

namespace stepdown::test {
namespace decoders {
namespace {

using Name = std::string;
using Size = std::int64_t;

constexpr Size kHeads = 4;
constexpr Size kGroups = 2;
constexpr Size kHeadDepth = 16;
constexpr Size kWidth = kHeads * kHeadDepth;
constexpr Size kBlock = 32;

Tensor random_bytes(const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Size> values(element_count(shape));
  for (Size& value : values) value = static_cast<Size>(random() % 256);
  return integers(shape, values, STEPDOWN_UINT8);
}

Tensor scaled_noise(const Shape& shape, unsigned seed, Type type, double factor) {
  std::vector<double> values = noise(shape, seed).reals();
  for (double& value : values) value *= factor;
  return floats(shape, values, type);
}

// [positions, pairs], or with each row twice over.
Tensor angles(double (*function)(double), Size positions, Size pairs, Size copies, Type type) {
  std::vector<double> values;
  for (Size position = 0; position < positions; ++position) {
    for (Size i = 0; i < copies * pairs; ++i)
      values.push_back(function(static_cast<double>(position) * std::pow(0.5, i % pairs)));
  }
  return floats({positions, copies * pairs}, values, type);
}

Name cache_name(const char* prefix, Size layer, const char* part) {
  return fmt::format("{}.{}.{}", prefix, layer, part);
}

class DecoderWriter {
 public:
  DecoderWriter(bool is_fused, Type type) : is_fused_(is_fused), type_(type) {}

  std::string write() {
    tokens_ = model_.input("input_ids", {-1, -1}, STEPDOWN_INT64);
    mask_ = model_.input("attention_mask", {-1, -1}, STEPDOWN_INT64);
    model_.output("logits");
    Name x = embedding();
    for (Size layer = 0; layer < TinyDecoder::kLayers; ++layer) {
      x = op("Add", {x, dense(attention(norm(x), layer), kWidth)});
      const Name normalised = norm(x);
      const Name gate = dense(normalised, kWidth);
      const Name gated =
          op("Mul", {op("Mul", {gate, op("Sigmoid", {gate})}), dense(normalised, kWidth)});
      x = op("Add", {x, dense(gated, kWidth)});
    }
    model_.node("last", "Identity", {dense(norm(x), TinyDecoder::kVocabulary)}, {"logits"}, {});
    return model_.bytes();
  }

 private:
  Name op(const Name& type, const std::vector<Name>& inputs,
          const std::vector<NodeAttribute>& attributes = {}) {
    return model_.node(type, inputs, attributes);
  }
  Name sizes(const Shape& values) { return model_.weight(list(values)); }
  Name whole(Size value) { return model_.weight(integers({}, {value})); }
  Name number(double value) { return model_.weight(floats({}, {value}, type_)); }
  Name weight(const Shape& shape, double factor) {
    return model_.weight(scaled_noise(shape, ++seed_, type_, factor));
  }
  Name blocks(const Shape& shape) { return model_.weight(random_bytes(shape, ++seed_)); }
  Name size_of(const Name& x, Size axis) { return op("Gather", {op("Shape", {x}), whole(axis)}); }

  Name embedding() {
    const Size rows = TinyDecoder::kVocabulary;
    if (!is_fused_) return op("Gather", {weight({rows, kWidth}, 1), tokens_});
    return op("com.microsoft.GatherBlockQuantized",
              {blocks({rows, kWidth / 2}), tokens_, weight({rows, kWidth / kBlock}, 0.2)},
              {{"block_size", int{kBlock}}});
  }

  Name dense(const Name& x, Size columns) {
    if (!is_fused_) return op("MatMul", {x, weight({kWidth, columns}, 0.3)});
    return op("com.microsoft.MatMulNBits",
              {x, blocks({columns, kWidth / kBlock, kBlock / 2}),
               weight({columns, kWidth / kBlock}, 0.06)},
              {{"K", int{kWidth}}, {"N", static_cast<int>(columns)}, {"block_size", int{kBlock}}});
  }

  Name norm(const Name& x) {
    const Name scale = weight({kWidth}, 1.5);
    if (is_fused_) return op("SimplifiedLayerNormalization", {x, scale});
    const Name mean = op("ReduceMean", {op("Pow", {x, number(2)})}, {{"axes", Shape{-1}}});
    const Name inverse = op("Div", {number(1), op("Sqrt", {op("Add", {mean, number(1e-5)})})});
    return op("Mul", {scale, op("Mul", {x, inverse})});
  }

  Name table(double (*function)(double)) {
    return model_.weight(
        angles(function, TinyDecoder::kMaxTokens, kHeadDepth / 2, is_fused_ ? 1 : 2, type_));
  }

  Name attention(const Name& x, Size layer) {
    std::vector<Name> pasts;
    std::vector<Name> presents;
    for (const char* part : {"key", "value"}) {
      pasts.push_back(model_.input(cache_name("past_key_values", layer, part),
                                   {-1, kGroups, -1, kHeadDepth}, type_));
      presents.push_back(cache_name("present", layer, part));
      model_.output(presents.back());
    }
    return is_fused_ ? fused_attention(x, pasts, presents) : attention_in_parts(x, pasts, presents);
  }

  Name fused_attention(const Name& x, const std::vector<Name>& pasts,
                       const std::vector<Name>& presents) {
    const auto narrow = [&](const Name& value) {
      return op("Cast", {value}, {{"to", STEPDOWN_INT32}});
    };
    const Name last_keys = narrow(op("Sub", {op("ReduceSum", {mask_, sizes({1})}), whole(1)}));
    const Name total = narrow(size_of(mask_, 1));
    const Name all = dense(x, (kHeads + 2 * kGroups) * kHeadDepth);
    Name result = "attention for " + presents[0];
    model_.node(
        result, "GroupQueryAttention",
        {all, "", "", pasts[0], pasts[1], last_keys, total, table(std::cos), table(std::sin)},
        {result, presents[0], presents[1]},
        {{"num_heads", int{kHeads}}, {"kv_num_heads", int{kGroups}}, {"do_rotary", 1}},
        "com.microsoft");
    return result;
  }

  Name heads_of(const Name& x, Size heads) {
    const Name split =
        op("Reshape", {dense(x, heads * kHeadDepth), sizes({0, 0, heads, kHeadDepth})});
    return op("Transpose", {split}, {{"perm", Shape{0, 2, 1, 3}}});
  }

  Name rotated(const Name& x, const Name& positions) {
    const auto half = [&](Size which) {
      return op("Slice", {x, sizes({which * kHeadDepth / 2}), sizes({(which + 1) * kHeadDepth / 2}),
                          sizes({3})});
    };
    const auto by_position = [&](double (*function)(double)) {
      return op("Unsqueeze", {op("Gather", {table(function), positions}), sizes({0, 1})});
    };
    const Name turned = op("Concat", {op("Neg", {half(1)}), half(0)}, {{"axis", 3}});
    return op("Add",
              {op("Mul", {x, by_position(std::cos)}), op("Mul", {turned, by_position(std::sin)})});
  }

  Name for_each_head(const Name& x) {
    const Name copies =
        op("Expand", {op("Unsqueeze", {x, sizes({2})}), sizes({1, 1, kHeads / kGroups, 1, 1})});
    return op("Reshape", {copies, sizes({0, kHeads, -1, kHeadDepth})});
  }

  Name attention_in_parts(const Name& x, const std::vector<Name>& pasts,
                          const std::vector<Name>& presents) {
    const Name total = size_of(mask_, 1);
    const Name positions = op("Range", {size_of(pasts[0], 2), total, whole(1)});
    const Name is_earlier = op("LessOrEqual", {op("Range", {whole(0), total, whole(1)}),
                                               op("Unsqueeze", {positions, sizes({1})})});
    const Name is_there =
        op("Cast", {op("Unsqueeze", {mask_, sizes({1, 2})})}, {{"to", STEPDOWN_BOOL}});
    const Name mask = op("Where", {op("And", {is_earlier, is_there}), number(0), number(-6e4)});

    const Name queries = rotated(heads_of(x, kHeads), positions);
    const Name new_rows[] = {rotated(heads_of(x, kGroups), positions), heads_of(x, kGroups)};
    for (const std::size_t i : {0, 1})
      model_.node(presents[i], "Concat", {pasts[i], new_rows[i]}, {presents[i]}, {{"axis", 2}});
    const Name keys = op("Transpose", {for_each_head(presents[0])}, {{"perm", Shape{0, 1, 3, 2}}});
    const Name scores = op("Add", {op("Mul", {op("MatMul", {queries, keys}), number(0.25)}), mask});
    const Name mixed = op("MatMul", {op("Softmax", {scores}), for_each_head(presents[1])});
    return op("Reshape",
              {op("Transpose", {mixed}, {{"perm", Shape{0, 2, 1, 3}}}), sizes({0, 0, kWidth})});
  }

  bool is_fused_;
  Type type_;
  ModelWriter model_;
  unsigned seed_ = 0;
  Name tokens_;
  Name mask_;
};

// Writes one op with random choices. One seed in three is in float16.
class RandomOpWriter {
 public:
  explicit RandomOpWriter(unsigned seed)
      : random_(seed), type_(seed % 3 == 2 ? STEPDOWN_FLOAT16 : STEPDOWN_FLOAT32) {}

  RandomModel grouped_attention() {
    const Size batch = one_of({1, 1, 2});
    const Size groups = one_of({1, 2});
    const Size heads = groups * one_of({1, 3, 5});
    const Size depth = one_of({8, 16, 20, 48, 64});
    const Size tokens = one_of({1, 1, 2, 3, 17, 40});
    const Size past = one_of({0, 1, 63, 64, 150});
    const Size capacity = past + one_of({0, 0, tokens, tokens + 9});
    const Size total = past + tokens;
    std::vector<Size> last_keys(batch, total - 1);
    if (batch > 1) last_keys[0] -= past / 2;

    std::vector<Name> inputs(11);
    const bool is_packed = sometimes();
    inputs[0] = reals({batch, tokens, (is_packed ? heads + 2 * groups : heads) * depth});
    for (const std::size_t i : {0, 1}) {
      if (!is_packed) inputs[1 + i] = reals({batch, tokens, groups * depth});
      inputs[3 + i] = reals({batch, groups, capacity, depth});
    }
    inputs[5] = input(integers({batch}, last_keys, STEPDOWN_INT32));
    inputs[6] = model_.weight(integers({}, {total}, STEPDOWN_INT32));
    std::vector<NodeAttribute> attributes{attribute("num_heads", heads),
                                          attribute("kv_num_heads", groups)};
    if (!sometimes()) {
      const Size pairs = depth / one_of({2, 2, 4});
      inputs[7] = model_.weight(angles(std::cos, total, pairs, 1, type_));
      inputs[8] = model_.weight(angles(std::sin, total, pairs, 1, type_));
      attributes.push_back(attribute("do_rotary", 1));
      attributes.push_back(attribute("rotary_interleaved", one_of({0, 1})));
    }
    if (sometimes()) inputs[10] = reals({one_of({1, batch}), one_of({1, heads}), tokens, total});
    if (sometimes()) attributes.push_back(attribute("local_window_size", one_of({1, 5, 70})));
    if (sometimes()) attributes.push_back({"softcap", 0.5});
    model_.node("attention", "GroupQueryAttention", inputs, {"y", "keys", "values"}, attributes,
                "com.microsoft");
    return {model_.output("y").output("keys").output("values").bytes(), feeds_, story_};
  }

  RandomModel block_op() {
    const Size bits = one_of({2, 4, 4, 8});
    const Size block = one_of({16, 32, 32, 128});
    const Size depth = one_of({16, 40, 64, 136, 256});
    const Size columns = one_of({1, 7, 16, 70, 150});
    const Size blocks = (depth + block - 1) / block;
    const auto maybe_fed = [&](const Tensor& tensor) {
      return one_of({0, 0, 0, 0, 1}) == 1 ? input(tensor) : model_.weight(tensor);
    };
    // Scales are stored in the narrowest type that holds them.
    const auto exact_in =
        static_cast<Type>(one_of({STEPDOWN_FLOAT32, STEPDOWN_FLOAT16, STEPDOWN_BFLOAT16}));
    const Name scales = maybe_fed(floats(
        {columns, blocks}, scaled_noise({columns, blocks}, next(), exact_in, 0.02).reals(), type_));
    Name zeros =
        sometimes() ? maybe_fed(random_bytes({columns, (blocks * bits + 7) / 8}, next())) : "";
    std::vector<NodeAttribute> attributes{attribute("bits", bits), attribute("block_size", block)};

    if (one_of({0, 0, 0, 1}) == 1) {
      const Name table = maybe_fed(random_bytes({columns, depth * bits / 8}, next()));
      const Name picks = input(integers({2, 2}, {0, columns - 1, -1, columns / 2},
                                        sometimes() ? STEPDOWN_INT32 : STEPDOWN_INT64));
      model_.output(model_.node("com.microsoft.GatherBlockQuantized", {table, picks, scales, zeros},
                                attributes));
      return {model_.bytes(), feeds_, story_};
    }
    if (zeros.empty() && sometimes())
      zeros = model_.weight(scaled_noise({columns, blocks}, next(), type_, 3));
    attributes.push_back(attribute("K", depth));
    attributes.push_back(attribute("N", columns));
    const Size rows = one_of({1, 1, 3, 4, 9, 30});
    const Name x = reals({1, rows, depth});
    const Name numbers = maybe_fed(random_bytes({columns, blocks, block * bits / 8}, next()));
    const Name bias = sometimes() ? model_.weight(noise({columns}, next(), type_)) : "";
    Name y =
        model_.node("com.microsoft.MatMulNBits", {x, numbers, scales, zeros, "", bias}, attributes);
    if (sometimes()) y = model_.node("Add", {y, reals({1, rows, columns})});
    if (sometimes()) y = model_.node("Relu", {y});
    return {model_.output(y).bytes(), feeds_, story_};
  }

 private:
  unsigned next() { return static_cast<unsigned>(random_()); }
  Size one_of(std::initializer_list<Size> choices) {
    return choices.begin()[next() % choices.size()];
  }
  bool sometimes() { return next() % 3 == 0; }

  NodeAttribute attribute(const Name& name, Size value) {
    story_ += fmt::format("{}={} ", name, value);
    return {name, static_cast<int>(value)};
  }
  Name input(const Tensor& values) {
    feeds_.emplace_back("x" + std::to_string(feeds_.size()), values);
    story_ += values.type().text() + " ";
    return model_.input(feeds_.back().first, values.type().shape, values.type().type);
  }
  Name reals(const Shape& shape) { return input(noise(shape, next(), type_)); }

  std::mt19937 random_;
  Type type_;
  ModelWriter model_;
  Feeds feeds_;
  std::string story_;
};

}  // namespace
}  // namespace decoders

TinyDecoder::TinyDecoder(Spelling spelling, Type type)
    : type_(type), bytes_(decoders::DecoderWriter(spelling == Spelling::kFused, type).write()) {}

Feeds TinyDecoder::tokens(std::int64_t first, std::int64_t count, std::int64_t batch) {
  std::vector<std::int64_t> text;
  for (std::int64_t item = 0; item < batch; ++item) {
    for (std::int64_t i = first; i < first + count; ++i)
      text.push_back((i * i / 3 + 7 * i + 11 * item) % kVocabulary);
  }
  const std::vector<std::int64_t> ones(batch * (first + count), 1);
  return {{"input_ids", integers({batch, count}, text)},
          {"attention_mask", integers({batch, first + count}, ones)}};
}

Feeds TinyDecoder::without_a_past(Feeds feeds) const {
  const Shape shape{feeds[0].second.type().shape[0], decoders::kGroups, 0, decoders::kHeadDepth};
  for (std::int64_t layer = 0; layer < kLayers; ++layer) {
    for (const char* part : {"key", "value"})
      feeds.emplace_back(decoders::cache_name("past_key_values", layer, part),
                         floats(shape, {}, type_));
  }
  return feeds;
}

Tensor TinyDecoder::logits(std::int64_t first, std::int64_t count, std::int64_t batch) const {
  if (!known_logits_.contains(batch) || known_logits_.at(batch).type().shape[1] < first + count) {
    const Feeds feeds = without_a_past(tokens(0, std::min(2 * (first + count), kMaxTokens), batch));
    known_logits_[batch] = run(open(bytes_, only("reference")), feeds)[0];
  }
  const Tensor& known = known_logits_.at(batch);
  const std::vector<double> all = known.reals();
  std::vector<double> wanted;
  for (std::int64_t item = 0; item < batch; ++item) {
    const auto start = all.begin() + (item * known.type().shape[1] + first) * kVocabulary;
    wanted.insert(wanted.end(), start, start + count * kVocabulary);
  }
  return floats({batch, count, kVocabulary}, wanted, type_);
}

testing::AssertionResult TinyDecoder::reads(const Session& session, State& state,
                                            std::int64_t count, std::int64_t batch) const {
  const std::int64_t first = state.length();
  const std::vector<Tensor> outputs = run(session, tokens(first, count, batch), {.state = &state});
  if (outputs.size() != 1) return testing::AssertionFailure() << outputs.size() << " outputs";
  if (state.length() != first + count)
    return testing::AssertionFailure() << "a length of " << state.length();
  return close(outputs[0], logits(first, count, batch), type_ == STEPDOWN_FLOAT16 ? 3e-2 : 1e-4)
         << ", after " << first << " tokens";
}

RandomModel random_grouped_attention(unsigned seed) {
  return decoders::RandomOpWriter(seed).grouped_attention();
}

RandomModel random_block_op(unsigned seed) { return decoders::RandomOpWriter(seed).block_op(); }

}  // namespace stepdown::test
