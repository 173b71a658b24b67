#pragma once

// Decides how each node of a graph for one sample runs over many samples.
//
// Take three sentences of 5, 2 and 9 tokens, so that `x` is (1, n, 64) with n = 5, 2 and 9:
//
//     w = mul(gain, 2)          once         it reads no sample, so one result serves all three
//     h = mul(x, w)             packed       one call on a block of (16, 64): each token is a row
//     q = view(h, 1, n, 4, 16)  view         the same memory under another shape
//     m = reduce_mean(q, 1)     per sample   three calls, since it mixes the rows of a sample
//     y = relu(m)               packed       one call on the three results together

#include <string>
#include <vector>

#include "graph/graph.h"

namespace serrate::passes {

struct Placement {
  enum class Mode {
    /// Its results are the same for all samples.
    once,
    /// It gives each sample's elements another shape, and moves none.
    view,
    /// It runs once, over the rows of all samples.
    packed,
    /// It runs once for all samples, whatever their shapes, and is told where each lies.
    by_offsets,
    per_sample,
  };

  Mode mode = Mode::once;
  /// For `packed`: how it treats rows.
  ops::Rows rows;
  /// For `packed`: an input that has the same rows as the results, and so tells how many each sample has.
  size_t carrier = 0;
  /// For `per_sample`: why it is not packed.
  std::string reason;
};

struct Packing {
  /// For each node.
  std::vector<Placement> placements;
  /// For each value, whether it can differ between samples.
  std::vector<bool> varies;
};

/// `varying_inputs` says for each input whether it is a sample's own. Unless `packs`, no node runs packed.
Packing place(const graph::Graph& graph, const std::vector<bool>& varying_inputs, bool packs);

}  // namespace serrate::passes
