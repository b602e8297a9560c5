// Placement weighs the copies, and the report tells of them. The plugin has memory of its own, and
// takes MatMul, Add, Mul and Relu.

#include <random>

#include <stepdown/report.hpp>

#include "core/onnx/check.hpp"
#include "core/onnx/reader.hpp"
#include "core/session/runner.hpp"
#include "tests/core/toy_device.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::FieldsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class PartialDevice : public testing::Test {
 protected:
  PartialDevice() { folder.add_plugin("partial", "partial"); }

  // Without `backends`, it is the default chain, which the plugin leads.
  [[nodiscard]] Options chain(const std::string& backends = "") const {
    Options made{{"plugin_path", folder.path()}};
    if (!backends.empty()) made.set("backends", backends);
    made.on_message({});
    return made;
  }

  static std::string dense(ModelWriter& model, const std::string& x, std::int64_t in,
                           std::int64_t out) {
    return model.node("MatMul", {x, model.weight(noise({in, out}, 1))});
  }

  // sin0, matmul1, sin2.
  static ModelWriter between_sines(std::int64_t width) {
    ModelWriter model;
    const auto x = model.node("Sin", {model.input("x", {-1, width})});
    model.output(model.node("Sin", {dense(model, x, width, width)}));
    return model;
  }

  // A large product, a sine, a product of 8 by 8, and a sine.
  static ModelWriter large_then_small() {
    ModelWriter model;
    const auto wide = dense(model, model.input("x", {256, 1024}), 1024, 1024);
    const auto narrow = model.node("Sin", {dense(model, wide, 1024, 8)});
    model.output(model.node("Sin", {dense(model, narrow, 8, 8)}));
    return model;
  }

  static ModelWriter attention() {
    ModelWriter model(23);
    const auto input = [&](const char* name) { return model.input(name, {1, 2, -1, -1}); };
    model.output(model.node("Attention", {input("q"), input("k"), input("v")}));
    return model;
  }

  static Report plan(const Session& session, const Shape& shape) {
    std::vector<TensorView> inputs;
    for (const Port& port : session.inputs()) inputs.push_back({port.name, port.type, shape});
    session.prepare(inputs);
    return report_of(session);
  }

  static std::string backend_of(const Report& report, const std::string& node) {
    std::string names;
    for (const NodePlacement& entry : report.placement) {
      if (entry.node == node) names += entry.backend.starts_with("partial") ? "device" : "cpu";
    }
    return names;
  }

  static std::string first_code(const Report& report, const std::string& node) {
    const auto entry = std::ranges::find(report.placement, node, &NodePlacement::node);
    return entry->declined.at(0).reason.code;
  }

  static std::vector<std::string> declined_by_device(const Report& report) {
    std::vector<std::string> all;
    for (const DeclinedOp& each : report.declined_ops) {
      if (each.backend != "partial:0") continue;
      EXPECT_EQ(each.reason.code, "op.unsupported");
      all.push_back(std::to_string(each.count) + " " + each.op +
                    (each.part_of.empty() ? "" : " in " + each.part_of) +
                    (each.takes_parts ? " by parts" : ""));
    }
    return all;
  }

  TemporaryFolder folder;
};

TEST_F(PartialDevice, GetsAProductOnlyIfThatPaysForItsCopies) {
  const Report small = plan(open(between_sines(8).bytes(), chain()), {4, 8});
  EXPECT_EQ(backend_of(small, "matmul1"), "cpu");
  EXPECT_EQ(first_code(small, "matmul1"), "placement.copies_cost_more");
  EXPECT_EQ(small.copies.count, 0);
  EXPECT_THAT(declined_by_device(small), ElementsAre("2 Sin"));

  const Report large = plan(open(between_sines(1024).bytes(), chain()), {256, 1024});
  EXPECT_EQ(backend_of(large, "matmul1"), "device");
  constexpr std::uint64_t kBytes = std::uint64_t{256} * 1024 * 4;
  EXPECT_EQ(large.copies.bytes, 2 * kBytes);
  EXPECT_THAT(
      large.copies.places,
      ElementsAre(FieldsAre("partial:0", "upload", "Sin", "MatMul", "matmul1", 1, kBytes),
                  FieldsAre("partial:0", "download", "MatMul", "Sin", "matmul1", 1, kBytes)));
  EXPECT_THAT(large.subgraphs, ElementsAre(Field(&SubgraphCount::count, 2),  //
                                           FieldsAre("partial:0", 1)));
}

TEST_F(PartialDevice, GetsEverythingIfItTakesEverything) {
  ModelWriter model;
  model.output(model.node("Relu", {dense(model, model.input("x", {1, 2}), 2, 2)}));
  const Report report = plan(open(model.bytes(), chain()), {1, 2});
  EXPECT_THAT(report.subgraphs, ElementsAre(FieldsAre("partial:0", 1)));
  EXPECT_THAT(report.declined_ops, IsEmpty());
  EXPECT_THAT(report.copies.places,
              ElementsAre(FieldsAre("partial:0", "upload", "", "MatMul", "matmul0", 1, 8),
                          FieldsAre("partial:0", "download", "Relu", "", "relu1", 1, 8)));
}

TEST_F(PartialDevice, StillRunsATinyModelWhenItIsNamed) {
  for (const char* backends : {"partial", "partial,reference", "partial,simd"}) {
    const Report report = plan(open(between_sines(8).bytes(), chain(backends)), {4, 8});
    EXPECT_EQ(backend_of(report, "matmul1"), "device") << backends;
  }
}

TEST_F(PartialDevice, LosesWorkToACpuBackendButNeverToReference) {
  for (const char* isolate : {"off", "on"}) {
    const Session session =
        open(large_then_small().bytes(), chain("partial,simd").set("isolate", isolate));
    const Report report = plan(session, {256, 1024});
    EXPECT_EQ(backend_of(report, "matmul0"), "device");
    EXPECT_EQ(backend_of(report, "matmul3"), "cpu");
  }
  for (const char* backends : {"partial", "partial,reference"}) {
    const Report report = plan(open(large_then_small().bytes(), chain(backends)), {256, 1024});
    EXPECT_EQ(backend_of(report, "matmul3"), "device") << backends;
  }
}

TEST_F(PartialDevice, LeavesACheapNodeOnTheSideWhereItCopiesLess) {
  ModelWriter model;
  const auto x = model.input("x", {256, 1024});
  const auto product = dense(model, x, 1024, 1024);
  // On the device, this would take the sine up and no less down.
  model.output(model.node("Sin", {model.node("Add", {product, model.node("Sin", {x})})}));
  const Report report = plan(open(model.bytes(), chain()), {256, 1024});
  EXPECT_EQ(backend_of(report, "matmul0"), "device");
  EXPECT_EQ(backend_of(report, "add2"), "cpu");
  EXPECT_EQ(report.copies.count, 2);
}

TEST_F(PartialDevice, PlacesEachShapeOfASessionAsAFreshOneWould) {
  const ModelWriter model = between_sines(512);
  const Session session = open(model.bytes(), chain());
  // For a few rows, the product takes as long as reading its weights, which is less than two
  // copies.
  for (const std::int64_t rows : {3, 2000, 5, 3000, 4}) {
    EXPECT_EQ(backend_of(plan(session, {rows, 512}), "matmul1"), rows > 1000 ? "device" : "cpu");
  }
  const Feeds feeds{{"x", noise({100, 512}, 2)}};
  EXPECT_TRUE(close(run(session, feeds)[0], result_of(model, feeds, only("reference")), 1e-4));
  EXPECT_EQ(backend_of(report_of(session), "matmul1"), "device");
}

TEST_F(PartialDevice, NeedsOneFamilyForTheShapesThatItGetsAndOneForTheRest) {
  const std::string bytes = between_sines(512).bytes();
  const core::onnx::Model model =
      core::onnx::check(core::onnx::read_model(std::as_bytes(std::span(bytes))));
  // This program's own copy of the core has no plugins and no worker beside it.
  for (const char* name : {"libstepdown_simd.so", "simd.plugin.json", "bundled"})
    create_symlink(build_folder() / "lib/stepdown" / name, folder / name);
  core::Options options;
  options.set("plugin_path", folder.path().string());
  options.set("probe_in_host", "on");
  int families = 0;
  core::Runner runner(options,
                      [&](const auto& bindings, std::size_t start, const core::Yield& yield) {
                        ++families;
                        return core::specialise_for_family(bindings, start, yield);
                      });
  for (std::int64_t rows = 3; rows < 300; ++rows) {
    const std::vector<core::Feed> feeds{{{STEPDOWN_FLOAT32, {rows, 512}}, nullptr}};
    runner.prepare({model, feeds});
  }
  EXPECT_EQ(families, 2);
}

TEST_F(PartialDevice, TakesAttentionApartOnlyIfTheScoresAreWorthCopying) {
  const Session session = open(attention().bytes(), chain());
  const Report whole = plan(session, {1, 2, 512, 16});
  EXPECT_EQ(backend_of(whole, "attention0"), "cpu");
  EXPECT_EQ(first_code(whole, "attention0"), "placement.copies_cost_more");
  EXPECT_THAT(whole.subgraphs, ElementsAre(Field(&SubgraphCount::count, 1)));
  const auto names_the_missing_part =
      AllOf(Contains("1 Attention by parts"), Contains("1 Softmax in Attention"));
  EXPECT_THAT(declined_by_device(whole), names_the_missing_part);

  const Report apart = plan(session, {1, 2, 2048, 1024});
  EXPECT_THAT(backend_of(apart, "attention0"), HasSubstr("device"));
  EXPECT_THAT(declined_by_device(apart), names_the_missing_part);
}

TEST_F(PartialDevice, IsToldWhichPartsOfADeclinedCompositeItLacks) {
  ModelWriter model(20);
  model.output(model.node("Gelu", {model.node("Gelu", {model.input("x", {4, 8})})}));
  EXPECT_THAT(declined_by_device(plan(open(model.bytes(), chain()), {4, 8})),
              UnorderedElementsAre("2 Gelu", "2 Erf in Gelu"));
}

TEST_F(PartialDevice, RandomGraphsMatchReferenceWhereverTheyAreCut) {
  std::mt19937 random(1);
  int split = 0;
  for (int round = 0; round < 20; ++round) {
    ModelWriter model;
    std::vector<std::string> values{model.input("x", {2, 768})};
    const auto recent = [&] {
      return values[values.size() - 1 - random() % std::min<std::size_t>(3, values.size())];
    };
    for (int left = 10; left > 0; --left) {
      const std::string x = recent();
      switch (random() % 4) {
        case 0: values.push_back(model.node("Add", {x, recent()})); break;
        case 1: values.push_back(model.node("Tanh", {x})); break;
        case 2: values.push_back(model.node("Relu", {x})); break;
        default:
          values.push_back(dense(model, model.node("Mul", {x, model.scalar(0.05)}), 768, 768));
      }
    }
    model.output(values.back());
    const Feeds feeds{{"x", noise({2, 768}, round)}};
    const Session session = open(model.bytes(), chain());
    EXPECT_TRUE(close(run(session, feeds)[0], result_of(model, feeds, only("reference")), 1e-4));
    split += report_of(session).subgraphs.size() > 1 ? 1 : 0;
  }
  EXPECT_GT(split, 5);
}

TEST_F(ToyDevice, TheReportCountsTheCopiesThatThePluginSees) {
  ModelWriter model;
  std::string x = model.input("x", {3, 2});
  for (int layer = 0; layer < 4; ++layer) {
    const std::string sine = model.node("Sin", {product(model, x)});
    x = model.node("Add", {product(model, sine), x});
  }
  const Session session = open(model.output(x).bytes(), chain("toy"));
  EXPECT_FALSE(report_of(session).complete);
  run(session, {{"x", noise({3, 2}, 1)}});
  const Report report = report_of(session);
  EXPECT_TRUE(report.complete);
  EXPECT_EQ(counters.uploads + counters.downloads, 10);
  EXPECT_EQ(report.copies.count, 10);
  EXPECT_EQ(report.copies.bytes, 10 * 24);
}

}  // namespace
}  // namespace stepdown::test
