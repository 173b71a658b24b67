#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/execute.h"
#include "runtime/windows/cutting.h"
#include "runtime/windows/slices.h"
#include "runtime/windows/stitching.h"

namespace serrate::runtime {

/// What all the samples of one call with a window share.
struct TiledCall {
  const Program& program;
  const MapOptions& options;
  Timings* timings = nullptr;
  std::optional<Slicing> slicing = {};
  /// Places among the model's outputs.
  std::vector<size_t> outputs = {};

  /// The one that tiles are planned for.
  const Window& window() const { return slicing ? slicing->window() : *options.window; }
};

/// One sample on its way through the model.
class TiledSample {
 public:
  /// Plans the tiles. `cuttable` and `added_axes` are as for `find_directions`.
  TiledSample(const TiledCall& call, VariantPointer variant, std::vector<Tensor> inputs, const Draws& draws,
              const std::vector<bool>& cuttable, int added_axes);

  /// These count in `TiledCall::outputs`.
  const ValueInfo& output(size_t index) const { return variant_->signature().outputs()[call_.outputs[index]]; }
  const Tiling::Output& plan(size_t index) const { return tiling_.outputs[index]; }
  Locations locate(Locator& locator) const;

  /// How many times the model runs, unless memory is short.
  int64_t planned_runs() const;
  /// Calls `progress(done, total)` as the tiles run. Says whether a score that became a label was NaN.
  bool run(std::span<const Goal> goals, FunctionRef<void(int64_t, int64_t)> progress) const;

 private:
  friend class Sweep;

  Execution run_tile(const Cutter& cutter, const std::vector<size_t>& outputs, const Dims& starts, const Dims& lengths,
                     uint64_t flips, backends::Workspace* workspace = nullptr) const;

  const TiledCall& call_;
  VariantPointer variant_;
  std::vector<Tensor> inputs_;
  Draws draws_;
  std::vector<Direction> directions_;
  Tiling tiling_;
  /// What the tiling was planned for: the inputs and their directions, or those of the first slice.
  std::vector<Tensor> planned_inputs_;
  std::vector<ops::Constant> outlines_;
  std::vector<Direction> planned_directions_;
};

}  // namespace serrate::runtime
