#include "tests/support/system.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace stepdown::test {

namespace fs = std::filesystem;

Path source_folder() { return fs::canonical(build_folder() / STEPDOWN_SOURCE_FOLDER); }

Path build_folder() { return fs::canonical("/proc/self/exe").parent_path().parent_path(); }

Path demo_file(const std::string& name) { return source_folder() / "tools/demo" / name; }

std::string read_file(const Path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("can't read " + path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

Path write_file(const Path& path, const std::string& contents) {
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path, std::ios::binary) << contents)) {
    throw std::runtime_error("can't write " + path.string());
  }
  return path;
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "stepdown-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("can't make " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Path TemporaryFolder::add_plugin(const std::string& fake, const std::string& name) const {
  Path file = path_ / ("lib" + name + ".so");
  fs::copy_file(build_folder() / "tests/fakes" / ("lib" + fake + ".so"), file);
  return file;
}

void TemporaryFolder::add_installation() const {
  for (const char* part : {"bin", "lib"}) {
    fs::copy(build_folder() / part, path_ / part,
             fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  }
}

Variable::Variable(std::string name, const std::string& value) : name_(std::move(name)) {
  if (const char* old = std::getenv(name_.c_str())) before_ = old;
  ::setenv(name_.c_str(), value.c_str(), 1);
}

Variable::~Variable() {
  before_ ? ::setenv(name_.c_str(), before_->c_str(), 1) : ::unsetenv(name_.c_str());
}

namespace {

// Its outputs go to the files "out" and "err" of the folder, if there is one.
int spawn_and_wait(std::vector<std::string> command,
                   const std::map<std::string, std::string>& variables,
                   const TemporaryFolder* folder) {
  if (fs::exists(build_folder() / "bin" / command[0]))
    command[0] = build_folder() / "bin" / command[0];
  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [name, value] : variables)
    environment.push_back(std::string(name).append("=").append(value));
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string entry = *each;
    if (!variables.contains(entry.substr(0, entry.find('=')))) environment.push_back(entry);
  }
  const auto pointers = [](std::vector<std::string>& strings) {
    std::vector<char*> all(strings.size() + 1, nullptr);
    for (std::size_t i = 0; i < strings.size(); ++i) all[i] = strings[i].data();
    return all;
  };

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addclosefrom_np(&actions, 3);  // ctest leaves its log open.
  if (folder != nullptr) {
    posix_spawn_file_actions_addopen(&actions, 1, (*folder / "out").c_str(), O_WRONLY | O_CREAT,
                                     0600);
    posix_spawn_file_actions_addopen(&actions, 2, (*folder / "err").c_str(), O_WRONLY | O_CREAT,
                                     0600);
  }
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, command[0].c_str(), &actions, nullptr,
                                   pointers(command).data(), pointers(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (error != 0 || ::waitpid(child, &status, 0) != child)
    throw std::runtime_error("can't run " + command[0]);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace

Finished execute(std::vector<std::string> command,
                 const std::map<std::string, std::string>& variables) {
  const TemporaryFolder folder;
  const int status = spawn_and_wait(std::move(command), variables, &folder);
  return {status, read_file(folder / "out"), read_file(folder / "err")};
}

int execute_aloud(std::vector<std::string> command,
                  const std::map<std::string, std::string>& variables) {
  return spawn_and_wait(std::move(command), variables, nullptr);
}

}  // namespace stepdown::test
