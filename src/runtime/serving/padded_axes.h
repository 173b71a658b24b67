#pragma once

// Which axes of a model's inputs and outputs lie along the two axes of its attention mask. The types of the graph and
// the names in the file tell that, and never the lengths of a call, which may be equal by chance.

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "onnx/reading/interface.h"

namespace serrate::runtime {

inline const std::string mask_name = "attention_mask";

/// A decoder's mask covers the tokens in its cache, and then the new ones. Without a cache all tokens are new.
enum class AxisRole { other, batch, all_tokens, past_tokens, new_tokens };
using AxisRoles = std::vector<AxisRole>;

struct PaddedAxes {
  std::map<std::string, AxisRoles> inputs;
  std::map<std::string, AxisRoles> outputs;
  /// The outputs that cannot be put together from the results of single rows, each with the reason.
  std::map<std::string, std::string> obstacles;
  /// Whether the results may depend on how much padding comes before the first real token.
  bool counts_positions = false;
};

/// Throws an `ErrorKind::model` if the model has no mask, or takes only one length.
PaddedAxes find_padded_axes(const graph::Graph& imported, const std::vector<onnx::Port>& declared_outputs);

}  // namespace serrate::runtime
