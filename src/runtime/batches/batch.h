#pragma once

#include <optional>
#include <vector>

#include "runtime/plans/frame.h"
#include "runtime/signature.h"
#include "tensor/samples.h"

namespace serrate::runtime {

/// The inputs of one call to `map`. It checks them, and hands out each sample in the shapes that the model declares.
class Batch {
 public:
  Batch(const Signature& signature, const NamedTensors& batches, const MapOptions& options);

  int64_t count() const { return count_; }
  const Feeds& feeds() const { return feeds_; }
  /// Whether the model has a batch axis in any input.
  bool has_unit_axis() const;
  /// The batch axis of that output, if it has one.
  std::optional<int> output_axis(const std::string& name, const MapOptions& options) const;
  /// The inputs that are batches, in the model's order.
  const std::vector<Tensor>& tensors() const { return tensors_; }
  /// All inputs, the shared ones too.
  const std::vector<Tensor>& given() const { return given_; }
  /// All inputs of one sample, as views with the axes that the model declares.
  std::vector<Tensor> views(int64_t sample) const;

  /// The shape of each input for that sample. Throws where one is not as the model declares it.
  void shapes(int64_t sample, std::vector<Dims>& shapes) const;
  /// The shape of each input if the batch has no samples, with -1 for a ragged axis.
  std::vector<Dims> shapes_of_none() const;

  /// The inputs of one sample, as `run` would take them.
  std::vector<ops::Constant> alone(int64_t sample) const;
  /// Starts a frame with the shared inputs. `sample` is any that takes the frame's plan.
  void load_shared(Frame& frame, const Plan& plan, int64_t sample) const;
  /// Starts a frame with these samples.
  void load(Frame& frame, const Plan& plan, std::span<const int64_t> samples) const;

 private:
  const std::vector<ValueInfo>& inputs_;
  int64_t count_ = 0;
  Feeds feeds_;
  std::vector<Tensor> tensors_;
  std::vector<Tensor> given_;
  /// An input that is a batch has a reader, and a shared one has its value.
  std::vector<std::optional<tensor::SampleReader>> readers_;
  std::vector<ops::Constant> shared_;
};

}  // namespace serrate::runtime
