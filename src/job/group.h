#pragma once

#include <vector>

#include "job/sample.h"

namespace serrate::job {

/// Samples read ahead, as many as keep their inputs and results within a fixed amount of memory.
class Group {
 public:
  void add(Sample sample);
  bool full() const;
  const std::vector<Sample>& samples() const { return samples_; }

  /// Notes how large a sample's results were. Until the first call that is unknown, so one sample fills the group.
  void observe(const Sample& sample, const NamedTensors& result);
  void clear();

 private:
  std::vector<Sample> samples_;
  int64_t bytes_ = 0;
  /// The most bytes of input and result seen for one byte of input.
  double growth_ = 0;
};

}  // namespace serrate::job
