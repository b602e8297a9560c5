// Living with a host that forks. A child gets no thread but the one that forked, so a lock that
// another held would stay locked. A fork therefore waits for the calls that are under way.
#pragma once

namespace stepdown::core::os {

// Lasts as long as a call into the library. May be nested.
class InCall {
 public:
  InCall() noexcept;
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
  ~InCall();
};

// Lets forks pass while this thread waits or runs the host's code, which may be waiting for the
// thread that forks. No lock may be held meanwhile.
class OutOfCall {
 public:
  OutOfCall() noexcept;
  OutOfCall(const OutOfCall&) = delete;
  OutOfCall& operator=(const OutOfCall&) = delete;
  ~OutOfCall();

 private:
  int depth_;
};

// Is higher in a child than it was in its parent.
unsigned generation() noexcept;

}  // namespace stepdown::core::os
