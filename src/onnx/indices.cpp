#include "onnx/indices.h"

#include "base/fail.h"
#include "base/types.h"

namespace serrate::onnx {

ValueId as_indices(NodeContext& node, ValueId indices) {
  if (!is_float(node.graph[indices].dtype)) return indices;
  node.repair(fmt::format("indices of type {} are taken as whole numbers", node.graph[indices].text()));
  return node.graph.add("whole_numbers", {indices});
}

ValueIds with_indices(NodeContext& node) {
  const ValueId indices = as_indices(node, node[1]);
  node.inputs[1] = indices;
  return direct(node);
}

ValueId guarded(NodeContext& node, ValueId x, ValueId numbers, symbolic::Range range, std::string expected) {
  ops::Attributes attributes = {{"least", range.low}, {"expected", std::move(expected)}};
  if (range.high != symbolic::Range().high) attributes.set("most", range.high);
  return node.graph.add("guard", {x, numbers}, std::move(attributes));
}

}  // namespace serrate::onnx
