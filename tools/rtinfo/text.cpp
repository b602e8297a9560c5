#include "tools/rtinfo/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

namespace stepdown::tools {
namespace {

std::string text(const Json& json) { return json.is_string() ? printable(json) : ""; }

std::string status(const Json& entry, bool colour) {
  const bool usable = entry["usable"].get<bool>();
  const std::string code = usable ? "" : text(entry["reason"]["code"]);
  if (code == "device.too_slow" || code == "device.emulated" || code == "backend.standby")
    return fmt::format("{:10}", "not used");
  const std::string word = fmt::format("{:10}", usable ? "usable" : "unusable");
  return colour ? fmt::format("\033[{}m{}\033[0m", usable ? 32 : 33, word) : word;
}

// "GPU 0  GeForce GTX 1080, 8 GiB; cuBLAS 12.9"
std::string device_text(const Json& device, std::size_t index) {
  const std::string kind = text(device["kind"]);
  std::vector<std::string> words;
  if (text(device["name"]) != kind) words.push_back(text(device["name"]));
  if (!text(device["facts"]).empty()) words.push_back(text(device["facts"]));
  std::string details = fmt::format("{}", fmt::join(words, ", "));
  for (const Json& library : device["libraries"]) {
    if (!device["usable"].get<bool>()) break;
    details += fmt::format("; {} {}", text(library["name"]), text(library["version"]));
  }
  return fmt::format("{:7}{}", kind == "CPU" ? kind : fmt::format("{} {}", kind, index), details);
}

std::string version_text(const Json& backend) {
  const std::string version = text(backend["version"]);
  return version.empty() ? "" : "; plugin " + version;
}

std::vector<std::string> usable_tiers(const Json& device) {
  std::vector<std::string> names;
  for (const Json& tier : device["tiers"]) {
    if (tier["usable"].get<bool>()) names.push_back(text(tier["name"]));
  }
  return names;
}

// Which of an accelerator's faster ways are on. Of the element types, only the 16-bit floats are
// such.
std::string tiers_text(const Json& device, const std::string& indent) {
  std::vector<std::string> names = usable_tiers(device);
  std::erase_if(names, [](const std::string& name) {
    const bool is_type = std::ranges::count(kTypes, name, &TypeInfo::name) > 0;
    return is_type && !name.ends_with("float16");
  });
  if (names.empty() || device["kind"] == "CPU") return "";
  return fmt::format("{}Tiers that are on: {}.\n", indent, fmt::join(names, ", "));
}

// That of a tier which failed names it already.
Json reason_for_tier(const Json& tier) {
  Json reason = tier["reason"];
  if (!tier["available"].get<bool>()) {
    reason["message"] =
        fmt::format("Tier '{}' is off. {}", text(tier["name"]), text(reason["message"]));
  }
  return reason;
}

// Most healthy machines have some of these, so each gets one line.
bool is_routine(const Json& reason) {
  const std::string code = text(reason["code"]);
  return code == "backend.standby" || code == "device.emulated" || code == "device.unreachable" ||
         code == "tier.unavailable";
}

// The reason of a device that lost has its times.
std::string won_race_text(const Json& device, const std::string& indent) {
  const Json& race = device["race"];
  if (race.is_null() || !device["usable"].get<bool>()) return "";
  return fmt::format("{}It ran a small network in {:.2f} ms, and {} in {:.2f} ms.\n", indent,
                     race["seconds"].get<double>() * 1000, text(race["rival"]),
                     race["rival_seconds"].get<double>() * 1000);
}

std::string line(std::string content) {
  content.erase(content.find_last_not_of(' ') + 1);
  return content + '\n';
}

// Nodes that run in one place for the same reasons.
struct NodeGroup {
  std::vector<std::string> nodes;
  std::map<std::string, std::size_t> ops;
  Json declined = Json::array();

  void add(const Json& entry) {
    nodes.push_back(text(entry["node"]));
    ++ops[text(entry["op"])];
  }

  [[nodiscard]] std::string ops_text() const {
    constexpr std::size_t kMost = 8;
    std::vector<std::pair<std::string, std::size_t>> sorted(ops.begin(), ops.end());
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](const auto& a, const auto& b) { return a.second > b.second; });
    std::vector<std::string> words;
    for (std::size_t i = 0; i < std::min(sorted.size(), kMost); ++i) {
      words.push_back(fmt::format("{} {}", sorted[i].second, sorted[i].first));
    }
    if (sorted.size() > kMost) words.push_back(fmt::format("{} other ops", sorted.size() - kMost));
    return fmt::format("{}", fmt::join(words, ", "));
  }
};

// What a backend said of this very node. A backend that is unusable for all has no device number.
Json own_declines(const Json& entry, const Json& events) {
  Json declines = Json::array();
  for (const Json& decline : entry["declined"]) {
    if (decline["reason"]["code"] == "backend.standby") continue;
    const auto same = [&](const Json& event) {
      return event["from"] == decline["backend"] && event["reason"] == decline["reason"] &&
             text(decline["backend"]).find(':') == std::string::npos;
    };
    if (std::none_of(events.begin(), events.end(), same)) declines.push_back(decline);
  }
  return declines;
}

}  // namespace

std::string backends_text(const Json& info, bool colour, bool verbose) {
  std::size_t width = 11;
  for (const Json& backend : info["backends"])
    width = std::max(width, text(backend["name"]).size() + 2);
  const std::string indent(width, ' ');

  std::string out;
  std::vector<std::pair<std::string, Json>> told;
  // One cause, such as the driver, often stops several backends or devices.
  const auto explain = [&](const std::string& id, const Json& reason) {
    if (!verbose && is_routine(reason)) {
      return fmt::format("{}{} {} [{}]\n", indent, text(reason["message"]), text(reason["remedy"]),
                         text(reason["code"]));
    }
    const auto same = std::find_if(told.begin(), told.end(),
                                   [&](const auto& each) { return each.second == reason; });
    if (same != told.end())
      return fmt::format("{}As for {}. [{}]\n", indent, same->first, text(reason["code"]));
    told.emplace_back(id, reason);
    return reason_text(reason_from(reason), indent);
  };
  for (const Json& backend : info["backends"]) {
    const std::string name = fmt::format("{:{}}", text(backend["name"]), width);
    const Json& reason = backend["reason"];
    if (backend["devices"].empty() && reason["code"] == "device.none") {
      // Most machines have no GPU, and one line says that.
      out += fmt::format("{}{}{} [device.none]\n", name, status(backend, colour),
                         text(reason["message"]));
    } else if (backend["devices"].empty()) {
      out += line(name + status(backend, colour)) + explain(text(backend["name"]), reason);
    }
    std::size_t index = 0;
    for (const Json& device : backend["devices"]) {
      out += line(name + status(device, colour) + device_text(device, index++) +
                  version_text(backend));
      if (!device["reason"].is_null()) out += explain(text(device["id"]), device["reason"]);
      out += won_race_text(device, indent) + tiers_text(device, indent);
      for (const Json& tier : device["tiers"]) {
        if (tier["reason"].is_null()) continue;
        out += explain(text(tier["name"]) + " on " + text(device["id"]), reason_for_tier(tier));
      }
    }
    if (!backend["probe"].is_null() && !backend["probe"]["warning"].is_null()) {
      out += explain(text(backend["name"]), backend["probe"]["warning"]);
    }
  }
  if (info["selected"].is_null()) return out + "\nNone of the backends asked for is usable.\n";
  return out + fmt::format("\nModels will run on {}.\n", text(info["selected"]));
}

std::string details_text(const Json& info) {
  const auto row = [](std::string_view label, const std::string& value) {
    return line(fmt::format("  {:14}{}", label, value));
  };
  const Json& installation = info["installation"];
  std::string out = fmt::format("Stepdown {} on {}\n", text(installation["version"]),
                                text(installation["system"]));
  out += row("worker", text(installation["worker"]));
  out += row("cache", installation["cache"].is_null() ? "none" : text(installation["cache"]));
  for (const Json& folder : installation["plugin_folders"]) {
    out += row("plugins", text(folder["path"]) + (folder["exists"].get<bool>() ? "" : ": absent"));
  }
  for (const auto& each : installation["variables"].items()) {
    out += row("variable", fmt::format("{}: '{}'", each.key(), text(each.value())));
  }
  for (const Json& backend : info["backends"]) {
    if (backend["plugin"].is_null()) continue;
    out += fmt::format("\n{}\n{}", text(backend["name"]), row("plugin", text(backend["plugin"])));
    if (!text(backend["version"]).empty()) out += row("version", text(backend["version"]));
    for (const Json& each : backend["libraries"]) {
      const std::string path = text(each["path"]);
      out += row("uses", fmt::format("{} {}{}", text(each["name"]), text(each["version"]),
                                     path.empty() ? "" : ": " + path));
    }
    for (const Json& device : backend["devices"]) {
      const std::vector<std::string> passed = usable_tiers(device);
      if (!passed.empty())
        out += row("tested", fmt::format("{}: {}", text(device["id"]), fmt::join(passed, ", ")));
    }
    const Json& probe = backend["probe"];
    if (probe.is_null()) continue;
    out += row("probe",
               fmt::format("{:.0f} ms{}", probe["seconds"].get<double>() * 1000,
                           probe["cached"].get<bool>() ? ", cached; --refresh repeats it" : ""));
    for (const Json& each : probe["consulted"]) {
      if (each["name"] == backend["plugin"] || each["name"] == installation["worker"]) continue;
      out +=
          row(text(each["kind"]),
              text(each["name"]) + (text(each["seen"]).empty() ? "" : ": " + text(each["seen"])));
    }
    std::istringstream printed(probe["output"].get<std::string>());
    for (std::string each; std::getline(printed, each);) out += row("printed", printable(each));
  }
  return out;
}

std::string placement_text(const Json& report, bool verbose) {
  constexpr std::size_t kMostGroups = 8;
  std::map<std::string, NodeGroup> groups;
  std::vector<std::pair<std::string, const NodeGroup*>> order;
  for (const Json& entry : report["placement"]) {
    const Json declines = own_declines(entry, report["events"]);
    std::string key = text(entry["backend"]);
    for (const Json& each : declines) {
      key += fmt::format(" {} {} {}", text(each["backend"]), text(each["reason"]["code"]),
                         text(each["reason"]["required"]));
    }
    NodeGroup& group = groups[key];
    if (group.nodes.empty()) {
      order.emplace_back(text(entry["backend"]), &group);
      group.declined = declines;
    }
    group.add(entry);
  }
  std::stable_sort(order.begin(), order.end(), [](const auto& a, const auto& b) {
    return a.second->nodes.size() > b.second->nodes.size();
  });

  std::string out;
  if (!report["complete"].get<bool>()) {
    out =
        "This is only the start of the model. `stepdown run --json` reports all, for real "
        "inputs.\n";
  } else if (order.empty()) {
    out = "No backend gets a node: each folds into a constant, or the session performs it.\n";
  }
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (i == kMostGroups && !verbose) {
      return out + fmt::format("and {} smaller groups; --verbose lists them.\n", order.size() - i);
    }
    const NodeGroup& group = *order[i].second;
    out += fmt::format("{:12} {} node{}: {}\n", order[i].first, group.nodes.size(),
                       group.nodes.size() == 1 ? "" : "s", group.ops_text());
    for (const Json& each : group.declined) {
      const Reason reason = reason_from(each["reason"]);
      out += fmt::format("{:13}not on {}: {} [{}]\n", "", text(each["backend"]),
                         printable(reason.message), printable(reason.code));
      if (reason.found.empty()) continue;
      out += fmt::format("{:15}at '{}': found {}{}\n", "", group.nodes[0], printable(reason.found),
                         reason.required.empty() ? "" : "; required " + printable(reason.required));
    }
    if (verbose) out += fmt::format("{:13}{}\n", "", fmt::join(group.nodes, " "));
  }
  return out;
}

std::string sharing_text(const Json& sharing) {
  if (sharing.is_null()) return "";
  const int workers = sharing["workers"].get<int>();
  std::string out = fmt::format("\nEach of {} workers gets {} CPU thread{}.\n", workers,
                                sharing["threads"].dump(), sharing["threads"] == 1 ? "" : "s");
  const Json& memory = sharing["memory"];
  if (memory.is_null()) return out;
  const auto mebibytes = [&](const char* key) { return memory[key].get<double>() / (1 << 20); };
  if (memory["reason"].is_null()) {
    return out + fmt::format(
                     "All keep {}, on {} GPU{}: each needs {:.1f} MiB of a share of {:.1f} MiB.\n",
                     text(memory["backend"]), memory["devices"].dump(),
                     memory["devices"] == 1 ? "" : "s", mebibytes("need"), mebibytes("share"));
  }
  return out + fmt::format("{} would step down from {}.\n{}", workers - memory["fit"].get<int>(),
                           text(memory["backend"]),
                           reason_text(reason_from(memory["reason"]), "  "));
}

}  // namespace stepdown::tools
