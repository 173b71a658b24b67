// The table of ONNX Runtime's own operators. Most are in the domain com.microsoft. Each family is defined at the end
// of its file.

#include "onnx/microsoft/microsoft.h"

#include "base/fail.h"
#include "base/types.h"

namespace serrate::onnx {

Translations block_nodes();
Translations qlinear_nodes();
Translations gelu_nodes();
Translations fused_norm_nodes();
Translations fused_product_nodes();
Translations group_query_nodes();
Translations multi_head_nodes();
Translations namesake_nodes();

Translations microsoft_nodes() {
  Translations table;
  const auto add = [&](const Translations& family) { table.insert(table.end(), family.begin(), family.end()); };
  add(block_nodes());
  add(qlinear_nodes());
  add(gelu_nodes());
  add(fused_norm_nodes());
  add(fused_product_nodes());
  add(group_query_nodes());
  add(multi_head_nodes());
  add(namesake_nodes());
  return table;
}

ValueIds standard(NodeContext& node, std::string_view type, ValueIds inputs, ops::Attributes attributes,
                  size_t output_count) {
  constexpr int64_t opset = 23;
  FileNode proto;
  proto.type = type;
  const Translation& translation = *find_translation(proto);
  NodeContext part{node.graph, opset,        translation.target, std::move(inputs), output_count, std::move(attributes),
                   node.proto, node.context, node.scope,         node.assumptions};
  ValueIds results = translation.build(part);
  node.assumptions = part.assumptions;
  return results;
}

ValueId plus_input(NodeContext& node, ValueId x, size_t index) {
  return node.has(index) ? node.graph.add("add", {x, node[index]}) : x;
}

bool is_own_conversion(const FileNode& node) {
  return node.domain == "com.microsoft" && (node.type == "QuantizeLinear" || node.type == "DequantizeLinear");
}

bool gives_output(const NodeContext& node, size_t index) {
  return index < node.proto.outputs.size() && !node.proto.outputs[index].empty();
}

std::string lacking_input(const FileNode& node, size_t index, std::string_view name) {
  const bool is_given = index < node.inputs.size() && !node.inputs[index].empty();
  return is_given ? fmt::format("input \"{}\" of {}", name, node.type) : "";
}

void require(NodeContext& node, ValueId condition, const std::string& message) {
  node.graph.rely_on_shape(node.graph.add("require", {condition}, {{"message", message}}));
}

ValueId in_float32(NodeContext& node, ValueId x) { return cast_to(node, x, DType::float32); }

ValueId float32_input(NodeContext& node, size_t index) {
  const graph::Type type = node.type(index);
  if (type.dtype != DType::float32 && !is_half(type.dtype)) {
    fail(ErrorKind::type, "expected float32 or half floats as input {}, got {}", index, type.text());
  }
  return in_float32(node, node[index]);
}

ValueId permuted(NodeContext& node, ValueId x, const Dims& order) {
  return node.graph.add("transpose", {x}, {{"perm", order}});
}

}  // namespace serrate::onnx
