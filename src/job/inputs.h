#pragma once

// What a sample's file holds, matched to a model's inputs by name and by rank.

#include <set>
#include <string>
#include <vector>

#include "job/sample.h"
#include "job/sample_files.h"

namespace serrate::job {

class InputReader {
 public:
  /// One tensor for each input. Warns once of each array that is none.
  NamedTensors read(const SampleFile& file, const std::vector<ValueInfo>& inputs);

 private:
  std::set<std::string> ignored_names_;
};

/// Gives one of the sample's inputs the rank that the model declares, or throws.
void fit_rank(Sample& sample, const ValueInfo& input);

/// Null if none has this name.
const ValueInfo* find_value(const std::vector<ValueInfo>& values, const std::string& name);
/// For messages: "a", "b".
std::string names_of(const std::vector<ValueInfo>& values);

}  // namespace serrate::job
