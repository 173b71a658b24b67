// The table of ONNX Runtime's own operators. Most are in the domain com.microsoft. Each family is defined at the end
// of its file.

#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {

Translations gelu_nodes();

Translations microsoft_nodes() {
  Translations table;
  const auto add = [&](const Translations& family) { table.insert(table.end(), family.begin(), family.end()); };
  add(gelu_nodes());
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

}  // namespace serrate::onnx
