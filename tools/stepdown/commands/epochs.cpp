#include "tools/stepdown/commands/epochs.hpp"

#include "tools/common/command.hpp"

namespace stepdown::tools {

std::string DataInUse::to_note() const {
  return Json{{"data_hash", hash},
              {"data_size", size},
              {"earlier_epochs", earlier_epochs},
              {"earlier_examples", earlier_examples},
              {"settings", settings}}
      .dump();
}

std::optional<DataInUse> DataInUse::from_note(const std::string& note, std::int64_t seen) try {
  const Json json = Json::parse(note);
  const DataInUse data{json.at("data_hash"), json.at("data_size"), json.at("earlier_epochs"),
                       json.at("earlier_examples"), json.at("settings")};
  const bool makes_sense = data.size > 0 && data.earlier_epochs >= 0 &&
                           data.earlier_examples >= 0 && data.earlier_examples <= seen;
  return makes_sense ? std::optional(data) : std::nullopt;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace stepdown::tools
