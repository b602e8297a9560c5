// stepdown run on folders, and with --trace.

#include <unistd.h>

#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

class Folders : public testing::Test {
 protected:
  Folders() {
    ModelWriter writer;
    const std::string a = writer.input("a", {-1});
    write_file(model, writer.output(writer.node("Sub", {a, writer.input("b", {-1})})).bytes());
  }

  void put(const std::string& name, double value) const {
    write_file(folder / name, tensor_proto(floats({1}, {value})));
  }

  TemporaryFolder folder;
  Path model = folder / "m.onnx";
};

TEST_F(Folders, OneBadFileDoesNotLoseTheRest) {
  for (const char* name : {"in/1.pb", "in/deep/3.pb", "in/.hidden.pb", "in/out/old.pb"})
    put(name, 5);
  write_file(folder / "in/2.pb", "nonsense");
  put("b.pb", 1);
  const Finished run = execute({"stepdown", "run", model, "-i", folder / "in", "-i",
                                folder / "b.pb", "-o", folder / "in/out"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, testing::AllOf(testing::StartsWith("error in 2: "),
                                      testing::EndsWith("2 of 3 done; 1 failed.\n"),
                                      testing::Not(HasSubstr("\033"))));
  for (const char* name : {"1", "deep/3"}) {
    EXPECT_THAT(read_file(folder / "in/out" / name / "sub0.npy"),
                testing::EndsWith(std::string("\0\0\x80\x40", 4)));
  }
}

TEST_F(Folders, LinksAreFollowedAndWhatIsLeftOutIsNamed) {
  for (const char* name : {"in/1.pb", "elsewhere/2.pb", "b.pb"}) put(name, 5);
  std::filesystem::create_symlink("../elsewhere", folder / "in/linked");
  std::filesystem::create_symlink("../in", folder / "elsewhere/back");
  std::filesystem::create_symlink("nowhere", folder / "in/broken");
  std::filesystem::create_symlink("/dev/null", folder / "in/device");
  const Finished run = execute({"stepdown", "run", model, "-i", folder / "in", folder / "b.pb"});
  EXPECT_THAT(run.out, HasSubstr("linked/2\n"));
  EXPECT_THAT(run.err,
              testing::AllOf(HasSubstr("linked/back', which links to a folder that it lies in"),
                             HasSubstr("device', which is no ordinary file"),
                             HasSubstr("error in broken: "), HasSubstr("2 of 3 done; 1 failed.")));
}

TEST_F(Folders, OneInsideThatCannotBeListedFails) {
  for (const char* name : {"in/1.pb", "in/locked/2.pb", "b.pb"}) put(name, 5);
  std::filesystem::permissions(folder / "in/locked", std::filesystem::perms::none);
  std::vector<std::string> command{
      build_folder() / "bin/stepdown", "run", model, "-i", folder / "in", folder / "b.pb"};
  if (::geteuid() == 0)  // Root may read anything, unless it gives that up.
    command.insert(command.begin(),
                   {"/usr/bin/setpriv", "--bounding-set=-dac_override,-dac_read_search"});
  const Finished run = execute(command);
  std::filesystem::permissions(folder / "in/locked", std::filesystem::perms::owner_all);
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, testing::AllOf(HasSubstr("error in locked: "),
                                      HasSubstr("Permission denied"), HasSubstr("1 of 2 done")));
}

TEST_F(Folders, TwoAreMatchedByName) {
  for (const auto& [name, value] : {std::pair("a/x.pb", 7), {"b/x.bin", 2}, {"a/y.pb", 1}})
    put(name, value);
  const Json results =
      Json::parse(execute({"stepdown", "run", model, "-i", "b=" + (folder / "b").string(), "-i",
                           folder / "a", "--json"})
                      .out)["results"];
  EXPECT_EQ(results[0]["outputs"][0]["values"][0], 5);
  EXPECT_EQ(results[1]["input"], "y");
  EXPECT_EQ(results[1]["error"]["code"], "input.missing");
}

TEST_F(Folders, ATerminalGetsAProgressBar) {
  for (const char* name : {"in/1.pb", "in/2.pb"}) put(name, 5);
  const std::string command = "cd '" + folder.path().string() + "'; '" +
                              (build_folder() / "bin/stepdown").string() +
                              "' run m.onnx -i in -i in";
  EXPECT_THAT(execute({"script", "-qec", command, "/dev/null"}).out,
              HasSubstr("[############            ] 1/2"));
}

TEST(Trace, ShowsKernelsCopiesAndStepDowns) {
  const TemporaryFolder folder;
  folder.add_plugin("rogue", "wrong");
  const Finished run =
      execute({"stepdown", "run", demo_file("lenet.onnx"), "-i", demo_file("boot.png"), "--isolate",
               "--backends", "wrong,onednn", "--trace", folder / "t.json"},
              {{"STEPDOWN_PLUGIN_PATH", folder.path()}});
  std::map<std::string, Json> named;
  const Json trace = Json::parse(read_file(folder / "t.json"));
  for (const Json& event : trace["traceEvents"]) named[event["name"]] = event;
  EXPECT_EQ(named["wrong to onednn:0"]["args"]["code"], "selftest.wrong_result");
  EXPECT_EQ(named["copy to the device"]["args"]["bytes"], 28 * 28 * 4);
  EXPECT_EQ(named["Conv /0/Conv"]["args"]["backend"], "onednn:0");
  double clock = named["run"]["ts"];
  for (const char* name : {"plan", "copy to the device", "Conv /0/Conv", "copy to the host"}) {
    EXPECT_GE(named[name]["ts"], clock) << name;
    clock = named[name]["ts"].get<double>() + named[name]["dur"].get<double>();
  }
  EXPECT_LE(clock, named["run"]["ts"].get<double>() + named["run"]["dur"].get<double>());
}

}  // namespace
}  // namespace stepdown::test
