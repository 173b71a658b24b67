#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "image/retracing.h"
#include "io/files.h"
#include "serrate/model.h"

namespace serrate::job {

/// Where one of a sample's volumes lies in its file, and where it lies when the model sees it.
struct VolumeGrids {
  image::VoxelGrid own;
  image::VoxelGrid seen;
  /// What the steps noted for `image::restore`, as in `Sample::record`.
  std::optional<Tensor> notes;
  /// The steps that lead from one grid to the other.
  std::vector<image::Move> moves = {};
};

struct Sample {
  /// From `Job::prepare` on they have the model's ranks and types, as `Model::run` takes them, and no metadata.
  NamedTensors inputs;
  /// The file came without the model's batch axis, so its result goes without.
  bool batch_axis_added = false;
  int64_t bytes = 0;
  /// As `RunOptions::draw`. It follows from the sample's name, and so not from the other samples or who computes them.
  uint64_t draw = 0;
  /// Its format is one for scans, so its results must say where they lie.
  bool is_scan = false;
  /// It is a batch of samples.
  bool is_batch = false;
  /// It is one sample of such a batch.
  bool is_from_batch = false;
  /// It runs tile by tile.
  bool is_tiled = false;
  /// The scan before any step, if there is to be a preview.
  std::optional<Tensor> original;

  // What `Job::prepare` notes for the results.

  /// A tensor without axes whose metadata the results get, if there is any.
  std::optional<Tensor> record;
  std::vector<VolumeGrids> grids;
  /// The file has no geometry, and the grids are made up.
  bool is_plain_array = false;
  /// A scan of one slice went to a model of 2-D images.
  bool is_plane = false;
  std::set<std::string> label_inputs;

  /// Scans, batches and what needs tiles are large, so they are not held back to fill a group.
  bool goes_alone() const { return is_scan || is_batch || is_tiled; }
};

/// What is saved for one sample.
struct Result {
  io::Dictionary outputs;
  std::optional<Tensor> preview;
};

inline bool is_same_grid(const image::VoxelGrid& a, const image::VoxelGrid& b) {
  return a.size == b.size && !tensor::are_different_grids(a.affine, b.affine, 3);
}

inline int64_t bytes_in(const NamedTensors& tensors) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.numel() * itemsize(tensor.dtype());
  return bytes;
}

}  // namespace serrate::job
