// stepdown train

#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

// 250 pictures of 4x4 bytes, whose class is the row that is brightest.
class TrainCommand : public testing::Test {
 protected:
  TrainCommand() {
    std::string pictures("\0\0\x08\x03\0\0\0\xfa\0\0\0\x04\0\0\0\x04", 16);
    std::string classes("\0\0\x08\x01\0\0\0\xfa", 8);
    for (int i = 0; i < 250 * 16; ++i)
      pictures += static_cast<char>((i / 4 % 4 == i / 16 % 4 ? 150 : 0) + i * 37 % 101);
    for (int i = 0; i < 250; ++i) classes += static_cast<char>(i % 4);
    write_file(folder / "pictures", pictures);
    write_file(folder / "classes", classes);
    EXPECT_EQ(execute({"/bin/gzip", "--keep", folder / "pictures"}).status, 0);
    ModelWriter model;
    const auto rows = model.node("Flatten", {model.input("x", {1, 1, 4, 4})});
    const auto thinned = model.node(
        "Dropout", {rows, model.scalar(0.1), model.weight(integers({}, {1}, STEPDOWN_BOOL))});
    write_file(
        folder / "m.onnx",
        model.output(model.node("MatMul", {thinned, model.weight(noise({16, 4}, 1))})).bytes());
  }

  [[nodiscard]] std::vector<std::string> command(
      const std::string& output, std::vector<std::string> flags,
      const std::string& pictures = "pictures.gz") const {
    flags.insert(flags.begin(),
                 {build_folder() / "bin/stepdown", "train", folder / "m.onnx", "-i",
                  folder / pictures, "--targets", folder / "classes", "-o", folder / output});
    return flags;
  }

  TemporaryFolder folder;
};

TEST_F(TrainCommand, LearnsFromIdxFilesAndScoresATestSet) {
  const Finished done = execute(
      command("out.onnx", {"--epochs", "20", "--learning-rate", "0.05", "--json", "--test-input",
                           folder / "pictures", "--test-targets", folder / "classes"}));
  ASSERT_EQ(done.status, 0) << done.out;
  const Json result = Json::parse(done.out);
  EXPECT_LT(result["epochs"][0]["train"]["accuracy"], 0.6);
  EXPECT_EQ(result["epochs"][19]["test"]["accuracy"], 1);
  EXPECT_EQ(result["report"]["training"]["steps"], 80);
  EXPECT_EQ(result["report"]["training"]["examples"], 5000);
}

TEST_F(TrainCommand, ResumesAfterAKillAsIfNothingHadHappened) {
  const std::vector<std::string> flags{"--epochs", "60", "--batch", "3", "--resume"};
  ASSERT_EQ(execute(command("whole.onnx", flags)).status, 0);
  // Each time, it is killed once it has written another checkpoint.
  std::vector<std::string> killed = command("cut.onnx", flags);
  const char* script = R"sh(old=$(ls -i "$0"); "$@" --checkpoint-every 1e-9 &
                            while [ "$(ls -i "$0")" = "$old" ]; do :; done; kill -9 $!; wait)sh";
  killed.insert(killed.begin(), {"/bin/sh", "-c", script, folder / "cut.onnx.checkpoint"});
  for (int i = 0; i < 3; ++i) execute(killed, {{"PATH", "/bin"}});
  ASSERT_FALSE(exists(folder / "cut.onnx"));
  EXPECT_THAT(execute(command("cut.onnx", flags)).err, HasSubstr("going on after"));
  EXPECT_TRUE(read_file(folder / "cut.onnx") == read_file(folder / "whole.onnx"));
}

TEST_F(TrainCommand, KeepsTheLastGoodWeightsWhenItDiverges) {
  const Finished done = execute(
      command("out.onnx", {"--optimizer", "sgd", "--learning-rate", "1e9", "--std", "1e-30"}));
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(done.err,
              testing::AllOf(HasSubstr("train.diverged"), HasSubstr("last good weights")));
  EXPECT_THAT(weights_in(folder / "out.onnx").at("weight2").reals(),
              testing::Each(testing::DoubleNear(0, 3.5e38)));
}

TEST_F(TrainCommand, NamesAFileThatIsCutOffOrHasOtherExamples) {
  write_file(folder / "cut.gz", read_file(folder / "pictures.gz").substr(0, 100));
  write_file(folder / "cut", read_file(folder / "pictures").substr(0, 100));
  write_file(folder / "few", read_file(folder / "pictures").substr(0, 32).replace(7, 1, "\x01"));
  for (const auto& [file, words] : {std::pair("cut.gz", "cut off"),
                                    {"cut", "4016 bytes"},
                                    {"few", "250, as the targets have"}}) {
    const Finished done = execute(command("out.onnx", {}, file));
    EXPECT_EQ(done.status, 1);
    EXPECT_THAT(done.err, testing::AllOf(HasSubstr((folder / file).string()), HasSubstr(words)));
  }
}

}  // namespace
}  // namespace stepdown::test
