// The memory of outputs that stay on a device.
//
// Allocating and freeing there is slow, and a GPU replays recorded work only on the same addresses.
// So a block that the caller has let go returns to its session's pool. But the caller's streams may
// still have work queued that reads it, and they may be destroyed at any time. So a block notes the
// streams that it was shared with, and nothing is done when it returns. A later run on that same
// stream comes after that work anyway. Any other first waits until the work is done.
//
// All of it is safe from many threads.
#pragma once

#include <list>

#include "core/plugin/attachment.hpp"

namespace stepdown::core {

// One allocation. Its destructor waits for the readers.
struct DeviceBlock {
  struct Reader {
    void* stream;
    std::optional<std::uint64_t> id;  // Nothing if the device wouldn't say.

    bool operator==(const Reader&) const = default;
  };

  // Throws Failure.
  DeviceBlock(std::shared_ptr<const Attachment> on, std::uint64_t size);
  DeviceBlock(const DeviceBlock&) = delete;
  DeviceBlock& operator=(const DeviceBlock&) = delete;
  ~DeviceBlock();

  std::shared_ptr<const Attachment> device;
  std::uint64_t bytes;
  std::byte* address;  // Null if it has no bytes.
  std::vector<Reader> readers;
  std::uint64_t idle_since = 0;  // In the pool's count of calls.
};

class BlockPool;

// The elements of one output. It may outlive its session.
class DeviceOutput {
 public:
  // Takes the only block of the list.
  DeviceOutput(std::list<DeviceBlock> block, std::weak_ptr<BlockPool> pool)
      : block_(std::move(block)), pool_(std::move(pool)) {}
  DeviceOutput(const DeviceOutput&) = delete;
  DeviceOutput& operator=(const DeviceOutput&) = delete;
  ~DeviceOutput();

  [[nodiscard]] const Attachment& device() const { return *block_.front().device; }
  [[nodiscard]] std::byte* address() const { return block_.front().address; }

  // Before the caller uses it on a stream. Throws Failure if the device is lost.
  void share_with(void* stream);

 private:
  std::mutex mutex_;              // Guards the readers.
  std::list<DeviceBlock> block_;  // A list, so that it returns to the pool without allocating.
  std::weak_ptr<BlockPool> pool_;
};

class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  // A block is freed once this many calls have done without it.
  static constexpr std::uint64_t kMaxIdleCalls = 64;

  explicit BlockPool(std::uint64_t max_idle_bytes) : max_idle_bytes_(max_idle_bytes) {}

  // Work may write it that comes after the stream of this id. May block. Throws Failure.
  std::shared_ptr<DeviceOutput> take(const std::shared_ptr<const Attachment>& device,
                                     std::uint64_t bytes, std::uint64_t stream_id);
  // Counts a call, and frees the blocks that are stale or past the limit.
  void note_call();
  // Frees all the idle ones.
  void clear();

 private:
  friend class DeviceOutput;
  using Blocks = std::list<DeviceBlock>;

  // One block, or none.
  Blocks reuse(const Attachment& device, std::uint64_t bytes, std::uint64_t stream_id);
  void give_back(Blocks& block);

  const std::uint64_t max_idle_bytes_;
  std::mutex mutex_;  // Is never held over a call to a plugin.
  Blocks idle_;       // The last to return comes first.
  std::uint64_t calls_ = 0;
};

}  // namespace stepdown::core
