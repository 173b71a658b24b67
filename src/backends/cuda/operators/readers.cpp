#include "backends/cuda/operators/readers.h"

#include <algorithm>

namespace serrate::backends::cuda {

Readers::Readers(const Lowering& node) {
  // Missing a later reader costs only a conversion, and a bound keeps loading linear.
  constexpr size_t horizon = 64;
  const graph::Graph& graph = node.graph();
  graph::ValueIds names = {node.node().outputs[0]};
  const auto is_name = [&](graph::ValueId id) { return std::ranges::find(names, id) != names.end(); };
  const size_t first = node.result().producer + 1;
  for (size_t index = first; index < std::min(first + horizon, graph.nodes.size()); ++index) {
    const graph::Node& later = graph.nodes[index];
    if (std::ranges::none_of(later.inputs, is_name)) continue;
    later.op->is_folded_view() ? names.push_back(later.outputs[0]) : nodes.push_back(&later);
  }
  is_output = std::ranges::any_of(graph.outputs, is_name, &graph::Port::value);
}

bool Readers::have_product() const {
  return std::ranges::any_of(nodes, [](const graph::Node* reader) {
    const std::string_view name = reader->op->name();
    return name == "linear" || name == "block_linear" || name == "attention" || name == "rotate_pairs";
  });
}

}  // namespace serrate::backends::cuda
