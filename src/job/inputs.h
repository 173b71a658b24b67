#pragma once

// What a sample's file holds, matched to a model's inputs by name and by rank.

#include <set>
#include <string>
#include <vector>

#include "job/sample.h"
#include "job/sample_files.h"
#include "runtime/signature.h"

namespace serrate::job {

class InputReader {
 public:
  /// One tensor for each input, and for each optional input that the file has. Warns once of each other array.
  NamedTensors read(const SampleFile& file, const runtime::Signature& signature, bool allows_nan);

 private:
  std::set<std::string> ignored_names_;
};

/// Gives one of the sample's inputs the rank that the model declares, or throws. Says whether it added the batch axis.
bool fit_rank(Sample& sample, const ValueInfo& input);

/// Null if none has this name.
const ValueInfo* find_value(const std::vector<ValueInfo>& values, const std::string& name);
/// For messages: "a", "b".
std::string names_of(const std::vector<ValueInfo>& values);

}  // namespace serrate::job
