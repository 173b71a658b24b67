#pragma once

// Takes apart the square masks that exporters build, into what is said of each key and how far each query sees.

#include <string>

#include "graph/builder.h"

namespace serrate::passes {

/// One change to the scores, as the `attention` operator takes it, with values that broadcast to scores of (...,
/// queries, keys).
struct MaskEdit {
  std::string kind;
  double amount = 0;
  graph::ValueId mask = graph::omitted;
  graph::ValueId ends = graph::omitted;
};

/// The edit that adds a mask of floats to scores with that many keys.
MaskEdit adding(graph::Builder& graph, graph::ValueId mask, const graph::Expr& keys);
/// The edit that sets scores to `fill` wherever a mask of bools equals `when`.
MaskEdit filling(graph::Builder& graph, graph::ValueId mask, bool when, double fill, const graph::Expr& keys);

}  // namespace serrate::passes
