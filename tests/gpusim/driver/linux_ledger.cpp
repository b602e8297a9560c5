// The file is an array of byte counts. Each process locks its own, and the first is the mutex.

#include <fcntl.h>
#include <unistd.h>

#include "tests/gpusim/driver/ledger.hpp"

namespace gpusim {
namespace {

constexpr long kSlots = 64;
constexpr long kWidth = sizeof(std::uint64_t);

bool lock(int file, int command, short type, long slot) {
  flock range{type, SEEK_SET, slot * kWidth, kWidth, 0};
  return ::fcntl(file, command, &range) == 0 && (command != F_GETLK || range.l_type == F_UNLCK);
}

}  // namespace

Ledger::Ledger(const Card& card) : card_(card) {
  if (described().ledger.empty()) return;
  file_ = ::open((described().ledger + card.bus).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  lock(file_, F_SETLKW, F_WRLCK, 0);
  for (slot_ = 1; !lock(file_, F_SETLK, F_WRLCK, slot_);) {
    if (++slot_ == kSlots) violation("no room in the ledger");
  }
  take(0);
}

std::uint64_t Ledger::others() const {
  std::uint64_t sum = card_.used;
  for (long slot = 1; file_ >= 0 && slot < kSlots; ++slot) {
    std::uint64_t bytes = 0;
    if (::pread(file_, &bytes, kWidth, slot * kWidth) != kWidth) break;
    if (!lock(file_, F_GETLK, F_WRLCK, slot)) sum += bytes;
  }
  return sum;
}

std::uint64_t Ledger::free() const {
  return card_.memory - std::min(card_.memory, others() + own_);
}

bool Ledger::take(std::int64_t bytes) {
  if (file_ >= 0) lock(file_, F_SETLKW, F_WRLCK, 0);
  const bool fits = bytes <= 0 || static_cast<std::uint64_t>(bytes) <= free();
  if (fits) own_ += static_cast<std::uint64_t>(bytes);
  if (file_ < 0) return fits;
  if (::pwrite(file_, &own_, kWidth, slot_ * kWidth) != kWidth) violation("can't write the ledger");
  lock(file_, F_SETLK, F_UNLCK, 0);
  return fits;
}

}  // namespace gpusim
