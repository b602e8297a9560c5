#include "core/base/limits.hpp"

#include <fmt/format.h>

#include <stepdown/types.hpp>

namespace stepdown::core {

void check_count(std::size_t count, std::size_t most, std::string_view things) {
  if (count <= most) return;
  throw Error(
      {.code = "limit.exceeded",
       .message = fmt::format("The model has too many {}.", things),
       .found = fmt::format("{} or more", count),
       .required = fmt::format("at most {}", most),
       .remedy = "Check that the file is whole and what you meant; if so, split the model."});
}

}  // namespace stepdown::core
