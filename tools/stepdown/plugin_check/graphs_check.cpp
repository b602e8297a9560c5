// Subgraphs of several nodes: what a plugin fuses, and where it keeps the values between them.

#include <fmt/format.h>

#include <algorithm>

#include "tools/common/amounts.hpp"
#include "tools/stepdown/plugin_check/harness.hpp"
#include "tools/stepdown/plugin_check/random_network.hpp"

namespace stepdown::tools::check {
namespace {

constexpr unsigned kChainForms = 20;
constexpr unsigned kNetworks = 80;
// Errors add up over a network's layers.
constexpr double kNetworkSlack = 4;

// Each op that gives float32, followed by up to three that a plugin may fuse with it.
std::size_t try_chains(const Subject& subject, const Harness& harness) {
  constexpr std::array kFusable{STEPDOWN_OP_RELU, STEPDOWN_OP_NEG, STEPDOWN_OP_ADD,
                                STEPDOWN_OP_MUL,  STEPDOWN_OP_MAX, STEPDOWN_OP_MATMUL};
  std::vector<Op> heads;
  std::vector<Op> followers;
  for (const Claim& claim : harness.claims()) {
    const core::Graph graph = core::make_unsolved_sample(claim.op, claim.type, 0).graph;
    const Type result = graph.nodes[graph.outputs[0]].type.type;
    if (claim.type != STEPDOWN_FLOAT32 || result != STEPDOWN_FLOAT32) continue;
    heads.push_back(claim.op);
    if (std::ranges::count(kFusable, claim.op) > 0) followers.push_back(claim.op);
  }
  std::size_t passed = 0;
  for (unsigned form = 2; form < kChainForms && !followers.empty(); ++form) {
    for (const Op head : heads) {
      std::vector<Op> tail;
      for (unsigned i = 0; i <= form % 3; ++i)
        tail.push_back(followers[(form / 3 + i * (form + head)) % followers.size()]);
      subject.cases.next([&] {
        if (harness.try_sample(core::make_sample(head, STEPDOWN_FLOAT32, form, tail))) ++passed;
      });
    }
  }
  return passed;
}

std::size_t try_networks(const Subject& subject, const Harness& harness) {
  const Tolerance tolerance{kNetworkSlack * harness.tolerance().relative};
  std::size_t passed = 0;
  for (unsigned seed = 0; seed < kNetworks; ++seed) {
    subject.cases.next([&] {
      subject.cases.describe("`supports` is asked about the layers of a random network");
      const std::optional<Sample> network = random_network(harness.device(), seed);
      if (network && harness.try_sample(*network, tolerance)) ++passed;
    });
  }
  return passed;
}

}  // namespace

std::string check_graphs(const Subject& subject) {
  const Harness harness(subject);
  const std::size_t chains = try_chains(subject, harness);
  const std::size_t networks = try_networks(subject, harness);
  return fmt::format("{}, and {} with skip connections", counted(chains, "chain"),
                     counted(networks, "network"));
}

}  // namespace stepdown::tools::check
