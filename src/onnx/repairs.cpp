#include "onnx/repairs.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "base/plain_text.h"
#include "onnx/reading/order.h"
#include "onnx/support.h"

namespace serrate::onnx {
namespace {

/// Visits the graphs inside the nodes, and then the graph itself.
void for_each_graph(FileGraph& graph, FunctionRef<void(FileGraph&)> visit) {
  for (FileNode& node : graph.nodes) {
    for (InnerGraph& inner : node.graphs) for_each_graph(inner.graph, visit);
    // Each call has its own copy of its function, which nothing shares yet.
    if (node.function) for_each_graph(*std::const_pointer_cast<FileFunction>(node.function), visit);
  }
  visit(graph);
}

/// Keeps the items whose flags are set.
template <class Item>
void keep_marked(std::vector<Item>& items, const std::vector<bool>& marks) {
  // `erase_if` tests each item before it moves it, so its address still tells its index.
  std::erase_if(items, [&](const Item& item) { return !marks[&item - items.data()]; });
}

/// Of the initializers and Constant nodes that share a name, the last counts, and the nodes come after the
/// initializers.
void keep_last_constants(FileGraph& graph, std::vector<std::string>& repairs) {
  std::unordered_map<std::string_view, int> counts;
  const auto is_last = [&](const std::string& name) {
    const int later = counts[name]++;
    if (later == 1) repairs.push_back(fmt::format("weight \"{}\" is defined again, and the last counts", shown(name)));
    return later == 0;
  };
  std::vector<bool> nodes(graph.nodes.size());
  for (size_t index = nodes.size(); index-- > 0;) {
    const FileNode& node = graph.nodes[index];
    const bool is_constant = node.type == "Constant" && node.domain.empty() && node.outputs.size() == 1;
    nodes[index] = !is_constant || is_last(node.outputs[0]);
  }
  std::vector<bool> weights(graph.weights.size());
  for (size_t index = weights.size(); index-- > 0;) weights[index] = is_last(graph.weights[index].first);
  keep_marked(graph.nodes, nodes);
  keep_marked(graph.weights, weights);
}

void drop_idle_attributes(FileNode& node, std::vector<std::string>& repairs) {
  constexpr std::array<std::string_view, 2> empty_means_default = {"auto_pad", "reduction"};
  std::erase_if(node.attribute_names, [&](const std::string& name) {
    const auto* text = node.attributes.find<std::string>(name);
    const bool is_empty = text != nullptr && text->empty() && std::ranges::count(empty_means_default, name) > 0;
    // Tools keep their own notes under such names.
    if (!is_empty && !name.starts_with("__")) return false;
    repairs.push_back(fmt::format("{}: attribute \"{}\" is {}", node.label(), shown(name),
                                  is_empty ? "empty, and takes its default" : "ignored"));
    node.attributes.erase(name);
    return true;
  });
}

/// The opset, up to the oldest that we read, that last gave an operator another form.
int64_t last_early_change(const std::string& type) {
  const auto is_among = [&](std::string_view types) { return types.find(" " + type + " ") != std::string_view::npos; };
  if (is_among(" Add And AveragePool BatchNormalization Div Dropout Equal GRU Gemm Greater LSTM Less Mul Or PRelu Pow "
               "RNN Sub Upsample Xor ")) {
    return 7;
  }
  if (is_among(" Cast Selu Tile ")) return 6;
  return is_among(" Reshape ") ? 5 : is_among(" Concat ") ? 4 : is_among(" GlobalLpPool LpPool Pad Split ") ? 2 : 1;
}

void raise_old_opset(File& file) {
  if (file.opset.value_or(oldest_opset) >= oldest_opset) return;
  int64_t needed = 1;
  for_each_graph(file, [&](const FileGraph& graph) {
    for (const FileNode& node : graph.nodes) needed = std::max(needed, last_early_change(node.type));
  });
  if (needed > *file.opset) return;
  file.repairs.push_back(
      fmt::format("opset {} is read as {}, in which its operators mean the same", *file.opset, oldest_opset));
  file.opset = oldest_opset;
}

/// A tensor of a type that we lack was read without elements.
bool is_unreadable(const ops::Constant& tensor) { return tensor.data == nullptr; }

bool holds_unreadable(const FileNode& node) {
  return std::ranges::any_of(node.attribute_names, [&](const std::string& name) {
    const auto* tensor = node.attributes.find<ops::Constant>(name);
    return tensor != nullptr && is_unreadable(*tensor);
  });
}

/// Drops the nodes and the unreadable weights that no output of the graph needs.
void drop_unread(FileGraph& graph, File& file) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& name : graph.nodes[index].outputs) producers.emplace(name, index);
  }
  std::unordered_set<std::string_view> read;
  std::vector<std::string_view> waiting;
  for (const Declaration& output : graph.outputs) waiting.emplace_back(output.name);
  std::vector<bool> nodes(graph.nodes.size());
  while (!waiting.empty()) {
    const std::string_view name = waiting.back();
    waiting.pop_back();
    const auto found = producers.find(name);
    if (name.empty() || !read.insert(name).second || found == producers.end() || nodes[found->second]) continue;
    nodes[found->second] = true;
    for (const std::string_view input : names_read(graph.nodes[found->second])) waiting.push_back(input);
  }
  const auto note = [&](const std::string& what) {
    file.repairs.push_back(what + " is not supported, and is dropped since no output needs it");
  };
  std::erase_if(graph.weights, [&](const auto& weight) {
    if (!is_unreadable(weight.second) || read.contains(weight.first)) return false;
    note(fmt::format("the type of weight \"{}\"", shown(weight.first)));
    return true;
  });
  for (size_t index = 0; index < nodes.size(); ++index) {
    const FileNode& node = graph.nodes[index];
    if (!nodes[index] && (holds_unreadable(node) || !is_supported(node, file))) note(node.label());
  }
  keep_marked(graph.nodes, nodes);
}

/// Only in a file that would otherwise be refused. In any other, a node that nothing reads is still checked.
void drop_what_we_lack(File& file) {
  const auto is_fine = [&](const FileNode& node) { return is_supported(node, file); };
  if (file.unsupported.empty() && std::ranges::all_of(file.nodes, is_fine)) return;
  for_each_graph(file, [&](FileGraph& graph) { drop_unread(graph, file); });
  bool needs_unreadable = false;
  for_each_graph(file, [&](const FileGraph& graph) {
    needs_unreadable =
        needs_unreadable || std::ranges::any_of(graph.nodes, holds_unreadable) ||
        std::ranges::any_of(graph.weights, [](const auto& weight) { return is_unreadable(weight.second); });
  });
  if (!needs_unreadable) file.unsupported.clear();
}

}  // namespace

void repair_file(File& file) {
  for_each_graph(file, [&](FileGraph& graph) {
    keep_last_constants(graph, file.repairs);
    for (FileNode& node : graph.nodes) drop_idle_attributes(node, file.repairs);
  });
  drop_what_we_lack(file);
  raise_old_opset(file);
  std::unordered_set<std::string_view> weights;
  for (const auto& [name, value] : file.weights) weights.insert(name);
  std::erase_if(file.optional_inputs, [&](const Declaration& input) { return !weights.contains(input.name); });
}

}  // namespace serrate::onnx
