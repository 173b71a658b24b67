// Operators that ONNX Runtime had before the standard did, and the copies that it notes in a file saved for a GPU.

#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {
namespace {

ValueIds as_standard_namesake(NodeContext& node) {
  return standard(node, node.proto.type, node.inputs, node.attributes);
}

ValueIds unchanged(NodeContext& node) {
  expect_inputs(node, 1);
  return {node[0]};
}

}  // namespace

Translations namesake_nodes() {
  return {
      {"MemcpyFromHost", "", "", unchanged},
      {"MemcpyToHost", "", "", unchanged},
      {"com.microsoft::GatherND", "", "", as_standard_namesake, {1}},
      {"com.microsoft::GridSample", "", "align_corners mode padding_mode", as_standard_namesake},
      {"com.microsoft::Inverse", "inverse"},
      {"com.microsoft::Trilu", "", "upper", as_standard_namesake, {1}},
  };
}

}  // namespace serrate::onnx
