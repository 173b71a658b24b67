#pragma once

// What the rules know of `quantize` and `dequantize` nodes.

#include <optional>
#include <vector>

#include "kernels/quantized/quantization.h"
#include "passes/pattern.h"

namespace serrate::backends::cpu {

/// A conversion to or from bytes, whose zero points are constant, and whose scales are constant and positive.
struct Conversion {
  graph::ValueId data;
  graph::ValueId scale;
  graph::ValueId zero;
  /// One for the whole tensor, or one for each index of `axis`.
  std::vector<kernels::Quantization> each;
  std::optional<size_t> axis;
};

/// The conversion that gives a value, if it comes from a node of that name.
std::optional<Conversion> find_conversion(const graph::Builder& graph, graph::ValueId id, std::string_view name);
/// The same if it has one scale and one zero point, both without axes.
std::optional<Conversion> find_whole_conversion(const graph::Builder& graph, graph::ValueId id, std::string_view name);

/// For a rule's `needs`.
bool quantizes(const graph::Graph& graph, const graph::Node& node);
bool dequantizes(const graph::Graph& graph, const graph::Node& node);

/// The inputs of the node that a rule replaces, in the target graph.
graph::ValueIds copied_operands(const passes::Match& match);
/// That node's result in the target graph, as it is.
graph::ValueId copied_result(const passes::Match& match);

}  // namespace serrate::backends::cpu
