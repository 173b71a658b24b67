// How a frame runs one node: packed, by offsets, or sample by sample.

#include <algorithm>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "base/parallel.h"
#include "graph/node_error.h"
#include "ops/chunk.h"
#include "runtime/plans/frame.h"
#include "runtime/plans/result_memory.h"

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

void Frame::run_node(size_t index) {
  // Kernels have locks and lazy tables of their own, and so has oneDNN.
  const ForkDelay delay;
  const Node& node = plan_.graph().nodes[index];
  const Mode mode = plan_.placement(index).mode;
  if (count() == 1 || (mode != Mode::packed && mode != Mode::by_offsets)) return run_per_sample(index);
  try {
    mode == Mode::packed ? run_packed(index) : run_by_offsets(index);
  } catch (const backends::DeviceFull&) {
    graph::rethrow_at_node(node.label);
  } catch (const std::exception& failure) {
    // A call over many samples cannot tell which of them is at fault. Run one by one, that sample throws its own error.
    run_per_sample(index);
    report_chunk_failure(node, failure.what());
  }
}

bool Frame::recall(size_t index, bool is_joint) {
  Memo& memo = state_->memos[index];
  if (memo.epoch == state_->epoch && memo.is_joint == is_joint) return true;
  memo.epoch = 0;
  const size_t inputs = plan_.graph().nodes[index].inputs.size();
  state_->operands.resize(std::max(state_->operands.size(), inputs));
  state_->operand_pointers.assign(inputs, nullptr);
  return false;
}

void Frame::remember(size_t index, bool is_joint) {
  state_->memos[index].is_joint = is_joint;
  if (plan_.facts(index).is_steady) state_->memos[index].epoch = state_->epoch;
}

ops::Call Frame::call_of(size_t index) {
  const Node& node = plan_.graph().nodes[index];
  const std::span<Strided> blocks = state_->memos[index].blocks;
  auto block = blocks.begin();
  for (const ValueId id : node.inputs) (block++)->data = id == graph::omitted ? nullptr : slot(id).data.get();
  for (const ValueId id : node.outputs) (block++)->data = slots_[id].data.get();
  return {blocks.first(node.inputs.size()), blocks.subspan(node.inputs.size()), symbols(0), workspace_};
}

void Frame::list_blocks(const Node& node, size_t sample, std::vector<Strided>& blocks) const {
  blocks.clear();
  for (const ValueId id : node.inputs) blocks.push_back(block(id, sample));
  for (const ValueId id : node.outputs) blocks.push_back(block(id, sample));
}

void Frame::set_operand(size_t index, ValueId id, std::span<const int64_t> shape, const std::byte* data) {
  const graph::Type& type = plan_.graph()[id];
  ops::Operand& operand = state_->operands[index];
  operand.dtype = type.dtype;
  operand.shape.assign(shape.begin(), shape.end());
  operand.data = queue_ != nullptr && type.device == ops::Device::backend ? nullptr : data;
  state_->operand_pointers[index] = &operand;
}

void Frame::allocate_results(const Node& node) {
  for (const ValueId id : node.outputs) {
    const int64_t size = slots_[id].offsets.back();
    if (!is_on_host(node)) {
      slots_[id].data = queue_->allocate(size, plan_.graph()[id].device);
      continue;
    }
    const bool leaves = gives_results_ && plan_.reaches_result(id);
    slots_[id].data = leaves ? allocate_result(size) : take(size);
    if (leaves) claimable_.push_back(slots_[id].data);
  }
}

void Frame::infer_packed(size_t number) {
  const Node& node = plan_.graph().nodes[number];
  const passes::Placement& placement = plan_.placement(number);
  const ops::Rows& rows = placement.rows;
  std::vector<Strided>& blocks = state_->memos[number].blocks;
  blocks.clear();
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId id = node.inputs[index];
    Strided& input = blocks.emplace_back(block(id, 0));
    if (id == graph::omitted) continue;
    if (plan_.varies(id))
      input = contiguous(input.data, input.dtype, joined_shape(slots_[id], count(), rows.inputs[index]));
    set_operand(index, id, input.shape, input.data);
  }
  const ops::Types types = node.op->infer(ops::Inference(state_->operand_pointers, symbols(0)));

  const Slot& carrier = slots_[node.inputs[placement.carrier]];
  const size_t carried = carrier.rank - rows.inputs[placement.carrier];
  for (size_t index = 0; index < types.size(); ++index) {
    Slot& result = slots_[node.outputs[index]];
    result.reset(types[index].dtype, types[index].rank());
    Dims shape = *ops::to_numbers(types[index].shape);
    blocks.push_back(contiguous(nullptr, result.dtype, shape));
    const size_t outer = shape.size() - rows.outputs;
    // The result has the rows of the carrier. If one of the two has more axes for them, the extra ones have length 1.
    const size_t common = std::min(outer, carried);
    for (size_t sample = 0; sample < count(); ++sample) {
      std::copy_n(carrier.shape(sample).begin() + static_cast<int64_t>(carried - common), common,
                  shape.begin() + (outer - common));
      result.append(shape);
    }
  }
}

void Frame::run_packed(size_t index) {
  const Node& node = plan_.graph().nodes[index];
  if (!recall(index, true)) {
    infer_packed(index);
    remember(index, true);
  }
  allocate_results(node);
  node.op->evaluate(call_of(index));
}

void Frame::run_by_offsets(size_t index) {
  const Node& node = plan_.graph().nodes[index];
  if (!recall(index, true)) {
    infer_per_sample(node);
    list_blocks(node, 0, state_->memos[index].blocks);
    remember(index, true);
  }
  allocate_results(node);
  std::vector<ops::SampleOffsets>& offsets = state_->offsets;
  offsets.clear();
  for (const graph::ValueIds* ids : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *ids) {
      const bool varies = id != graph::omitted && plan_.varies(id);
      offsets.push_back(varies ? ops::SampleOffsets{slots_[id].lengths, slots_[id].offsets} : ops::SampleOffsets());
    }
  }
  const ops::Call call = call_of(index);
  node.op->evaluate({call.inputs, call.outputs, {}, workspace_, offsets});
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
      const ops::Inference in(state_->operand_pointers, symbols(sample));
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
  list_blocks(node, sample, blocks);
  const std::span<const Strided> all = blocks;
  try {
    node.op->evaluate({all.first(node.inputs.size()), all.subspan(node.inputs.size()), symbols(sample), context});
  } catch (...) {
    graph::rethrow_at_node(node.label, number_of(sample));
  }
}

void Frame::produce_per_sample(const Node& node) {
  std::vector<std::vector<ops::Constant>> results(count());
  std::vector<Strided>& blocks = state_->blocks;
  for (size_t sample = 0; sample < count(); ++sample) {
    blocks.clear();
    for (const ValueId id : node.inputs) blocks.push_back(block(id, sample));
    try {
      results[sample] = static_cast<const ops::Producer&>(*node.op).produce({blocks, {}, symbols(sample), workspace_});
    } catch (...) {
      graph::rethrow_at_node(node.label, number_of(sample));
    }
  }
  store_results(node, results);
}

void Frame::store_results(const Node& node, std::vector<std::vector<ops::Constant>>& results) {
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    const ValueId id = node.outputs[index];
    slots_[id].reset(plan_.graph()[id].dtype, plan_.graph()[id].rank());
    for (const std::vector<ops::Constant>& own : results) slots_[id].append(own[index].shape);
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
      if (gives_results_ && plan_.reaches_result(node.outputs[index])) claimable_.push_back(slot.data);
      continue;
    }
    for (size_t sample = 0; sample < count(); ++sample) {
      const ops::Constant& result = results[sample][index];
      if (is_on_host(node)) {
        std::copy_n(result.data.get(), result.bytes(), slot.start(sample));
      } else {
        queue_->copy(slot.start(sample), result.data.get(), result.bytes());
      }
    }
  }
}

void Frame::append_in_place(const Node& node) {
  const Slot& whole = slot(node.inputs[0]);
  Slot& result = slots_[node.outputs[0]];
  result.data = extended(whole.data, whole.offsets[1], result.offsets[1]);
  std::byte* end = result.data.get() + whole.offsets[1];
  for (const ValueId id : std::span(node.inputs).subspan(1))
    end = std::copy_n(slot(id).data.get(), slot(id).offsets[1], end);
}

void Frame::run_per_sample(size_t index) {
  const Node& node = plan_.graph().nodes[index];
  const NodeFacts& facts = plan_.facts(index);
  if (facts.produces) return produce_per_sample(node);
  Memo& memo = state_->memos[index];
  if (!recall(index, false)) {
    memo.is_view = infer_per_sample(node);
    if (count() == 1 && !memo.is_view) list_blocks(node, 0, memo.blocks);
    remember(index, false);
  }
  if (memo.is_view) {
    slots_[node.outputs[0]].data = slot(node.inputs[0]).data;
    return;
  }
  try {
    if (facts.appends && count() == 1) return append_in_place(node);
    allocate_results(node);
    if (count() == 1 && !facts.draws) return node.op->evaluate(call_of(index));
  } catch (...) {
    graph::rethrow_at_node(node.label, count() == 1 ? number_of(0) : std::nullopt);
  }
  if (facts.draws) {
    for (size_t sample = 0; sample < count(); ++sample) {
      *block(node.outputs[0], sample).as<ops::Draw>() = draws_[number_of(sample).value_or(0)];
    }
  } else if (is_on_host(node) && ops::shares_out_samples(count(), slots_[node.outputs[0]].offsets.back())) {
    std::vector<std::vector<Strided>> blocks(available_threads());
    parallel_each(static_cast<int64_t>(count()),
                  [&](int64_t sample, int worker) { evaluate_sample(node, sample, blocks[worker], nullptr); });
  } else {
    for (size_t sample = 0; sample < count(); ++sample) evaluate_sample(node, sample, state_->blocks, workspace_);
  }
}

}  // namespace serrate::runtime
