#pragma once

// Types the imported graph again under assumptions about its inputs. The plan that runs the result has guards that
// check them first.

#include <optional>
#include <stdexcept>
#include <vector>

#include "graph/graph.h"

namespace serrate::passes {

/// These fit an int32, with room to add to them, so that shape chains of that type fold too.
constexpr symbolic::Range usual_lengths{1, (1 << 30) - 1};

struct Assumptions {
  /// No axis of an input is empty, or otherwise outside `usual_lengths`.
  bool not_empty = false;
  /// Lengths that the file declares under one name are equal.
  bool names_agree = false;
  /// Lengths that meet in a node are equal, rather than one being 1 and broadcast.
  bool meetings_agree = false;
};

/// Thrown if no inputs that meet the assumptions can run the graph. It is no `Error`, since other inputs may.
struct WrongAssumptions : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The graph with its shape chains folded. In the input types that result, a length is a number or a symbol with its
/// range, and lengths that must be equal are the same symbol.
///
/// `unit_axes` is empty, or has for each input an axis that is to have length 1, or nothing.
graph::Graph specialize(const graph::Graph& imported, const Assumptions& assumptions,
                        const std::vector<std::optional<int>>& unit_axes = {});

}  // namespace serrate::passes
