#include "onnx/composing.h"

#include "base/fail.h"
#include "base/types.h"

namespace serrate::onnx {

ValueId length_of(NodeContext& node, ValueId x, int64_t axis) {
  axis = normalize_axis(axis, node.graph[x].rank());
  return node.graph.add("shape", {x}, {{"start", axis}, {"end", axis + 1}});
}

ValueId reshaped(NodeContext& node, ValueId x, const ValueIds& lengths) {
  const ValueId shape = lengths.empty() ? node.graph.integers({}) : node.graph.add("concat", lengths, {{"axis", 0}});
  return node.graph.add("reshape", {x, shape}, {{"allowzero", 1}});
}

ValueId flattened(NodeContext& node, ValueId x) { return node.graph.add("reshape", {x, node.graph.integers({-1})}); }

ValueId unsqueezed(NodeContext& node, ValueId x, const Dims& axes) {
  return node.graph.add("unsqueeze", {x, node.graph.integers(axes)});
}

ValueId summed(NodeContext& node, ValueId x, const Dims& axes, bool keeps_axes) {
  if (axes.empty()) return x;
  return node.graph.add("reduce_sum", {x, node.graph.integers(axes)}, {{"keepdims", keeps_axes ? 1 : 0}});
}

ValueId count_up(NodeContext& node, ValueId count, const std::string& what) {
  return node.graph.add("count_up", {count}, {{"to", what}});
}

ValueId widened(NodeContext& node, ValueId x) {
  const DType dtype = node.graph[x].dtype;
  if (dtype == DType::boolean) fail(ErrorKind::type, "expected numbers, got {}", node.graph[x].text());
  return cast_to(node, x, is_half(dtype) ? DType::float32 : is_float(dtype) ? dtype : DType::float64);
}

Constant floats(const std::vector<double>& values) {
  Constant constant = Constant::empty(DType::float32, {std::ssize(values)});
  ops::copy(constant.block(), contiguous(values.data(), DType::float64, constant.shape));
  return constant;
}

ValueId number_like(NodeContext& node, ValueId like, double value) {
  return scalar(node, node.graph[like].dtype, value);
}

DType type_attribute(const NodeContext& node, std::string_view name, DType fallback) {
  if (!node.attributes.has(name)) return fallback;
  const int64_t code = node.attributes.get<int64_t>(name);
  const std::optional<DType> dtype = dtype_of_code(code);
  if (!dtype) fail(ErrorKind::value, "element type {} is not supported", name_of_code(code));
  return *dtype;
}

ValueId as_scalar(NodeContext& node, ValueId x) { return node.graph.add("reshape", {x, node.graph.integers({})}); }

ValueId without_axis(NodeContext& node, ValueId x, int64_t axis) {
  return node.graph.add("squeeze", {x, node.graph.integers({axis})});
}

ValueId integer(graph::Builder& graph, int64_t value) {
  Constant constant = Constant::integers(Dims{value});
  constant.shape = {};
  return graph.constant(constant);
}

ValueId as_scalar(graph::Builder& graph, ValueId x, DType dtype, std::string_view what) {
  if (x < 0) fail(ErrorKind::type, "expected a tensor as the {}", what);
  const graph::Type type = graph[x];
  if ((type.dtype != dtype && !(is_integer(dtype) && is_integer(type.dtype))) ||
      type.count().known().value_or(1) != 1) {
    fail(ErrorKind::type, "expected one {} as the {}, got {}", name(dtype), what, type.text());
  }
  return graph.add("cast", {graph.add("reshape", {x, graph.integers({})})}, {{"to", dtype}});
}

ValueId length_along(graph::Builder& graph, ValueId x, int64_t axis) {
  return graph.add("gather", {graph.add("shape", {x}), integer(graph, axis)});
}

ValueId slice_along(graph::Builder& graph, ValueId x, int64_t axis, ValueId start, ValueId end) {
  const auto listed = [&](ValueId bound) { return graph.add("unsqueeze", {bound, graph.integers({0})}); };
  return graph.add("slice", {x, listed(start), listed(end), graph.integers({axis})});
}

void expect_inputs(const NodeContext& node, size_t most) {
  if (node.inputs.size() > most) fail(ErrorKind::value, "expected at most {} inputs, got {}", most, node.inputs.size());
}

void expect_floats(const NodeContext& node, size_t index) {
  if (!is_float(node.type(index).dtype)) {
    fail(ErrorKind::type, "expected floats as input {}, got {}", index, node.type(index).text());
  }
}

}  // namespace serrate::onnx
