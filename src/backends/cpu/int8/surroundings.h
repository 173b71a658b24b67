#pragma once

// What a graph tells of a layer's data before any has been seen, and of what becomes of its result.

#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace serrate::backends::cpu {

/// The constants of a norm: channel k is `scale[k]` times a value of about unit size, plus `shift[k]`.
struct NormConstants {
  /// Each has one element for each channel, if it is there.
  std::optional<ops::Constant> scale;
  std::optional<ops::Constant> shift;
};

/// Nothing unless a layer norm or an RMS norm gives the value, as one node or spelled out.
std::optional<NormConstants> norm_before(const graph::Graph& graph, graph::ValueId id, int64_t channels);

/// For each value, whether trained weights or a norm have had a part in it. If not, its channels may be in any units.
std::vector<bool> find_learned_values(const graph::Graph& graph);

/// For each value, nothing, or a function that it reaches by arithmetic alone and that magnifies small errors. A
/// spectrum that is made by products, and whose logarithm is taken, is such a value.
std::vector<std::string_view> find_magnifiers(const graph::Graph& graph);

}  // namespace serrate::backends::cpu
