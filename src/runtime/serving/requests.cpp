#include "runtime/serving/requests.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "runtime/program.h"
#include "serrate/threads.h"

namespace serrate::runtime {
namespace {

/// The queue is full once its unfinished requests reach either.
constexpr int64_t most_requests = 1024;
constexpr int64_t most_request_bytes = int64_t{128} << 20;

/// No result of a group is ready before all are, and none of its requests can be cancelled. So a group takes about this
/// long at most, which is ample to share the reading of the weights.
constexpr double group_seconds = 0.05;
constexpr double largest_group = 256;

/// One model's queue and thread.
class Worker {
 public:
  explicit Worker(const Program& program) : program_(program), thread_([this] { serve(); }) {}

  bool push(Request& request, bool waits) {
    std::unique_lock lock(mutex_);
    const auto can_go_on = [&] { return is_closed_ || (count_ < most_requests && bytes_ < most_request_bytes); };
    if (!waits && !can_go_on()) return false;
    if (!room_.wait(lock, request.options.stop, can_go_on) || is_closed_) {
      fail(ErrorKind::stopped, "the request was stopped");
    }
    // Under a seed, a request's random numbers follow from its place in the queue, however it is grouped.
    if (!request.options.draw) request.options.draw = program_.draws().advance(1);
    ++count_;
    bytes_ += request.bytes;
    waiting_.push_back(std::move(request));
    lock.unlock();
    work_.notify_one();
    return true;
  }

  void request_stop() { halt_.request_stop(); }

  /// Waits until the queue is empty and the thread has ended.
  void close() {
    {
      const std::lock_guard lock(mutex_);
      is_closed_ = true;
    }
    work_.notify_one();
    room_.notify_all();
    std::call_once(joined_, [&] { thread_.join(); });
  }

 private:
  /// Empty once the worker is closed and nothing waits.
  std::vector<Request> take(size_t most) {
    std::unique_lock lock(mutex_);
    work_.wait(lock, [&] { return is_closed_ || !waiting_.empty(); });
    std::vector<Request> group;
    for (; !waiting_.empty() && group.size() < most; waiting_.pop_front()) group.push_back(std::move(waiting_.front()));
    return group;
  }

  void serve() {
    for (size_t most = 1;;) {
      std::vector<Request> group = take(most);
      if (group.empty()) return;
      double computed = 0;
      for (const Request& request : group) {
        if (request.on_start) request.on_start();
        if (!request.options.stop.stop_requested()) ++computed;
      }
      const auto start = std::chrono::steady_clock::now();
      run_together(program_, group, halt_.get_token());
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      if (computed > 0) {
        const double fitting = std::min(group_seconds * computed / seconds.count(), largest_group);
        most = std::max(static_cast<int>(fitting), program_.threads().value_or(get_threads()));
      }
      release(group);
    }
  }

  void release(std::span<const Request> group) {
    {
      const std::lock_guard lock(mutex_);
      count_ -= std::ssize(group);
      for (const Request& request : group) bytes_ -= request.bytes;
    }
    room_.notify_all();
    for (const Request& request : group) {
      if (request.on_done && !halt_.stop_requested()) request.on_done();
    }
  }

  const Program& program_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable_any room_;
  std::deque<Request> waiting_;
  /// Of the requests that wait or run.
  int64_t count_ = 0;
  int64_t bytes_ = 0;
  bool is_closed_ = false;
  std::stop_source halt_;
  std::once_flag joined_;
  std::thread thread_;
};

struct Workers {
  std::mutex mutex;
  std::map<const Program*, std::shared_ptr<Worker>> by_program;
  bool are_halted = false;
  /// A forked child has none of its parent's threads, and their locks may be held. So it never touches these again.
  const Workers* inherited = nullptr;
};

/// Never destroyed, since a static model may outlive any other static.
Workers*& process_workers() {
  static auto* workers = new Workers;
  return workers;
}

/// A thread must not compute while the statics that it uses are destroyed.
struct HaltAtExit {
  HaltAtExit() = default;
  HaltAtExit(const HaltAtExit&) = delete;
  HaltAtExit& operator=(const HaltAtExit&) = delete;
  ~HaltAtExit() { halt_requests(); }
};

[[maybe_unused]] const int process_handlers = [] {
  // `exit` destroys the calling thread's own variables before any static, even one that a worker has made since.
  if (gettid() == getpid()) [[maybe_unused]]
    thread_local const HaltAtExit on_main_thread;
  process_workers();
  return pthread_atfork(nullptr, nullptr, [] {
    auto* fresh = new Workers;
    fresh->inherited = std::exchange(process_workers(), fresh);
  });
}();

std::shared_ptr<Worker> worker_of(const Program& program) {
  const ForkDelay delay;
  [[maybe_unused]] static const HaltAtExit on_other_threads;
  Workers& workers = *process_workers();
  const std::lock_guard lock(workers.mutex);
  if (workers.are_halted) fail(ErrorKind::stopped, "the request was stopped, as the process is ending");
  const auto found = workers.by_program.find(&program);
  if (found != workers.by_program.end()) return found->second;
  return workers.by_program.emplace(&program, std::make_shared<Worker>(program)).first->second;
}

}  // namespace

Request::Request(const NamedTensors& given, RunOptions run_options) : options(std::move(run_options)) {
  for (const auto& [name, input] : given) {
    inputs.emplace(name, input.copy());
    bytes += input.numel() * itemsize(input.dtype());
  }
}

bool enqueue(const Program& program, Request& request, bool waits) { return worker_of(program)->push(request, waits); }

void finish_requests(const Program& program) {
  Workers& workers = *process_workers();
  std::unique_lock lock(workers.mutex);
  const auto found = workers.by_program.find(&program);
  if (found == workers.by_program.end()) return;
  // It stays listed meanwhile, so that another thread's `exit` can halt it.
  const std::shared_ptr<Worker> worker = found->second;
  lock.unlock();
  worker->close();
  lock.lock();
  workers.by_program.erase(found);
}

void halt_requests() {
  Workers& workers = *process_workers();
  std::unique_lock lock(workers.mutex);
  workers.are_halted = true;
  const auto all = workers.by_program;
  lock.unlock();
  for (const auto& [program, worker] : all) worker->request_stop();
  for (const auto& [program, worker] : all) worker->close();
}

}  // namespace serrate::runtime
