#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "graph/node_error.h"
#include "runtime/program.h"

namespace serrate::runtime {

struct Execution {
  /// The one whose guesses held.
  VariantPointer variant;
  std::vector<ops::Constant> results;
};

/// Runs the model once on whole inputs: those of `run`, a tile, or one sample. It starts with `variant`, and goes on to
/// another whenever a guard shows a guess to be wrong. If it has none, inputs may lie on a device, in the memory of the
/// queue of `workspace`. The results then lie there too, in the types that the device has them in.
Execution execute(const Program& program, VariantPointer variant, std::span<const ops::Constant> inputs,
                  const Draws& draws, const std::vector<size_t>& outputs, const std::stop_token& stop,
                  Timings* timings = nullptr, backends::Workspace* workspace = nullptr);

/// Throws a node's error in the terms of the graph as it was written. A plan may keep values in another layout, and
/// their shapes would mean nothing to the model's author. `inputs` are as `passes::size_graph` takes them.
[[noreturn]] void throw_as_written(const graph::NodeError& error, const graph::Graph& imported,
                                   std::span<const ops::Constant> inputs);

}  // namespace serrate::runtime
