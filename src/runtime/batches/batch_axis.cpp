#include "runtime/batches/batch_axis.h"

#include "runtime/program.h"

namespace serrate::runtime {

std::set<std::string> batched_outputs(const Model& model) {
  const graph::Graph& graph = Program::of(model).usual_map_plan().graph();
  std::set<std::string> names;
  for (const graph::Port& output : graph.outputs) {
    const graph::Lengths& shape = graph[output.value].shape;
    if (!shape.empty() && shape[0] == 1) names.insert(output.name);
  }
  return names;
}

}  // namespace serrate::runtime
