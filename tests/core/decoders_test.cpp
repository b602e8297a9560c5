// The ops of language models: finding them in a graph, taking them apart, and refusing rare forms.

#include "tests/support/decoders.hpp"

#include "core/graph/passes/decompositions.hpp"
#include "core/graph/passes/rewrite.hpp"
#include "core/onnx/check.hpp"
#include "core/onnx/reader.hpp"
#include "core/plan/specialise.hpp"
#include "core/reference/reference.hpp"

namespace stepdown::test {
namespace {

// A model as plugins would see it, for feeds in the order of its inputs.
class SpecialisedModel {
 public:
  SpecialisedModel(const std::string& bytes, Feeds feeds)
      : model_(core::onnx::check(core::onnx::read_model(std::as_bytes(std::span(bytes))))),
        feeds_(std::move(feeds)) {
    std::vector<core::Feed> given;
    for (const auto& [name, tensor] : feeds_) given.push_back({tensor.type(), tensor.data()});
    made_ = core::specialise_for_family({model_, given}, 0, {});
  }

  [[nodiscard]] std::ptrdiff_t count(core::Op op) const {
    return std::ranges::count(made_.graph.nodes, op, &core::Node::op);
  }

  void decompose() {
    made_.graph = core::rewrite(made_.graph, core::reference::evaluate,
                                [](const core::Site& site) { return core::decompose(site.value); });
  }

  [[nodiscard]] std::vector<Tensor> evaluate() const {
    const core::Graph& graph = made_.graph;
    std::vector<Tensor> values(graph.nodes.size());
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const auto port =
          std::ranges::find(model_.inputs, made_.segment.inputs[i].slot, &core::onnx::Port::slot);
      values[graph.inputs[i]] = feeds_[port - model_.inputs.begin()].second;
    }
    for (core::NodeId id = 0; id < graph.nodes.size(); ++id) {
      const core::Node& node = graph.nodes[id];
      if (node.constant) values[id] = node.constant->load();
      if (node.op == core::kLeaf) continue;
      std::vector<Tensor> inputs;
      for (const core::NodeId input : node.inputs) inputs.push_back(values[input]);
      values[id] = Tensor(node.type);
      core::reference::evaluate(node.op, node.attributes, inputs, node.type, values[id].data());
    }
    std::vector<Tensor> outputs;
    for (const core::NodeId id : graph.outputs) outputs.push_back(values[id]);
    return outputs;
  }

 private:
  core::onnx::Model model_;
  Feeds feeds_;
  core::Specialised made_;
};

TEST(DecoderOps, PluginsSeeThemHoweverTheyAreSpelled) {
  for (const auto spelling : {TinyDecoder::Spelling::kFused, TinyDecoder::Spelling::kInParts}) {
    const TinyDecoder decoder(spelling);
    const SpecialisedModel model(decoder.bytes(),
                                 decoder.without_a_past(TinyDecoder::tokens(0, 5)));
    EXPECT_EQ(model.count(STEPDOWN_OP_ATTENTION), TinyDecoder::kLayers);
    EXPECT_EQ(model.count(STEPDOWN_OP_ROTARY), 2 * TinyDecoder::kLayers);
    EXPECT_EQ(model.count(STEPDOWN_OP_RMS_NORM), 2 * TinyDecoder::kLayers + 1);
    EXPECT_EQ(model.count(STEPDOWN_OP_SOFTMAX), 0);
  }
}

// For a plugin that has only the parts.
TEST(DecoderOps, TheirPartsGiveTheSame) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    const RandomModel random =
        seed % 2 == 0 ? random_grouped_attention(seed) : random_block_op(seed);
    SCOPED_TRACE(random.story);
    SpecialisedModel model(random.bytes, random.feeds);
    const std::vector<Tensor> expected = model.evaluate();
    model.decompose();
    for (const core::Op op : {STEPDOWN_OP_ATTENTION, STEPDOWN_OP_ROTARY, STEPDOWN_OP_WRITE_ROWS,
                              STEPDOWN_OP_BLOCK_MATMUL, STEPDOWN_OP_BLOCK_GATHER})
      ASSERT_EQ(model.count(op), 0);
    const std::vector<Tensor> got = model.evaluate();
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_TRUE(
          close(got.at(i), expected[i], got[i].type().type == STEPDOWN_FLOAT16 ? 1e-2 : 1e-5));
  }
}

// softmax(q x k) x v, with something between the steps.
struct SpelledAttention {
  using Step = std::function<std::string(ModelWriter&, const std::string&)>;

  const char* name;
  bool is_attention;
  Step on_scores;
  Step on_weights = [](ModelWriter&, const std::string& x) { return x; };
  int axis = -1;

  // With the scores for an output too, it must stay in parts.
  [[nodiscard]] std::string bytes(const Feeds& feeds, bool gives_scores) const {
    ModelWriter model;
    for (const auto& [input, tensor] : feeds)
      model.input(input, tensor.type().shape, tensor.type().type);
    const std::string scores = model.node("MatMul", {"q", "k"});
    const std::string weights = model.node("Softmax", {on_scores(model, scores)}, {{"axis", axis}});
    model.output(model.node("MatMul", {on_weights(model, weights), "v"}));
    if (gives_scores) model.output(scores);
    return model.bytes();
  }
};

TEST(DecoderOps, OnlyWhatIsAttentionBecomesIt) {
  using Name = std::string;
  const auto with = [](const char* op, double number) {
    return [=](ModelWriter& m, const Name& x) { return m.node(op, {x, m.scalar(number)}); };
  };
  const auto hiding_with = [](double number) {
    return [=](ModelWriter& m, const Name& x) {
      return m.node("Where", {"keep", x, m.scalar(number)});
    };
  };
  const auto masked = [](ModelWriter& m, const Name& x) { return m.node("Add", {"bias", x}); };
  const SpelledAttention spellings[] = {
      {"scaled", true, with("Div", 3)},
      {"masked", true, masked},
      {"hidden", true, hiding_with(-HUGE_VAL)},
      {"scaled, hidden and masked", true,
       [&](ModelWriter& m, const Name& x) {
         return masked(m, hiding_with(-3e38)(m, with("Mul", 0.3)(m, x)));
       }},
      {"replaced by a small number", false, hiding_with(-1)},
      {"scaled after the mask", false,
       [&](ModelWriter& m, const Name& x) { return with("Mul", 3)(m, masked(m, x)); }},
      {"the inverse", false,
       [](ModelWriter& m, const Name& x) {
         return m.node("Div", {m.scalar(0.1), x});
       }},
      {"weights that are scaled", false, masked, with("Mul", 2)},
      {"over the queries", false, masked, [](ModelWriter&, const Name& x) { return x; }, -2}};
  const std::vector<Shape> outer_axes{{}, {3}, {2, 3}, {2, 1, 3}};

  for (const SpelledAttention& spelling : spellings) {
    for (const Shape& outer : outer_axes) {
      SCOPED_TRACE(testing::Message() << spelling.name << ", " << outer.size() << " outer axes");
      const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
        Shape shape = outer;
        shape.insert(shape.end(), {rows, columns});
        return noise(shape, static_cast<unsigned>(rows));
      };
      const Feeds feeds{{"q", matrices(4, 6)},
                        {"k", matrices(6, 5)},
                        {"v", matrices(5, 2)},
                        {"bias", noise({4, 5}, 1)},
                        {"keep", integers({5}, {1, 0, 1, 1, 0}, STEPDOWN_BOOL)}};
      const SpecialisedModel whole(spelling.bytes(feeds, false), feeds);
      const SpecialisedModel parts(spelling.bytes(feeds, true), feeds);
      EXPECT_EQ(whole.count(STEPDOWN_OP_ATTENTION), spelling.is_attention ? 1 : 0);
      EXPECT_EQ(parts.count(STEPDOWN_OP_ATTENTION), 0);
      EXPECT_TRUE(close(whole.evaluate()[0], parts.evaluate()[0]));
    }
  }
}

// A node with valid inputs, and then one more, at the given position.
struct RareForm {
  std::string op;
  std::string named;
  std::vector<NodeAttribute> attributes{};
  std::size_t extra_input = 0;

  [[nodiscard]] Reason refusal() const {
    ModelWriter model;
    const auto bytes = [&](const Shape& shape) {
      return model.weight(noise(shape, 0, STEPDOWN_UINT8));
    };
    const auto reals = [&](const Shape& shape) { return model.weight(noise(shape, 0)); };
    const auto whole = [&](std::int64_t value) {
      return model.weight(integers({1}, {value}, STEPDOWN_INT32));
    };
    const std::string x = model.input("x", {1, 1, 16});
    std::vector<NodeAttribute> all = attributes;
    std::vector<std::string> inputs;
    if (op == "MatMulNBits") {
      inputs = {x, bytes({1, 1, 8}), reals({1})};
      all.insert(all.end(), {{"K", 16}, {"N", 1}, {"block_size", 16}});
    } else if (op == "GatherBlockQuantized") {
      inputs = {bytes({16, 8}), whole(0), reals({16, 1})};
    } else if (op == "RotaryEmbedding") {
      inputs = {x, whole(0), reals({1, 8}), reals({1, 8})};
    } else {
      inputs = {x, x, x, "", "", whole(0), whole(1)};
      all.insert(all.end(), {{"num_heads", 1}, {"kv_num_heads", 1}});
    }
    if (extra_input != 0) {
      inputs.resize(extra_input);
      inputs.push_back(whole(0));
    }
    model.output(model.node("com.microsoft." + op, inputs, all));
    return failure_of([&] { result_of(model, {{"x", noise({1, 1, 16}, 0)}}); });
  }
};

TEST(DecoderOps, RareFormsAreRefusedByName) {
  const std::string attention = "GroupQueryAttention";
  const RareForm forms[] = {
      {"MatMulNBits", "g_idx", {}, 4},
      {"MatMulNBits", "weight_prepacked", {{"weight_prepacked", 1}}},
      {"MatMulNBits", "bits", {{"bits", 3}}},
      {"GatherBlockQuantized", "gather_axis", {{"gather_axis", 1}}},
      {"RotaryEmbedding", "is_packed_batching", {{"is_packed_batching", 1}}},
      {"RotaryEmbedding", "scale", {{"scale", 2.0}}},
      {attention, "head_sink", {}, 11},
      {attention, "k_scale", {}, 12},
      {attention, "causal", {{"causal", 0}}},
      {attention, "sliding_window_cache", {{"sliding_window_cache", 1}}},
      {attention, "smooth_softmax", {{"smooth_softmax", 1}}},
      {attention, "k_quant_type", {{"k_quant_type", std::string("PER_TENSOR")}}}};
  for (const RareForm& form : forms) {
    EXPECT_EQ(RareForm({form.op, ""}).refusal().code, "no error") << form.op;
    const Reason reason = form.refusal();
    EXPECT_EQ(reason.code, "model.unsupported") << form.named;
    EXPECT_THAT(reason.line(), HasSubstr("'" + form.named + "'"));
  }
}

}  // namespace
}  // namespace stepdown::test
