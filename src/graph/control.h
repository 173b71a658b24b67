#pragma once

// Operators that hold graphs of their own.

#include <optional>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace serrate::graph {

struct Body {
  /// It reads nothing but its inputs, and has symbols of its own.
  Graph graph;
  /// Why it could not be typed, if it could not. That is an error only when it is run.
  std::string error;
};

/// What a loop does with the outputs of its body. The first says whether to go on, and the node's results are the rest.
struct LoopForm {
  /// So many come next. They are the inputs of the next iteration.
  size_t carried = 0;
  /// So many come last, and are joined along their first axis, which alone may be open. Those between are stacked.
  size_t joined = 0;
};

/// The runtime runs the bodies: see runtime/plans/bodies.h.
class Control : public ops::Operator {
 public:
  const std::vector<Body>& bodies() const { return bodies_; }
  /// A copy of the operator with other bodies, which must compute what the old ones do.
  virtual ops::OperatorPointer with(std::vector<Body> bodies) const = 0;
  /// Builds the node's results without the node, where what is known of its inputs allows that.
  virtual std::optional<ValueIds> unfold(Builder& /*graph*/, const ValueIds& /*inputs*/) const { return std::nullopt; }
  /// The one body that runs, if input 0 is known and chooses it.
  virtual std::optional<size_t> chosen_body(const ops::Operand& /*first*/) const { return std::nullopt; }

  /// Where the inputs of a body start among those of the node.
  virtual size_t first_input(size_t body) const = 0;
  /// Nothing for a branch.
  virtual std::optional<LoopForm> loop_form() const { return std::nullopt; }

  bool takes_offsets() const final { return true; }
  void evaluate(const ops::Call& call) const final;

 protected:
  Control(std::string_view name, std::vector<Body> bodies);

 private:
  const std::vector<Body>& bodies_;
};

/// The inputs are a bool, those of `then`, and those of `otherwise`. Their results have the same types and ranks.
ops::OperatorPointer branch(Body then, Body otherwise);

/// The node's inputs are: the most iterations, whether to take the first, the carried values, and values that never
/// change. The body has the same inputs, except that the first is the number of the iteration.
ops::OperatorPointer loop(Graph body, LoopForm form);

/// Null unless the node holds graphs.
inline const Control* as_control(const Node& node) { return dynamic_cast<const Control*>(node.op.get()); }

/// As `print` in graph.h. `body_text` may give the text of a node's body, by their indices, in place of the usual one.
std::string print(const Graph& graph, FunctionRef<std::string(size_t)> remark,
                  FunctionRef<std::optional<std::string>(size_t, size_t)> body_text);

}  // namespace serrate::graph
