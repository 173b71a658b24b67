#pragma once

#include <span>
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
  /// The guesses. A run that contradicts one throws an `ops::GuardFailure`.
  Decisions assumed;
  /// For each output, whether its shape rests on a guess.
  std::vector<bool> is_guessed;
};

/// Throws an `ErrorKind::model`, which lists all that is unsupported if anything is.
Imported import_file(const File& file, const Decisions& known = {}, const Observer& observer = nullptr,
                     const Decisions& likely = {});

/// What a run on these inputs would decide, as far as their shapes and a little constant folding tell.
Decisions predict_decisions(const File& file, const Decisions& known, std::span<const ops::Constant> inputs);

/// Whether each output that the file declares a rank for has that in the graph.
bool has_declared_ranks(const File& file, const graph::Graph& graph);

/// The repairs for outputs whose declared type or shape the typed graph contradicts.
std::vector<std::string> contradictions(const std::vector<Declaration>& declared, const graph::Graph& graph);

}  // namespace serrate::onnx
