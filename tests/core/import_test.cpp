// Reading models, sound and otherwise.

#include <fstream>
#include <random>

#include "tests/support/random_models.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

Reason refusal_of(const ModelWriter& model) {
  return failure_of([&] { open(model.bytes()); });
}

std::string bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.type().bytes()};
}

TEST(Import, EveryUnknownOpIsNamedAtOnce) {
  ModelWriter model;
  model.node("first", "Frobnicate", {model.input("x", {1})}, {"a"}, {});
  model.node("second", "Relu", {"a"}, {"b"}, {}, "com.acme");
  const Reason reason = refusal_of(model.output("b"));
  EXPECT_EQ(reason.code, "model.unsupported");
  EXPECT_EQ(reason.found, "Frobnicate at node 'first'; com.acme.Relu at node 'second'");
  EXPECT_THAT(reason.required, HasSubstr("docs/operators.md"));
}

TEST(Import, AnUnknownAttributeIsRefusedRatherThanIgnored) {
  for (const auto& [opset, found] : {std::pair(7, "'broadcast'"), {6, "opset 6"}}) {
    ModelWriter model(opset);
    const auto x = model.input("x", {2, 2});
    const Reason reason = refusal_of(model.output(model.node("Add", {x, x}, {{"broadcast", 1}})));
    EXPECT_EQ(reason.code, "model.unsupported");
    EXPECT_EQ(reason.found, found);
  }
}

TEST(Import, AnOpsetFromTheFutureIsRefused) {
  ModelWriter model(1000);
  EXPECT_EQ(refusal_of(model.output(model.input("x", {1}))).found, "opset 1000");
}

TEST(Import, AModelCutOffAnywhereSaysSo) {
  const std::string whole = read_file(demo_file("lenet.onnx"));
  std::vector<std::size_t> lengths{whole.size() / 2};
  for (std::size_t i = 1; i < 40; ++i) lengths.insert(lengths.end(), {i, whole.size() - i});
  for (const std::size_t length : lengths) {
    const Reason reason = failure_of([&] { open(whole.substr(0, length)); });
    EXPECT_EQ(reason.code, "model.invalid") << length;
    EXPECT_THAT(reason.message, HasSubstr("cut off")) << length;
    EXPECT_THAT(reason.found, HasSubstr(std::to_string(length) + " bytes"));
    EXPECT_FALSE(reason.required.empty());
  }
}

TEST(Import, OtherFilesAreToldApart) {
  const auto found = [](const std::string& bytes) {
    return failure_of([&] { open(bytes); }).found;
  };
  EXPECT_EQ(found(""), "0 bytes");
  EXPECT_THAT(found("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("Git LFS"));
  EXPECT_THAT(found("<!DOCTYPE html>"), HasSubstr("web page"));
  EXPECT_THAT(found(read_file(demo_file("boot.png"))), HasSubstr("PNG"));
  EXPECT_EQ(failure_of([] { Session(Path("no/such.onnx")); }).code, "file.unreadable");
  EXPECT_EQ(failure_of([] { Session(source_folder(), {}); }).found, "Is a directory");
}

TEST(Import, BrokenGraphsNameWhatIsBroken) {
  ModelWriter undefined;
  EXPECT_THAT(refusal_of(undefined.output(undefined.node("Relu", {"ghost"}))).message,
              AllOf(HasSubstr("'relu0'"), HasSubstr("'ghost'")));

  ModelWriter cycle;
  cycle.node("one", "Relu", {"b"}, {"a"}, {});
  cycle.node("two", "Relu", {"a"}, {"b"}, {});
  EXPECT_THAT(refusal_of(cycle.output("b")).message, HasSubstr("cycle"));

  ModelWriter twice;
  twice.node("one", "Relu", {twice.input("x", {1})}, {"x"}, {});
  EXPECT_THAT(refusal_of(twice.output("x")).message, HasSubstr("'x' is defined twice"));

  ModelWriter short_of_inputs;
  short_of_inputs.output(short_of_inputs.node("Add", {short_of_inputs.input("x", {1})}));
  EXPECT_EQ(refusal_of(short_of_inputs).required, "2");
}

TEST(Import, FixedShapesThatClashAreTheModelsFault) {
  ModelWriter model;
  model.output(model.node("Add", {model.input("x", {2}), model.weight(noise({3}, 1))}));
  EXPECT_EQ(failure_of([&] { result_of(model, {{"x", noise({2}, 1)}}); }).code, "model.invalid");
}

TEST(Import, UnsortedAndUnusedNodesAreFine) {
  ModelWriter model;
  model.node("last", "Neg", {"a"}, {"b"}, {});
  model.node("unused", "Frobnicate", {"a"}, {"c"}, {});
  model.node("first", "Relu", {model.input("x", {2})}, {"a"}, {});
  EXPECT_THAT(result_of(model.output("b"), {{"x", floats({2}, {-1, 2})}}).reals(),
              ElementsAre(0, -2));
}

TEST(Import, AWeightListedAmongTheInputsIsNotOne) {
  ModelWriter model;
  model.output(model.input(model.weight(floats({1}, {5})), {1}));
  EXPECT_THAT(result_of(model, {}).reals(), ElementsAre(5));
}

TEST(Import, WeightsInTypedFieldsAreRead) {
  using namespace std::string_literals;
  ModelWriter model;
  model.raw_weight("\x08\x01\x10\x01\x25\x00\x00\xc0\x3f\x42\x01g"s);  // float_data, unpacked: 1.5
  model.raw_weight("\x08\x01\x10\x0a\x2a\x03\x80\x80\x03\x42\x01h"s);  // int32_data: float16 -2
  model.raw_weight("\x08\x02\x10\x07\x3a\x03\x07\xac\x02\x42\x01i"s);  // int64_data: 7, 300
  const auto outputs = run(open(model.output("g").output("h").output("i").bytes()), {});
  EXPECT_THAT(outputs[0].reals(), ElementsAre(1.5));
  EXPECT_THAT(outputs[1].reals(), ElementsAre(-2));
  EXPECT_THAT(outputs[2].integers(), ElementsAre(7, 300));
}

class StoredWeights : public testing::Test {
 protected:
  [[nodiscard]] Path model_with_data_at(const std::string& location) const {
    ModelWriter model;
    model.output(model.node(
        "Add", {model.input("x", {-1}), model.external("w", weights.type(), location, 3)}));
    return write_file(folder / "inner/model.onnx", model.bytes());
  }

  TemporaryFolder folder;
  Tensor weights = noise({10000}, 1);
  Feeds zero{{"x", floats({1}, {0})}};
};

TEST_F(StoredWeights, ExternalDataIsReadAtAnyOffset) {
  write_file(folder / "inner/data/w.bin", "abc" + bytes_of(weights));
  EXPECT_TRUE(close(run(Session(model_with_data_at("data/w.bin")), zero)[0], weights, 0));
}

// The file has holes, so it takes no room. Reading the whole table would exceed the memory limit.
TEST_F(StoredWeights, AGatherFromAHugeTableReadsOnlyItsRows) {
  constexpr std::int64_t kRows = 600'000;
  const Tensor row = noise({1024}, 2);
  const std::size_t row_bytes = row.type().bytes();
  const Path table = write_file(folder / "table.bin", "abc" + bytes_of(row));
  std::filesystem::resize_file(table, 3 + (kRows - 1) * row_bytes);
  std::ofstream(table, std::ios::binary | std::ios::app) << bytes_of(row);
  ModelWriter model;
  const std::string rows = model.external("w", {STEPDOWN_FLOAT32, {kRows, 1024}}, "table.bin", 3);
  const std::string picked = model.node("Gather", {rows, model.input("i", {-1}, STEPDOWN_INT64)});
  model.output(model.node("Sum", {picked, model.node("Gather", {rows, "i"}, {{"axis", -2}})}));
  const Session session(write_file(folder / "model.onnx", model.bytes()),
                        {{"memory_limit", "16777216"}});

  std::vector<double> expected;
  for (const double factor : {2, 0, 2}) {
    for (const double value : row.reals()) expected.push_back(factor * value);
  }
  EXPECT_TRUE(close(run(session, {{"i", list({-1, 5, 0})}})[0], floats({3, 1024}, expected), 0));
  const auto failure_at = [&](std::int64_t index) {
    return failure_of([&] { run(session, {{"i", list({index})}}); }).code;
  };
  EXPECT_EQ(failure_at(kRows), "input.index");
  std::filesystem::resize_file(table, row_bytes);
  EXPECT_EQ(failure_at(7), "model.changed");
}

TEST_F(StoredWeights, ExternalDataThatIsMissingShortOrElsewhereIsRefused) {
  const auto refusal = [&](const std::string& location) {
    return failure_of([&] { Session(model_with_data_at(location), {}); });
  };
  EXPECT_THAT(refusal("gone.bin").message, HasSubstr("gone.bin"));
  write_file(folder / "inner/short.bin", bytes_of(weights));
  EXPECT_THAT(refusal("short.bin").message, HasSubstr("cut off"));
  const Path outside = write_file(folder / "w.bin", "abc" + bytes_of(weights));
  EXPECT_THAT(refusal("data/../../w.bin").message, HasSubstr("outside"));
  EXPECT_THAT(refusal(outside).message, HasSubstr("outside"));
  EXPECT_THAT(failure_of([&] { open(read_file(model_with_data_at("w.bin"))); }).remedy,
              HasSubstr("by its path"));
}

TEST_F(StoredWeights, AFileChangedUnderASessionIsAnErrorAndOneReplacedIsNot) {
  const auto adding = [](const Tensor& values) {
    ModelWriter model;
    return model.output(model.node("Add", {model.input("x", {-1}), model.weight(values)})).bytes();
  };
  const Path path = folder / "model.onnx";
  for (const std::string& changed : {adding(noise({10000}, 2)), std::string("short")}) {
    const Session session(write_file(path, adding(weights)));
    write_file(path, changed);
    EXPECT_EQ(failure_of([&] { run(session, zero); }).code, "model.changed");
  }
  const Session session(write_file(path, adding(weights)));
  std::filesystem::rename(write_file(folder / "new.onnx", adding(noise({10000}, 2))), path);
  EXPECT_TRUE(close(run(session, zero)[0], weights, 0));
}

TEST(Import, DamagedModelsRunOrFailCleanly) {
  const char* asked = std::getenv("STEPDOWN_RANDOM_MODELS");
  std::mt19937 random(1);
  int ran = 0;
  for (unsigned seed = 0; seed < (asked != nullptr ? std::stoul(asked) : 3000); ++seed) {
    RandomModel model = seed % 4 == 0 ? random_network(seed) : random_op(seed);
    // Most bytes of a large model are weights, whose damage shows nothing.
    if (model.bytes.size() > 3000) continue;
    for (int hits = 0; hits < 2; ++hits) {
      char& byte = model.bytes[random() % model.bytes.size()];
      byte = static_cast<char>(random() % 2 == 0 ? random() % 8 : byte ^ (1 << random() % 3));
    }
    const Reason reason = failure_of([&] {
      const Session session = open(model.bytes, Options().on_message({}));
      run(session, model.feeds);
    });
    ASSERT_NE(reason.code, "internal.error") << seed << ": " << reason.line();
    ran += reason.code == "no error" ? 1 : 0;
  }
  EXPECT_GT(ran, 20);
}

}  // namespace
}  // namespace stepdown::test
