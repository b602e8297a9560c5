#include "tools/stepdown/commands/train/epochs.hpp"

#include "tools/common/command.hpp"

namespace stepdown::tools {

Position DataInUse::position(std::int64_t seen) const {
  const std::int64_t passed = seen - earlier_examples + skipped;
  return {earlier_epochs + passed / size, passed % size};
}

void DataInUse::set_position(Position position, std::int64_t seen) {
  const std::int64_t passed = (position.epoch - earlier_epochs) * size + position.place;
  skipped = passed - (seen - earlier_examples);
}

std::string DataInUse::to_note() const {
  Json json{{"data_hash", hash},
            {"data_size", size},
            {"earlier_epochs", earlier_epochs},
            {"earlier_examples", earlier_examples},
            {"settings", settings}};
  if (skipped != 0) json["skipped"] = skipped;
  if (!classes.empty()) json["classes"] = classes;
  return json.dump();
}

std::optional<DataInUse> DataInUse::from_note(const std::string& note, std::int64_t seen) try {
  const Json json = Json::parse(note);
  const DataInUse data{json.at("data_hash"),
                       json.at("data_size"),
                       json.at("earlier_epochs"),
                       json.at("earlier_examples"),
                       json.at("settings"),
                       json.value("skipped", std::int64_t{0}),
                       json.value("classes", std::vector<std::string>())};
  const bool makes_sense = data.size > 0 && data.earlier_epochs >= 0 && data.skipped >= 0 &&
                           data.earlier_examples >= 0 && data.earlier_examples <= seen;
  return makes_sense ? std::optional(data) : std::nullopt;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace stepdown::tools
