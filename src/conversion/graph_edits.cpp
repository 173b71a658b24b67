#include "conversion/graph_edits.h"

#include <algorithm>
#include <set>

#include "onnx/reading/order.h"

namespace serrate::onnx {

void rename(FileGraph& graph, const std::map<Name, Name>& changes) {
  const auto change = [&](Name& name) {
    if (const auto found = changes.find(name); found != changes.end()) name = found->second;
  };
  for (Declaration& input : graph.inputs) change(input.name);
  for (Declaration& output : graph.outputs) change(output.name);
  for (auto& [name, value] : graph.weights) change(name);
  for (FileNode& node : graph.nodes) {
    std::for_each(node.inputs.begin(), node.inputs.end(), change);
    std::for_each(node.outputs.begin(), node.outputs.end(), change);
    for (auto& [attribute, inner] : node.graphs) rename(inner, changes);
  }
}

void name_afresh(const FileGraph& graph, FreshNames& names, std::map<Name, Name>& changes) {
  const auto add = [&](const Name& name) {
    if (!name.empty()) changes.emplace(name, names.make(name));
  };
  for (const Declaration& input : graph.inputs) add(input.name);
  for (const auto& [name, value] : graph.weights) add(name);
  for (const FileNode& node : graph.nodes) {
    std::for_each(node.outputs.begin(), node.outputs.end(), add);
    for (const auto& [attribute, inner] : node.graphs) name_afresh(inner, names, changes);
  }
}

void drop_unused(FileGraph& graph) {
  std::set<Name> needed;
  for (const Declaration& output : graph.outputs) needed.insert(output.name);
  const auto is_needed = [&](const Name& name) { return !name.empty() && needed.contains(name); };
  std::vector<FileNode> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    for (auto& [attribute, inner] : node->graphs) drop_unused(inner);
    for (const std::string_view name : names_read(*node)) needed.emplace(name);
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(graph.weights, [&](const auto& weight) { return !is_needed(weight.first); });
}

}  // namespace serrate::onnx
