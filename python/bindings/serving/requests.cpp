// A model's thread never takes the GIL, so neither a busy interpreter nor an ending one can hold it up. It writes the
// number of each finished request to a pipe, and a Python thread that reads the pipe completes the futures.

#include "runtime/serving/requests.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "../model_calls.h"
#include "runtime/program.h"

namespace serrate::python {
namespace {

/// One request, from before it is queued until its result is taken. It keeps the model alive.
class Ticket {
 public:
  Ticket(Model model, nb::handle inputs, nb::handle outputs)
      : model_(std::move(model)),
        outputs_(to_names(outputs)),
        request_(to_named_tensors(inputs, "inputs"), {.outputs = outputs_, .stop = stop_.get_token()}),
        results_(request_.promise.get_future()) {
    request_.on_start = [flag = has_started_] { *flag = true; };
  }

  bool offer(int pipe, uint64_t number) {
    request_.on_done = [pipe, number] {
      while (write(pipe, &number, sizeof number) < 0 && errno == EINTR) {
      }
    };
    return runtime::enqueue(runtime::Program::of(model_), request_, false);
  }

  void cancel() { stop_.request_stop(); }
  bool has_started() const { return *has_started_; }
  nb::dict results() { return to_results(model_, results_.get(), outputs_); }

 private:
  Model model_;
  std::optional<std::vector<std::string>> outputs_;
  std::stop_source stop_;
  std::shared_ptr<std::atomic<bool>> has_started_ = std::make_shared<std::atomic<bool>>(false);
  runtime::Request request_;
  std::future<NamedTensors> results_;
};

}  // namespace

void bind_requests(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Ticket>(module, "Ticket")
      .def(nb::init<Model, nb::handle, nb::handle>(), "model"_a, "inputs"_a.none(), "outputs"_a.none())
      .def("offer", &Ticket::offer, "pipe"_a, "number"_a)
      .def("cancel", &Ticket::cancel)
      .def("has_started", &Ticket::has_started)
      .def("results", &Ticket::results, nb::sig("def results(self) -> dict[str, Tensor]"));
  module.def("halt_requests", [] { without_gil(runtime::halt_requests); });
}

}  // namespace serrate::python
