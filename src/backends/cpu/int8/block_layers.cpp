// Weights that the file has quantised by blocks stay as they are. Only the data is rounded, block by block.

#include <bit>

#include "backends/cpu/int8/int8.h"
#include "ops/block_weights.h"

namespace serrate::backends::cpu {

bool suits_int8_blocks(const graph::Graph& graph, const graph::Node& node) {
  if (node.op->name() != "block_linear" || node.op->attributes().flag("lines_as_rows")) return false;
  const auto has = [&](size_t input) {
    return 1 + input < node.inputs.size() && node.inputs[1 + input] != graph::omitted;
  };
  const ops::BlockFormat format = ops::BlockFormat::of(node.op->attributes());
  const bool has_float_zeros = has(ops::block_zeros) && graph[node.inputs[1 + ops::block_zeros]].dtype != DType::uint8;
  return !has(ops::block_groups) && !has(ops::block_levels) && !has_float_zeros &&
         (format.blocks() == 1 || (format.block >= 16 && std::has_single_bit(static_cast<uint64_t>(format.block))));
}

void allow_int8_blocks(graph::Graph& graph) {
  for (graph::Node& node : graph.nodes) {
    if (!suits_int8_blocks(graph, node)) continue;
    ops::Attributes attributes = node.op->attributes();
    attributes.set("int8", 1);
    node.op = ops::make("block_linear", std::move(attributes));
  }
}

}  // namespace serrate::backends::cpu
