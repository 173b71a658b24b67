#include "onnx/support.h"

#include <map>

#include "base/fail.h"
#include "base/plain_text.h"
#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

/// Those of onnx 1.24. A later opset may give any operator another meaning, as 29 did to HammingWindow.
constexpr int64_t newest_opset = 29;
constexpr int64_t newest_ml_opset = 5;

/// Each thing that the model needs and we lack, with where it is first needed.
class Lacks {
 public:
  void add(const std::string& what, const std::string& where = "") {
    Use& use = uses_[shown(what)];
    if (use.count++ == 0) use.first = where;
  }

  bool empty() const { return uses_.empty(); }

  void throw_if_any() const {
    if (uses_.empty()) return;
    std::string text = "the model needs what Serrate does not support:";
    for (const auto& [what, use] : uses_) {
      text += "\n  " + what;
      if (!use.first.empty()) text += ", in " + use.first;
      if (!use.first.empty() && use.count > 1) text += fmt::format(" and {} more", use.count - 1);
    }
    throw Error(ErrorKind::model, text);
  }

 private:
  struct Use {
    int count = 0;
    std::string first;
  };
  std::map<std::string, Use> uses_;
};

void check_opset(std::optional<int64_t> opset, Lacks& lacks) {
  if (opset && *opset < oldest_opset) lacks.add(fmt::format("opset {} (the oldest is {})", *opset, oldest_opset));
  if (opset > newest_opset) lacks.add(fmt::format("opset {} (the newest is {})", *opset, newest_opset));
}

void check_node_support(const FileNode& node, int64_t ml_opset, Lacks& lacks) {
  if (node.function) {
    check_opset(node.function->opset, lacks);
    for (const FileNode& part : node.function->nodes) check_node_support(part, ml_opset, lacks);
    return;
  }
  for (const auto& [name, inner] : node.graphs) {
    for (const FileNode& part : inner.nodes) check_node_support(part, ml_opset, lacks);
  }
  if (node.domain == "com.microsoft.nchwc") {
    return lacks.add(
        "the layout com.microsoft.nchwc, which ties a file to one processor (save the original again with "
        "graph_optimization_level = ORT_ENABLE_EXTENDED, or give Serrate the original)",
        node.label());
  }
  const Translation* translation = find_translation(node);
  if (translation == nullptr) {
    return lacks.add(fmt::format("operator {}{}{}", node.domain, node.domain.empty() ? "" : "::", node.type),
                     node.label());
  }
  if (node.domain == "ai.onnx.ml" && ml_opset > newest_ml_opset) {
    return lacks.add(fmt::format("opset {} of ai.onnx.ml (the newest is {})", ml_opset, newest_ml_opset), node.label());
  }
  if (const std::string what = translation->lacks ? translation->lacks(node) : ""; !what.empty()) {
    return lacks.add(what, node.label());
  }
  for (const std::string& name : node.attribute_names) {
    // An Optional's type is of a kind that we skip, and says nothing that the graph needs.
    const bool is_read = node.attributes.has(name) || node.graph(name) != nullptr || node.type == "Optional";
    if (!translation->knows(name) || !is_read) {
      lacks.add(fmt::format("attribute \"{}\" of {}", name, node.type), node.label());
    }
  }
  const int64_t* code = node.attributes.find<int64_t>("to");
  if (code != nullptr && !dtype_of_code(*code)) lacks.add("element type " + name_of_code(*code), node.label());
}

}  // namespace

bool is_supported(const FileNode& node, const File& file) {
  Lacks lacks;
  check_node_support(node, file.ml_opset, lacks);
  return lacks.empty();
}

void check_support(const File& file) {
  Lacks lacks;
  for (const std::string& what : file.unsupported) lacks.add(what);
  check_opset(file.opset, lacks);
  for (const Declaration& output : file.outputs) {
    if (!output.is_tensor) lacks.add("an output that is no tensor", fmt::format("output \"{}\"", shown(output.name)));
  }
  for (const Declaration& input : file.inputs) {
    const std::string where = fmt::format("input \"{}\"", shown(input.name));
    if (input.type_code == 0) {
      lacks.add("an input that is no tensor", where);
    } else if (!dtype_of_code(input.type_code)) {
      lacks.add("element type " + name_of_code(input.type_code), where);
    } else if (!input.shape) {
      lacks.add("an input without a declared rank", where);
    } else if (input.shape->size() > max_rank) {
      lacks.add(fmt::format("more than {} axes", max_rank), where);
    }
  }
  for (const FileNode& node : file.nodes) check_node_support(node, file.ml_opset, lacks);
  lacks.throw_if_any();
}

}  // namespace serrate::onnx
