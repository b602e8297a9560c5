// Processes don't share a simulated card here.

#include "tests/gpusim/driver/ledger.hpp"

namespace gpusim {

Ledger::Ledger(const Card& card) : card_(card) {
  if (!described().ledger.empty()) violation("a shared ledger needs Linux");
}

std::uint64_t Ledger::others() const { return card_.used; }

std::uint64_t Ledger::free() const {
  return card_.memory - std::min(card_.memory, card_.used + own_);
}

bool Ledger::take(std::int64_t bytes) {
  const bool fits = bytes <= 0 || static_cast<std::uint64_t>(bytes) <= free();
  if (fits) own_ += static_cast<std::uint64_t>(bytes);
  return fits;
}

}  // namespace gpusim
