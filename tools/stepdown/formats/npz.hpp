// NumPy's .npz format: a zip archive of .npy files, compressed or not.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace stepdown::tools {

bool is_zip(std::string_view contents);

class NpzArchive {
 public:
  // Borrows the contents.
  explicit NpzArchive(std::string_view contents);
  NpzArchive(const NpzArchive&) = delete;
  NpzArchive& operator=(const NpzArchive&) = delete;
  ~NpzArchive() = default;

  // Of its arrays, as NumPy has them: without ".npy". Never empty.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  // The .npy file of one of those.
  [[nodiscard]] std::string read(const std::string& name);

  // What the zip library reads in place of a file.
  struct Stream {
    std::string_view contents;
    std::size_t position = 0;
  };

 private:
  Stream stream_;
  std::unique_ptr<void, int (*)(void*)> zip_;
  std::vector<std::string> names_;
  std::map<std::string, std::uint64_t> offsets_;  // Of their entries in the zip's directory.
};

}  // namespace stepdown::tools
