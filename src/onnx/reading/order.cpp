#include "onnx/reading/order.h"

#include <functional>
#include <queue>
#include <set>

#include "base/fail.h"
#include "onnx/reading/name_table.h"

namespace serrate::onnx {

std::vector<std::string_view> names_read(const FileNode& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const auto& [attribute, inner] : node.graphs) {
    std::set<std::string_view> own;
    for (const Declaration& input : inner.inputs) own.insert(input.name);
    for (const auto& [name, value] : inner.weights) own.insert(name);
    for (const FileNode& part : inner.nodes) own.insert(part.outputs.begin(), part.outputs.end());
    const auto read = [&](std::string_view name) {
      if (own.insert(name).second) names.push_back(name);
    };
    for (const FileNode& part : inner.nodes) {
      for (const std::string_view name : names_read(part)) read(name);
    }
    for (const Declaration& output : inner.outputs) read(output.name);
  }
  return names;
}

std::vector<const FileNode*> in_order(const std::vector<FileNode>& nodes) {
  NameTable<size_t> producers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].outputs) {
      if (!name.empty()) producers.insert(name, index);
    }
  }
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<int> waiting(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string_view name : names_read(nodes[index])) {
      if (const size_t* producer = producers.find(name)) {
        readers[*producer].push_back(index);
        ++waiting[index];
      }
    }
    if (waiting[index] == 0) ready.push(index);
  }
  std::vector<const FileNode*> order;
  while (!ready.empty()) {
    const size_t index = ready.top();
    ready.pop();
    order.push_back(&nodes[index]);
    for (const size_t reader : readers[index]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (waiting[index] > 0) fail(ErrorKind::model, "{} depends on a cycle in the graph", nodes[index].label());
  }
  return order;
}

}  // namespace serrate::onnx
