// This works on the file's nodes, since in our graph a reshape that changes nothing has already gone.

#include <sstream>

#include "base/types.h"
#include "onnx/aten/aten.h"
#include "onnx/reading/name_table.h"

namespace serrate::onnx {
namespace {

bool is_list(const FileNode* node) {
  return node != nullptr && (node->type == "SequenceConstruct" || node->type == "ListConstruct");
}

class Restorer {
 public:
  Restorer(FileGraph& graph, const Restorer* outer) : graph_(graph), outer_(outer) {
    for (const auto& [name, value] : graph.weights) sources_.insert(name, {.weight = &value});
    for (const Declaration& input : graph.inputs) sources_.insert(input.name, {});
    for (const FileNode& node : graph.nodes) {
      if (!node.outputs.empty() && !node.outputs[0].empty()) sources_.insert(node.outputs[0], {.node = &node});
    }
  }

  void run() const {
    for (FileNode& node : graph_.nodes) {
      for (auto& [name, inner] : node.graphs) Restorer(inner, this).run();
      if (is_aten(node) && aten_name(node) == "index_put" && node.inputs.size() >= 3) restore(node);
    }
  }

 private:
  struct Source {
    const FileNode* node = nullptr;
    const Constant* weight = nullptr;
  };

  Source source_of(const std::string& name) const {
    const Source* found = sources_.find(name);
    return found != nullptr ? *found : outer_ != nullptr ? outer_->source_of(name) : Source();
  }

  bool is_minus_one(const std::string& name) const {
    auto [node, value] = source_of(name);
    if (is_list(node) && node->inputs.size() == 1) {
      const Source item = source_of(node->inputs[0]);
      node = item.node;
      value = item.weight;
    }
    if (node != nullptr && node->type == "Constant") {
      if (const auto* list = node->attributes.find<Dims>("value_ints")) return *list == Dims{-1};
      value = node->attributes.find<Constant>("value");
    }
    return value != nullptr && value->data && is_integer(value->dtype) && element_count(value->shape) == 1 &&
           ops::read_integers(value->block())[0] == -1;
  }

  bool flattens(const FileNode* node) const {
    if (node == nullptr || node->inputs.size() != 2) return false;
    const std::string function = is_aten(*node) ? aten_name(*node) : "";
    return (node->type == "Reshape" || function == "view" || function == "reshape") && is_minus_one(node->inputs[1]);
  }

  /// Leaves the node in the form that spells its indices out.
  void restore(FileNode& node) const {
    std::vector<std::string> inputs = node.inputs;
    const bool has_flag = !node.attributes.has("accumulate");
    if (has_flag && inputs.size() == 3) inputs.emplace_back();
    if (const FileNode* list = source_of(inputs[1]).node; is_list(list)) {
      inputs.insert(inputs.erase(inputs.begin() + 1), list->inputs.begin(), list->inputs.end());
    }
    bool found = false;
    for (size_t index = 1; index + (has_flag ? 2 : 1) < inputs.size(); ++index) {
      if (inputs[index].empty()) continue;
      const FileNode* reshape = source_of(inputs[index]).node;
      if (!flattens(reshape)) return;
      inputs[index] = reshape->inputs[0];
      found = true;
    }
    if (found) node.inputs = std::move(inputs);
  }

  FileGraph& graph_;
  const Restorer* outer_;
  NameTable<Source> sources_;
};

}  // namespace

void restore_flattened_indices(FileGraph& graph, std::string_view producer, const std::string& version) {
  std::pair<int, int> release;
  char point = 0;
  std::istringstream(version) >> release.first >> point >> release.second;
  if (producer != "pytorch" || release < std::pair(1, 13)) Restorer(graph, nullptr).run();
}

}  // namespace serrate::onnx
