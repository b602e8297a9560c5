// Reading lines, words and numbers from a string.
#pragma once

#include <locale>
#include <sstream>
#include <string>

namespace stepdown {

// A plain stream follows the host's locale, which may take a space to group thousands. And when it
// runs out of memory it acts as if the text had ended; this one throws std::bad_alloc.
inline std::istringstream text_reader(const std::string& text) {
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  stream.exceptions(std::ios::badbit);
  return stream;
}

}  // namespace stepdown
