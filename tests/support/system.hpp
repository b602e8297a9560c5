// Files, variables and commands for tests.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace stepdown::test {

using Path = std::filesystem::path;

Path source_folder();
Path build_folder();
Path demo_file(const std::string& name);

std::string read_file(const Path& path);
Path write_file(const Path& path, const std::string& contents);  // Makes its folders.
std::vector<std::string> lines_of(const std::string& text);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }

  // Copies one of tests/plugins/fakes here, as the plugin `name`.
  Path add_plugin(const std::string& fake, const std::string& name) const;
  // Copies the built programs, library and plugins here.
  void add_installation() const;

 private:
  Path path_;
};

// Sets a variable for as long as it lives.
class Variable {
 public:
  Variable(std::string name, const std::string& value);
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

struct Finished {
  int status;  // Minus the signal, if one ended it.
  std::string out;
  std::string err;
};

// A bare name is a program of this build. `variables` are added to this process's own.
Finished execute(std::vector<std::string> command,
                 const std::map<std::string, std::string>& variables = {});
// The same, but it prints where this process does. Returns its status.
int execute_aloud(std::vector<std::string> command,
                  const std::map<std::string, std::string>& variables = {});

}  // namespace stepdown::test
