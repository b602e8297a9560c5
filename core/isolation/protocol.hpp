// What a host and the worker of its isolated backends say to each other. Each request gets one
// response, over a channel that no other thread is using. Tensors go through the channel's block.
#pragma once

#include <stepdown/plugin/backend.hpp>

namespace stepdown::core::isolation {

// A device, a program or some memory in the worker. Never 0.
using Id = std::uint64_t;

struct Place {
  Id memory = 0;  // 0 for the channel's block.
  std::uint64_t offset = 0;

  auto fields() { return std::tie(memory, offset); }
};

// A run of a program, or else a copy.
struct Command {
  Id program = 0;
  std::vector<Place> places{};  // The inputs, the outputs and the scratch; or to and from.
  std::uint64_t bytes = 0;

  auto fields() { return std::tie(program, places, bytes); }
};

struct Request {
  enum Kind : std::int32_t {
    kOpen,      // `plugin`, `id`, `info` and `settings` give a device.
    kSupports,  // The target device, and the one node of `subgraph`.
    kCompile,   // The target device and `subgraph` give a program and its cost.
    kPrepare,   // The target program. The worker asks for constants before it responds.
    kConstant,  // The one asked for is in the block, if `bytes` is its size.
    kAllocate,  // The target device and `bytes` give memory.
    kPerform,   // `commands` on a queue of the target device, with a block of `bytes`.
    kDrop       // The target, whatever it is.
  };

  Kind kind = kDrop;
  Id target = 0;
  std::uint64_t bytes = 0;
  std::vector<Command> commands{};
  std::uint8_t traced = 0;
  plugin::Subgraph subgraph{};
  std::string plugin{};
  std::string id{};
  std::optional<plugin::DeviceInfo> info{};
  plugin::Settings settings{};

  auto fields() {
    return std::tie(kind, target, bytes, commands, traced, subgraph, plugin, id, info, settings);
  }
};

struct Span {
  std::string kernel{};
  std::uint64_t node = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  auto fields() { return std::tie(kernel, node, start, end); }
};

struct LogLine {
  std::string device{};  // Its id.
  std::string text{};

  auto fields() { return std::tie(device, text); }
};

struct Response {
  stepdown_status status = STEPDOWN_OK;
  std::optional<Reason> reason{};
  std::uint64_t node = STEPDOWN_NO_NODE;
  Id made = 0;
  std::uint64_t weight_bytes = 0;
  std::uint64_t scratch_bytes = 0;
  std::vector<std::uint64_t> fast_nodes{};
  std::uint64_t wanted_constant = 0;  // If it isn't 0, this only asks for that constant.
  std::vector<Span> spans{};
  std::vector<LogLine> log{};  // If it has any lines, it has nothing else, and another follows.

  auto fields() {
    return std::tie(status, reason, node, made, weight_bytes, scratch_bytes, fast_nodes,
                    wanted_constant, spans, log);
  }
};

}  // namespace stepdown::core::isolation
