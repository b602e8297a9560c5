// oneDNN is built on OpenMP, which ends the process when it can't start a thread. So it is never
// given more than the calling thread. The plugin cuts up the work itself; see pieces.hpp.
#pragma once

namespace stepdown::onednn {

// While it lives, oneDNN's calls on this thread use no other. Primitives keep the number of threads
// that they were created with, so creating them needs one too. The host gets its setting back.
class SingleThreaded {
 public:
  SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded();

 private:
  int hosts_threads_ = 0;
};

}  // namespace stepdown::onednn
