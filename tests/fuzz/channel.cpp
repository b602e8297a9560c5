// What comes from a worker, where a plugin may have scribbled on it, and what goes to one. The
// input is read as it is, and laid over a sound message of each kind.

#include "core/isolation/protocol.hpp"
#include "core/plugin/flat_graph.hpp"
#include "core/probe/probe_task.hpp"
#include "core/probe/serialise.hpp"

namespace {

using namespace stepdown;
using namespace stepdown::core;

template <class T>
std::optional<T> try_as(const T& sound, std::string_view input) {
  serialise::unpack<T>(input);
  serialise::decode<T>(serialise::frame("") + std::string(input));
  std::string damaged = serialise::pack(sound);
  for (std::size_t i = 0; i + 2 < input.size(); i += 3) {
    damaged[(static_cast<std::uint8_t>(input[i]) << 8 | static_cast<std::uint8_t>(input[i + 1])) %
            damaged.size()] = input[i + 2];
  }
  std::optional<T> read = serialise::unpack<T>(damaged);
  // Whatever is accepted survives another trip.
  if (read && serialise::decode<T>(serialise::encode(*read)).size() != 1) std::abort();
  return read;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const Reason reason{"a", "b", "c", "d", "e"};
  const plugin::Value value{1, STEPDOWN_INT8, {2}, 3, {std::byte{4}, std::byte{5}}};
  const plugin::Node node{STEPDOWN_OP_CONCAT, {value, value}, value, {{STEPDOWN_ATTR_AXIS, {0}}}};
  const Verdict verdict{.reason = reason,
                        .devices = {{{.libraries = {{"f", "g", "h"}}}, {{"i", reason}}}},
                        .consulted = {{}}};
  try_as(Progress{"step", {{}}, verdict}, input);
  try_as(isolation::Response{.reason = reason, .spans = {{"kernel"}}}, input);
  const isolation::Request request{.commands = {{1, {{2, 3}}}},
                                   .subgraph = {{node}, {value}, {value}}};
  if (const auto read = try_as(request, input)) FlatSubgraph flat(read->subgraph);
  return 0;
}
