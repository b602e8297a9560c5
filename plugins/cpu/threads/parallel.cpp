#include "plugins/cpu/threads/parallel.hpp"

#include <algorithm>
#include <utility>

namespace stepdown::cpu {
namespace {

// Of this thread's ThreadScope. Empty if it has none, or is in a loop that is shared out.
thread_local std::span<Seat> current_seats;

Size count_pieces(Size items, Size work_each, Size threads) {
  const double work = static_cast<double>(items) * static_cast<double>(work_each);
  const auto most = static_cast<double>(std::min(items, threads * kPiecesPerThread));
  return static_cast<Size>(std::min(most, work / kMinPieceWork));
}

}  // namespace

ThreadScope::ThreadScope(int threads) : seats_(threads > 1 ? threads : 0) {
  current_seats = seats_;
}

ThreadScope::~ThreadScope() { current_seats = {}; }

void run_in_parallel(Size count, Size work_each, LoopBody body) {
  const Size pieces = count_pieces(count, work_each, std::ssize(current_seats));
  if (pieces < 2) return body({0, count}, 0);

  // If the loop throws, the seats stay away for the rest of the scope, which is about to end.
  const std::span<Seat> seats = std::exchange(current_seats, {});
  run_on_pool(seats.first(std::min<std::size_t>(seats.size(), pieces)), count, pieces, body);
  current_seats = seats;
}

}  // namespace stepdown::cpu
