// stepdown run, stepdown bench and rtinfo, as a user types them.

#include "tests/support/decoders.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using namespace std::string_literals;

std::string npy(const std::string& dictionary, const std::string& data) {
  return "\x93NUMPY\x01\x00"s + static_cast<char>(dictionary.size() + 1) + '\0' + dictionary +
         '\n' + data;
}

Tensor scores_in(const Finished& run) {
  return floats({1, 10}, Json::parse(run.out)["outputs"][0]["values"]);
}

class Commands : public testing::Test {
 protected:
  // Runs a model that passes its input through.
  Finished echo(const std::string& file, const Shape& shape,
                std::vector<std::string> flags = {"--json"}) {
    ModelWriter model;
    model.output(model.node("Identity", {model.input("x", shape)}));
    flags.insert(flags.begin(), {"stepdown", "run", write_file(folder / "echo.onnx", model.bytes()),
                                 "-i", write_file(folder / "input", file)});
    return execute(flags);
  }

  static Json values(const Finished& run) { return Json::parse(run.out)["outputs"][0]["values"]; }
  static Json error(const Finished& run) { return Json::parse(run.out)["error"]; }

  TemporaryFolder folder;
  std::string lenet = demo_file("lenet.onnx");
  std::string boot = demo_file("boot.png");
};

TEST_F(Commands, TheDemoClassifiesItsPictureQuietly) {
  const Finished run = execute(
      {"stepdown", "run", lenet, "-i", boot, "--top", "2", "--labels", demo_file("labels.txt")});
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.out, testing::MatchesRegex(
                           "probabilities: float32 1x10\n  0.99[0-9]* +Ankle boot\n  [^\n]+\n"));
  EXPECT_EQ(run.err, "");
}

TEST_F(Commands, WithoutThePluginsFileTheAnswerIsTheSameAndItSaysWhy) {
  folder.add_installation();
  const std::vector<std::string> command{folder / "bin/stepdown", "run",   lenet, "-i",
                                         "image=" + boot,         "--json"};
  const Finished before = execute(command);
  EXPECT_TRUE(close(scores_in(before), expected_scores()));
  EXPECT_EQ(Json::parse(before.out)["report"]["placement"][0]["backend"], "onednn:0");

  ASSERT_TRUE(std::filesystem::remove(folder / "lib/stepdown/libstepdown_onednn.so"));
  const Finished after = execute(command);
  EXPECT_EQ(after.status, 0);
  EXPECT_TRUE(close(scores_in(after), expected_scores()));
  EXPECT_THAT(after.err, AllOf(HasSubstr("using simd:0 instead of onednn"),
                               HasSubstr("libstepdown_onednn.so")));
  const Json report = Json::parse(after.out)["report"];
  EXPECT_EQ(report["placement"][0]["backend"], "simd:0");
  EXPECT_EQ(report["placement"][0]["declined"].back()["reason"]["code"], "library.missing");
  EXPECT_EQ(report["events"].back()["from"], "onednn");

  ASSERT_TRUE(std::filesystem::remove(folder / "lib/stepdown/libstepdown_simd.so"));
  const Finished last = execute(command);
  EXPECT_TRUE(close(scores_in(last), expected_scores()));
  EXPECT_THAT(last.err, HasSubstr("using reference:0 instead of onednn"));
  EXPECT_EQ(Json::parse(last.out)["report"]["placement"][0]["backend"], "reference:0");

  const Finished insisting = execute(command, {{"STEPDOWN_BACKENDS", "onednn"}});
  EXPECT_EQ(insisting.status, 1);
  EXPECT_EQ(error(insisting)["code"], "backend.none_usable");
  EXPECT_THAT(error(insisting)["found"], HasSubstr("library.missing"));
}

TEST_F(Commands, NpyIsReadInEitherOrderOfBytesAndAxes) {
  const std::string one_to_four =
      "\x00\x00\x80\x3f\x00\x00\x00\x40\x00\x00\x40\x40\x00\x00\x80\x40"s;
  const auto header = [](const std::string& type, const std::string& order) {
    return "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': (2, 2), }";
  };
  EXPECT_THAT(values(echo(npy(header("<f4", "False"), one_to_four), {2, 2})),
              ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(values(echo(npy(header("<f4", "True"), one_to_four), {2, 2})),
              ElementsAre(1, 3, 2, 4));
  const std::string reversed(one_to_four.rbegin(), one_to_four.rend());
  EXPECT_THAT(values(echo(npy(header(">f4", "False"), reversed), {2, 2})), ElementsAre(4, 3, 2, 1));

  EXPECT_THAT(error(echo(npy(header("<f4", "False"), "abc"), {2, 2}))["message"],
              HasSubstr("cut off"));
  EXPECT_EQ(error(echo(npy(header("<c8", "False"), one_to_four), {2, 2}))["found"], "'<c8'");
  EXPECT_EQ(error(echo(npy(header("<i4", "False"), one_to_four), {2, 2}))["code"], "input.type");
}

TEST_F(Commands, ConvertsWithinAKindIfEveryValueFits) {
  const auto given = [&](const Tensor& tensor, Type wanted) {
    ModelWriter model;
    model.output(model.node("Identity", {model.input("x", {2}, wanted)}));
    return execute({"stepdown", "run", write_file(folder / "m.onnx", model.bytes()), "--json", "-i",
                    write_file(folder / "x.pb", tensor_proto(tensor))});
  };
  const Finished narrowed = given(floats({2}, {0.5, -3}, STEPDOWN_FLOAT64), STEPDOWN_FLOAT32);
  EXPECT_THAT(values(narrowed), ElementsAre(0.5, -3));
  EXPECT_THAT(narrowed.err, HasSubstr("from float64 to float32"));
  EXPECT_THAT(values(given(integers({2}, {7, -1}, STEPDOWN_INT32), STEPDOWN_INT64)),
              ElementsAre(7, -1));
  EXPECT_EQ(error(given(floats({2}, {0, 1e300}, STEPDOWN_FLOAT64), STEPDOWN_FLOAT32))["found"],
            "1e+300 at element 1");
  EXPECT_EQ(error(given(list({1LL << 31, 0}), STEPDOWN_INT32))["code"], "input.type");
  EXPECT_EQ(error(given(list({1, 2}), STEPDOWN_BOOL))["code"], "input.type");
  EXPECT_EQ(error(echo("\x93NUMPY\x01", {2, 2}))["code"], "file.invalid");
  EXPECT_EQ(error(echo("1,2,3,4", {2, 2}))["code"], "file.invalid");
}

TEST_F(Commands, AWordThatIsNotExpectedIsNamedWithWhatIs) {
  EXPECT_THAT(execute({"stepdown", "rnu"}).err,
              AllOf(HasSubstr("'rnu'"), HasSubstr("one of run, bench")));
  EXPECT_THAT(execute({"stepdown", "run", lenet, "--tpo", "3"}).err,
              AllOf(HasSubstr("'--tpo'"), HasSubstr("--top")));
  EXPECT_THAT(execute({"stepdown", "run", lenet, boot}).err, HasSubstr("Put -i in front"));
  EXPECT_THAT(execute({"stepdown", "run", lenet, "--std", "0"}).err,
              HasSubstr("'0' is not a number above 0"));
}

TEST_F(Commands, OutputsAreWrittenAsNumpyWritesThem) {
  const std::string saved_by_numpy = read_file(demo_file("boot-expected.npy"));
  EXPECT_EQ(echo(saved_by_numpy, {1, 10}, {"-o", folder / "new/folder"}).status, 0);
  EXPECT_EQ(read_file(folder / "new/folder/identity0.npy"), saved_by_numpy);
  EXPECT_EQ(error(echo(saved_by_numpy, {1, 10}, {"--json", "-o", folder / "input"}))["code"],
            "file.unwritable");
}

TEST_F(Commands, OutputNamesAreMadeSafeAndKeptApart) {
  ModelWriter model;
  const auto x = model.input("x", {1});
  for (const std::string name : {"../a/b", "..:a:b"}) {
    model.node(name, "Neg", {x}, {name}, {});
    model.output(name);
  }
  const Finished run =
      execute({"stepdown", "run", write_file(folder / "m.onnx", model.bytes()), "-o",
               folder / "out", "-i", write_file(folder / "x.pb", tensor_proto(floats({1}, {1})))});
  EXPECT_EQ(run.status, 0);
  EXPECT_TRUE(exists(folder / "out/_._a_b.npy"));
  EXPECT_TRUE(exists(folder / "out/_._a_b_2.npy"));
}

TEST_F(Commands, APictureIsFittedToTheModel) {
  const std::string png = read_file(boot);
  const std::vector<double> grey = values(echo(png, {1, 1, 28, 28}));
  // Fashion-MNIST's first test picture has this pixel at row 14, column 12.
  const std::size_t at = 14 * 28 + 12;
  EXPECT_NEAR(grey[at], 98.0 / 255, 1e-6);

  const std::vector<std::string> flags{"--json", "--mean", "0,0.1,0.2", "--std", "2"};
  EXPECT_NEAR(values(echo(png, {-1, 3, -1, -1}, flags))[2 * 784 + at], (grey[at] - 0.2) / 2, 1e-6);
  EXPECT_NEAR(values(echo(png, {1, 28, 28, 3}, flags))[3 * at + 1], (grey[at] - 0.1) / 2, 1e-6);

  const Finished smaller = echo(png, {1, 1, 14, 7});
  EXPECT_EQ(values(smaller).size(), 98);
  EXPECT_THAT(smaller.err, HasSubstr("to 7x14"));
  EXPECT_EQ(error(echo(png, {1, 784}))["code"], "input.shape");
  EXPECT_EQ(error(echo(png.substr(0, 100), {1, 1, 28, 28}))["code"], "file.invalid");
}

TEST_F(Commands, LabelsMayComeFromWindowsButMustFit) {
  const std::string scores = tensor_proto(floats({2, 2}, {1, 2, 4, 3}));
  const Path labels = write_file(folder / "labels",
                                 "\xef\xbb\xbf"
                                 "cat\r\ndog\r\n\r\n");
  const Json top = Json::parse(
      echo(scores, {2, 2}, {"--json", "--top", "1", "--labels", labels}).out)["outputs"][0]["top"];
  EXPECT_EQ(
      top, Json::parse(
               R"([[{"index":1,"label":"dog","value":2}],[{"index":0,"label":"cat","value":4}]])"));
  EXPECT_EQ(error(echo(scores, {2, 2}, {"--json", "--labels", demo_file("labels.txt")}))["found"],
            "10 lines");
}

TEST_F(Commands, FailuresExitWith1AndWrongUsageWith2) {
  const Finished failed = execute({"stepdown", "run", lenet, "-i",
                                   write_file(folder / "x.pb", tensor_proto(noise({32, 100}, 1)))});
  EXPECT_EQ(failed.status, 1);
  EXPECT_EQ(failed.out, "");
  EXPECT_THAT(failed.err,
              AllOf(HasSubstr("[input.shape]"), HasSubstr("32x100"), HasSubstr("28 x 28")));

  const std::vector<std::vector<std::string>> wrong{
      {"stepdown"},
      {"stepdown", "run"},
      {"stepdown", "run", lenet, "--threads", "0"},
      {"stepdown", "run", lenet, "--backends", "onedn"},
      {"stepdown", "bench", lenet, "--shape", "1xx2"},
      {"rtinfo", "--nonsense"}};
  for (std::vector<std::string> command : wrong) {
    command.emplace_back("--json");
    const Finished run = execute(command);
    EXPECT_EQ(run.status, 2) << run.err;
    EXPECT_EQ(error(run)["code"], "option.invalid");
  }
}

TEST_F(Commands, BenchTimesEachUsableBackend) {
  const Json json = Json::parse(
      execute({"stepdown", "bench", lenet, "--shape", "2x1x28x28", "--seconds", "0.02", "--json"})
          .out);
  EXPECT_THAT(json["shapes"]["image"], ElementsAre(2, 1, 28, 28));
  std::vector<std::string> timed;
  for (const Json& row : json["results"]) {
    timed.push_back(row["backend"]);
    EXPECT_GT(row["min_ms"], 0);
    EXPECT_LE(row["min_ms"], row["median_ms"]);
    EXPECT_GT(row["nodes"][timed.back()], 10);
  }
  EXPECT_THAT(timed, testing::IsSupersetOf({"onednn:0", "reference:0"}));
}

TEST_F(Commands, BenchTimesTheChainThatAnAppWouldGet) {
  folder.add_plugin("partial", "partial");
  const auto bench = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"stepdown", "bench", lenet, "--seconds", "0"});
    return execute(flags, {{"STEPDOWN_PLUGIN_PATH", folder.path()}}).out;
  };
  const Json json = Json::parse(bench({"--backends", "partial,simd", "--json"}));
  EXPECT_TRUE(json["chain"]["nodes"].contains("partial:0"));
  EXPECT_TRUE(json["chain"]["nodes"].contains("simd:0"));
  EXPECT_GT(json["chain"]["median_ms"], 0);
  // The dense layers are one subgraph: their input goes up, and their output down.
  EXPECT_EQ(json["chain"]["copies"]["count"], 2);
  ASSERT_EQ(json["results"].size(), 2);
  EXPECT_EQ(json["results"][0]["backend"], "partial");
  EXPECT_TRUE(json["results"][0]["nodes"].contains("reference:0"));
  EXPECT_EQ(json["results"][1]["copies"]["count"], 0);

  const std::string text = bench({"--backends", "partial,simd", "--chain-only"});
  EXPECT_THAT(lines_of(text), ElementsAre(HasSubstr("median"), HasSubstr("the chain"),
                                          AllOf(HasSubstr("in 1 subgraph on partial:0"),
                                                HasSubstr("2 copies a run"))));
}

TEST_F(Commands, RtinfoShowsWhatFollowsAShapeThatDependsOnData) {
  ModelWriter model;
  const auto found = model.node("NonZero", {model.input("x", {100})});
  const auto count = model.node("Cast", {model.node("Size", {found})}, {{"to", 1}});
  model.output(model.node("Add", {model.input("y", {100}), count}));
  const Finished shown =
      execute({"rtinfo", "--model", write_file(folder / "m.onnx", model.bytes())});
  EXPECT_THAT(shown.out, HasSubstr("1 Add"));
  EXPECT_THAT(shown.err, HasSubstr("on zeros"));

  // Zeros give it nothing to pick from.
  model.output(model.node("Gather", {found, model.weight(list({0}))}, {{"axis", 1}}));
  const Finished stopped =
      execute({"rtinfo", "--model", write_file(folder / "m.onnx", model.bytes())});
  EXPECT_EQ(stopped.status, 0);
  EXPECT_THAT(stopped.out, HasSubstr("only the start of the model"));
}

TEST_F(Commands, ADecoderIsGivenAnEmptyCacheByDefault) {
  for (const auto spelling : {TinyDecoder::Spelling::kFused, TinyDecoder::Spelling::kInParts}) {
    const std::string model = write_file(folder / "decoder.onnx", TinyDecoder(spelling).bytes());
    const Finished bench = execute({"stepdown", "bench", model, "--seconds", "0.01", "--json"});
    EXPECT_EQ(bench.status, 0) << bench.err;
    EXPECT_THAT(Json::parse(bench.out)["shapes"]["past_key_values.1.value"],
                ElementsAre(1, 2, 0, 16));
    EXPECT_EQ(execute({"stepdown", "verify", model}).status, 0);
    EXPECT_EQ(execute({"rtinfo", "--model", model}).status, 0);
  }
}

TEST_F(Commands, VerifyDoesNotBlameABackendForRoundingThatTheModelAllows) {
  ModelWriter model;
  model.output(
      model.node("com.microsoft.MatMulNBits",
                 {model.input("x", {1, 32}), model.weight(noise({8, 1, 16}, 1, STEPDOWN_UINT8)),
                  model.weight(noise({8, 1}, 2))},
                 {{"K", 32}, {"N", 8}, {"block_size", 32}, {"accuracy_level", 4}}));
  const Finished verified =
      execute({"stepdown", "verify", write_file(folder / "m.onnx", model.bytes())});
  EXPECT_EQ(verified.status, 0) << verified.out;
  EXPECT_THAT(verified.err, HasSubstr("accuracy_level"));
}

TEST_F(Commands, RtinfoListsBackendsLibrariesAndFilesThatDoNotLoad) {
  write_file(folder / "libjunk.so", "not a library");
  const std::map<std::string, std::string> variables{{"STEPDOWN_PLUGIN_PATH", folder.path()}};
  const Json info =
      Json::parse(execute({"rtinfo", "--json", "--backends", "junk,onednn"}, variables).out);
  EXPECT_EQ(info["schema"], 1);
  EXPECT_EQ(info["selected"], "onednn:0");
  EXPECT_EQ(info["backends"][0]["name"], "junk");
  EXPECT_EQ(info["backends"][0]["reason"]["code"], "plugin.invalid");
  const Json onednn = info["backends"].end()[-3];
  EXPECT_EQ(onednn["devices"][0]["id"], "onednn:0");
  EXPECT_EQ(onednn["reason"], nullptr);
  EXPECT_THAT(onednn["libraries"][0]["path"], HasSubstr("libdnnl"));
  EXPECT_THAT(execute({"rtinfo", "--threads", "1", "--backends", "onednn", "--model", lenet}).out,
              AllOf(HasSubstr("1 thread"), HasSubstr("Models will run on onednn:0."),
                    HasSubstr("3 Gemm, 2 Conv")));
}

TEST(Programs, LoadNoLibraryFromTheCurrentFolder) {
  const TemporaryFolder folder;
  for (const char* name : {"libc.so.6", "libdnnl.so.2", "libdnnl.so.3"})
    write_file(folder / name, "not a library");
  const Finished listed = execute({"/usr/bin/env", "--chdir", folder.path(),
                                   build_folder() / "bin/rtinfo", "--require", "onednn"});
  EXPECT_EQ(listed.status, 0) << listed.err;
}

}  // namespace
}  // namespace stepdown::test
