// The threads of the plugin's own kernels. Unlike OpenMP's, none is ever waited for unless it has
// taken a piece of work, and they give way while they wait. So processes that share cores don't
// hold each other up.
#pragma once

#include <cstdint>

namespace stepdown::onednn {

// How a program's steps use threads.
struct Threads {
  int count = 1;
  // For a program whose heavy work is oneDNN's. Two sets of threads would fight for the cores.
  bool open_mp = false;

  [[nodiscard]] int for_library() const { return open_mp ? count : 1; }
};

// While it lives, `parallel_for` on this thread uses these threads.
class UsingThreads {
 public:
  explicit UsingThreads(Threads threads);
  UsingThreads(const UsingThreads&) = delete;
  UsingThreads& operator=(const UsingThreads&) = delete;
  ~UsingThreads();
};

using Share = void (*)(const void* body, std::int64_t begin, std::int64_t end, int thread);
void share_out(std::int64_t count, std::int64_t elements_each, Share share, const void* body);

// Calls body(begin, end) or body(begin, end, thread) on pieces of [0, count), on all the threads if
// the work is worth that. `elements_each` is about how many elements one could add in the time of
// one item. The body must not throw. Inside it, there is only the one thread, and its number is 0.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t elements_each, const Body& body) {
  const Share share = [](const void* given, std::int64_t begin, std::int64_t end,
                         [[maybe_unused]] int thread) {
    if constexpr (requires { (*static_cast<const Body*>(given))(begin, end); }) {
      (*static_cast<const Body*>(given))(begin, end);
    } else {
      (*static_cast<const Body*>(given))(begin, end, thread);
    }
  };
  share_out(count, elements_each, share, &body);
}

}  // namespace stepdown::onednn
