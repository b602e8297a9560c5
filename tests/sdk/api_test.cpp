#include <sstream>

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;

TEST(Api, PortsAreAsTheModelDeclaresThem) {
  const Session session(demo_file("lenet.onnx"));
  const Port input = session.inputs().at(0);
  EXPECT_EQ(input.name, "image");
  EXPECT_EQ(input.type, STEPDOWN_FLOAT32);
  EXPECT_EQ(input.shape, (Shape{-1, 1, 28, 28}));
  EXPECT_THAT(input.axis_names, ElementsAre("batch", "", "", ""));
  EXPECT_EQ(session.outputs().at(0).name, "probabilities");
}

TEST(Api, OutputsOutliveTheirSessionAndCheckHowTheyAreRead) {
  ModelWriter model;
  model.output(model.node("Neg", {model.input("x", {2})}));
  const std::array x{1.0F, 2.0F};
  const Outputs outputs = open(model.bytes()).run({TensorView::of("", {2}, x)});
  EXPECT_THAT(outputs.named("neg0").values<float>()[1], -2);
  EXPECT_EQ(failure_of([&] { (void)outputs[0].values<double>(); }).required, "float32");
  EXPECT_EQ(failure_of([&] { (void)outputs.named("y"); }).required, "one of 'neg0'");
}

TEST(Api, InputsNeedNotBeAligned) {
  ModelWriter model;
  model.output(model.node("Neg", {model.input("x", {1})}));
  alignas(4) const std::array<std::uint8_t, 5> bytes{0, 0x00, 0x00, 0xc0, 0x3f};
  const Outputs outputs =
      open(model.bytes())
          .run({{"x", STEPDOWN_FLOAT32, {1}, std::as_bytes(std::span(bytes)).subspan(1)}});
  EXPECT_EQ(outputs[0].values<float>()[0], -1.5);
}

TEST(Api, OutputsGoStraightIntoTheCallersBuffers) {
  ModelWriter model;
  const std::string x = model.input("x", {-1});
  model.output(model.node("Neg", {x})).output(model.node("Abs", {x}));
  const Session session = open(model.bytes());
  std::array<float, 5> memory{1, -2, 0, 0, 9};
  const auto run_into = [&](const std::string& name, std::span<std::byte> buffer) {
    return session.run({TensorView::of("x", {2}, std::span(memory).first(2))},
                       {.buffers = {{name, buffer}}});
  };
  const auto bytes = std::as_writable_bytes(std::span(memory));
  const Outputs outputs = run_into("abs1", bytes.subspan(8));
  EXPECT_THAT(memory, ElementsAre(1, -2, 1, 2, 9));
  EXPECT_EQ(outputs[1].values<float>().data(), &memory[2]);
  EXPECT_EQ(outputs[0].values<float>()[1], 2);
  EXPECT_EQ(failure_of([&] { run_into("abs1", bytes.subspan(16)); }).required,
            "8 bytes for float32 2");
  EXPECT_THAT(failure_of([&] { run_into("abs1", bytes.subspan(4)); }).message,
              HasSubstr("overlaps"));
  EXPECT_THAT(failure_of([&] { run_into("abs1", bytes.subspan(9)); }).message,
              HasSubstr("aligned"));
  EXPECT_EQ(failure_of([&] { run_into("y", bytes.subspan(8)); }).required, "one of 'neg0', 'abs1'");
}

TEST(Api, PrepareCompilesWithoutData) {
  const Session session(demo_file("lenet.onnx"), {{"backends", "onednn"}});
  EXPECT_TRUE(placement(session).empty());
  EXPECT_EQ(failure_of([&] { session.prepare({}); }).code, "input.missing");
  session.prepare({{.name = "image", .shape = {4, 1, 28, 28}}});
  EXPECT_EQ(placement(session)["/0/Conv"], "onednn:0");
}

TEST(Api, NamesThatAreNotUtf8StillGiveJson) {
  ModelWriter model;
  model.node("caf\xe9", "Neg", {model.input("x", {1})}, {"y"}, {});
  const Session session = open(model.output("y").bytes(), only("reference"));
  session.prepare({});
  EXPECT_EQ(placement(session).begin()->first, "caf\xef\xbf\xbd");
}

TEST(Api, TheLibraryAndPluginsExportOnlyTheirOwnNames) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(build_folder() / "lib")) {
    if (entry.path().extension() != ".so") continue;
    // That one exports ONNX Runtime's names, which tests/installed checks.
    if (entry.path().filename() == "libonnxruntime.so") continue;
    std::istringstream symbols(
        execute({"nm", "-D", "--defined-only", "--format=just-symbols", entry.path()}).out);
    int count = 0;
    for (std::string symbol; symbols >> symbol; ++count)
      EXPECT_THAT(symbol, testing::StartsWith("stepdown_"));
    EXPECT_GT(count, 0) << entry.path();
  }
}

}  // namespace
}  // namespace stepdown::test
