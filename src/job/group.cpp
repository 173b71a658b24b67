#include "job/group.h"

#include <algorithm>

namespace serrate::job {
namespace {

constexpr size_t most_samples_in_group = 256;
constexpr double group_budget_bytes = 32 << 20;

}  // namespace

void Group::add(Sample sample) {
  bytes_ += sample.bytes;
  samples_.push_back(std::move(sample));
}

bool Group::full() const {
  if (growth_ == 0) return !samples_.empty();
  return samples_.size() >= most_samples_in_group || static_cast<double>(bytes_) * growth_ >= group_budget_bytes;
}

void Group::observe(const Sample& sample, const NamedTensors& result) {
  // An empty sample has no ratio of results to inputs.
  if (sample.bytes == 0) return;
  growth_ = std::max(growth_, 1 + static_cast<double>(bytes_in(result)) / static_cast<double>(sample.bytes));
}

void Group::clear() {
  samples_.clear();
  bytes_ = 0;
}

}  // namespace serrate::job
