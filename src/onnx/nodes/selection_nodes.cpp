// Operators that pick elements by their values.

#include "base/fail.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

ValueIds top_k(NodeContext& node) {
  if (node.attributes.has("k")) node.attributes.set("k", Dims{node.attributes.get<int64_t>("k")});
  node.attribute_to_input("k", 1);
  node.attributes.erase("sorted");
  return direct(node);
}

/// Without an axis, the operator works on all elements in a row.
void flatten_without_axis(NodeContext& node) {
  if (node.attributes.has("axis")) return;
  const ValueId row = flattened(node, node[0]);
  node.inputs[0] = row;
  node.attributes.set("axis", 0);
}

ValueIds unique(NodeContext& node) {
  flatten_without_axis(node);
  return direct(node);
}

ValueIds compress(NodeContext& node) {
  expect_inputs(node, 2);
  if (node.type(1).dtype != DType::boolean || node.type(1).rank() != 1) {
    fail(ErrorKind::type, "expected a vector of bools as the condition, got {}", node.type(1).text());
  }
  flatten_without_axis(node);
  const ValueId positions = flattened(node, node.graph.add("nonzero", {node[1]}));
  return {node.graph.add("gather", {node[0], positions}, node.attributes)};
}

}  // namespace

Translations selection_nodes() {
  return {
      {"Compress", "", "axis", compress},
      {"NonMaxSuppression", "non_max_suppression", "center_point_box", direct, {2}},
      {"NonZero", "nonzero"},
      {"TopK", "topk", "axis k largest sorted", top_k, {1}},
      {"Unique", "unique", "axis sorted", unique},
  };
}

}  // namespace serrate::onnx
