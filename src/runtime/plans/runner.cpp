#include "runtime/plans/runner.h"

#include <algorithm>

namespace serrate::runtime {

std::vector<ops::Constant> Runner::run(std::span<const Strided> inputs) {
  check_stop(stop_);
  shapes_.clear();
  shapes_.reserve(inputs.size());
  for (const Strided& input : inputs) shapes_.push_back(input.shape);
  const Plan& plan = plans_.choose(shapes_, symbols_);
  if (std::exchange(plan_, &plan) != &plan) {
    schedule_ = outputs_.size() == plan.graph().outputs.size() ? std::nullopt : std::optional(plan.schedule(outputs_));
    frame_.emplace(plan, pool_, nullptr, workspace_);
    frame_->draw_from(draws_);
    if (is_timed_) frame_->start_timing();
  }
  frame_->begin();
  std::copy(symbols_.begin(), symbols_.end(), frame_->symbols(0).begin());
  for (size_t index = 0; index < inputs.size(); ++index) {
    Slot& slot = frame_->input(index);
    slot.reset(inputs[index].dtype, inputs[index].shape.size());
    slot.append(inputs[index].shape);
    slot.data = Bytes(Bytes(), inputs[index].data);
  }
  frame_->run((schedule_ ? *schedule_ : plan.whole_schedule()).once, stop_);

  std::vector<ops::Constant> results;
  results.reserve(outputs_.size());
  for (const size_t index : outputs_) {
    const graph::ValueId id = plan.graph().outputs[index].value;
    const Strided block = frame_->block(id, 0);
    if (plan.graph()[id].device == ops::Device::backend) {
      results.push_back({block.dtype, block.shape, frame_->share(id), ops::Device::backend});
      continue;
    }
    ops::Constant& result = results.emplace_back(ops::Constant{block.dtype, block.shape, frame_->claim(id)});
    if (result.data) continue;
    result.data = allocate(result.bytes());
    ops::copy(result.block(), block);
  }
  return results;
}

}  // namespace serrate::runtime
