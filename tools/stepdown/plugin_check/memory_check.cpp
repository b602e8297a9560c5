// Copies and waits, without a kernel that could be blamed for them.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/plugin/attachment.hpp"
#include "tools/stepdown/plugin_check/diagnosis.hpp"
#include "tools/stepdown/plugin_check/harness.hpp"

namespace stepdown::tools::check {
namespace {

using Bytes = std::vector<std::byte>;

Bytes random_bytes(std::uint64_t count, std::minstd_rand& random) {
  Bytes bytes(count);
  for (std::byte& each : bytes) each = static_cast<std::byte>(random() >> 8);
  return bytes;
}

// Three blocks of one size. Each copy is done on the device and, at once, on a model of the blocks.
// Afterwards they must agree.
class CopyScript {
 public:
  enum Block { kFirst, kSecond, kHost };

  struct Place {
    Block block;
    std::uint64_t offset = 0;
  };

  CopyScript(const Device& device, std::uint64_t size) : device_(device), queue_(device) {
    std::minstd_rand random(static_cast<unsigned>(size));
    for (Bytes& each : model_) each = random_bytes(size, random);
    seen_ = model_;
    for (const Block block : {kFirst, kSecond}) {
      allocations_[block] = device.allocate(size);
      device.copy(queue_.get(), STEPDOWN_HOST_TO_DEVICE, buffer({block}), {seen_[block].data(), 0},
                  size);
    }
    queue_.wait();
  }

  void copy(Place to, Place from, std::uint64_t bytes) {
    stepdown_direction direction = STEPDOWN_DEVICE_TO_DEVICE;
    if (from.block == kHost) direction = STEPDOWN_HOST_TO_DEVICE;
    if (to.block == kHost) direction = STEPDOWN_DEVICE_TO_HOST;
    device_.copy(queue_.get(), direction, buffer(to), buffer(from), bytes);
    std::memcpy(&model_[to.block][to.offset], &model_[from.block][from.offset], bytes);
  }

  // `what` is to blame if they differ.
  void verify(const std::string& what) {
    for (const Block block : {kFirst, kSecond}) {
      read_back_[block].assign(model_[block].size(), std::byte{0});
      device_.copy(queue_.get(), STEPDOWN_DEVICE_TO_HOST, {read_back_[block].data(), 0},
                   buffer({block}), model_[block].size());
    }
    queue_.wait();
    const std::optional<std::string> found = difference();
    if (!found) return;
    const char* required = "the bytes that were copied, and no other changed";
    queue_.settle();
    if (!difference()) throw Error(blame_early_wait({"plugin.invalid", "", *found, required, ""}));
    fail_rule(what + " went wrong.", *found, required);
  }

 private:
  core::Buffer buffer(Place place) {
    return {place.block == kHost ? seen_[kHost].data() : allocations_[place.block].get(),
            place.offset};
  }

  [[nodiscard]] std::optional<std::string> difference() const {
    constexpr std::array kNames{"the first allocation", "the second allocation",
                                "the host's block"};
    for (const Block block : {kFirst, kSecond, kHost}) {
      const Bytes& got = block == kHost ? seen_[kHost] : read_back_[block];
      const auto wrong = std::ranges::mismatch(got, model_[block]).in1;
      if (wrong != got.end())
        return fmt::format("byte {} of {} differs", wrong - got.begin(), kNames[block]);
    }
    return std::nullopt;
  }

  const Device& device_;
  std::array<Bytes, 3> model_;
  std::array<Bytes, 3> seen_;  // What the device is given to copy from and to.
  std::array<Bytes, 2> read_back_;
  std::array<core::Handle, 2> allocations_;
  Queue queue_;
};

struct Route {
  const char* name;
  CopyScript::Block to;
  CopyScript::Block from;
};

constexpr Route kRoutes[] = {
    {"A copy to the device", CopyScript::kFirst, CopyScript::kHost},
    {"A copy to the host", CopyScript::kHost, CopyScript::kFirst},
    {"A copy between two allocations", CopyScript::kSecond, CopyScript::kFirst},
    {"A copy within one allocation", CopyScript::kFirst, CopyScript::kFirst}};

struct Range {
  std::uint64_t to;
  std::uint64_t from;
  std::uint64_t bytes;
};

// The rows of a key-value cache start anywhere, and so do the bytes of a bool tensor end.
constexpr Range kRanges[] = {{0, 8192, 4096},
                             {8192, 4096, 256},
                             {4100, 12, 100},
                             {1, 8195, 1},
                             {8199, 3, 1001},
                             {64, 1 << 20, (1 << 20) - 68},
                             {(17 << 20) + 4, 0, 17 << 20}};

// A block of the tests has no more than this, so that it fits a small device.
std::uint64_t largest_block(const Device& device) {
  const std::uint64_t memory = device.info().memory_bytes;
  return std::min(device.max_allocation(), memory != 0 ? memory / 4 : UINT64_MAX);
}

void check_round_trips(const Subject& subject, const Device& device) {
  for (const std::uint64_t size : {1, 4096, 4 << 20}) {
    subject.cases.next([&] {
      if (size > largest_block(device)) return;
      subject.cases.describe(
          fmt::format("two allocations of {} bytes are filled, and read back", size));
      CopyScript(device, size).verify("Filling an allocation and reading it back");
    });
  }
}

void check_routes(const Subject& subject, const Device& device) {
  for (const Range& range : kRanges) {
    for (const Route& route : kRoutes) {
      subject.cases.next([&] {
        const std::uint64_t size = std::max(range.to, range.from) + range.bytes + 64;
        if (size > largest_block(device)) return;
        subject.cases.describe(fmt::format("{} of {} bytes, from offset {} to offset {}",
                                           route.name, range.bytes, range.from, range.to));
        CopyScript script(device, size);
        script.copy({route.to, range.to}, {route.from, range.from}, range.bytes);
        script.verify(route.name);
      });
    }
  }
}

// Each copy reads what the one before has written, or writes what it has read.
void check_order(const Subject& subject, const Device& device) {
  for (const std::uint64_t piece : {64, 256 << 10}) {
    subject.cases.next([&] {
      constexpr std::uint64_t kPieces = 8;
      if (2 * kPieces * piece > largest_block(device)) return;
      subject.cases.describe(
          fmt::format("copies of {} bytes that depend on each other, before one wait", piece));
      CopyScript script(device, 2 * kPieces * piece);
      for (std::uint64_t i = 0; i < kPieces; ++i) {
        script.copy({CopyScript::kFirst}, {CopyScript::kHost, i * piece}, piece);
        script.copy({CopyScript::kSecond, i * piece}, {CopyScript::kFirst}, piece);
        script.copy({CopyScript::kHost, (kPieces + i) * piece}, {CopyScript::kSecond, i * piece},
                    piece);
      }
      script.verify("Keeping a queue's copies in order");
    });
  }
}

// One step of a training run writes on one queue what the next reads on another.
void check_two_queues(const Subject& subject, const Device& device) {
  subject.cases.describe("one queue writes an allocation and is destroyed, and another reads it");
  std::minstd_rand random(1);
  Bytes given = random_bytes(std::min<std::uint64_t>(1000, largest_block(device)), random);
  Bytes got(given.size());
  const core::Handle memory = device.allocate(given.size());
  const Queue reader(device);
  {
    const Queue writer(device);
    device.copy(writer.get(), STEPDOWN_HOST_TO_DEVICE, {memory.get(), 0}, {given.data(), 0},
                given.size());
    writer.wait();
  }
  device.copy(reader.get(), STEPDOWN_DEVICE_TO_HOST, {got.data(), 0}, {memory.get(), 0},
              got.size());
  reader.wait();
  if (got != given)
    fail_rule("One queue doesn't see what another wrote.", "other bytes", "the same");
}

// As for a host that keeps its tensors on the device. False if this process can have none there.
bool check_exchange(const Subject& subject, const Device& device) {
  const stepdown_exchange* exchange = device.exchange();
  if (exchange == nullptr) return false;
  subject.cases.describe("the exchange fills memory of its own, which a queue then copies");
  const std::optional<std::int32_t> id = core::locate(*exchange, device.domain());
  if (!id) fail_rule("The exchange doesn't know the device.", "`locate` failed", device.domain());
  std::optional<core::Attachment> attachment;
  try {
    attachment.emplace(*exchange, *id);
  } catch (const Failure& failure) {
    if (failure.status() != STEPDOWN_BAD_INPUT) throw;
    return false;
  }
  if (attachment->domain() != device.domain())
    fail_rule("The exchange attached another device.", std::string(attachment->domain()),
              device.domain());

  constexpr std::uint64_t kBytes = 1000;
  std::minstd_rand random(2);
  const Bytes given = random_bytes(kBytes, random);
  Bytes got(kBytes);
  const core::Handle memory(attachment->allocate(2 * kBytes), [&](void* made) {
    attachment->release(static_cast<std::byte*>(made));
  });
  auto* const first = static_cast<std::byte*>(memory.get());
  attachment->check_memory(first, 2 * kBytes);
  attachment->copy(nullptr, STEPDOWN_HOST_TO_DEVICE, first, given.data(), kBytes);
  const Queue queue(device);
  device.wait_for_stream(queue.get(), nullptr);
  device.copy(queue.get(), STEPDOWN_DEVICE_TO_DEVICE, {first, kBytes}, {first, 0}, kBytes);
  queue.wait();
  attachment->copy(nullptr, STEPDOWN_DEVICE_TO_HOST, got.data(), first + kBytes, kBytes);
  if (got != given) fail_rule("The exchange's copies went wrong.", "other bytes", "the same");
  return true;
}

}  // namespace

std::string check_memory(const Subject& subject) {
  const Harness harness(subject);
  const Device& device = harness.device();
  if (device.in_host_memory()) return "nothing, since the device uses the host's memory";
  check_round_trips(subject, device);
  check_routes(subject, device);
  check_order(subject, device);
  subject.cases.next([&] { check_two_queues(subject, device); });
  bool has_exchange = false;
  subject.cases.next([&] { has_exchange = check_exchange(subject, device); });
  return fmt::format("copies in each direction, their order, waits{}",
                     has_exchange ? ", the exchange" : "");
}

}  // namespace stepdown::tools::check
