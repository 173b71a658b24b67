#pragma once

namespace serrate {

/// While one lives, a `fork` in another thread waits. The child has none of the other threads, so it would wait for
/// ever on a lock that one of them held, or on a static that one was initialising.
///
/// They nest within a thread. A thread that has one must not wait for another thread to make one, nor for Python's GIL.
class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

}  // namespace serrate
