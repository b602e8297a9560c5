// stepdown info.

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;

class Info : public testing::Test {
 protected:
  Finished show(const std::string& bytes, std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(), {"stepdown", "info", write_file(folder / "m.onnx", bytes)});
    return execute(flags);
  }

  Json json_of(const ModelWriter& model) {
    return Json::parse(show(model.bytes(), {"--json"}).out);
  }

  TemporaryFolder folder;
};

TEST_F(Info, TellsWhatAModelHolds) {
  ModelWriter model;
  const auto gain = model.input(model.weight(floats({3}, {1, 2, 3})), {3});
  const auto product = model.node("Mul", {model.input("x", {-1, 3}), gain});
  model.output(model.node("Neg", {model.node("Neg", {product})}));
  model.property("labels", "a\n\x1b[2J" + std::string(200, 'b'));
  const Json info = json_of(model);
  EXPECT_EQ(info["inputs"], Json::parse(R"([
      {"name": "x", "kind": "tensor", "type": "float32", "shape": ["n", 3]}])"));
  EXPECT_EQ(info["overridable_initializers"][0]["name"], gain);
  EXPECT_EQ(info["outputs"][0]["shape"], nullptr);
  EXPECT_EQ(info["ops"], Json::parse(R"([{"op": "Neg", "count": 2, "supported": true},
                                         {"op": "Mul", "count": 1, "supported": true}])"));
  EXPECT_EQ(info["opsets"]["ai.onnx"], 17);
  EXPECT_EQ(info["size"]["file_bytes"], model.bytes().size());
  EXPECT_EQ(info["size"]["weight_elements"], 3);
  EXPECT_EQ(info["size"]["weight_bytes"], 12);
  EXPECT_EQ(info["metadata"]["properties"]["labels"], "a\n\x1b[2J" + std::string(200, 'b'));
  EXPECT_EQ(info["opens"], true);

  EXPECT_THAT(show(model.bytes()).out,
              AllOf(HasSubstr("  x  float32, n x 3\n"), HasSubstr("  labels  a  [2Jbbb"),
                    HasSubstr("... (206 bytes)\n"), HasSubstr("Stepdown can open")));
}

TEST_F(Info, ShowsAModelThatCannotRunAndWhy) {
  constexpr Type kString = 8;
  ModelWriter model;
  model.output(model.node("ai.onnx.ml.LabelEncoder", {model.input("words", {-1}, kString)}));
  const Json info = json_of(model);
  EXPECT_EQ(info["inputs"][0]["type"], "string");
  EXPECT_EQ(info["ops"][0]["supported"], false);
  EXPECT_EQ(info["opens"], false);
  EXPECT_THAT(info["reason"]["remedy"].get<std::string>(),
              AllOf(HasSubstr("none of ai.onnx.ml"), HasSubstr("extract_model")));
  const Finished shown = show(model.bytes());
  EXPECT_EQ(shown.status, 0);
  EXPECT_THAT(shown.out, HasSubstr("ai.onnx.ml.LabelEncoder  1  not in Stepdown"));
}

TEST_F(Info, NeedsNoExternalData) {
  ModelWriter model;
  const auto weights = model.external("w", {STEPDOWN_FLOAT16, {100, 10}}, "missing.bin", 0);
  const Json info = json_of(model.output(model.node("Neg", {weights})));
  EXPECT_EQ(info["size"]["weight_bytes"], 2000);
  EXPECT_EQ(info["size"]["external_files"], Json::array({"missing.bin"}));
  EXPECT_EQ(info["reason"]["code"], "file.unreadable");
}

TEST_F(Info, AFileThatIsNoModelIsAnError) {
  const Finished shown = show(std::string("\x14\0\0\0ORTM and so on", 18));
  EXPECT_EQ(shown.status, 1);
  EXPECT_THAT(shown.err, HasSubstr("Use the .onnx file that it was converted from."));
}

}  // namespace
}  // namespace stepdown::test
