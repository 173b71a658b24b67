#pragma once

#include <cstdint>
#include <optional>

#include "io/files.h"
#include "serrate/model.h"

namespace serrate::job {

struct Sample {
  /// As `Model::run` takes them.
  NamedTensors inputs;
  /// The file came without the model's batch axis, so its result goes without.
  bool batch_axis_added = false;
  int64_t bytes = 0;
  /// It came as NIfTI, and so goes through the model alone.
  bool is_scan = false;
  /// The scan before any step, if there is to be a preview.
  std::optional<Tensor> original;
  /// It is a saved batch of samples.
  bool is_batch = false;

  bool goes_alone() const { return is_scan || is_batch; }
};

/// What is saved for one sample.
struct Result {
  io::Dictionary outputs;
  std::optional<Tensor> preview;
};

inline int64_t bytes_in(const NamedTensors& tensors) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.numel() * itemsize(tensor.dtype());
  return bytes;
}

}  // namespace serrate::job
