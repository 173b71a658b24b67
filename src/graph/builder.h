#pragma once

#include <optional>
#include <string>

#include "base/hash_index.h"
#include "graph/graph.h"

namespace serrate::graph {

/// What becomes of values that the lengths of the inputs decide.
enum class ShapeChains {
  /// They stay nodes, so that the graph can be typed again for other inputs.
  keep,
  /// They become `lengths` and `view` nodes, which hold expressions over these inputs' symbols.
  fold,
};

/// Makes a graph node by node. It types each node and folds what is known. A node or a constant that equals an earlier
/// one is not added again.
class Builder {
 public:
  explicit Builder(ShapeChains chains) : chains_(chains) {}

  /// Valid until the next value is made.
  const Value& operator[](ValueId id) const { return graph_[id]; }
  const Node* producer(ValueId id) const { return graph_.producer(id); }
  const ops::Findings& findings() const { return findings_; }

  ValueId input(const std::string& name, const Type& type, std::optional<Lengths> contents = std::nullopt);
  ValueId constant(const ops::Constant& constant);
  ValueId integers(const Dims& values) { return constant(ops::Constant::integers(values)); }

  /// From now on folds quantised weights to floats. By default they are left for a back end to use as they are.
  void widen_weights() { widens_weights_ = true; }

  /// The label of the nodes that follow.
  void set_label(std::string label) { label_ = std::move(label); }
  const std::string& label() const { return label_; }
  /// As `ops::make`, but equal operators are one object. A pass over a deep model then finds them all in the cache.
  ops::OperatorPointer make(std::string_view name, ops::Attributes attributes);
  /// Throws where the operator cannot take these inputs.
  ValueIds add(const ops::OperatorPointer& op, ValueIds inputs);
  /// The same for an operator with one result.
  ValueId add(std::string_view name, ValueIds inputs, ops::Attributes attributes = {});
  /// Adds the nodes of a graph whose shape chains are kept, and gives its outputs.
  ValueIds splice(const Graph& source, std::span<const ValueId> inputs);
  /// The same, where `replace` may build other values for a node's results. It is given the copies of the node's
  /// inputs.
  ValueIds splice(const Graph& source, std::span<const ValueId> inputs,
                  FunctionRef<std::optional<ValueIds>(const Node&, const ValueIds&)> replace);

  /// Notes that the graph relies on the value's shape, even if nothing comes to read its elements.
  void rely_on_shape(ValueId id) { graph_.checked.push_back(id); }

  /// Drops whatever the outputs don't need.
  Graph finish(std::vector<Port> outputs) &&;

 protected:
  /// Makes room for a graph of about that size.
  void reserve(const Graph& like);

 private:
  const Node& known_node(int number) const { return number >= 0 ? graph_.nodes[number] : folded_[~number]; }
  ops::Types infer(const ops::Operator& op, const ops::Inference& in);
  std::optional<ValueIds> fold(const ops::Operator& op, const ValueIds& inputs, const ops::Inference& in,
                               const ops::Types& types, const std::optional<std::vector<Lengths>>& contents);
  std::optional<ValueId> fold_view(const ops::Operator& op, ValueId source, const Type& type);
  ValueId from_contents(const Type& type, const Lengths& contents);

  ShapeChains chains_;
  bool widens_weights_ = false;
  Graph graph_;
  ops::Findings findings_;
  std::string label_;
  /// The nodes that were asked for and folded away, with the values that stand for their results.
  std::vector<Node> folded_;
  /// Numbers in `graph_.nodes`, and for `folded_` the complements of its numbers.
  HashIndex node_index_;
  HashIndex constant_index_;
  std::vector<ops::OperatorPointer> operators_;
  HashIndex operator_index_;
};

/// Copies a graph through a `Builder`, for the same input types or for others.
class Rewriter : public Builder {
 public:
  Rewriter(const Graph& source, const std::vector<Type>& inputs, ShapeChains chains);

  /// The copy of a value of the source graph, which comes before the current node.
  ValueId copy_of(ValueId original);
  /// For the further results of a node that `run` replaces.
  void replace(ValueId original, ValueId copy) { copies_[original] = copy; }

  /// `replace` may build another value for a node's first result. Errors come back as `ErrorKind::model` with the
  /// label.
  Graph run(FunctionRef<std::optional<ValueId>(const Node&)> replace);
  Graph run();

 private:
  const Graph& source_;
  ValueIds copies_;
};

/// Throws the current exception again as an `ErrorKind::model` that says where it arose. A stop request passes through.
[[noreturn]] void rethrow_at(std::string_view place);

}  // namespace serrate::graph
