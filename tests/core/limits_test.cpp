// Files that ask for too much, or that aren't what they seem.

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using testing::AllOf;
using namespace std::string_literals;

std::string field(int number, const std::string& contents) {
  std::string bytes(1, static_cast<char>(number << 3 | 2));
  std::size_t size = contents.size();
  for (; size > 127; size >>= 7) bytes += static_cast<char>(size | 128);
  return bytes + static_cast<char>(size) + contents;
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// In a process whose address space is 1 GiB, unless a sanitizer needs all of it.
Json run_capped(const std::string& model) {
  const TemporaryFolder folder;
#ifdef __SANITIZE_ADDRESS__
  const std::string cap;
#else
  const std::string cap = "ulimit -v 1048576; ";
#endif
  return Json::parse(
      execute({"/bin/sh", "-c", cap + "exec \"$@\"", "-", build_folder() / "bin/stepdown", "run",
               "--json", "--backends", "reference", "--memory-limit", "1GiB",
               write_file(folder / "m.onnx", model)})
          .out);
}

TEST(Limits, TooManyOfAnythingIsRefusedByName) {
  std::string nested;
  for (int i = 0; i < 1000; ++i) nested = field(1, field(5, field(6, nested)));
  const std::string axes = field(2, field(1, field(2, repeated(field(1, ""), 17))));
  for (const auto& [graph, what] :
       std::map<std::string, std::string>{{repeated(field(1, ""), 1'000'001), "nodes"},
                                          {repeated(field(12, field(1, "y")), 65'537), "outputs"},
                                          {field(1, repeated(field(5, ""), 257)), "attributes"},
                                          {field(11, field(1, "x") + axes), "axes"},
                                          {nested, "graphs within graphs"}}) {
    const Json error = run_capped(field(7, graph))["error"];
    EXPECT_EQ(error["code"], "limit.exceeded") << what;
    EXPECT_THAT(error["message"], HasSubstr(what));
  }
}

TEST(Limits, ATinyFileThatAsksForTerabytesIsRefused) {
  const auto refusal = [](const Shape& shape,
                          const std::function<std::string(ModelWriter&, std::string)>& then) {
    ModelWriter model;
    return run_capped(
        model.output(then(model, model.node("ConstantOfShape", {model.weight(list(shape))})))
            .bytes())["error"]["code"];
  };
  const auto as_it_is = [](ModelWriter&, std::string x) { return x; };
  const auto summed = [](ModelWriter& model, const std::string& x) {
    return model.node("ReduceSum", {x});
  };
  const auto doubled = [&](ModelWriter& model, std::string x) {
    for (int i = 0; i < 40; ++i) x = model.node("Concat", {x, x}, {{"axis", 0}});
    return summed(model, x);
  };
  const auto as_a_shape = [&](ModelWriter& model, const std::string& x) {
    return model.node("ConstantOfShape",
                      {model.node("Cast", {summed(model, x)}, {{"to", STEPDOWN_INT64}})});
  };
  EXPECT_EQ(refusal({1 << 20, 1 << 20}, as_it_is), "memory.over_budget");
  EXPECT_EQ(refusal({1 << 30, 1 << 30}, as_it_is), "limit.exceeded");
  // These would fit in the machine, and are refused before any of it is touched.
  EXPECT_EQ(refusal({1 << 29}, summed), "memory.over_budget");
  EXPECT_EQ(refusal({4}, doubled), "memory.over_budget");
  EXPECT_EQ(refusal({1 << 29}, as_a_shape), "memory.over_budget");
}

TEST(Limits, WhatIsTooLargeToFoldIsComputedInTheRun) {
  ModelWriter model;
  std::string x = model.node("Expand", {model.scalar(1), model.weight(list({100, 200}))});
  for (int i = 0; i < 50; ++i) x = model.node("Add", {x, model.scalar(1)});
  model.output(model.node("ReduceMax", {x}));
  for (const char* backend : {"reference", "simd", "onednn"})
    EXPECT_EQ(result_of(model, {}, only(backend)).reals()[0], 51);
}

TEST(ExternalData, MayFollowTheModelThroughALinkButNotLeaveIt) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  ModelWriter model;
  model.output(model.node("Neg", {model.external("w", {STEPDOWN_INT8, {1}}, "w.bin", 0)}));
  write_file(folder / "blobs/a", model.bytes());
  write_file(folder / "blobs/b", "\x07");
  write_file(folder / "snapshot/copy.onnx", model.bytes());
  fs::create_symlink("../blobs/a", folder / "snapshot/link.onnx");
  fs::create_symlink("../blobs/b", folder / "snapshot/w.bin");
  EXPECT_EQ(run(Session(folder / "snapshot/link.onnx"), {})[0].integers()[0], -7);
  EXPECT_THAT(failure_of([&] { Session(folder / "snapshot/copy.onnx", {}); }).message,
              HasSubstr("outside"));
}

TEST(Impostors, AreNamedAsWhatTheyAre) {
  for (const auto& [contents, what] : std::map<std::string, std::string>{
           {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"},
           {"\n\n\n<!DOCTYPE html>\n<html lang=\"en\"><head></head></html>", "web page"},
           {"\xef\xbb\xbf<html></html>", "web page"},
           {"PK\x03\x04\0\0\x08\x08 archive/data.pkl"s, "PyTorch"},
           {"\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19.", "PyTorch"},
           {"\x10\0\0\0\0\0\0\0{\"w\":{\"dtype\":1}}"s, "safetensors"}}) {
    EXPECT_THAT(failure_of([&, bytes = contents] { open(bytes); }).found, HasSubstr(what));
  }
}

TEST(Names, StayTextInTerminalsJsonAndPaths) {
  const std::string name = "../\x1b[2J\n\xc2\x9b\xff\"caf\xc3\xa9";
  const std::string shown = "../?[2J????\"caf\xc3\xa9";
  ModelWriter model;
  model.node(name, "Relu", {model.input(name + "x", {-1})}, {name}, {});
  const TemporaryFolder folder;
  const std::string file =
      write_file(folder / "a b/mod\xc3\xa8le.onnx", model.output(name).bytes());
  const std::string input = write_file(folder /
                                           "entr\xc3\xa9"
                                           "e.pb",
                                       tensor_proto(floats({1}, {1})));
  for (const std::vector<std::string>& command : std::vector<std::vector<std::string>>{
           {"stepdown", "run", file},
           {"stepdown", "run", file, "-i", input, "-o", folder / "out"},
           {"rtinfo", "-v", "--model", file}}) {
    const Finished told = execute(command);
    EXPECT_THAT(told.out + told.err, AllOf(HasSubstr(shown), testing::Not(HasSubstr("\x1b"))));
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "out"), {}), 1);
  const Json result = Json::parse(execute({"stepdown", "run", file, "-i", input, "--json"}).out);
  EXPECT_THAT(result["outputs"][0]["name"], testing::StartsWith("../\x1b[2J\n"));
}

}  // namespace
}  // namespace stepdown::test
