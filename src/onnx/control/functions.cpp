#include "onnx/control/functions.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/fail.h"

namespace serrate::onnx {
namespace {

constexpr int deepest_call = 64;
/// A few functions that each call the next twice could otherwise fill the memory.
constexpr int64_t most_copied_nodes = 1 << 20;

auto key_of(const FileNode& node) { return std::tuple(node.domain, node.type, node.overload); }

template <class... Kinds>
bool copy_value(const FileNode& source, const std::string& from, FileNode& target, const std::string& to) {
  const auto copy = [&](const auto* value) { return value != nullptr && (target.attributes.set(to, *value), true); };
  return (copy(source.attributes.find<Kinds>(from)) || ...);
}

bool copy_attribute(const FileNode& source, const std::string& from, FileNode& target, const std::string& to) {
  const FileGraph* graph = source.graph(from);
  if (graph != nullptr) target.graphs.push_back({to, *graph});
  const bool found =
      graph != nullptr ||
      copy_value<int64_t, double, std::string, Dims, std::vector<double>, std::vector<std::string>, ops::Constant>(
          source, from, target, to);
  if (found) target.attribute_names.push_back(to);
  return found;
}

/// Fills in the attributes that the graph takes from the call. One that has no value there or by default stays out.
void bind(FileGraph& graph, const FileNode& call, const FileNode& defaults) {
  for (FileNode& node : graph.nodes) {
    if (!call.name.empty()) node.name = call.name + "/" + (node.name.empty() ? node.type : node.name);
    for (auto& [name, inner] : node.graphs) bind(inner, call, defaults);
    for (const auto& [name, source] : std::exchange(node.references, {})) {
      if (!copy_attribute(call, source, node, name)) copy_attribute(defaults, source, node, name);
    }
  }
}

class Attacher {
 public:
  explicit Attacher(const std::vector<FileFunction>& functions) {
    for (const FileFunction& function : functions) functions_.emplace(key_of(function.head), &function);
  }

  void visit(FileGraph& graph, int depth, int calls) {
    if (depth > deepest_graph) fail(ErrorKind::model, "graphs are nested more than {} deep", deepest_graph);
    if (calls > 0 && (copied_ += std::ssize(graph.nodes)) > most_copied_nodes) {
      fail(ErrorKind::model, "its functions expand to more than {} nodes", most_copied_nodes);
    }
    for (FileNode& node : graph.nodes) {
      if (!node.references.empty()) {
        fail(ErrorKind::model, "{} takes an attribute from a function, and is in none", node.label());
      }
      if (const auto found = functions_.find(key_of(node)); found != functions_.end()) {
        attach(node, *found->second, depth, calls);
        continue;
      }
      for (auto& [name, inner] : node.graphs) visit(inner, depth + 1, calls);
    }
  }

 private:
  void attach(FileNode& node, const FileFunction& function, int depth, int calls) {
    if (calls == deepest_call) {
      fail(ErrorKind::model, "function \"{}\" calls itself, or lies more than {} calls deep", node.type, deepest_call);
    }
    const std::vector<std::string>& known = function.head.attribute_names;
    for (const std::string& name : node.attribute_names) {
      if (std::find(known.begin(), known.end(), name) != known.end()) continue;
      fail(ErrorKind::model, "{}: its function has no attribute \"{}\"", node.label(), name);
    }
    auto copy = std::make_shared<FileFunction>(function);
    bind(*copy, node, function.head);
    visit(*copy, depth, calls + 1);
    node.function = std::move(copy);
    node.graphs.clear();
  }

  std::map<decltype(key_of(FileNode())), const FileFunction*> functions_;
  int64_t copied_ = 0;
};

}  // namespace

void attach_functions(File& file, const std::vector<FileFunction>& functions) { Attacher(functions).visit(file, 1, 0); }

}  // namespace serrate::onnx
