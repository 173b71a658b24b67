#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "serrate/model.h"

namespace serrate::runtime {

/// A model's inputs and outputs, and where each has its batch axis. ONNX does not mark that axis, so the rules for
/// finding it are all here.
class Signature {
 public:
  Signature(std::vector<ValueInfo> inputs, std::vector<ValueInfo> optional_inputs, std::vector<ValueInfo> outputs)
      : inputs_(std::move(inputs)), optional_inputs_(std::move(optional_inputs)), outputs_(std::move(outputs)) {}
  /// That of the model as it was loaded.
  static const Signature& of(const Model& model);

  const std::vector<ValueInfo>& inputs() const { return inputs_; }
  /// Those that have an initializer, which a call may replace.
  const std::vector<ValueInfo>& optional_inputs() const { return optional_inputs_; }
  /// Unlike `Model::outputs`, each has a rank, which may be a guess that a run overturns.
  const std::vector<ValueInfo>& outputs() const { return outputs_; }

  /// Whether axis 0 of an input can be the batch axis: its length is open, or 1.
  static bool can_have_batch_axis(const ValueInfo& input);
  /// The outputs whose axis 0 is the batch axis: it has length 1 whenever the inputs' batch axes have. Only those
  /// from `of` and `Program::signature_of` have them.
  const std::set<std::string>& batched_outputs() const { return batched_outputs_; }
  void set_batched_outputs(std::set<std::string> names) { batched_outputs_ = std::move(names); }

  /// The axis on which `map` gives each sample of that input length 1, or nothing if the samples have the model's full
  /// rank. Throws if a batch of this rank fits neither way.
  std::optional<int> input_axis(size_t index, int batch_rank, const MapOptions& options) const;
  /// The axis that `map` takes off each sample's result. `inputs_have_axis` says whether any input has one.
  static std::optional<int> output_axis(const std::string& name, bool inputs_have_axis, const MapOptions& options);

 private:
  std::vector<ValueInfo> inputs_;
  std::vector<ValueInfo> optional_inputs_;
  std::vector<ValueInfo> outputs_;
  std::set<std::string> batched_outputs_;
};

}  // namespace serrate::runtime
