#pragma once

// From what a file holds to what the model sees.

#include <set>
#include <string>
#include <vector>

#include "job/options.h"
#include "job/sample.h"
#include "job/steps.h"

namespace serrate::job {

/// What the model tells of its inputs' contents.
struct InputContents {
  /// Those that it takes as integers or bools.
  std::set<std::string> integers;
  /// Those that it takes as floats, only to make integers or bools of them.
  std::set<std::string> casts;
};

class Preprocessor {
 public:
  /// `shows_cuts` is as in `StepContext`.
  Preprocessor(const Options& options, InputContents contents, bool shows_cuts);

  /// Applies the steps to the inputs that are volumes, and notes in the sample how to undo them. `inputs` are those
  /// that the sample has, in the model's order.
  void apply(Sample& sample, const std::vector<const ValueInfo*>& inputs) const;

 private:
  void classify(std::vector<Volume>& volumes) const;
  std::vector<Volume> split_channels(const Volume& whole) const;
  void run_steps(std::vector<Volume>& volumes) const;

  Options options_;
  InputContents contents_;
  bool shows_cuts_;
  std::vector<Step> steps_;
};

bool is_listed(const std::vector<std::string>& names, const std::string& name);

/// A tensor without axes that has the inputs' metadata, where they agree on it. Nothing if they have none.
std::optional<Tensor> record_of(const NamedTensors& inputs);

}  // namespace serrate::job
