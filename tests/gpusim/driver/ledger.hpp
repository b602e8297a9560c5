// Who uses how much of one card, across processes. A process's entry ends when it does.
#pragma once

#include "tests/gpusim/description.hpp"

namespace gpusim {

class Ledger {
 public:
  explicit Ledger(const Card& card);

  // False if that much isn't free. Negative gives memory back.
  bool take(std::int64_t bytes);
  [[nodiscard]] std::uint64_t own() const { return own_; }
  [[nodiscard]] std::uint64_t others() const;
  [[nodiscard]] std::uint64_t free() const;

 private:
  const Card& card_;
  int file_ = -1;
  long slot_ = 0;
  std::uint64_t own_ = 0;
};

}  // namespace gpusim
