#include "tools/rtinfo/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace stepdown::tools {
namespace {

std::string text(const Json& json) { return json.is_string() ? json.get<std::string>() : ""; }

std::string status(const Json& entry, bool colour) {
  const bool usable = entry["usable"].get<bool>();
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
    const auto same = [&](const Json& event) {
      return event["from"] == decline["backend"] && event["reason"] == decline["reason"] &&
             text(decline["backend"]).find(':') == std::string::npos;
    };
    if (std::none_of(events.begin(), events.end(), same)) declines.push_back(decline);
  }
  return declines;
}

}  // namespace

std::string backends_text(const Json& info, bool colour) {
  std::size_t width = 11;
  for (const Json& backend : info["backends"])
    width = std::max(width, text(backend["name"]).size() + 2);
  const std::string indent(width, ' ');

  std::string out;
  for (const Json& backend : info["backends"]) {
    const std::string name = fmt::format("{:{}}", text(backend["name"]), width);
    if (backend["devices"].empty()) {
      const Reason reason = reason_from(backend["reason"]);
      // Most machines have no GPU, and one line says that.
      out += reason.code == "device.none"
                 ? line(fmt::format("{}{}{} [{}]", name, status(backend, colour), reason.message,
                                    reason.code))
                 : line(name + status(backend, colour)) + reason_text(reason, indent);
    }
    std::size_t index = 0;
    for (const Json& device : backend["devices"]) {
      out += line(name + status(device, colour) + device_text(device, index++));
      if (!device["reason"].is_null()) out += reason_text(reason_from(device["reason"]), indent);
    }
  }
  if (info["selected"].is_null()) return out + "\nNone of the backends asked for is usable.\n";
  return out + fmt::format("\nModels will run on {}.\n", text(info["selected"]));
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

  std::string out = order.empty() ? "No node is left to run: all fold into constants.\n" : "";
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (i == kMostGroups && !verbose) {
      return out + fmt::format("and {} smaller groups; --verbose lists them.\n", order.size() - i);
    }
    const NodeGroup& group = *order[i].second;
    out += fmt::format("{:12} {} node{}: {}\n", order[i].first, group.nodes.size(),
                       group.nodes.size() == 1 ? "" : "s", group.ops_text());
    for (const Json& each : group.declined) {
      const Reason reason = reason_from(each["reason"]);
      out += fmt::format("{:13}not on {}: {} [{}]\n", "", text(each["backend"]), reason.message,
                         reason.code);
      if (reason.found.empty()) continue;
      out += fmt::format("{:15}at '{}': found {}{}\n", "", group.nodes[0], reason.found,
                         reason.required.empty() ? "" : "; required " + reason.required);
    }
    if (verbose) out += fmt::format("{:13}{}\n", "", fmt::join(group.nodes, " "));
  }
  return out;
}

}  // namespace stepdown::tools
