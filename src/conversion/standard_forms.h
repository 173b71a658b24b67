#pragma once

// The way back: the operators that ATen's nodes and ONNX Runtime's own become, as standard ONNX. So a conversion means
// what an import does.

#include <map>
#include <optional>

#include "conversion/fragment.h"
#include "onnx/translation.h"

namespace serrate::onnx {

/// One of our nodes on its way into a file.
struct Export {
  Fragment& out;
  const graph::Builder& graph;
  const graph::Node& node;
  /// Empty for an omitted input.
  Names inputs;

  const Name& operator[](size_t index) const { return inputs[index]; }
  bool has(size_t index) const { return index < inputs.size() && !inputs[index].empty(); }
  const graph::Value& type(size_t index) const { return graph[node.inputs[index]]; }
  const graph::Value& result() const { return graph[node.outputs[0]]; }
  const ops::Attributes& attributes() const { return node.op->attributes(); }
  /// The attribute "axis" of input 0, made positive.
  int64_t axis() const { return normalize_axis(attributes().integer("axis", 0), type(0).rank()); }
  Name as_int64(size_t index) const { return out.cast(inputs[index], type(index).dtype, DType::int64); }
};

/// It gives no names for a node that it cannot write.
using StandardForm = Names (*)(const Export&);
using StandardForms = std::map<std::string_view, StandardForm>;

/// Those of the operators that index and search.
StandardForms indexing_forms();
/// Those of products, norms, activations and the parts of attention.
StandardForms layer_forms();

/// Writes nodes that compute a value from those that are `named`, and names those on the way too. Gives nothing if one
/// of the operators has no standard form.
std::optional<Name> export_value(Fragment& out, const graph::Builder& graph, ValueId id,
                                 std::map<ValueId, Name>& named);

}  // namespace serrate::onnx
