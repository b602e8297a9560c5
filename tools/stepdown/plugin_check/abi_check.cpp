// The rules that keep a plugin working with later versions of Stepdown.

#include <fmt/format.h>

#include "core/os/library.hpp"
#include "tools/stepdown/plugin_check/harness.hpp"

namespace stepdown::tools::check {
namespace {

constexpr std::int32_t kUnknownNumber = 1000;

// What `supports` makes of a node, held to the rule that a failure is reported once.
void expect_declined(const stepdown_plugin& table, stepdown_device* device,
                     const stepdown_node& node, const std::string& what) {
  int reports = 0;
  const stepdown_errors errors{
      sizeof(stepdown_errors), &reports,
      [](void* count, const stepdown_reason* reason, std::uint64_t) {
        *static_cast<int*>(count) +=
            reason != nullptr && reason->code != nullptr && reason->message != nullptr ? 1 : 0;
      }};
  if (const stepdown_status status = table.supports(device, &node, &errors);
      status != STEPDOWN_UNSUPPORTED) {
    fail_rule("It doesn't decline " + what + ", which a later Stepdown may offer.",
              fmt::format("status {}", status), "STEPDOWN_UNSUPPORTED");
  }
  if (reports != 1)
    fail_rule("It declines without one reason.",
              fmt::format("{} reports with a code and a message", reports), "1");
}

void offer_unknowns(const stepdown_plugin& table, stepdown_device* device, core::Graph graph) {
  const core::NodeId result = graph.outputs[0];
  graph.nodes[result].op += kUnknownNumber;
  expect_declined(table, device, core::FlatGraph(graph).node(result),
                  "an op with an unknown number");
  graph.nodes[result].op -= kUnknownNumber;

  for (core::Node& node : graph.nodes) {
    if (node.type.type == STEPDOWN_FLOAT32) node.type.type = kUnknownNumber;
  }
  graph.nodes[result].type.type = kUnknownNumber;  // Some ops have no float32 operand.
  expect_declined(table, device, core::FlatGraph(graph).node(result), "an unknown element type");
}

}  // namespace

std::string check_abi(const Subject& subject) {
  for (const std::string& name : core::os::needed_libraries(subject.file)) {
    if (name.starts_with("libstepdown."))
      fail_rule("It links Stepdown's library.", name, "only Stepdown's headers");
  }
  // A core::Device would mend a refusal that has no reason, so this one is opened by hand.
  core::PluginLog log(subject.settings.log.level, {});
  const plugin::Settings settings = log.added_to(subject.settings);
  stepdown_device* opened = nullptr;
  core::call_plugin(subject.table.open, subject.device.token.c_str(),
                    core::FlatSettings(settings).get(), &opened);
  const std::unique_ptr<stepdown_device, void (*)(stepdown_device*)> device(opened,
                                                                            subject.table.close);
  for (const core::OpInfo& info : core::all_ops()) {
    subject.cases.next([&] {
      const Sample sample = core::make_unsolved_sample(info.op, STEPDOWN_FLOAT32, 0);
      subject.cases.describe(sample.text());
      offer_unknowns(subject.table, device.get(), sample.graph);
    });
  }
  return "unknown ops and types are declined, with a reason";
}

}  // namespace stepdown::tools::check
