#include "interrupt.h"

#include <semaphore.h>

#include <csignal>
#include <thread>

namespace serrate::cli {
namespace {

sem_t signalled;

}  // namespace

void stop_on_signals(const std::stop_source& source) {
  // A handler may post to a semaphore but may not request a stop, which runs callbacks. A thread passes the word on.
  sem_init(&signalled, 0, 0);
  std::thread([own = source]() mutable {
    while (sem_wait(&signalled) != 0) continue;
    own.request_stop();
  }).detach();

  struct sigaction action {};
  action.sa_handler = [](int) { sem_post(&signalled); };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // Under nohup a closed terminal is no reason to stop.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

}  // namespace serrate::cli
