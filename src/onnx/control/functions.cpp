#include "onnx/control/functions.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/fail.h"
#include "base/plain_text.h"

namespace serrate::onnx {
namespace {

constexpr int deepest_call = 64;
/// A few functions that each call the next twice could otherwise fill the memory.
constexpr size_t most_copied_bytes = size_t{256} << 20;

auto key_of(const FileNode& node) { return std::tuple(node.domain, node.type, node.overload); }

size_t bytes_of(const std::string& text) { return sizeof(std::string) + text.size(); }
size_t bytes_of(const FileNode& node);
size_t bytes_of(const FileGraph& graph);
size_t bytes_of(const InnerGraph& inner) { return bytes_of(inner.attribute) + bytes_of(inner.graph); }

size_t bytes_of(const Declaration& declaration) {
  size_t bytes = sizeof(declaration) + declaration.name.size();
  if (!declaration.shape) return bytes;
  for (const Declaration::Length& length : *declaration.shape) {
    const auto* name = std::get_if<std::string>(&length);
    bytes += sizeof(length) + (name != nullptr ? name->size() : 0);
  }
  return bytes;
}

template <class Item>
size_t bytes_of(const std::vector<Item>& items) {
  size_t bytes = 0;
  for (const Item& item : items) bytes += bytes_of(item);
  return bytes;
}

/// Copies of a tensor share its elements.
size_t bytes_of(const ops::Attributes& attributes, const std::string& name) {
  size_t bytes = bytes_of(name) + sizeof(ops::Attribute);
  if (const auto* text = attributes.find<std::string>(name)) bytes += text->size();
  if (const auto* texts = attributes.find<std::vector<std::string>>(name)) bytes += bytes_of(*texts);
  if (const auto* numbers = attributes.find<Dims>(name)) bytes += numbers->size() * sizeof(int64_t);
  if (const auto* numbers = attributes.find<std::vector<double>>(name)) bytes += numbers->size() * sizeof(double);
  return bytes;
}

size_t bytes_of(const FileNode& node) {
  size_t bytes = sizeof(node) + node.name.size() + node.type.size() + node.domain.size() + node.overload.size() +
                 bytes_of(node.inputs) + bytes_of(node.outputs) + bytes_of(node.graphs);
  for (const std::string& name : node.attribute_names) bytes += bytes_of(node.attributes, name);
  for (const auto& [name, source] : node.references) bytes += bytes_of(name) + bytes_of(source);
  return bytes;
}

/// About the memory that a copy takes.
size_t bytes_of(const FileGraph& graph) {
  size_t bytes = sizeof(graph) + bytes_of(graph.inputs) + bytes_of(graph.outputs) + bytes_of(graph.nodes);
  for (const auto& [name, value] : graph.weights) bytes += bytes_of(name) + sizeof(value);
  return bytes;
}

template <class... Kinds>
bool copy_value(const FileNode& source, const std::string& from, FileNode& target, const std::string& to) {
  const auto copy = [&](const auto* value) { return value != nullptr && (target.attributes.set(to, *value), true); };
  return (copy(source.attributes.find<Kinds>(from)) || ...);
}

class Attacher {
 public:
  explicit Attacher(const std::vector<FileFunction>& functions) {
    for (const FileFunction& function : functions) functions_.emplace(key_of(function.head), &function);
  }

  void visit(FileGraph& graph, int depth, int calls) {
    if (depth > deepest_graph) fail(ErrorKind::model, "graphs are nested more than {} deep", deepest_graph);

    for (FileNode& node : graph.nodes) {
      node.number = visited_++;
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
  void count_copy(size_t bytes) {
    if ((copied_ += bytes) <= most_copied_bytes) return;
    fail(ErrorKind::model, "its functions expand to more than {} MiB of nodes", most_copied_bytes >> 20);
  }

  bool copy_attribute(const FileNode& source, const std::string& from, FileNode& target, const std::string& to) {
    const FileGraph* graph = source.graph(from);
    count_copy(graph != nullptr ? bytes_of(*graph) : bytes_of(source.attributes, from));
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
      count_copy(call.name.size());
      if (!call.name.empty()) node.name = call.name + "/" + (node.name.empty() ? node.type : node.name);
      for (auto& [name, inner] : node.graphs) bind(inner, call, defaults);
      for (const auto& [name, source] : std::exchange(node.references, {})) {
        if (!copy_attribute(call, source, node, name)) copy_attribute(defaults, source, node, name);
      }
    }
  }

  void attach(FileNode& node, const FileFunction& function, int depth, int calls) {
    if (calls == deepest_call) {
      fail(ErrorKind::model, "function \"{}\" calls itself, or lies more than {} calls deep", shown(node.type),
           deepest_call);
    }
    const std::vector<std::string>& known = function.head.attribute_names;
    for (const std::string& name : node.attribute_names) {
      if (std::find(known.begin(), known.end(), name) != known.end()) continue;
      fail(ErrorKind::model, "{}: its function has no attribute \"{}\"", node.label(), shown(name));
    }
    count_copy(bytes_of(function) + bytes_of(function.head));
    auto copy = std::make_shared<FileFunction>(function);
    bind(*copy, node, function.head);
    visit(*copy, depth, calls + 1);
    node.function = std::move(copy);
    node.graphs.clear();
  }

  std::map<decltype(key_of(FileNode())), const FileFunction*> functions_;
  size_t copied_ = 0;
  int64_t visited_ = 0;
};

}  // namespace

void attach_functions(File& file, const std::vector<FileFunction>& functions) { Attacher(functions).visit(file, 1, 0); }

}  // namespace serrate::onnx
