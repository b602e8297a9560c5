#include "tests/gpusim/description.hpp"

#include <nlohmann/json.hpp>

#include <fstream>

namespace gpusim {
namespace {

using Json = nlohmann::json;

std::array<int, 3> version_in(const Json& json, const char* key) {
  std::array<int, 3> version{};
  std::sscanf(json.value(key, "").c_str(), "%4d.%4d.%4d", &version[0], &version[1], &version[2]);
  return version;
}

Faults faults_in(const Json& json) {
  Faults faults;
  const Json listed = json.value("faults", Json::object());
  for (const auto& each : listed.items()) {
    faults[each.key()] =
        each.value().is_string() ? each.value().get<std::string>() : each.value().dump();
  }
  return faults;
}

Description read() {
  Description made;
  made.file = std::filesystem::canonical(own_file());
  const Json json = Json::parse(std::ifstream(std::filesystem::path(made.file) += ".json"));
  made.version = version_in(json, "version");
  made.cuda = json.value("cuda", 0);
  made.faults = faults_in(json);
  for (const Json& card : json.value("cards", Json::object())) {
    made.cards.push_back(
        {card.at("name"), card.at("bus"), card.at("capability"),
         card.at("memory").get<std::uint64_t>() << 20, card.value("used", std::uint64_t{0}) << 20,
         card.value("exclusive", false), card.value("prohibited", false), card.value("mig", false),
         card.value("tensor_cores", true), card.value("wrong", false), faults_in(card)});
  }
  made.module = version_in(json, "module");
  made.denied = json.value("denied", false);
  made.compat = json.value("compat", false);
  made.from_windows = json.value("from_windows", false);
  made.ledger = json.value("ledger", "");
  made.newest_capability = json.value("newest_capability", made.cuda < 12080 ? 90 : 121);
  made.float16_fails_from = json.value("float16_fails_from", INT64_MAX);
  made.forgets_bias = json.value("forgets_bias", false);
  made.failing_engines = json.value("failing_engines", made.failing_engines);
  made.declines_groups = json.value("declines_groups", false);
  made.real_heuristics = json.value("real_heuristics", false);
  return made;
}

}  // namespace

const Description& described() {
  static const auto* const description = new Description(read());
  return *description;
}

int act_out(const Faults& faults, const std::string& function) {
  const auto found = faults.find(function);
  if (found == faults.end()) return 0;
  std::string fault = found->second;
  if (fault.starts_with("armed ")) {
    if (std::remove((std::getenv("GPUSIM_ROOT") + std::string("/armed")).c_str()) != 0) return 0;
    fault.erase(0, 6);
  }
  if (fault.starts_with("in hosts ")) {
    if (is_worker()) return 0;
    fault.erase(0, 9);
  }
  if (fault == "hang") hang();
  if (fault == "crash") crash();
  if (fault == "exit") std::_Exit(0);
  if (fault == "abort") violation("assertion failed in " + function);
  return std::stoi(fault);
}

void load_kernels_for(const Card& card) {
  if (card.capability / 10 > described().newest_capability / 10) hang();
}

void violation(const std::string& what) {
  std::fprintf(stderr, "gpusim: %s\n", what.c_str());
  std::abort();
}

}  // namespace gpusim
