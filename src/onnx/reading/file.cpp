// The numbers below are the field tags of onnx.proto.

#include "onnx/reading/file.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/plain_text.h"
#include "onnx/aten/aten.h"
#include "onnx/control/functions.h"
#include "onnx/reading/narrow_tensor.h"
#include "onnx/reading/weights.h"
#include "onnx/reading/wire.h"
#include "onnx/repairs.h"

namespace serrate::onnx {
namespace {

/// Two bytes of a file can stand for a node, which takes hundreds in memory.
constexpr size_t most_entries = 1 << 20;
constexpr size_t most_attributes = 1024;

constexpr int64_t first_format_with_optional_inputs = 4;

void check_count(size_t count, size_t most, std::string_view owner, std::string_view what) {
  if (count > most) fail(ErrorKind::model, "{} has more than {} {}", owner, most, what);
}

std::vector<Declaration::Length> read_shape(std::string_view message) {
  std::vector<Declaration::Length> shape;
  for (Fields axes(message); axes.next();) {
    if (axes.tag() != 1) continue;
    Declaration::Length& length = shape.emplace_back(std::string());
    check_count(shape.size(), most_entries, "a declared shape", "axes");
    for (Fields fields(axes.bytes()); fields.next();) {
      // Some exporters write -1 or "?" for a length that they don't name.
      if (fields.tag() == 1) {
        if (const int64_t number = fields.integer(); number >= 0) length = number;
      } else if (fields.tag() == 2) {
        if (std::string name = fields.text(); name != "?") length = std::move(name);
      }
    }
  }
  return shape;
}

void read_type(std::string_view message, Declaration& declaration) {
  for (Fields kinds(message); kinds.next();) {
    // Tag 6 is a comment.
    if (kinds.tag() != 1 && kinds.tag() != 6) declaration.is_tensor = false;
    if (kinds.tag() != 1) continue;
    for (Fields fields(kinds.bytes()); fields.next();) {
      if (fields.tag() == 1) declaration.type_code = static_cast<int>(fields.integer());
      if (fields.tag() == 2) declaration.shape = read_shape(fields.bytes());
    }
  }
}

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// The names of matrices whose columns share scales. The kernels want the codes of one scale side by side.
void add_dequantized_by_columns(const FileGraph& graph, std::set<std::string_view>& names) {
  for (const FileNode& node : graph.nodes) {
    for (const InnerGraph& inner : node.graphs) add_dequantized_by_columns(inner.graph, names);
    if (node.type != "DequantizeLinear") continue;
    const int64_t* axis = node.attributes.find<int64_t>("axis");
    const int64_t* block = node.attributes.find<int64_t>("block_size");
    const bool is_first_axis = axis != nullptr && *axis % 2 == 0;
    if (is_first_axis == (block != nullptr && *block != 0)) names.insert(node.inputs.begin(), node.inputs.end());
  }
}

class Reader {
 public:
  Reader(const OpenWeights& open_weights, const DoneWith& done_with) : weights_(open_weights, done_with) {}

  File read_model(std::string_view message) && {
    bool has_graph = false;
    bool has_opsets = false;
    std::vector<FileFunction> functions;
    int64_t format = 0;
    std::string producer;
    std::string version;
    for (Fields fields(message); fields.next();) {
      has_graph = has_graph || fields.tag() == 7;
      has_opsets = has_opsets || fields.tag() == 8;
      if (fields.tag() == 1) format = fields.integer();
      if (fields.tag() == 2) producer = fields.text();
      if (fields.tag() == 3) version = fields.text();
      if (fields.tag() == 7) read_graph(fields.bytes(), file_);
      if (fields.tag() == 8) read_opset(fields.bytes(), file_.opset);
      if (fields.tag() == 25) functions.push_back(read_function(fields.bytes()));
    }
    // A file that is cut off between two fields is still valid protobuf.
    if (!has_graph || !has_opsets) {
      fail(ErrorKind::model, "the file is cut off or is no ONNX model: it has no {}", has_graph ? "opset" : "graph");
    }
    if (format < first_format_with_optional_inputs) file_.optional_inputs.clear();
    fix_narrow_weights();
    restore_flattened_indices(file_, producer, version);
    for (FileFunction& function : functions) restore_flattened_indices(function, producer, version);
    file_.weight_files = weights_.files();
    attach_functions(file_, functions);
    repair_file(file_);
    return std::move(file_);
  }

 private:
  /// No tensor can take the place of one.
  void fix_narrow_weights() {
    std::set<std::string_view> narrow;
    for (const auto& [name, value] : file_.weights) {
      if (NarrowTensor::of(value) != nullptr) narrow.insert(name);
    }
    std::erase_if(file_.optional_inputs, [&](const Declaration& input) { return narrow.contains(input.name); });
  }

  void count_value() { check_count(++values_, most_entries, "the file", "weights, inputs and outputs"); }
  void count_node() { check_count(++nodes_, most_entries, "the file", "nodes and functions"); }

  void read_opset(std::string_view message, std::optional<int64_t>& standard) {
    std::string domain;
    int64_t version = 0;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) domain = fields.text();
      if (fields.tag() == 2) version = fields.integer();
    }
    if (is_standard(domain)) standard = version;
    if (domain == "ai.onnx.ml") file_.ml_opset = std::max(file_.ml_opset, version);
  }

  Declaration read_declaration(std::string_view message) {
    count_value();
    Declaration declaration;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) declaration.name = fields.text();
      if (fields.tag() == 2) read_type(fields.bytes(), declaration);
    }
    return declaration;
  }

  void read_graph(std::string_view message, FileGraph& graph) {
    if (++depth_ > deepest_graph) fail(ErrorKind::model, "graphs are nested more than {} deep", deepest_graph);
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: graph.nodes.push_back(read_node(fields.bytes())); break;
        case 11: graph.inputs.push_back(read_declaration(fields.bytes())); break;
        case 12: graph.outputs.push_back(read_declaration(fields.bytes())); break;
        default: break;
      }
    }
    read_weights(message, graph);
    --depth_;
    std::set<std::string_view> weights;
    for (const auto& [name, value] : graph.weights) weights.insert(name);
    const auto optional =
        std::stable_partition(graph.inputs.begin(), graph.inputs.end(),
                              [&](const Declaration& input) { return !weights.contains(input.name); });
    if (depth_ == 0) file_.optional_inputs.assign(optional, graph.inputs.end());
    graph.inputs.erase(optional, graph.inputs.end());
  }

  /// After the nodes, which tell how narrow weights are best stored.
  void read_weights(std::string_view message, FileGraph& graph) {
    std::set<std::string_view> by_columns;
    add_dequantized_by_columns(graph, by_columns);
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 5) graph.weights.push_back(as_weight(weights_.read(fields.bytes(), by_columns)));
      if (fields.tag() == 15) graph.weights.push_back(as_weight(weights_.read_sparse(fields.bytes())));
    }
  }

  FileFunction read_function(std::string_view message) {
    count_node();
    FileFunction function;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 4 || fields.tag() == 5) count_value();
      switch (fields.tag()) {
        case 1: function.head.type = fields.text(); break;
        case 4: function.inputs.push_back({fields.text()}); break;
        case 5: function.outputs.push_back({fields.text()}); break;
        case 6: function.head.attribute_names.push_back(fields.text()); break;
        case 7: function.nodes.push_back(read_node(fields.bytes())); break;
        case 9: read_opset(fields.bytes(), function.opset); break;
        case 10: function.head.domain = fields.text(); break;
        case 11: read_attribute(fields.bytes(), function.head); break;
        case 13: function.head.overload = fields.text(); break;
        default: break;
      }
      check_count(function.head.attribute_names.size(), most_attributes, "a function", "attributes");
    }
    if (is_standard(function.head.domain)) function.head.domain.clear();
    return function;
  }

  std::pair<std::string, ops::Constant> as_weight(const FileTensor& tensor) {
    count_value();
    if (!tensor.value) file_.unsupported.push_back("weights of element type " + name_of_code(tensor.type_code));
    return {tensor.name, tensor.value.value_or(ops::Constant())};
  }

  FileNode read_node(std::string_view message) {
    count_node();
    FileNode node;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: node.inputs.push_back(fields.text()); break;
        case 2: node.outputs.push_back(fields.text()); break;
        case 3: node.name = fields.text(); break;
        case 4: node.type = fields.text(); break;
        case 5: read_attribute(fields.bytes(), node); break;
        case 7: node.domain = fields.text(); break;
        case 8: node.overload = fields.text(); break;
        default: break;
      }
      check_count(std::max(node.inputs.size(), node.outputs.size()), most_entries, "a node", "inputs or outputs");
      check_count(node.attribute_names.size() + node.references.size(), most_attributes, "a node", "attributes");
    }
    if (is_standard(node.domain)) node.domain.clear();
    return node;
  }

  void read_attribute(std::string_view message, FileNode& node) {
    std::string name;
    std::optional<ops::Attribute> value;
    std::vector<double> floats;
    std::vector<int64_t> integers;
    std::vector<std::string> strings;
    std::optional<FileGraph> graph;
    std::string reference;
    int64_t kind = 0;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: name = fields.text(); break;
        case 2: value = double{fields.single()}; break;
        case 3: value = fields.integer(); break;
        case 4: value = fields.text(); break;
        case 5: value = as_weight(weights_.read(fields.bytes())).second; break;
        case 6: read_graph(fields.bytes(), graph.emplace()); break;
        case 7: fields.append_singles(floats); break;
        case 8: fields.append_integers(integers); break;
        case 9: strings.push_back(fields.text()); break;
        case 20: kind = fields.integer(); break;
        case 21: reference = fields.text(); break;
        case 22: value = as_weight(weights_.read_sparse(fields.bytes())).second; break;
        default: break;
      }
    }
    if (name == "sparse_value") name = "value";
    if (!reference.empty()) {
      node.references.emplace_back(std::move(name), std::move(reference));
      return;
    }
    if (graph) node.graphs.push_back({name, std::move(*graph)});
    // A writer may leave out a zero or an empty list; the kind still tells.
    if (!value && kind == 1) value = 0.0;
    if (!value && kind == 2) value = int64_t{0};
    if (!value && kind == 3) value = std::string();
    if (!strings.empty() || kind == 8) value = std::move(strings);
    if (!floats.empty() || kind == 6) value = std::move(floats);
    if (!integers.empty() || kind == 7) value = Dims(integers);
    if (value) node.attributes.set(name, std::move(*value));
    node.attribute_names.push_back(std::move(name));
  }

  WeightReader weights_;
  File file_;
  int depth_ = 0;
  size_t nodes_ = 0;
  size_t values_ = 0;
};

}  // namespace

std::string FileNode::label() const {
  if (!name.empty() || outputs.empty()) return fmt::format("node \"{}\" ({})", shown(name), shown(type));
  return fmt::format("the node of \"{}\" ({})", shown(outputs[0]), shown(type));
}

const FileGraph* FileNode::graph(std::string_view attribute) const {
  for (const auto& [key, inner] : graphs) {
    if (key == attribute) return &inner;
  }
  return nullptr;
}

File with_required_inputs(File file, const std::set<std::string>& names) {
  for (Declaration& input : std::exchange(file.optional_inputs, {})) {
    if (names.contains(input.name)) file.inputs.push_back(std::move(input));
  }
  std::erase_if(file.weights, [&](const auto& weight) { return names.contains(weight.first); });
  return file;
}

File read_file(std::span<const std::byte> bytes, const std::optional<std::filesystem::path>& folder) {
  const OpenWeights open = [&](const std::filesystem::path& name) { return map_file(*folder / name); };
  return read_file(bytes, folder ? open : nullptr);
}

File read_file(std::span<const std::byte> bytes, const OpenWeights& open_weights, const DoneWith& done_with) {
  try {
    return Reader(open_weights, done_with).read_model({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorKind::model, "the file is cut off or is no ONNX model: a field runs past its {} bytes", bytes.size());
  } catch (const protozero::exception&) {
    fail(ErrorKind::model, "the file is damaged or is no ONNX model: its {} bytes do not parse", bytes.size());
  }
}

}  // namespace serrate::onnx
