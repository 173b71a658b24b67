#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "onnx/context.h"
#include "onnx/control/guesses.h"
#include "onnx/reading/file.h"

namespace serrate::onnx {

struct Imported {
  /// Assumes nothing of its inputs: each length that the file leaves open is a symbol with a slot of its own, and with
  /// the declared name, which several may share.
  graph::Graph graph;
  std::vector<std::string> repairs;
  /// What the graph takes for granted, and throws a `ops::Divergence` for if a run shows otherwise.
  Decisions assumed;
};

/// Throws an `ErrorKind::model`, which lists all that is unsupported if anything is.
Imported import_file(const File& file, const Decisions& known = {}, const Observer& observer = nullptr);

/// The repairs for outputs whose declared type or shape the typed graph contradicts.
std::vector<std::string> contradictions(const std::vector<Declaration>& declared, const graph::Graph& graph);

}  // namespace serrate::onnx
