#include "runtime/plans/runner.h"

#include <algorithm>
#include <numeric>

#include "graph/node_error.h"

namespace serrate::runtime {

std::vector<ops::Constant> Runner::run(std::span<const Strided> inputs) {
  check_stop(stop_);
  shapes_.clear();
  for (const Strided& input : inputs) shapes_.push_back(input.shape);
  const Plan& plan = plans_.choose(shapes_, symbols_);
  if (std::exchange(plan_, &plan) != &plan) {
    steps_ = plan.schedule(outputs_).once;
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
  frame_->run(steps_, stop_);

  std::vector<ops::Constant> results;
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

BodyRunners::BodyRunners(const Plan& plan, size_t node, backends::WorkspacePool& pool, const std::stop_token& stop)
    : graph_(plan.graph()), node_(graph_.nodes[node]) {
  for (const std::unique_ptr<PlanSet>& plans : plan.bodies(node)) {
    std::vector<size_t> outputs(plans->graph().outputs.size());
    std::iota(outputs.begin(), outputs.end(), 0);
    runners_.emplace_back(*plans, pool, std::move(outputs), stop);
  }
}

std::vector<ops::Constant> BodyRunners::run(size_t body, std::span<const Strided> inputs) try {
  return runners_[body].run(inputs);
} catch (const graph::NodeError& error) {
  has_filled_device = error.is_caused_by<backends::DeviceFull>();
  throw;
}

Dims BodyRunners::typed_shape(size_t output) const {
  Dims shape;
  for (const graph::Expr& length : graph_[node_.outputs[output]].shape) {
    shape.push_back(length.is_closed() ? std::max<int64_t>(length.evaluate(symbols), 0) : 0);
  }
  return shape;
}

}  // namespace serrate::runtime
