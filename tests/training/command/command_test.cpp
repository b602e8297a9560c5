// stepdown train

#include <csignal>
#include <set>

#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

using testing::ElementsAre;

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

  [[nodiscard]] std::set<std::string> outputs() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
      const std::string name = entry.path().filename();
      if (name.starts_with("out.")) names.insert(name);
    }
    return names;
  }

  [[nodiscard]] Json result(std::vector<std::string> flags,
                            const std::string& output = "out.onnx") const {
    flags.emplace_back("--json");
    return Json::parse(execute(command(output, flags)).out);
  }

  // Dropout draws anew in each step, so that runs with different batches can't be compared.
  void leave_out_dropout() const {
    ModelWriter model;
    const auto rows = model.node("Flatten", {model.input("x", {-1, 1, 4, 4})});
    const auto weights = model.weight(noise({16, 4}, 1));
    write_file(folder / "m.onnx", model.output(model.node("MatMul", {rows, weights})).bytes());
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

TEST_F(TrainCommand, SavesACheckpointWhenItIsToldToStop) {
  std::vector<std::string> stopped = command("out.onnx", {"--epochs", "1000000", "--batch", "1"});
  const char* script = R"sh("$@" & until [ -e "$0" ]; do :; done; kill -TERM $!; wait $!)sh";
  stopped.insert(stopped.begin(), {"/bin/sh", "-c", script, folder / "out.onnx.checkpoint"});
  const Finished done = execute(stopped);
  EXPECT_EQ(done.status, 128 + SIGTERM);
  EXPECT_THAT(done.err, HasSubstr("--resume goes on from"));
  EXPECT_THAT(outputs(), ElementsAre("out.onnx.checkpoint"));
}

TEST_F(TrainCommand, RemovesThePartialFilesOfWritersThatDied) {
  for (const char* name :
       {"out.onnx.77.partial", "out.onnx.checkpoint.78.partial", "out.onnx.mine.partial"})
    write_file(folder / name, "half");
  const Path in_use = write_file(folder / "out.onnx.79.partial", "half");
  std::vector<std::string> beside_a_writer = command("out.onnx", {});
  beside_a_writer.insert(beside_a_writer.begin(), {"/usr/bin/flock", in_use});
  ASSERT_EQ(execute(beside_a_writer).status, 0);
  EXPECT_THAT(outputs(), ElementsAre("out.onnx", "out.onnx.79.partial", "out.onnx.checkpoint",
                                     "out.onnx.mine.partial"));
}

TEST_F(TrainCommand, KeepsTheLastGoodWeightsWhenItDivergesButReplacesNoModelWithThem) {
  const std::vector<std::string> at_once{"--optimizer", "sgd",   "--learning-rate",
                                         "1e9",         "--std", "1e-30"};
  EXPECT_THAT(execute(command("out.onnx", at_once)).err, HasSubstr("no model is written"));
  EXPECT_THAT(outputs(), testing::IsEmpty());

  const std::vector<std::string> later{"--optimizer", "sgd",   "--learning-rate",
                                       "1",           "--std", "1e-21"};
  const Finished done = execute(command("out.onnx", later));
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(done.err,
              testing::AllOf(HasSubstr("train.diverged"), HasSubstr("last good weights")));
  EXPECT_THAT(weights_in(folder / "out.onnx").at("weight2").reals(),
              testing::Each(testing::DoubleNear(0, 3.5e38)));

  ASSERT_EQ(execute(command("out.onnx", {})).status, 0);
  const std::string trained = read_file(folder / "out.onnx");
  EXPECT_THAT(execute(command("out.onnx", later)).err, HasSubstr("out.onnx.diverged'"));
  EXPECT_TRUE(read_file(folder / "out.onnx") == trained);
}

TEST_F(TrainCommand, ARunThatIsRepeatedKeepsTheEarlierFiles) {
  ASSERT_EQ(execute(command("out.onnx", {"--epochs", "3"})).status, 0);
  const std::array before{read_file(folder / "out.onnx"),
                          read_file(folder / "out.onnx.checkpoint")};
  for (int i = 0; i < 3; ++i) ASSERT_EQ(execute(command("out.onnx", {})).status, 0);
  EXPECT_TRUE(read_file(folder / "out.onnx.1") == before[0]);
  EXPECT_TRUE(read_file(folder / "out.onnx.checkpoint.1") == before[1]);
  // Equal files are kept once.
  EXPECT_THAT(outputs(), ElementsAre("out.onnx", "out.onnx.1", "out.onnx.checkpoint",
                                     "out.onnx.checkpoint.1", "out.onnx.checkpoint.2"));
}

TEST_F(TrainCommand, ResumingWithOtherSettingsKeepsTheCheckpointThatItWentOnFrom) {
  ASSERT_EQ(execute(command("out.onnx", {})).status, 0);
  ASSERT_EQ(execute(command("out.onnx", {"--resume", "--epochs", "2"})).status, 0);
  EXPECT_THAT(outputs(), ElementsAre("out.onnx", "out.onnx.1", "out.onnx.checkpoint"));
  const std::string good = read_file(folder / "out.onnx.checkpoint");
  execute(command("out.onnx", {"--resume", "--epochs", "3", "--learning-rate", "1e30"}));
  EXPECT_TRUE(read_file(folder / "out.onnx.checkpoint.1") == good);
}

TEST_F(TrainCommand, KeepsAnEarlierModelBehindALinkWithItsPermissions) {
  using std::filesystem::perms;
  const Path earlier = write_file(folder / "private.onnx", "an earlier model");
  std::filesystem::permissions(earlier, perms::owner_read);
  std::filesystem::create_symlink(earlier, folder / "out.onnx");
  ASSERT_EQ(execute(command("out.onnx", {})).status, 0);
  EXPECT_EQ(read_file(folder / "private.onnx.1"), "an earlier model");
  EXPECT_EQ(std::filesystem::status(folder / "private.onnx.1").permissions(), perms::owner_read);
  EXPECT_TRUE(weights_in(earlier).contains("weight2"));
}

TEST_F(TrainCommand, ResumingTrainsTheEpochsThatAreLeftOrSaysThatNoneAre) {
  const auto resume = [&](const char* epochs, const char* pictures) {
    return execute(command("out.onnx", {"--resume", "--json", "--epochs", epochs}, pictures));
  };
  ASSERT_EQ(resume("2", "pictures").status, 0);
  const Finished again = resume("2", "pictures.gz");
  EXPECT_EQ(again.status, 0);
  EXPECT_THAT(again.err, HasSubstr("nothing to train"));

  // The first 10 examples.
  write_file(folder / "few", read_file(folder / "pictures").substr(0, 176).replace(7, 1, "\x0a"));
  const std::string all_classes = read_file(folder / "classes");
  write_file(folder / "classes", all_classes.substr(0, 18).replace(7, 1, "\x0a"));
  EXPECT_EQ(Json::parse(resume("2", "few").out)["error"]["code"], "train.other_checkpoint");
  EXPECT_EQ(Json::parse(resume("5", "few").out)["report"]["training"]["examples"],
            2 * 250 + 3 * 10);
  EXPECT_EQ(Json::parse(resume("6", "few").out)["report"]["training"]["examples"],
            2 * 250 + 4 * 10);

  // With more data, those 540 examples are not yet 3 epochs.
  write_file(folder / "classes", all_classes);
  EXPECT_EQ(Json::parse(resume("3", "pictures").out)["report"]["training"]["examples"], 3 * 250);
}

TEST_F(TrainCommand, AccumulatedBatchesLearnAndScoreAsOneLargeBatch) {
  leave_out_dropout();
  const auto train = [&](const char* output, const char* batch, const char* accumulate) {
    return result({"--batch",         batch,
                   "--accumulate",    accumulate,
                   "--epochs",        "3",
                   "--ignore-index",  "2",
                   "--optimizer",     "sgd",
                   "--learning-rate", "0.5",
                   "--clip-norm",     "0.3",
                   "--warmup",        "2",
                   "--schedule",      "cosine",
                   "--test-input",    folder / "pictures",
                   "--test-targets",  folder / "classes"},
                  output);
  };
  const Json large = train("large.onnx", "64", "1");
  // Some batches of one or two have no target that counts.
  for (const auto& [batch, accumulate] : {std::pair("16", "4"), {"2", "32"}, {"1", "64"}}) {
    const Json small = train("small.onnx", batch, accumulate);
    expect_close(weights_in(folder / "small.onnx"), weights_in(folder / "large.onnx"), 1e-5);
    EXPECT_EQ(small["report"]["training"]["updates"], 12);
    EXPECT_EQ(small["report"]["training"]["pending"], 0);
    for (const char* mean : {"/train/loss", "/train/accuracy", "/test/loss", "/test/accuracy"}) {
      const Json::json_pointer in_last_epoch(std::string("/epochs/2") + mean);
      EXPECT_NEAR(small[in_last_epoch], large[in_last_epoch], 1e-5) << mean << ", batch " << batch;
    }
  }
}

TEST_F(TrainCommand, ShowsTheRateOfEachEpochsLastUpdate) {
  const auto rates = [&](const char* schedule, const char* epochs, const char* batch) {
    const Json trained = result({"--learning-rate", "1", "--warmup", "2", "--schedule", schedule,
                                 "--epochs", epochs, "--batch", batch, "--resume"},
                                schedule);
    std::vector<double> all;
    for (const Json& epoch : trained["epochs"]) all.push_back(epoch["learning_rate"]);
    return all;
  };
  const auto are = [](const std::vector<double>& wanted) {
    return testing::Pointwise(testing::DoubleNear(1e-12), wanted);
  };
  EXPECT_THAT(rates("constant", "4", "250"), are({0, 0.5, 1, 1}));
  EXPECT_THAT(rates("cosine", "5", "250"), are({0, 0.5, 1, 0.75, 0.25}));
  EXPECT_THAT(rates("linear", "6", "250"), are({0, 0.5, 1, 0.75, 0.5, 0.25}));
  // With the 6 updates so far and 2 in each new epoch, these are the 8th and the 10th of 10.
  EXPECT_THAT(rates("linear", "8", "125"), are({0.375, 0.125}));
  EXPECT_TRUE(exists(folder / "linear.checkpoint.1"));

  EXPECT_THAT(execute(command("out.onnx", {"--warmup", "6"})).out, HasSubstr("; rate 0.0005 ("));
  EXPECT_THAT(execute(command("out.onnx", {})).out, testing::Not(HasSubstr("rate")));
}

TEST_F(TrainCommand, ResumesExactlyWithinTheWarmUpAGroupAndTheCosine) {
  const std::vector<std::string> flags{
      "--epochs",    "10",  "--batch",        "3",      "--accumulate", "4",
      "--warmup",    "3",   "--schedule",     "cosine", "--optimizer",  "adamw",
      "--clip-norm", "0.5", "--ignore-index", "1",      "--resume"};
  ASSERT_EQ(execute(command("whole.onnx", flags)).status, 0);
  std::vector<std::string> killed = command("cut.onnx", flags);
  const char* script = R"sh(old=$(cksum "$0"); "$@" --checkpoint-every 1e-9 &
                            while [ "$(cksum "$0")" = "$old" ]; do :; done; kill -9 $!; wait)sh";
  killed.insert(killed.begin(), {"/bin/sh", "-c", script, folder / "cut.onnx.checkpoint"});
  const auto progress = [&] {
    Trainer trainer(folder / "m.onnx", {.optimizer = "adamw"});
    trainer.load_checkpoint(folder / "cut.onnx.checkpoint");
    return Json::parse(trainer.report())["training"];
  };
  // Until a kill has cut a group in two, after the warm-up.
  do {
    execute(killed, {{"PATH", "/bin"}});
    ASSERT_FALSE(exists(folder / "cut.onnx"));
  } while (progress()["updates"] <= 3 || progress()["pending"] == 0);
  ASSERT_EQ(execute(command("cut.onnx", flags)).status, 0);
  EXPECT_TRUE(read_file(folder / "cut.onnx") == read_file(folder / "whole.onnx"));
  EXPECT_FALSE(exists(folder / "cut.onnx.checkpoint.1"));
}

TEST_F(TrainCommand, EachSettingOfTheRecipeCountsAsAChangeOnResuming) {
  ASSERT_EQ(execute(command("out.onnx", {})).status, 0);
  const std::string plain = read_file(folder / "out.onnx.checkpoint");
  for (const auto& [flag, value] : {std::pair("--weight-decay", "0.1"),
                                    {"--clip-norm", "1"},
                                    {"--ignore-index", "-100"},
                                    {"--accumulate", "2"},
                                    {"--warmup", "1"},
                                    {"--schedule", "linear"}}) {
    const std::string output = flag + 2;
    write_file(folder / (output + ".checkpoint"), plain);
    EXPECT_EQ(execute(command(output, {"--resume", "--epochs", "2", flag, value})).status, 0);
    EXPECT_TRUE(exists(folder / (output + ".checkpoint.1"))) << flag;
  }
}

TEST_F(TrainCommand, UnderstandsCheckpointsWithAnOlderNoteOrWithNone) {
  ASSERT_EQ(execute(command("whole.onnx", {"--epochs", "2"})).status, 0);
  const std::string hash =
      Json::parse(result({})["report"]["training"]["note"].get<std::string>())["data_hash"].dump();
  const std::string older_note =
      R"({"data_hash":)" + hash +
      R"(,"data_size":250,"earlier_epochs":0,"earlier_examples":0,"settings":"[0.0,0.0,64,[0.0],[1.0]]"})";
  for (const auto& [output, note] :
       {std::pair<std::string, std::string>("older", older_note), {"none", ""}}) {
    Trainer trainer(folder / "m.onnx");
    trainer.load_checkpoint(folder / "out.onnx.checkpoint");
    trainer.set_note(note);
    trainer.save_checkpoint(folder / (output + ".checkpoint"));
    EXPECT_THAT(execute(command(output, {"--resume", "--epochs", "2"})).err,
                HasSubstr("going on after 250 examples.\n"));
    EXPECT_TRUE(read_file(folder / output) == read_file(folder / "whole.onnx"));
  }
  EXPECT_FALSE(exists(folder / "older.checkpoint.1"));
}

TEST_F(TrainCommand, RefusesBadSettingsByName) {
  const std::string pictures = folder / "pictures";
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"--weight-decay", "-1"}, "weight_decay"},
      {{"--weight-decay", "nan"}, "weight_decay"},
      {{"--clip-norm", "-1"}, "clip_norm"},
      {{"--ignore-index", "1.5"}, "--ignore-index"},
      {{"--accumulate", "0"}, "--accumulate"},
      {{"--warmup", "-1"}, "--warmup"},
      {{"--warmup", "0.1"}, "--warmup"},
      {{"--schedule", "cos"}, "cosine"},
      {{"--predictions", "p.npy"}, "--test-input"},
      {{"--test-input", pictures}, "--test-targets"},
      {{"--test-input", pictures, "--predictions", folder / "./out.onnx"}, "would replace"}};
  for (const auto& [flags, words] : cases) {
    const Finished done = execute(command("out.onnx", flags));
    EXPECT_EQ(done.status, 2) << flags[0];
    EXPECT_THAT(done.err, HasSubstr(words));
  }
  const Finished done =
      execute({"stepdown", "train", folder / "m.onnx", "-i", pictures, "-o", folder / "out.onnx"});
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("--targets is required"));
  EXPECT_THAT(outputs(), testing::IsEmpty());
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
