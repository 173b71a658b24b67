#pragma once

// Runs a padded batch without its padding. Each row is cut to the stretch from its first real token to its last, and is
// one sample of a `map`. Zeros of the mask within that stretch stay, and the model's own masking hides them.

#include <atomic>
#include <map>
#include <mutex>
#include <variant>

#include "runtime/program.h"
#include "runtime/serving/padded_axes.h"

namespace serrate::runtime {

class Unpadder {
 public:
  /// With `insists`, a call that cannot be unpadded is an error. Otherwise it runs as it is. Throws an
  /// `ErrorKind::model` if it is clear already that no call can be.
  Unpadder(const Program& program, std::vector<onnx::Port> declared_outputs, bool insists);

  /// Results in the shapes that `run` gives, with zeros wherever the mask has them.
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options) const;

 private:
  /// The axes, or why a variant has none.
  using Finding = std::variant<PaddedAxes, std::string>;

  const Finding& finding_for(const Variant& variant) const;
  NamedTensors run_padded(const NamedTensors& inputs, const RunOptions& options, const std::string& obstacle) const;

  const Program& program_;
  std::vector<onnx::Port> declared_outputs_;
  bool insists_;
  mutable std::mutex mutex_;
  /// By the optional inputs that a call gives, and the ranks of the inputs that declare none.
  mutable std::map<std::pair<decltype(VariantKey::given), decltype(VariantKey::ranks)>, Finding> findings_;
  mutable std::atomic<bool> has_warned_ = false;
};

}  // namespace serrate::runtime
