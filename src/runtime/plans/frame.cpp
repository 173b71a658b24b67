#include "runtime/plans/frame.h"

#include <algorithm>
#include <chrono>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "base/parallel.h"
#include "graph/node_error.h"
#include "ops/chunk.h"
#include "runtime/plans/runner.h"

namespace serrate::runtime {
namespace {

using graph::Node;
using graph::ValueId;
using Mode = passes::Placement::Mode;

/// The shape of all samples' rows as one block of the same rank: (1, ..., 1, rows, the inner axes). With one
/// inner axis, samples of (1, 5, 384) and (1, 9, 384) give (1, 14, 384).
Dims joined_shape(const Slot& slot, size_t samples, size_t inner) {
  Dims shape(slot.shape(0));
  const size_t outer = slot.rank - inner;
  std::fill_n(shape.begin(), outer, 1);
  shape[outer - 1] = 0;
  for (size_t sample = 0; sample < samples; ++sample)
    shape[outer - 1] += element_count(slot.shape(sample).first(outer));
  return shape;
}

}  // namespace

void check_stop(const std::stop_token& stop) {
  if (stop.stop_requested()) fail(ErrorKind::stopped, "the model was asked to stop");
}

Frame::Frame(const Plan& plan, backends::WorkspacePool& pool, const Frame* shared, backends::Workspace* workspace)
    : plan_(plan),
      shared_(shared),
      pool_(pool),
      lease_(workspace == nullptr ? pool.lease() : backends::WorkspacePool::Lease()),
      workspace_(workspace == nullptr ? lease_.get() : workspace),
      slots_(plan.graph().values.size()) {}

void Frame::begin(std::span<const int64_t> samples) {
  samples_ = samples;
  symbols_.resize(count() * plan_.symbol_count());
  for (Slot& slot : slots_) slot.data.reset();
  claimable_.clear();
}

std::span<int64_t> Frame::symbols(size_t sample) {
  return std::span(symbols_).subspan(sample * plan_.symbol_count(), plan_.symbol_count());
}

const Slot& Frame::slot(ValueId id) const {
  if (plan_.graph()[id].is_constant()) return plan_.constant(id);
  return shared_ != nullptr && !plan_.varies(id) ? shared_->slots_[id] : slots_[id];
}

Strided Frame::block(ValueId id, size_t sample) const {
  if (id == graph::omitted) return {};
  const Slot& found = slot(id);
  const size_t index = plan_.varies(id) ? sample : 0;
  return contiguous(found.start(index), found.dtype, found.shape(index));
}

Bytes Frame::claim(ValueId id) { return claimable_.erase(slot(id).data) > 0 ? slot(id).data : nullptr; }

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
  begin(samples_);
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
      run_node(node, plan_.placement(step.node));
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

void Frame::run_node(const Node& node, const passes::Placement& placement) {
  // Kernels have locks and lazy tables of their own, and so has oneDNN.
  const ForkDelay delay;
  operands_.resize(std::max(operands_.size(), node.inputs.size()));
  operand_pointers_.assign(node.inputs.size(), nullptr);
  if (count() == 1 || (placement.mode != Mode::packed && placement.mode != Mode::by_offsets))
    return run_per_sample(node);
  try {
    placement.mode == Mode::packed ? run_packed(node, placement) : run_by_offsets(node);
  } catch (const backends::DeviceFull&) {
    graph::rethrow_at_node(node.label);
  } catch (const std::exception& failure) {
    // A call over many samples cannot tell which of them is at fault. Run one by one, that sample throws its own error.
    run_per_sample(node);
    plan_.context().fallbacks.report(
        fmt::format("{} ran per sample, because it failed for a whole chunk: {}", node.label, failure.what()));
  }
}

void Frame::set_operand(size_t index, ValueId id, std::span<const int64_t> shape, const std::byte* data) {
  const graph::Type& type = plan_.graph()[id];
  ops::Operand& operand = operands_[index];
  operand.dtype = type.dtype;
  operand.shape.assign(shape.begin(), shape.end());
  operand.data = queue_ != nullptr && type.device == ops::Device::backend ? nullptr : data;
  operand_pointers_[index] = &operand;
}

void Frame::allocate_results(const Node& node) {
  for (const ValueId id : node.outputs) {
    const int64_t size = slots_[id].offsets.back();
    if (!is_on_host(node)) {
      slots_[id].data = queue_->allocate(size, plan_.graph()[id].device);
      continue;
    }
    const bool leaves = shared_ == nullptr && plan_.reaches_result(id);
    slots_[id].data = leaves ? allocate(size) : take(size);
    if (leaves) claimable_.insert(slots_[id].data);
  }
}

void Frame::run_packed(const Node& node, const passes::Placement& placement) {
  const ops::Rows& rows = placement.rows;
  blocks_.clear();
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId id = node.inputs[index];
    Strided& input = blocks_.emplace_back(block(id, 0));
    if (id == graph::omitted) continue;
    if (plan_.varies(id))
      input = contiguous(input.data, input.dtype, joined_shape(slots_[id], count(), rows.inputs[index]));
    set_operand(index, id, input.shape, input.data);
  }
  const ops::Types types = node.op->infer(ops::Inference(operand_pointers_, symbols(0)));

  const Slot& carrier = slots_[node.inputs[placement.carrier]];
  const size_t carried = carrier.rank - rows.inputs[placement.carrier];
  for (size_t index = 0; index < types.size(); ++index) {
    Slot& result = slots_[node.outputs[index]];
    result.reset(types[index].dtype, types[index].rank());
    Dims shape = *ops::to_numbers(types[index].shape);
    const size_t outer = shape.size() - rows.outputs;
    // The result has the rows of the carrier. If one of the two has more axes for them, the extra ones have length 1.
    const size_t common = std::min(outer, carried);
    for (size_t sample = 0; sample < count(); ++sample) {
      std::copy_n(carrier.shape(sample).begin() + static_cast<int64_t>(carried - common), common,
                  shape.begin() + (outer - common));
      result.append(shape);
    }
  }
  allocate_results(node);
  for (size_t index = 0; index < types.size(); ++index) {
    blocks_.push_back(
        contiguous(slots_[node.outputs[index]].data.get(), types[index].dtype, *ops::to_numbers(types[index].shape)));
  }
  const std::span<const Strided> all = blocks_;
  node.op->evaluate({all.first(node.inputs.size()), all.subspan(node.inputs.size()), symbols(0), workspace_});
}

void Frame::run_by_offsets(const Node& node) {
  infer_per_sample(node);
  allocate_results(node);
  blocks_.clear();
  offsets_.clear();
  for (const graph::ValueIds* ids : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *ids) {
      blocks_.push_back(block(id, 0));
      const bool varies = id != graph::omitted && plan_.varies(id);
      offsets_.push_back(varies ? ops::SampleOffsets{slots_[id].lengths, slots_[id].offsets} : ops::SampleOffsets());
    }
  }
  const std::span<const Strided> all = blocks_;
  node.op->evaluate({all.first(node.inputs.size()), all.subspan(node.inputs.size()), {}, workspace_, offsets_});
}

bool Frame::repeats_previous(const Node& node, size_t sample) {
  if (sample == 0 || !std::ranges::equal(symbols(sample), symbols(sample - 1))) return false;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId id = node.inputs[index];
    if (id == graph::omitted || !plan_.varies(id)) continue;
    const Slot& input = slots_[id];
    if (!std::ranges::equal(input.shape(sample), input.shape(sample - 1))) return false;
    if (!node.op->shape_reads(index)) continue;
    const bool is_readable = plan_.graph()[id].device != ops::Device::backend;
    if (!is_readable || !std::equal(input.start(sample - 1), input.start(sample), input.start(sample))) return false;
  }
  return true;
}

bool Frame::infer_per_sample(const Node& node) {
  const graph::Graph& graph = plan_.graph();
  for (const ValueId id : node.outputs) slots_[id].reset(graph[id].dtype, graph[id].rank());
  bool is_view = !node.inputs.empty() && plan_.varies(node.inputs[0]) == plan_.varies(node.outputs[0]);
  for (size_t sample = 0; sample < count(); ++sample) {
    // Only a device's chunks are sorted, so that this is likely.
    if (queue_ != nullptr && repeats_previous(node, sample)) {
      for (const ValueId id : node.outputs) slots_[id].repeat_last();
      continue;
    }
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId id = node.inputs[index];
      if (id == graph::omitted || (sample > 0 && !plan_.varies(id))) continue;
      const Slot& input = slot(id);
      set_operand(index, id, input.shape(sample), input.start(sample));
    }
    try {
      const ops::Inference in(operand_pointers_, symbols(sample));
      const ops::Types types = node.op->infer(in);
      is_view = is_view && node.op->is_view(in, types[0]);
      for (size_t index = 0; index < types.size(); ++index) {
        slots_[node.outputs[index]].append(*ops::to_numbers(types[index].shape));
      }
    } catch (...) {
      graph::rethrow_at_node(node.label, number_of(sample));
    }
  }
  return is_view;
}

void Frame::evaluate_sample(const Node& node, size_t sample, std::vector<Strided>& blocks, ops::Context* context) {
  blocks.clear();
  for (const ValueId id : node.inputs) blocks.push_back(block(id, sample));
  for (const ValueId id : node.outputs) blocks.push_back(block(id, sample));
  const std::span<const Strided> all = blocks;
  try {
    node.op->evaluate({all.first(node.inputs.size()), all.subspan(node.inputs.size()), symbols(sample), context});
  } catch (...) {
    graph::rethrow_at_node(node.label, number_of(sample));
  }
}

void Frame::run_control(size_t index, const std::stop_token& stop) {
  const Node& node = plan_.graph().nodes[index];
  BodyRunners runners(plan_, index, pool_, stop);
  produce_per_sample(node, [&](const ops::Call& call) {
    runners.symbols = call.symbols;
    try {
      return static_cast<const graph::Control&>(*node.op).run(call.inputs, runners);
    } catch (const Error& error) {
      // The body may fit beside a smaller chunk.
      if (runners.has_filled_device) throw backends::DeviceFull(error.what());
      throw;
    }
  });
}

void Frame::produce_per_sample(const Node& node, FunctionRef<std::vector<ops::Constant>(const ops::Call&)> produce) {
  std::vector<std::vector<ops::Constant>> results(count());
  for (const ValueId id : node.outputs) slots_[id].reset(plan_.graph()[id].dtype, plan_.graph()[id].rank());
  for (size_t sample = 0; sample < count(); ++sample) {
    blocks_.clear();
    for (const ValueId id : node.inputs) blocks_.push_back(block(id, sample));
    try {
      results[sample] = produce({blocks_, {}, symbols(sample), workspace_});
    } catch (...) {
      graph::rethrow_at_node(node.label, number_of(sample));
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      slots_[node.outputs[index]].append(results[sample][index].shape);
    }
  }
  try {
    if (count() > 1) allocate_results(node);
  } catch (...) {
    graph::rethrow_at_node(node.label);
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    Slot& slot = slots_[node.outputs[index]];
    if (count() == 1) {
      slot.data = std::move(results[0][index].data);
      if (shared_ == nullptr && plan_.reaches_result(node.outputs[index])) claimable_.insert(slot.data);
      continue;
    }
    for (size_t sample = 0; sample < count(); ++sample) {
      const ops::Constant& result = results[sample][index];
      if (is_on_host(node)) {
        ops::copy(block(node.outputs[index], sample), result.block());
      } else {
        queue_->copy(slot.start(sample), result.data.get(), result.bytes());
      }
    }
  }
}

void Frame::run_per_sample(const Node& node) {
  if (const auto* producer = dynamic_cast<const ops::Producer*>(node.op.get())) {
    return produce_per_sample(node, [&](const ops::Call& call) { return producer->produce(call); });
  }
  if (infer_per_sample(node)) {
    slots_[node.outputs[0]].data = slot(node.inputs[0]).data;
    return;
  }
  try {
    allocate_results(node);
  } catch (...) {
    graph::rethrow_at_node(node.label, count() == 1 ? number_of(0) : std::nullopt);
  }
  if (node.inputs.empty() && ops::is_draw(*node.op)) {
    for (size_t sample = 0; sample < count(); ++sample) {
      *block(node.outputs[0], sample).as<ops::Draw>() = draws_[number_of(sample).value_or(0)];
    }
  } else if (is_on_host(node) && ops::shares_out_samples(count(), slots_[node.outputs[0]].offsets.back())) {
    std::vector<std::vector<Strided>> blocks(available_threads());
    parallel_each(static_cast<int64_t>(count()),
                  [&](int64_t sample, int worker) { evaluate_sample(node, sample, blocks[worker], nullptr); });
  } else {
    for (size_t sample = 0; sample < count(); ++sample) evaluate_sample(node, sample, blocks_, workspace_);
  }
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
