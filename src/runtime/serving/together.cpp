// Each request is one sample of a `map`, with all the axes that the model declares. So requests may differ in every
// length, their batch sizes too, and a model that mixes the rows of its batch mixes only those of one request.

#include <algorithm>

#include "base/parallel.h"
#include "runtime/plans/frame.h"
#include "runtime/program.h"
#include "runtime/serving/requests.h"
#include "runtime/serving/stacking.h"

namespace serrate::runtime {
namespace {

void answer_alone(const Program& program, Request& request, const std::stop_token& stop) {
  std::stop_source either;
  const auto pass_on = [&] { either.request_stop(); };
  const std::stop_callback on_halt(stop, pass_on);
  const std::stop_callback on_own_stop(request.options.stop, pass_on);
  try {
    check_stop(either.get_token());
    RunOptions options = request.options;
    options.stop = either.get_token();
    request.promise.set_value(run(program, request.inputs, options));
  } catch (...) {
    request.promise.set_exception(std::current_exception());
  }
}

/// A scan is large enough for all threads, and only `run` gives its results their geometry.
bool can_share(const Request& request) {
  const auto is_plain = [](const auto& named) {
    const Shape shape = named.second.shape();
    return named.second.spatial_axes().empty() && std::ranges::count(shape, std::optional<int64_t>()) == 0;
  };
  return !request.options.stop.stop_requested() && !request.inputs.empty() &&
         std::ranges::all_of(request.inputs, is_plain);
}

bool make_one_batch(const Request& a, const Request& b) {
  const auto agree = [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.dtype() == y.second.dtype() && x.second.ndim() == y.second.ndim();
  };
  return a.options.outputs == b.options.outputs && std::ranges::equal(a.inputs, b.inputs, agree);
}

std::vector<NamedTensors> map_requests(const Program& program, std::span<Request* const> requests,
                                       const std::stop_token& stop) {
  const ThreadScope threads(program.threads());
  MapOptions options{.outputs = requests[0]->options.outputs, .stop = stop};
  for (const Request* request : requests) options.draws.push_back(request->options.draw.value_or(0));
  NamedTensors batches;
  for (const auto& [name, first] : requests[0]->inputs) {
    std::vector<Strided> blocks;
    for (const Request* request : requests) {
      // A request's copies are contiguous, so the block is the request's own memory.
      const tensor::DenseValues values = tensor::dense_values(request->inputs.at(name));
      blocks.push_back(contiguous(values.data.get(), first.dtype(), values.shape));
    }
    batches.emplace(name, stack_blocks(blocks));
    options.in_axes.emplace(name, std::nullopt);
  }
  std::vector<NamedTensors> results(requests.size());
  for (const auto& [name, batch] : map(program, batches, options)) {
    const tensor::SampleReader reader(batch);
    for (size_t index = 0; index < requests.size(); ++index) {
      ops::Constant value = copy_sample(reader, batch.dtype(), static_cast<int64_t>(index));
      Tensor result = tensor::from_dense(std::move(value.data), value.dtype, value.shape);
      for (const auto& [input_name, input] : requests[index]->inputs) tensor::remember_input(result, input);
      results[index].emplace(name, std::move(result));
    }
  }
  return results;
}

void answer_together(const Program& program, std::span<Request* const> requests, const std::stop_token& stop) {
  std::vector<NamedTensors> results;
  try {
    if (requests.size() > 1) results = map_requests(program, requests, stop);
  } catch (...) {
    // Alone, each good request gets its result, and each bad one the very error of `run`.
    program.context().fallbacks.note("a group of requests failed, and then ran one by one");
  }
  for (size_t index = 0; index < requests.size(); ++index) {
    if (results.empty()) {
      answer_alone(program, *requests[index], stop);
    } else {
      requests[index]->promise.set_value(std::move(results[index]));
    }
  }
}

}  // namespace

void run_together(const Program& program, std::span<Request> requests, const std::stop_token& stop) {
  std::vector<std::vector<Request*>> groups;
  for (Request& request : requests) {
    if (!can_share(request)) {
      answer_alone(program, request, stop);
      continue;
    }
    const auto group =
        std::ranges::find_if(groups, [&](const auto& found) { return make_one_batch(*found[0], request); });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(&request);
  }
  for (const std::vector<Request*>& group : groups) answer_together(program, group, stop);
}

}  // namespace serrate::runtime
