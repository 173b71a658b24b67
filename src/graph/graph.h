#pragma once

#include <string>
#include <vector>

#include "ops/operator.h"

namespace serrate::graph {

using ops::Expr;
using ops::Lengths;
using ops::Type;

/// A place in `Graph::values`.
using ValueId = int;
using ValueIds = std::vector<ValueId>;
/// Stands for an omitted input.
constexpr ValueId omitted = -1;

struct Value : ops::Operand {
  /// Only a constant has it. It owns `data`, or off the host it is the back end's handle.
  Bytes memory;
  /// The node that computes it, or -1 for an input or a constant.
  int producer = -1;
  /// How many node inputs and graph outputs read it.
  int uses = 0;

  bool is_constant() const { return memory != nullptr; }
  ops::Constant constant() const { return {dtype, *ops::to_numbers(shape), memory, device}; }
};

struct Node {
  ops::OperatorPointer op;
  ValueIds inputs;
  ValueIds outputs;
  /// Names the file's node that this one comes from, as in: node "Add_7" (Add).
  std::string label;
  /// Whether the types prove that its shape rule accepts every input.
  bool is_proven = true;
};

struct Port {
  std::string name;
  ValueId value;
};

/// A typed graph. Each node comes after those that it reads, and is needed for an output or a check. `Builder` makes
/// one.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Values that are computed although no output needs their elements. A guard is one. So is the result of a node that
  /// may fail, if the graph reads only its shape: the error must not be lost.
  ValueIds checked;

  const Value& operator[](ValueId id) const { return values[id]; }
  /// Null for an input or a constant.
  const Node* producer(ValueId id) const { return values[id].producer < 0 ? nullptr : &nodes[values[id].producer]; }
  /// The values as a shape rule takes them.
  std::vector<const ops::Operand*> operands(const ValueIds& ids) const;
  std::vector<Type> input_types() const;
};

/// The graph as text. `remark` may give a comment for each node, by its index.
std::string print(const Graph& graph, FunctionRef<std::string(size_t)> remark);
std::string print(const Graph& graph);

}  // namespace serrate::graph
