// stepdown train on folders of pictures. tests/installed has the comparison with PyTorch.

#include "tests/training/cases.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Not;

std::string four_bytes(std::size_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

// Grey and uncompressed, with one bright row of four. The decoder reads no checksum, so they are 0.
std::string striped_png(int bright_row, int variety, int side = 4) {
  std::string rows;
  for (int y = 0; y < side; ++y) {
    rows += '\0';  // No filter.
    for (int x = 0; x < side; ++x)
      rows += static_cast<char>((y * 4 / side == bright_row ? 150 : 0) +
                                (variety * 37 + x * 11 + y) % 101);
  }
  const auto chunk = [](const std::string& name, const std::string& data) {
    return four_bytes(data.size()) + name + data + four_bytes(0);
  };
  const auto length = static_cast<char>(rows.size());
  const std::string stored{'\x78', '\x01', '\x01', length, '\0', static_cast<char>(~length),
                           '\xff'};
  return "\x89PNG\r\n\x1a\n" +
         chunk("IHDR", four_bytes(side) + four_bytes(side) + std::string("\x08\0\0\0\0", 5)) +
         chunk("IDAT", stored + rows + four_bytes(0)) + chunk("IEND", "");
}

// Both of its ends are whole, so only decoding tells.
std::string png_damaged_inside() { return striped_png(0, 0).replace(41, 2, "??"); }

std::size_t occurrences(const std::string& text, const std::string& part) {
  return std::ranges::count_if(lines_of(text), [&](const std::string& line) {
    return line.find(part) != std::string::npos;
  });
}

// Three classes of ten pictures, and a model with four scores.
class TrainOnPictures : public testing::Test {
 protected:
  TrainOnPictures() {
    int row = 0;
    for (const char* name : {"Zebra", "ant", "émeu"}) {
      for (int i = 0; i < 10; ++i)
        write_file(photos / name / (std::to_string(i) + ".png"), striped_png(row, i));
      ++row;
    }
    write_model(4);
  }

  void write_model(std::int64_t scores, const Shape& input = {-1, 1, 4, 4}) const {
    ModelWriter model;
    const auto rows = model.node("Flatten", {model.input("x", input)});
    const auto weights = model.weight(noise({16, scores}, 1));
    write_file(folder / "m.onnx", model.output(model.node("MatMul", {rows, weights})).bytes());
  }

  [[nodiscard]] std::vector<std::string> command(std::vector<std::string> flags,
                                                 const std::string& output = "out.onnx") const {
    flags.insert(flags.begin(), {build_folder() / "bin/stepdown", "train", folder / "m.onnx", "-i",
                                 photos, "-o", folder / output, "--learning-rate", "0.1"});
    return flags;
  }

  [[nodiscard]] Json result(std::vector<std::string> flags) const {
    flags.emplace_back("--json");
    return Json::parse(execute(command(flags)).out);
  }

  // Runs the commands `harm` once training is under way, and then stops it. They may `await` a
  // message.
  [[nodiscard]] Finished harmed(const std::string& harm) const {
    const std::string script = R"sh(cd "$0"; "$@" >log 2>&1 &
        await() { until grep -qs "$1" log || ! kill -0 $!; do :; done; }
        await 'epoch 1 of'; )sh" +
                               harm + "; kill $!; wait $!; grep -v ^epoch log >&2";
    std::vector<std::string> words = command({"--epochs", "1000000", "--batch", "4"});
    words.insert(words.begin(), {"/bin/sh", "-c", script, folder.path()});
    return execute(words, {{"PATH", "/bin"}});
  }

  TemporaryFolder folder;
  Path photos = folder / "photos";
};

TEST_F(TrainOnPictures, NumbersTheClassesInOrderAndKeepsTheirNamesForRun) {
  const Finished done = execute(command({"--epochs", "30"}));
  ASSERT_EQ(done.status, 0) << done.err;
  EXPECT_THAT(done.out, HasSubstr("30 pictures in 3 classes: 0 'Zebra', 1 'ant', 2 'émeu'\n"));
  EXPECT_EQ(read_file(folder / "out.onnx.labels"), "Zebra\nant\némeu\nclass 3\n");
  const Finished shown =
      execute({"stepdown", "run", folder / "out.onnx", "-i", photos / "ant/3.png", "--labels",
               folder / "out.onnx.labels", "--top", "1"});
  EXPECT_THAT(shown.out, testing::EndsWith(" ant\n"));
}

TEST_F(TrainOnPictures, MatchesTheTestSetsClassesByName) {
  write_file(folder / "tests/émeu/right.png", striped_png(2, 50));
  write_file(folder / "tests/émeu/right too.png", striped_png(2, 51));
  write_file(folder / "tests/ant/right.png", striped_png(1, 52));
  write_file(folder / "tests/ant/wrong.png", striped_png(0, 53));
  const std::vector<std::string> flags{"--epochs", "30", "--test-input", folder / "tests"};
  EXPECT_EQ(result(flags)["epochs"][29]["test"]["accuracy"], 0.75);

  write_file(folder / "tests/ants/1.png", striped_png(1, 0));
  const Json error = result(flags)["error"];
  EXPECT_EQ(error["found"], "'ants'");
  EXPECT_THAT(error["remedy"], HasSubstr("'ant'"));
}

TEST_F(TrainOnPictures, FindsPicturesWhereverTheyLieAndLeavesOutLitter) {
  for (const char* name : {"photos/ant/2019/may/no extension", "elsewhere/1.png", "bee/1.png"})
    write_file(folder / name, striped_png(1, 0));
  std::filesystem::create_symlink("../../elsewhere", photos / "ant/linked");
  std::filesystem::create_symlink("../bee", photos / "bee");
  std::filesystem::create_symlink(".", photos / "circle");
  for (const char* name : {"ant/Thumbs.db", "ant/._1.png", "ant/desktop.ini", ".git/HEAD",
                           "__MACOSX/ant/1.png", "README.txt", "cow/.keep"})
    write_file(photos / name, "litter");
  write_model(5);

  const Finished done = execute(command({"--json"}));
  const Json trained = Json::parse(done.out);
  EXPECT_THAT(trained["classes"], ElementsAre("Zebra", "ant", "bee", "cow", "émeu"));
  EXPECT_EQ(trained["report"]["training"]["examples"], 33);
  EXPECT_THAT(trained["skipped"], testing::IsEmpty());
  EXPECT_THAT(done.err, AllOf(HasSubstr("README.txt"), HasSubstr("class 'cow' has no pictures")));
}

TEST_F(TrainOnPictures, NamesEachBadFileOnceAndGoesOn) {
  ASSERT_EQ(execute(command({"--epochs", "3", "--batch", "7"}, "clean.onnx")).status, 0);
  write_file(photos / "ant/cut.png", striped_png(1, 0).substr(0, 60));
  write_file(photos / "ant/empty.jpg", "");
  write_file(photos / "Zebra/page.jpg", "<html>Not found</html>");
  std::filesystem::create_symlink("nowhere", photos / "ant/broken.png");
  ASSERT_EQ(execute(command({"--epochs", "3", "--batch", "7"})).status, 0);
  EXPECT_TRUE(read_file(folder / "out.onnx") == read_file(folder / "clean.onnx"));

  write_file(photos / "Zebra/!inside.png", png_damaged_inside());
  write_file(photos / "ant/deep inside.png", png_damaged_inside());
  const Finished done = execute(command({"--epochs", "3", "--json", "--test-input", photos}));
  EXPECT_EQ(done.status, 0);
  for (const char* name :
       {"cut.png", "empty.jpg", "page.jpg", "broken.png", "!inside.png", "deep inside.png"})
    EXPECT_EQ(occurrences(done.err, name), 1) << name << " in " << done.err;
  EXPECT_THAT(done.err, testing::EndsWith("skipped 6 bad files.\n"));
  EXPECT_EQ(Json::parse(done.out)["skipped"].size(), 6);
  EXPECT_EQ(Json::parse(done.out)["report"]["training"]["examples"], 90);
}

TEST_F(TrainOnPictures, AGroupEndsEvenIfItsLastBatchesAreAllBad) {
  const std::vector<std::string> flags{"--epochs", "4",          "--optimizer",
                                       "sgd",      "--schedule", "linear"};
  ASSERT_EQ(execute(command(flags, "clean.onnx")).status, 0);
  for (int i = 0; i < 60; ++i)
    write_file(photos / "ant" / ("bad" + std::to_string(i)), png_damaged_inside());
  std::vector<std::string> one_by_one = flags;
  one_by_one.insert(one_by_one.end(), {"--batch", "1", "--accumulate", "90"});
  EXPECT_EQ(result(one_by_one)["report"]["training"]["updates"], 4);
  expect_close(weights_in(folder / "out.onnx"), weights_in(folder / "clean.onnx"), 1e-5);
}

TEST_F(TrainOnPictures, GoesOnWithoutFilesThatGoBadOrVanishInMidRun) {
  const Finished done = harmed(
      "rm photos/ant/1.png; await ant/1.png; echo text >new; mv new photos/ant/2.png; await "
      "ant/2.png");
  EXPECT_EQ(occurrences(done.err, "ant/1.png': No such file"), 1);
  EXPECT_THAT(done.err, AllOf(HasSubstr("skipped 2 bad files"), HasSubstr("--resume goes on")));
}

TEST_F(TrainOnPictures, StopsWithACheckpointIfTheWholeFolderVanishes) {
  EXPECT_THAT(harmed("mv photos away; await remedy").err,
              AllOf(HasSubstr("gives no pictures"), HasSubstr("--resume goes on"),
                    Not(HasSubstr("skipping"))));
  EXPECT_FALSE(exists(folder / "out.onnx"));
}

TEST_F(TrainOnPictures, ResumesAfterAKillExactlyAlsoWithBadFiles) {
  for (int i = 0; i < 15; ++i)
    write_file(photos / "ant" / ("bad" + std::to_string(i)), png_damaged_inside());
  const std::vector<std::string> flags{"--epochs",   "20",     "--batch", "2", "--accumulate", "3",
                                       "--schedule", "cosine", "--resume"};
  ASSERT_EQ(execute(command(flags, "whole.onnx")).status, 0);
  // Each time, it is killed once it has written another checkpoint.
  std::vector<std::string> killed = command(flags);
  const char* script = R"sh(old=$(cksum "$0"); "$@" --checkpoint-every 1e-9 &
                            while [ "$(cksum "$0")" = "$old" ]; do :; done; kill -9 $!; wait)sh";
  killed.insert(killed.begin(), {"/bin/sh", "-c", script, folder / "out.onnx.checkpoint"});
  for (int i = 0; i < 5; ++i) execute(killed, {{"PATH", "/bin"}});
  ASSERT_FALSE(exists(folder / "out.onnx"));

  // A copy elsewhere is the same data.
  std::filesystem::copy(photos, folder / "copy", std::filesystem::copy_options::recursive);
  photos = folder / "copy/";
  EXPECT_THAT(execute(command(flags)).err, HasSubstr(" examples.\n"));
  EXPECT_TRUE(read_file(folder / "out.onnx") == read_file(folder / "whole.onnx"));
  EXPECT_FALSE(exists(folder / "out.onnx.checkpoint.1"));
}

TEST_F(TrainOnPictures, AChangedFolderIsOtherData) {
  ASSERT_EQ(execute(command({})).status, 0);
  write_file(photos / "ant/1.png", striped_png(1, 77));  // Of the same size.
  EXPECT_THAT(execute(command({"--resume", "--epochs", "2"})).err, HasSubstr("with other data"));
  std::filesystem::rename(photos / "Zebra/9.png", photos / "ant/!.png");  // In the same order.
  EXPECT_THAT(execute(command({"--resume", "--epochs", "3"})).err, HasSubstr("with other data"));
}

TEST_F(TrainOnPictures, ResumingNeverRenumbersAClass) {
  ASSERT_EQ(execute(command({})).status, 0);
  const std::string checkpoint = read_file(folder / "out.onnx.checkpoint");
  const std::vector<std::string> flags{"--resume", "--epochs", "2"};
  write_file(photos / "bee/1.png", striped_png(3, 0));
  const Json error = result(flags)["error"];
  EXPECT_EQ(error["code"], "train.other_checkpoint");
  EXPECT_EQ(error["found"], "'bee' as class 2");
  EXPECT_TRUE(read_file(folder / "out.onnx.checkpoint") == checkpoint);

  std::filesystem::rename(photos / "bee", photos / "蜂");
  EXPECT_THAT(execute(command(flags)).err, HasSubstr("from 3 '蜂' on are new"));
  std::filesystem::remove_all(photos / "蜂");
  EXPECT_EQ(result({"--resume", "--epochs", "3"})["error"]["found"], "no class 3");
}

TEST_F(TrainOnPictures, AModelWithFreeSizesGetsPicturesOfOneSize) {
  write_file(photos / "ant/large.png", striped_png(1, 0, 12));
  write_model(4, {-1, 1, -1, -1});  // Its product fits only 16 pixels.
  const Finished done = execute(command({}));
  EXPECT_EQ(done.status, 0);
  EXPECT_THAT(done.err, HasSubstr("the first one's, 4x4"));

  write_file(photos / "Zebra/0.png", striped_png(0, 0, 8));
  EXPECT_EQ(execute(command({})).status, 1);
  EXPECT_THAT(execute(command({"--size", "2x8"})).err, HasSubstr("resizing pictures to 2x8"));
  EXPECT_EQ(execute({"stepdown", "run", folder / "out.onnx", "-i", photos, "--size", "4"}).status,
            0);
  for (const char* size : {"0", "4x", "x", "-4", "4x4x4", "99999"})
    EXPECT_EQ(execute(command({"--size", size})).status, 2) << size;
}

TEST_F(TrainOnPictures, OneScoreTellsTwoClassesApartWithBce) {
  std::filesystem::remove_all(photos / "émeu");
  write_model(1);
  EXPECT_THAT(result({})["error"]["remedy"], HasSubstr("--loss bce"));
  EXPECT_EQ(result({"--loss", "bce", "--epochs", "30"})["epochs"][29]["train"]["accuracy"], 1);
  const Finished ant = execute({"stepdown", "run", folder / "out.onnx", "-i", photos / "ant/1.png",
                                "--labels", folder / "out.onnx.labels", "--json"});
  const Json best = Json::parse(ant.out)["outputs"][0]["top"][0][0];
  EXPECT_EQ(best["label"], "ant");
  EXPECT_GT(best["value"], 0);
}

TEST_F(TrainOnPictures, PredictsForAFolderWithoutClassesAndListsTheRows) {
  write_file(folder / "new/b.png", striped_png(0, 0));
  write_file(folder / "new/bad.png", png_damaged_inside());
  write_file(folder / "new/more/a.png", striped_png(1, 0));
  const Json trained = result({"--test-input", folder / "new", "--predictions", folder / "p.npy"});
  EXPECT_EQ(trained["epochs"][0]["test"], nullptr);
  EXPECT_THAT(trained["predictions"]["outputs"][0]["shape"], ElementsAre(2, 4));
  EXPECT_EQ(read_file(folder / "p.files.txt"), "b.png\nmore/a.png\n");
}

TEST_F(TrainOnPictures, RefusesWhatCannotBeLearntBeforeItWritesAnything) {
  const auto refusal = [&](const std::vector<std::string>& flags) {
    const Finished done = execute(command(flags));
    EXPECT_NE(done.status, 0);
    EXPECT_FALSE(exists(folder / "out.onnx.checkpoint"));
    return done.err;
  };
  EXPECT_THAT(refusal({"--targets", folder / "m.onnx"}), HasSubstr("takes no targets"));
  EXPECT_THAT(refusal({"--mean", "1,2"}), AllOf(HasSubstr("--mean"), Not(HasSubstr("skipping"))));
  write_model(2);
  EXPECT_THAT(refusal({}), HasSubstr("more classes than the model has scores"));
  write_model(4, {-1, 16});
  EXPECT_THAT(refusal({}), HasSubstr("doesn't take a picture"));

  write_model(4);
  photos /= "ant";
  EXPECT_THAT(refusal({}), HasSubstr("a subfolder for each class"));
  photos = folder / "bad";
  EXPECT_THAT(refusal({}), HasSubstr("No such file"));
  write_file(photos / "a/1.png", "text");
  write_file(photos / "b/1.png", png_damaged_inside());
  EXPECT_THAT(refusal({}), AllOf(HasSubstr("b/1.png"), HasSubstr("gives no pictures")));
}

}  // namespace
}  // namespace stepdown::test
