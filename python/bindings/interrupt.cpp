#include "interrupt.h"

#include <unistd.h>

#include <csignal>

#include "bindings.h"

namespace serrate::python {
namespace {

// Only the main thread writes these, and not while `Listener` has its handler installed.
struct sigaction pythons_action;
std::stop_source source;

void on_interrupt(int signal, siginfo_t* details, void* context) {
  // Some libraries, such as Polars, put a handler with three arguments in front of Python's.
  if ((pythons_action.sa_flags & SA_SIGINFO) != 0) {
    pythons_action.sa_sigaction(signal, details, context);
  } else {
    pythons_action.sa_handler(signal);
  }
  // Nothing registers a callback on the token, so this is an atomic write, which a handler may make.
  source.request_stop();
}

/// While it lives, SIGINT reaches Python's handler as ever, and also requests a stop.
class Listener {
 public:
  Listener() {
    struct sigaction action {};
    sigaction(SIGINT, nullptr, &action);
    // A child inherits this handler if another thread forked it during the main thread's call.
    if (action.sa_sigaction == on_interrupt) {
      action = pythons_action;
      sigaction(SIGINT, &action, nullptr);
    }
    pythons_action = action;
    if (source.stop_requested()) source = {};
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
    action.sa_sigaction = on_interrupt;
    action.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &action, nullptr);
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { sigaction(SIGINT, &pythons_action, nullptr); }
};

}  // namespace

void interruptibly(FunctionRef<void(const std::stop_token&)> work) {
  if (gettid() != getpid()) return without_gil([&] { work({}); });
  while (true) {
    try {
      const Listener listener;
      // One that came while the arguments were converted would otherwise wait for the whole call.
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return without_gil([&] { work(source.get_token()); });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::stopped) throw;
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

}  // namespace serrate::python
