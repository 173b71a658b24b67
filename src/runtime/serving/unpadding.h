#pragma once

// Runs a padded batch without its padding. Each row is cut to the stretch from its first real token to its last, and is
// one sample of a `map`. Zeros of the mask within that stretch stay, and the model's own masking hides them.

#include <atomic>
#include <optional>

#include "runtime/program.h"
#include "runtime/serving/padded_axes.h"

namespace serrate::runtime {

class Unpadder {
 public:
  /// With `insists`, a call that cannot be unpadded is an error. Otherwise it runs as it is.
  Unpadder(const Program& program, PaddedAxes axes, bool insists)
      : program_(program), axes_(std::move(axes)), insists_(insists) {}

  /// Results in the shapes that `run` gives, with zeros wherever the mask has them.
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options) const;

 private:
  const Program& program_;
  PaddedAxes axes_;
  bool insists_;
  mutable std::atomic<bool> has_warned_ = false;
};

}  // namespace serrate::runtime
