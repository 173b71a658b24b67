// Finds the function that an ATen node calls, and reads its arguments.

#include <algorithm>
#include <array>
#include <iterator>
#include <sstream>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/aten/aten.h"
#include "onnx/context.h"
#include "onnx/indices.h"

namespace serrate::onnx {
namespace {

const AtenFunction* find_function(const FileNode& node) {
  static const auto table = [] {
    std::map<std::string_view, AtenFunction> functions;
    for (const AtenFunctions& family : {aten_indexing(), aten_layers(), aten_linear_algebra(), aten_maths()}) {
      for (const AtenFunction& function : family) functions.emplace(function.name, function);
    }
    return functions;
  }();
  const auto found = table.find(aten_name(node));
  return found != table.end() ? &found->second : nullptr;
}

std::vector<std::string> parameters_of(const AtenFunction& function) {
  std::istringstream words{std::string(function.parameters)};
  return {std::istream_iterator<std::string>(words), {}};
}

/// The attributes that are no argument. Whether cuDNN may be used is spelt in two ways, and means nothing.
constexpr std::array<std::string_view, 4> plain_attributes = {"operator", "overload_name", "cudnn_enable",
                                                              "cudnn_enabled"};

/// Those of any function. `lacks` holds each node to its own.
std::string_view all_attributes() {
  static const std::string names = [] {
    std::string text = "name";
    for (const std::string_view name : plain_attributes) text += fmt::format(" {}", name);
    for (const AtenFunctions& family : {aten_indexing(), aten_layers(), aten_linear_algebra(), aten_maths()}) {
      for (const AtenFunction& function : family) text += fmt::format(" {}", function.parameters);
    }
    return text;
  }();
  return names;
}

std::string lacks(const FileNode& node) {
  const std::string name = aten_name(node);
  if (name.empty()) return "an ATen node that names no operator";
  if (name == "Placeholder") {
    return "ATen Placeholder, for which the exporter has lost the indices and values of a write "
           "(export the model again at opset 11 or later)";
  }
  const AtenFunction* function = find_function(node);
  if (function == nullptr) return "ATen operator " + name;
  const std::vector<std::string> parameters = parameters_of(*function);
  for (const std::string& attribute : node.attribute_names) {
    if (std::count(parameters.begin(), parameters.end(), attribute) == 0 &&
        std::count(plain_attributes.begin(), plain_attributes.end(), attribute) == 0) {
      return fmt::format("attribute \"{}\" of ATen operator {}", attribute, name);
    }
  }
  return "";
}

/// Some nodes spell their list of indices out among their inputs.
void gather_indices(NodeContext& node, const AtenFunction& function) {
  if (!function.parameters.starts_with("self indices") || node.inputs.size() < 2 || is_object(node.inputs[1])) return;
  const bool writes = function.name != "index";
  const bool has_flag = writes && node.inputs.size() > 3 && !node.attributes.has("accumulate");
  const auto last = node.inputs.end() - int{writes} - int{has_flag};
  const ValueId list = node.context.add(Sequence{ValueIds(node.inputs.begin() + 1, last)});
  node.inputs.insert(node.inputs.erase(node.inputs.begin() + 1, last), list);
}

ValueIds call(NodeContext& node) {
  const AtenFunction& function = *find_function(node.proto);
  gather_indices(node, function);
  try {
    return function.build(Arguments(node, parameters_of(function)));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", function.name, error.what());
  }
}

ValueId attribute_value(NodeContext& node, const std::string& name) {
  if (const auto* text = node.attributes.find<std::string>(name)) return node.context.add(*text);
  if (const auto* list = node.attributes.find<Dims>(name)) return node.graph.integers(*list);
  if (const auto* number = node.attributes.find<double>(name)) return scalar(node, DType::float64, *number);
  if (const auto* tensor = node.attributes.find<Constant>(name)) return node.graph.constant(*tensor);
  return as_scalar(node, node.graph.integers({node.attributes.get<int64_t>(name)}));
}

/// PyTorch's own constants: a device's name, or without a value None.
ValueIds constant(NodeContext& node) {
  return {node.attributes.has("value") ? attribute_value(node, "value") : graph::omitted};
}

}  // namespace

bool is_aten(const FileNode& node) {
  return node.type == "ATen" && (node.domain.empty() || node.domain == "org.pytorch.aten");
}

std::string aten_name(const FileNode& node) {
  const auto* written = node.attributes.find<std::string>("operator");
  std::string_view name = written != nullptr ? std::string_view(*written) : "";
  if (name.starts_with("aten::")) name.remove_prefix(6);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return std::string(name);
}

Arguments::Arguments(NodeContext& call, const std::vector<std::string>& parameters) : node(call), graph(call.graph) {
  size_t next = 0;
  for (const std::string& name : parameters) {
    if (node.attributes.has(name)) {
      values_[name] = attribute_value(node, name);
    } else if (next < node.inputs.size()) {
      values_[name] = node.inputs[next++];
    }
  }
  if (next < node.inputs.size()) fail(ErrorKind::value, "expected at most {} inputs, got {}", next, node.inputs.size());
}

ValueId Arguments::id(std::string_view name) const {
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : graph::omitted;
}

bool Arguments::is_text(std::string_view name) const { return node.context.find<std::string>(id(name)) != nullptr; }

ValueId Arguments::operator[](std::string_view name) const {
  if (!has(name)) fail(ErrorKind::value, "the argument \"{}\" is missing", name);
  if (is_object(id(name))) fail(ErrorKind::type, "expected a tensor or a number as \"{}\"", name);
  return id(name);
}

ValueIds Arguments::list(std::string_view name) const {
  const auto* sequence = node.context.find<Sequence>(id(name));
  if (sequence == nullptr || !sequence->items ||
      std::any_of(sequence->items->begin(), sequence->items->end(), is_object)) {
    fail(ErrorKind::type, "expected a list of a fixed number of tensors as \"{}\"", name);
  }
  return *sequence->items;
}

ValueId Arguments::integers(std::string_view name) const {
  ValueIds parts = is_object(id(name)) ? list(name) : ValueIds{(*this)[name]};
  for (ValueId& part : parts) {
    if (part == graph::omitted || !is_integer(graph[part].dtype) || graph[part].rank() > 1) {
      fail(ErrorKind::type, "expected integers as \"{}\", got {}", name,
           part == graph::omitted ? "None" : graph[part].text());
    }
    if (graph[part].dtype != DType::int64) {
      node.repair(fmt::format("\"{}\" is {}, and is widened to int64", name, serrate::name(graph[part].dtype)));
    }
    part = at_least_vector(node, cast_to(node, part, DType::int64));
  }
  return parts.empty() ? graph.integers({}) : graph.add("concat", parts, {{"axis", 0}});
}

double Arguments::number(std::string_view name, std::optional<double> fallback) const {
  if (!has(name) && fallback) return *fallback;
  const std::optional<double> value = graph[(*this)[name]].scalar();
  if (!value) fail(ErrorKind::value, "expected one constant as \"{}\", got {}", name, type(name).text());
  return *value;
}

int64_t Arguments::integer(std::string_view name, std::optional<int64_t> fallback) const {
  if (!has(name) && fallback) return *fallback;
  const double value = number(name);
  const std::optional<Dims> exact = graph[id(name)].known_integers();
  if (!exact) fail(ErrorKind::type, "expected an integer as \"{}\", got the float {}", name, value);
  return (*exact)[0];
}

bool Arguments::flag(std::string_view name, bool fallback) const { return integer(name, fallback ? 1 : 0) != 0; }

size_t Arguments::choice(const std::string& name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  if (!is_text(name)) fail(ErrorKind::type, "expected a string as \"{}\"", name);
  return ops::Attributes({{name, *node.context.find<std::string>(id(name))}}).choice(name, choices);
}

DType Arguments::dtype(std::string_view name, DType fallback) const {
  static const std::map<int64_t, DType> types = {
      {0, DType::uint8},   {1, DType::int8},    {2, DType::int16},   {3, DType::int32},    {4, DType::int64},
      {5, DType::float16}, {6, DType::float32}, {7, DType::float64}, {11, DType::boolean}, {15, DType::bfloat16},
      {27, DType::uint16}, {28, DType::uint32}, {29, DType::uint64}};
  if (!has(name)) return fallback;
  const auto found = types.find(integer(name));
  if (found == types.end()) fail(ErrorKind::type, "PyTorch's element type {} is not supported", integer(name));
  return found->second;
}

int64_t Arguments::axis(std::string_view name, ValueId x, std::optional<int64_t> fallback) const {
  return normalize_axis(integer(name, fallback), std::max<size_t>(graph[x].rank(), 1));
}

ValueId at_least_vector(NodeContext& node, ValueId x) {
  return node.graph[x].rank() == 0 ? unsqueezed(node, x, {0}) : x;
}

ValueId scalar_like(NodeContext& node, ValueId result, ValueId original) {
  return node.graph[original].rank() == 0 ? as_scalar(node, result) : result;
}

ValueId zeros(NodeContext& node, DType dtype, const ValueIds& lengths) {
  return node.graph.add("expand", {scalar(node, dtype, 0), node.graph.add("concat", lengths, {{"axis", 0}})});
}

Translations aten_nodes() {
  return {
      {"ATen", "", all_attributes(), call, {}, lacks},
      {"org.pytorch.aten::ATen", "", all_attributes(), call, {}, lacks},
      {"prim::Constant", "", "value", constant},
  };
}

}  // namespace serrate::onnx
