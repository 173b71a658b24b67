#include "runtime/plans/frame.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/fail.h"
#include "graph/node_error.h"
#include "runtime/plans/bodies.h"

namespace serrate::runtime {

using graph::Node;
using graph::ValueId;

void check_stop(const std::stop_token& stop) {
  if (stop.stop_requested()) fail(ErrorKind::stopped, "the model was asked to stop");
}

Frame::Frame(const Plan& plan, backends::WorkspacePool& pool, const Frame* shared, backends::Workspace* workspace)
    : plan_(plan),
      shared_(shared),
      pool_(pool),
      lease_(workspace == nullptr ? pool.lease() : backends::WorkspacePool::Lease()),
      workspace_(workspace == nullptr ? lease_.get() : workspace),
      state_(plan.frame_states().lease()) {
  slots_.resize(plan.graph().values.size());
  state_->memos.resize(plan.graph().nodes.size());
}

void Frame::begin(std::span<const int64_t> samples) {
  begin_unnamed(std::max<size_t>(samples.size(), 1));
  samples_ = samples;
}

void Frame::begin_unnamed(size_t count) {
  samples_ = {};
  count_ = count;
  state_->most_count = std::max(state_->most_count, count);
  state_->symbols.resize(count * plan_.symbol_count());
  drop_values();
}

void Frame::drop_values() {
  for (Slot& slot : slots_) slot.data.reset();
  claimable_.clear();
}

void Frame::keep(std::span<const size_t> samples) {
  for (size_t place = 0; place < samples.size(); ++place) {
    if (samples[place] != place) std::ranges::copy(symbols(samples[place]), symbols(place).begin());
  }
  count_ = samples.size();
  state_->symbols.resize(count_ * plan_.symbol_count());
  ++state_->epoch;
  Slot picked;
  for (const ValueId id : plan_.kept_values()) {
    if (!plan_.varies(id)) continue;
    pick(picked, column(id), samples, *workspace_);
    std::swap(picked, slots_[id]);
  }
}

std::span<int64_t> Frame::symbols(size_t sample) const {
  return std::span(state_->symbols).subspan(sample * plan_.symbol_count(), plan_.symbol_count());
}

Strided Frame::block(ValueId id, size_t sample) const {
  if (id == graph::omitted) return {};
  const Slot& found = slot(id);
  const size_t index = plan_.varies(id) ? sample : 0;
  return contiguous(found.start(index), found.dtype, found.shape(index));
}

Bytes Frame::claim(ValueId id) { return std::erase(claimable_, slot(id).data) > 0 ? slot(id).data : nullptr; }

Bytes Frame::share(ValueId id) {
  const Slot& found = slot(id);
  if (found.data.use_count() > 0) return found.data;
  // An input is only borrowed.
  Bytes copy = queue_->allocate(found.offsets.back(), ops::Device::backend);
  queue_->copy(copy.get(), found.data.get(), found.offsets.back());
  return copy;
}

std::optional<int64_t> Frame::number_of(size_t sample) const {
  return samples_.empty() ? std::nullopt : std::optional(samples_[sample]);
}

void Frame::run(std::span<const Step> steps, const std::stop_token& stop) {
  if (state_->last_count != count_ || state_->last_symbols != state_->symbols) {
    state_->last_count = count_;
    state_->last_symbols = state_->symbols;
    ++state_->epoch;
  }
  queue_ == nullptr ? run_steps(steps, stop) : run_on_queue(steps, stop);
}

void Frame::run_on_queue(std::span<const Step> steps, const std::stop_token& stop) {
  std::vector<Bytes> inputs;
  for (size_t index = 0; index < plan_.graph().inputs.size(); ++index) inputs.push_back(input(index).data);
  queue_->checks_each_call = false;
  try {
    run_steps(steps, stop);
    return queue_->wait();
  } catch (...) {
    // Bad input that a kernel has met comes before whatever a later node has made of it.
    if (!queue_->drain()) throw;
  }
  drop_values();
  for (size_t index = 0; index < inputs.size(); ++index) input(index).data = inputs[index];
  queue_->checks_each_call = true;
  try {
    run_steps(steps, stop);
    throw std::logic_error("a kernel has met bad input, but not when it ran again");
  } catch (...) {
    queue_->drain();
    throw;
  }
}

void Frame::run_steps(std::span<const Step> steps, const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  for (const Step& step : steps) {
    check_stop(stop);
    const Node& node = plan_.graph().nodes[step.node];
    const Clock::time_point start = seconds_.empty() ? Clock::time_point() : Clock::now();
    if (queue_ != nullptr && plan_.reads_download(node)) queue_->await_downloads();
    if (plan_.bodies(step.node).empty()) {
      run_node(step.node);
    } else {
      run_control(step.node, stop);
    }
    if (!seconds_.empty()) {
      if (queue_ != nullptr) queue_->wait();
      seconds_[step.node] += std::chrono::duration<double>(Clock::now() - start).count();
    }
    if (plan_.checks_types()) check_types(node);
    for (const ValueId id : step.last_uses) slots_[id].data.reset();
  }
}

void Frame::run_control(size_t index, const std::stop_token& stop) {
  const Node& node = plan_.graph().nodes[index];
  BodyCall call(*this, index, pool_, *workspace_, gives_results_, stop);
  std::vector<size_t> all(count());
  std::iota(all.begin(), all.end(), 0);
  std::string failure;
  if (count() > 1 && plan_.placement(index).mode == passes::Placement::Mode::by_offsets) {
    try {
      call.run(all);
      return store_results(node, call.results());
    } catch (const backends::DeviceFull&) {
      graph::rethrow_at_node(node.label);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::stopped) throw;
      failure = error.what();
    }
  }
  // As for any node, the sample at fault throws its own error when they run one by one.
  for (const size_t& sample : all) {
    try {
      call.run({&sample, 1});
    } catch (...) {
      graph::rethrow_at_node(node.label, number_of(sample));
    }
  }
  store_results(node, call.results());
  if (!failure.empty()) report_chunk_failure(node, failure);
}

void Frame::report_chunk_failure(const Node& node, std::string_view failure) const {
  plan_.context().fallbacks.report(
      fmt::format("{} ran per sample, because it failed for a whole chunk: {}", node.label, failure));
}

void Frame::check_types(const Node& node) {
  for (const ValueId id : node.outputs) {
    const graph::Type& type = plan_.graph()[id];
    for (size_t sample = 0; sample < count(); ++sample) {
      const std::span<const int64_t> shape = slots_[id].shape(sample);
      const auto agrees = [&](const graph::Expr& length, int64_t real) {
        return !length.is_closed() || length.evaluate(symbols(sample)) == real;
      };
      if (!std::equal(type.shape.begin(), type.shape.end(), shape.begin(), shape.end(), agrees)) {
        throw std::logic_error(fmt::format("{}: typed {}, and got {}", graph::place_text(node.label, number_of(sample)),
                                           type.text(), shape_text(shape)));
      }
    }
  }
}

}  // namespace serrate::runtime
