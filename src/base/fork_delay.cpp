#include "base/fork_delay.h"

#include <pthread.h>

namespace serrate {
namespace {

// Delays read, and a fork writes. A fork that waits holds back new delays, or busy threads would starve it.
constexpr pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = open_gate;
thread_local int depth = 0;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); },
                   // The child's gate still counts the threads that were waiting at it.
                   [] { gate = open_gate; });

}  // namespace

ForkDelay::ForkDelay() {
  if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

ForkDelay::~ForkDelay() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

}  // namespace serrate
