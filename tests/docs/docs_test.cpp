// The docs' lists against the code.

#include <regex>
#include <set>

#include "core/backends/options.hpp"
#include "core/onnx/operators.hpp"
#include "tests/support/sessions.hpp"
#include "tests/support/system.hpp"

namespace stepdown::test {
namespace {

using Names = std::set<std::string>;

std::string page(const std::string& name) { return read_file(source_folder() / "docs" / name); }

// The first group of each match.
Names matches(const std::string& text, const std::regex& pattern) {
  return {std::sregex_token_iterator(text.begin(), text.end(), pattern, 1), {}};
}

TEST(Docs, HaveASectionForEachReasonCodeAndNoOther) {
  const std::regex code(R"re("([a-z]{2,}\.[a-z_]{2,})")re");
  const std::regex file_name(R"(.*\.(max|json|npy|onnx|so|cfs_.*|limit_in_bytes))");
  Names used;
  for (const char* folder : {"core", "plugins", "sdk", "tools"}) {
    for (const Path& file :
         std::filesystem::recursive_directory_iterator(source_folder() / folder)) {
      if (file.extension() != ".cpp" && file.extension() != ".hpp") continue;
      for (const std::string& line : lines_of(read_file(file))) {
        if (line.find('"') != std::string::npos) used.merge(matches(line, code));
      }
    }
  }
  std::erase_if(used, [&](const std::string& name) { return std::regex_match(name, file_name); });
  EXPECT_THAT(matches(page("reasons.md"), std::regex("\n## (.*)\n\n\\S")),
              testing::ContainerEq(used));
}

TEST(Docs, ListEveryOperator) {
  const std::string text = page("operators.md");
  const std::size_t start = text.find("## Ops");
  Names known;
  for (const core::onnx::Operator* each : core::onnx::all_operators()) known.emplace(each->name);
  EXPECT_THAT(
      matches(text.substr(start, text.find("\n## ", start) - start), std::regex("`(\\w+)`")),
      testing::ContainerEq(known));
}

TEST(Docs, ListEveryOptionAndVariable) {
  const std::string text = page("options.md");
  const Reason unknown = failure_of([] { Options().set("nonsense", ""); });
  EXPECT_THAT(matches(text, std::regex("\n\\| `(\\w+)` \\|")),
              testing::ContainerEq(matches(unknown.required, std::regex("'(\\w+)'"))));
  EXPECT_THAT(matches(text, std::regex("`(STEPDOWN_\\w+)`")),
              testing::UnorderedElementsAreArray(core::option_variables()));
}

TEST(Docs, LinkOnlyToFilesThatExist) {
  std::vector<Path> files(std::filesystem::directory_iterator(source_folder() / "docs"), {});
  files.push_back(source_folder() / "README.md");
  for (const Path& file : files) {
    for (const std::string& link : matches(read_file(file), std::regex(R"(\]\(([^)#:]+)[)#])"))) {
      EXPECT_TRUE(exists(file.parent_path() / link)) << link << " in " << file;
    }
  }
}

}  // namespace
}  // namespace stepdown::test
