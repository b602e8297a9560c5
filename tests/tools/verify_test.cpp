// stepdown verify, with a plugin that passes its self-test and is wrong at one known node.

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

class Verify : public testing::Test {
 protected:
  Verify() {
    folder.add_plugin("toy", "toy");
    ModelWriter model;
    std::string x = model.input("x", {2, 4});
    for (const Shape& shape : {Shape{4, 6}, Shape{6, 13}, Shape{13, 3}}) {
      x = model.node("Relu", {model.node("MatMul", {x, model.weight(noise(shape, 1))})});
    }
    write_file(folder / "m.onnx", model.output(x).bytes());
  }

  [[nodiscard]] Finished verify(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), {"stepdown", "verify", folder / "m.onnx"});
    return execute(flags, {{"STEPDOWN_PLUGIN_PATH", folder.path()}});
  }

  TemporaryFolder folder;
};

TEST_F(Verify, ComparesEveryUsableDeviceWithReference) {
  const Finished run = verify({"--json"});
  EXPECT_EQ(run.status, 0) << run.out;
  const Json result = Json::parse(run.out);
  EXPECT_EQ(result["baseline"], "reference:0");
  std::vector<std::string> agreeing;
  for (const Json& row : result["results"]) {
    if (row["agrees"] == true) agreeing.push_back(row["backend"]);
  }
  EXPECT_THAT(agreeing, testing::ElementsAre("toy:0", "toy:1", "onednn:0", "simd:0"));
}

TEST_F(Verify, NamesTheFirstWrongNodeAndNotThoseThatFollow) {
  const Finished run = verify({"--backends", "toy", "--option", "toy.spoil=matmul"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out,
              testing::AllOf(
                  HasSubstr("DISAGREES with reference:0"),
                  HasSubstr("first at node 'matmul2' (MatMul)\n  element 5 of 'matmul2' (2x13)")));
  EXPECT_EQ(
      verify({"--backends", "toy", "--option", "toy.spoil=matmul", "--tolerance", "100"}).status,
      0);
}

TEST_F(Verify, FindsAFaultThatLookingAtEveryTensorWouldHide) {
  const Finished run =
      verify({"--backends", "toy,onednn", "--option", "toy.spoil_fused=relu", "--json"});
  const Json result = Json::parse(run.out);
  EXPECT_EQ(result["baseline"], "onednn");
  const Json first = result["results"][0]["first"];
  EXPECT_EQ(first["node"], "relu3");
  EXPECT_EQ(first["only_when_fused"], true);
  EXPECT_NEAR(first["value"].get<double>() - first["expected"].get<double>(), 1, 1e-5);
}

TEST_F(Verify, ABackendThatCannotRunIsNoAgreement) {
  const Finished run = verify({"--backends", "toy:7,reference"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, HasSubstr("device.unknown"));
  EXPECT_THAT(verify({"--backends", "reference"}).err, HasSubstr("no backend to compare"));
}

}  // namespace
}  // namespace stepdown::test
