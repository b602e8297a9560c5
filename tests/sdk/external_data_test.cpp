// External data for a model in memory. tests/core has that of a model in a file.

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

class ExternalDataInMemory : public testing::Test {
 protected:
  // x + w, where w starts at the fourth byte of its file.
  [[nodiscard]] std::string model_at(const std::string& location) const {
    ModelWriter model;
    const std::string w = model.external("w", weights.type(), location, 3);
    return model.output(model.node("Add", {model.input("x", {-1}), w})).bytes();
  }

  static Options with_file(const std::string& location, const std::string& bytes) {
    Options options;
    options.add_external_data(location, std::as_bytes(std::span(bytes)));
    return options;
  }

  [[nodiscard]] Options with_folder() const { return {{"external_data_dir", folder / "data"}}; }

  [[nodiscard]] testing::AssertionResult has_weights(const Session& session) const {
    return close(run(session, {{"x", floats({1}, {0})}})[0], weights, 0);
  }

  TemporaryFolder folder;
  Tensor weights = noise({10000}, 1);
  std::string contents =
      "abc" + std::string(reinterpret_cast<const char*>(weights.data()), weights.type().bytes());
};

TEST_F(ExternalDataInMemory, IsCopiedAndOutlivesTheOptions) {
  std::optional<Options> options = with_file("./sub/w.bin", contents);
  contents.assign(contents.size(), 'x');
  const Session session = open(model_at("sub/../sub/w.bin"), *options);
  options.reset();
  EXPECT_TRUE(has_weights(session));
}

TEST_F(ExternalDataInMemory, MayLieInAFolderThatIsNamed) {
  write_file(folder / "data/sub/w.bin", contents);
  EXPECT_TRUE(has_weights(open(model_at("sub/w.bin"), with_folder())));
}

TEST_F(ExternalDataInMemory, BytesComeBeforeTheNamedFolderAndThatBeforeTheModels) {
  const std::string zeros(contents.size(), '\0');
  const Path model = write_file(folder / "model.onnx", model_at("w.bin"));
  write_file(folder / "w.bin", zeros);
  write_file(folder / "data/w.bin", contents);
  EXPECT_TRUE(has_weights(Session(model, with_folder())));
  write_file(folder / "data/w.bin", zeros);
  EXPECT_TRUE(has_weights(
      Session(model, with_file("w.bin", contents).set("external_data_dir", folder / "data"))));
}

TEST_F(ExternalDataInMemory, IsCheckedAsAFileIs) {
  const auto refusal = [&](const std::string& location, const Options& options) {
    return failure_of([&] { open(model_at(location), options); }).message;
  };
  const std::string cut = contents.substr(1);
  write_file(folder / "data/cut.bin", cut);
  const Path outside = write_file(folder / "w.bin", contents);
  std::filesystem::create_symlink(outside, folder / "data/link.bin");

  EXPECT_THAT(refusal("cut.bin", with_file("cut.bin", cut)), HasSubstr("'cut.bin' is cut off"));
  EXPECT_THAT(refusal("cut.bin", with_file("cut.bin", "")), HasSubstr("'cut.bin' is cut off"));
  EXPECT_THAT(refusal("cut.bin", with_folder()), HasSubstr("cut off"));
  EXPECT_THAT(refusal("gone.bin", with_folder()), HasSubstr("data/gone.bin"));
  for (const std::string& location : {outside.string(), std::string("../w.bin")}) {
    EXPECT_THAT(refusal(location, with_folder()), HasSubstr("outside"));
    EXPECT_THAT(refusal(location, with_file("w.bin", contents)), HasSubstr("outside"));
  }
  EXPECT_THAT(refusal("link.bin", with_folder()), HasSubstr("outside"));
}

TEST_F(ExternalDataInMemory, WithoutItTheErrorSaysHowToGiveIt) {
  const Reason none = failure_of([&] { open(model_at("w.bin")); });
  EXPECT_EQ(none.found, "external data in 'w.bin'");
  EXPECT_THAT(none.remedy, testing::AllOf(HasSubstr("external_data_dir"), HasSubstr("its bytes")));
  EXPECT_THAT(failure_of([&] { open(model_at("w.bin"), with_file("v.bin", contents)); }).required,
              HasSubstr("'v.bin'"));
}

TEST_F(ExternalDataInMemory, ALocationThatIsRepeatedOrImpossibleIsRefused) {
  Options options = with_file("w.bin", contents);
  for (const char* location : {"./w.bin", "", "/w.bin", "../w.bin"})
    EXPECT_EQ(failure_of([&] { options.add_external_data(location, {}); }).code,
              "argument.invalid");
  EXPECT_TRUE(has_weights(open(model_at("w.bin"), options)));
}

// The loss is the mean of (x + w)^2, so a step at a rate of 0.5 takes w = (1, 2) to half of that.
TEST_F(ExternalDataInMemory, ServesATrainerWhoseSavedModelNeedsItNoMore) {
  weights = floats({2}, {1, 2});
  contents = "abc" + std::string(reinterpret_cast<const char*>(weights.data()), 8);
  write_file(folder / "data/w.bin", contents);
  const std::string model = model_at("w.bin");
  const std::array<float, 2> zeros{};
  const TensorView x = TensorView::of("x", {2}, zeros);
  for (const Options& options : {with_file("w.bin", contents), with_folder()}) {
    Trainer trainer(std::as_bytes(std::span(model)),
                    {.loss = "mse", .optimizer = "sgd", .learning_rate = 0.5}, options);
    EXPECT_DOUBLE_EQ(trainer.step({x}, x).loss, 2.5);
    trainer.save(folder / "trained.onnx");
    const Session trained(folder / "trained.onnx");
    EXPECT_TRUE(close(run(trained, {{"x", floats({1}, {0})}})[0], floats({2}, {0.5, 1})));
  }
}

}  // namespace
}  // namespace stepdown::test
