#pragma once

// The queue behind `Model::submit`. Each model that has been given a request has a thread, which takes the requests
// that wait and computes them together.

#include <functional>
#include <future>
#include <span>

#include "serrate/model.h"

namespace serrate::runtime {

struct Request {
  /// Copies the inputs, so that the caller may change them.
  Request(const NamedTensors& given, RunOptions run_options);

  NamedTensors inputs;
  RunOptions options;
  int64_t bytes = 0;
  std::promise<NamedTensors> promise;
  /// Each is called on the model's thread, and must not throw: as it takes the request, and once the promise is kept.
  std::function<void()> on_start;
  std::function<void()> on_done;
};

/// Moves the request into the model's queue. While that is full it waits, or without `waits` leaves the request as it
/// is and returns false. Throws an `ErrorKind::stopped` after the request's own stop, or after `halt_requests`.
bool enqueue(const Program& program, Request& request, bool waits);

/// Waits for the model's requests, and ends its thread.
void finish_requests(const Program& program);

/// For the end of the process: stops the requests of all models, and ends their threads. No `on_done` comes after it.
void halt_requests();

/// Keeps the promise of each request with what `run` gives for it, or with what `run` throws. Each has its `draw`.
void run_together(const Program& program, std::span<Request> requests, const std::stop_token& stop);

}  // namespace serrate::runtime
