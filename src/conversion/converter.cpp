// The file is imported once, and what each node became there is written in its place.

#include "conversion/converter.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/fail.h"
#include "base/types.h"
#include "conversion/graph_edits.h"
#include "conversion/standard_forms.h"
#include "conversion/upgrade.h"
#include "conversion/writer.h"
#include "onnx/aten/aten.h"
#include "onnx/importer.h"
#include "onnx/indices.h"
#include "onnx/microsoft/microsoft.h"
#include "onnx/narrow/narrow_values.h"
#include "onnx/reading/order.h"

namespace serrate::onnx {
namespace {

/// The domain of a node that cannot be written. It stays until it is clear whether anything needs it.
constexpr std::string_view no_form = "no standard form";
/// The opset that `layer_forms` need.
constexpr int64_t layers_opset = 13;
/// The first in which the standard quantises to 4 and 16 bits.
constexpr int64_t widths_opset = 21;

FileNode refused(FileNode node, std::string_view why) {
  node.name = fmt::format("{}: {}", node.label(), why);
  node.domain = no_form;
  return node;
}

void list_refused(const FileGraph& graph, std::string& list) {
  for (const FileNode& node : graph.nodes) {
    if (node.domain == no_form) list += "\n  " + node.name;
    for (const auto& [attribute, inner] : node.graphs) list_refused(inner, list);
  }
}

bool is_onnx_runtimes(const FileNode& node) {
  return node.domain == "com.microsoft" || node.type == "SimplifiedLayerNormalization" ||
         node.type.starts_with("Memcpy");
}

/// Whether the operators that the node became are written in its place.
bool is_replaced(const FileNode& node) { return is_aten(node) || is_onnx_runtimes(node); }

/// Whether it is one of ONNX Runtime's conversions to or from 4 or 16 bits.
bool converts_other_widths(const NodeContext& node) {
  const auto has_other_width = [&](size_t index) {
    if (narrow_input(node.proto, index, node.scope).type != nullptr) return true;
    return node.has(index) && is_integer(node.type(index).dtype) && itemsize(node.type(index).dtype) == 2;
  };
  return is_own_conversion(node.proto) && (has_other_width(0) || has_other_width(2));
}

/// What the importer showed of a node.
struct Seen {
  /// Nodes and weights that take its place. A standard node is their last.
  FileGraph standard;
  Operands operands;
  /// For an If whose condition is a constant, the other branch of which was never typed.
  const FileGraph* taken = nullptr;
};

class Converter {
 public:
  explicit Converter(const File& file) : file_(file), names_(file), opset_(file.opset.value_or(0)) {}

  void observe(const NodeContext& translated, const ValueIds& inputs, const ValueIds& results) {
    const FileNode& node = translated.proto;
    opset_ = std::max(opset_, translated.opset);
    Seen& seen = seen_[&node] = {};
    if (is_onnx_runtimes(node)) least_opset_ = std::max(least_opset_, layers_opset);
    if (converts_other_widths(translated)) {
      least_opset_ = widths_opset;
      seen.standard.nodes.emplace_back(node).domain.clear();
      return;
    }
    if (is_replaced(node)) return replace(translated, inputs, results, seen.standard);
    if (!inputs.empty() && inputs[0] >= 0) seen.operands.first = translated.graph[inputs[0]];
    if (inputs.size() > 1 && inputs[1] >= 0 && translated.graph[inputs[1]].is_constant() &&
        translated.graph[inputs[1]].rank() == 1) {
      seen.operands.second = translated.graph[inputs[1]].constant();
    }
    if (node.type == "If" && translated.graph[inputs[0]].scalar()) {
      seen.taken = node.graph(translated.graph[inputs[0]].scalar() != 0.0 ? "then_branch" : "else_branch");
    }
    FileNode copy = without_graphs(node);
    if (node.type == "SequenceConstruct" || node.type == "ListConstruct") {
      lists_[node.outputs[0]] = node.inputs;
      copy.type = "SequenceConstruct";
    }
    if (copy.domain == "prim") copy.domain.clear();
    Fragment before(seen.standard, names_, opset_);
    repair_inputs(copy, translated.graph, inputs, before);
    repair_axes(copy, translated, inputs, before);
    seen.standard.nodes.push_back(std::move(copy));
  }

  File run() {
    File result;
    static_cast<FileGraph&>(result) = rewrite(file_, opset_);
    drop_unused(result);
    result.opset = std::max({opset_, least_opset_, needed_opset(result)});
    if (*result.opset > opset_) static_cast<FileGraph&>(result) = rewrite(file_, *result.opset);
    bring_to_form(result, *result.opset);
    drop_unused(result);
    return result;
  }

 private:
  static FileNode without_graphs(FileNode node) {
    node.graphs.clear();
    return node;
  }

  /// Makes int64 of the lengths and indices that the importer took in another type.
  static void repair_inputs(FileNode& node, const graph::Builder& graph, const ValueIds& inputs, Fragment& before) {
    const Translation& translation = *find_translation(node);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index] == graph::omitted) node.inputs[index].clear();
      if (inputs[index] < 0) continue;
      const graph::Value& value = graph[inputs[index]];
      const bool are_odd_indices = index == 1 && translation.build == with_indices && value.dtype != DType::int32;
      if (value.dtype == DType::int64 || (!ops::contains(translation.int64_inputs, index) && !are_odd_indices))
        continue;
      node.inputs[index] = before.cast(node.inputs[index], value.dtype, DType::int64);
    }
  }

  /// Writes a list of axes without those that the importer found in it twice.
  static void repair_axes(FileNode& node, const NodeContext& translated, const ValueIds& inputs, Fragment& before) {
    if ((!node.type.starts_with("Reduce") && node.type != "Squeeze") || !translated.has(1)) return;
    const std::optional<Dims> axes = translated.graph[translated[1]].known_integers();
    if (node.attributes.has("axes")) {
      node.attributes.set("axes", *axes);
    } else if (axes && translated.graph[inputs[1]].count() != std::ssize(*axes) &&
               translated.graph[inputs[1]].is_constant()) {
      node.inputs[1] = before.integers(*axes);
    }
  }

  /// The names of the node's inputs, and of the items of those that are lists.
  std::map<ValueId, Name> name_inputs(const NodeContext& translated, const ValueIds& inputs, Fragment& out) const {
    std::map<ValueId, Name> named;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Name& name = translated.proto.inputs[index];
      named.emplace(inputs[index], name);
      const auto* sequence = translated.context.find<Sequence>(inputs[index]);
      const auto list = lists_.find(name);
      for (size_t item = 0; sequence != nullptr && sequence->items && item < sequence->items->size(); ++item) {
        const bool is_listed = list != lists_.end() && list->second.size() == sequence->items->size();
        named.emplace((*sequence->items)[item],
                      is_listed ? list->second[item]
                                : out.add("SequenceAt", {name, out.scalar(DType::int64, static_cast<double>(item))}));
      }
    }
    return named;
  }

  void replace(const NodeContext& translated, const ValueIds& inputs, const ValueIds& results, FileGraph& standard) {
    Fragment out(standard, names_, opset_);
    std::map<ValueId, Name> named = name_inputs(translated, inputs, out);
    for (size_t index = 0; index < std::min(results.size(), translated.proto.outputs.size()); ++index) {
      const Name& output = translated.proto.outputs[index];
      if (output.empty()) continue;
      const size_t before = standard.nodes.size();
      const std::optional<Name> name = export_value(out, translated.graph, results[index], named);
      if (!name) {
        const std::string what =
            is_aten(translated.proto) ? std::string(aten_name(translated.proto)) : "ONNX Runtime's own";
        standard = {.nodes = {refused(translated.proto, what)}};
        return;
      }
      if (standard.nodes.size() > before && standard.nodes.back().outputs == Names{*name}) {
        standard.nodes.back().outputs = {named[results[index]] = output};
        standard.nodes.back().name = translated.proto.name;
      } else {
        out.add_as(output, "Identity", {*name});
      }
    }
  }

  FileGraph rewrite(const FileGraph& graph, int64_t opset) {
    FileGraph result{graph.inputs, graph.outputs, graph.weights, {}};
    for (const FileNode* node : in_order(graph.nodes)) rewrite(*node, opset, result);
    return result;
  }

  void rewrite(const FileNode& node, int64_t opset, FileGraph& out) {
    // Nothing has checked a call in a branch that is never taken.
    if (node.function && node.outputs.size() <= node.function->outputs.size())
      return insert(rewrite(*node.function, opset), node, out);
    const auto found = seen_.find(&node);
    if (found == seen_.end()) return out.nodes.push_back(refused(node, "its types are not known"));
    const Seen& seen = found->second;
    if (seen.taken != nullptr) {
      FileNode call;
      call.outputs = node.outputs;
      return insert(rewrite(*seen.taken, opset), call, out);
    }
    append(seen.standard, out);
    if (is_replaced(node)) return;
    FileNode copy = std::move(out.nodes.back());
    out.nodes.pop_back();
    for (const auto& [attribute, inner] : node.graphs) {
      // Traced shapes often hold only for the example, and other runtimes would trust them.
      for (Declaration& output :
           copy.graphs.emplace_back(onnx::InnerGraph{attribute, rewrite(inner, opset)}).graph.outputs)
        output.shape.reset();
    }
    Fragment before(out, names_, opset);
    if (!upgrade(copy, seen.operands, opset_, opset, before)) {
      copy = refused(std::move(copy), fmt::format("opset {}, which other nodes need, has no such form of it", opset));
    } else if (copy.type == "Optional" && copy.inputs.empty()) {
      copy = refused(std::move(copy), "the type of an empty optional is not kept");
    }
    out.nodes.push_back(std::move(copy));
  }

  static void append(const FileGraph& part, FileGraph& out) {
    out.weights.insert(out.weights.end(), part.weights.begin(), part.weights.end());
    out.nodes.insert(out.nodes.end(), part.nodes.begin(), part.nodes.end());
  }

  /// Puts a graph's nodes in the place of a node that calls it.
  void insert(FileGraph body, const FileNode& call, FileGraph& out) {
    std::map<Name, Name> changes;
    for (size_t index = 0; index < body.inputs.size(); ++index) {
      changes.emplace(body.inputs[index].name, index < call.inputs.size() ? call.inputs[index] : "");
    }
    name_afresh(body, names_, changes);
    rename(body, changes);
    // Identity takes no sequence in old opsets, so where it can, the node that makes a result names it.
    const auto makes = [&](const Name& name) {
      return std::any_of(body.nodes.begin(), body.nodes.end(), [&](const FileNode& node) {
        return std::count(node.outputs.begin(), node.outputs.end(), name) > 0;
      });
    };
    changes.clear();
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      const Name& result = body.outputs[index].name;
      if (call.outputs[index].empty() || (makes(result) && changes.emplace(result, call.outputs[index]).second))
        continue;
      Fragment(body, names_, opset_).add_as(call.outputs[index], "Identity", {result});
    }
    rename(body, changes);
    append(body, out);
  }

  void bring_to_form(FileGraph& graph, int64_t opset) {
    Fragment weights(graph, names_, opset);
    for (FileNode& node : graph.nodes) {
      if (node.domain.empty()) move_settings_to_inputs(node, opset, weights);
      for (auto& [attribute, inner] : node.graphs) bring_to_form(inner, opset);
    }
  }

  const File& file_;
  FreshNames names_;
  int64_t opset_;
  int64_t least_opset_ = 0;
  std::unordered_map<const FileNode*, Seen> seen_;
  /// The items of the latest list of each name.
  std::unordered_map<Name, Names> lists_;
};

/// Declares each output as the graph makes it. A declared name stays, unless it claims a length of an input.
void declare_outputs(File& file, const graph::Graph& graph) {
  std::set<Declaration::Length> taken;
  for (const Declaration& input : file.inputs) taken.insert(input.shape->begin(), input.shape->end());
  for (size_t index = 0; index < file.outputs.size(); ++index) {
    Declaration& output = file.outputs[index];
    const graph::Type& type = graph[graph.outputs[index].value];
    // A narrow type is declared as what it is, and not as the wider one that the graph has.
    if (dtype_of_code(output.type_code) != type.dtype) output.type_code = static_cast<int>(code_of(type.dtype));
    if (!output.shape || output.shape->size() != type.rank()) output.shape.emplace(type.rank());
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      Declaration::Length& length = (*output.shape)[axis];
      if (type.shape[axis].is_constant()) {
        length = type.shape[axis].constant();
      } else if (!std::holds_alternative<std::string>(length) || taken.contains(length)) {
        length = type.shape[axis].text();
      }
    }
  }
}

/// Whether the graph can be typed only with the default values of these optional inputs.
bool decide_a_rank(const File& file, const std::set<std::string>& optional) {
  const size_t guesses = import_file(file).assumed.size();
  try {
    return import_file(with_required_inputs(file, optional)).assumed.size() > guesses;
  } catch (const Error&) {
    return true;
  }
}

/// Converts with the named optional inputs as inputs, so that no node is written for their default values alone. The
/// other optional inputs become weights.
Converted convert_with_inputs(const File& source, const std::set<std::string>& optional) {
  const File file = with_required_inputs(source, optional);
  Converter converter(file);
  Imported imported =
      import_file(file, {}, [&](const NodeContext& translated, const ValueIds& inputs, const ValueIds& results) {
        converter.observe(translated, inputs, results);
      });
  Converted converted{converter.run(), std::move(imported.repairs)};
  std::string list;
  list_refused(converted.file, list);
  if (!list.empty()) fail(ErrorKind::model, "these nodes have no standard form:{}", list);
  for (std::string& repair : contradictions(file.outputs, imported.graph))
    converted.repairs.push_back(std::move(repair));
  declare_outputs(converted.file, imported.graph);
  for (const auto& weight : source.weights) {
    if (optional.contains(weight.first)) converted.file.weights.push_back(weight);
  }
  return converted;
}

}  // namespace

Converted to_standard(const File& file) {
  std::set<std::string> optional;
  for (const Declaration& input : file.optional_inputs) optional.insert(input.name);
  std::vector<std::string> fixed;
  if (!optional.empty() && decide_a_rank(file, optional)) {
    // Such inputs are integers, as a list of axes is.
    for (const Declaration& input : file.optional_inputs) {
      if (is_float(dtype_of_code(input.type_code).value_or(DType::int64))) continue;
      optional.erase(input.name);
      fixed.push_back(fmt::format("input \"{}\" is fixed at the value of its initializer", input.name));
    }
  }
  Converted converted = convert_with_inputs(file, optional);
  converted.repairs.insert(converted.repairs.end(), fixed.begin(), fixed.end());
  return converted;
}

}  // namespace serrate::onnx
