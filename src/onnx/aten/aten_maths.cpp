// PyTorch's functions on shapes, numbers and the order of elements.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/aten/aten.h"
#include "onnx/indices.h"
#include "tensor/promotion.h"

namespace serrate::onnx {
namespace {

/// PyTorch's common type for two operands. Within its kind (bool, integer or float) a tensor with axes outranks one
/// without, which outranks a Python number. A file holds such a number as a constant without axes.
DType result_type(const graph::Value& a, const graph::Value& b) {
  const auto standing = [](const graph::Value& x) {
    const bool is_number = x.is_constant() && (x.dtype == DType::int64 || (is_float(x.dtype) && !is_half(x.dtype)));
    return x.rank() > 0 ? 2 : is_number ? 0 : 1;
  };
  const auto kind = [](const graph::Value& x) { return is_float(x.dtype) ? 2 : is_integer(x.dtype) ? 1 : 0; };
  if (kind(a) != kind(b)) {
    const graph::Value& wider = kind(a) > kind(b) ? a : b;
    return standing(wider) == 0 && is_float(wider.dtype) ? DType::float32 : wider.dtype;
  }
  if (standing(a) == standing(b)) return tensor::promote(a.dtype, b.dtype);
  return standing(a) > standing(b) ? a.dtype : b.dtype;
}

ValueIds multiply(const Arguments& call) {
  const DType dtype = result_type(call.graph[call["self"]], call.graph[call["other"]]);
  // A number is not rounded to a half float before it is used.
  const DType computed = is_half(dtype) && call.type("other").rank() == 0 ? DType::float32 : dtype;
  const ValueIds operands = {cast_to(call.node, call["self"], computed), cast_to(call.node, call["other"], computed)};
  return {cast_to(call.node, call.graph.add(dtype == DType::boolean ? "and" : "mul", operands), dtype)};
}

ValueIds clone(const Arguments& call) { return {call["self"]}; }

ValueIds size(const Arguments& call) {
  const ValueId shape = call.graph.add("shape", {call["self"]});
  return {call.has("dim") ? call.graph.add("gather", {shape, as_scalar(call.node, call.integers("dim"))}) : shape};
}

ValueIds reshape(const Arguments& call) {
  return {call.graph.add("reshape", {call["self"], call.integers("shape")}, {{"allowzero", 1}})};
}

ValueIds view(const Arguments& call) {
  // The other overload takes a type where this one takes a list.
  if (call.node.has(1) && !is_object(call.node.inputs[1]) && call.type("size").rank() == 0) {
    fail(ErrorKind::type, "a view of the same bytes as another element type is not supported");
  }
  return {call.graph.add("reshape", {call["self"], call.integers("size")}, {{"allowzero", 1}})};
}

ValueIds transpose(const Arguments& call) {
  const ValueId x = at_least_vector(call.node, call["self"]);
  Dims order = axes_from(0, call.graph[x].rank());
  std::swap(order[call.axis("dim0", x)], order[call.axis("dim1", x)]);
  return {scalar_like(call.node, call.graph.add("transpose", {x}, {{"perm", order}}), call["self"])};
}

ValueIds slice(const Arguments& call) {
  const auto bound = [&](std::string_view name, int64_t fallback) {
    return call.has(name) ? call.integers(name) : call.graph.integers({fallback});
  };
  const ValueId step = bound("step", 1);
  return {call.graph.add("slice", {call["self"], bound("start", 0), bound("end", INT64_MAX), bound("dim", 0),
                                   guarded(call.node, step, step, {.low = 1}, "a step of at least 1")})};
}

/// How many of its arguments are bounds: `end`, then `start`, then `step`. The type, layout, device and pinning follow,
/// or one tensor to write to.
size_t count_bounds(const NodeContext& node) {
  const size_t count = node.inputs.size();
  const auto* overload = node.attributes.find<std::string>("overload_name");
  if (overload != nullptr && *overload == "start") return 2;
  if (overload != nullptr && *overload == "start_step") return 3;
  if (count >= 5) return count - 4;
  const bool has_target = count % 2 == 0 && count > 0 && (!node.has(count - 1) || node.type(count - 1).count() != 1);
  return has_target || count == 4 ? count - 1 : count;
}

ValueIds arange(const Arguments& call) {
  NodeContext& node = call.node;
  const size_t count = std::max<size_t>(count_bounds(node), 1);
  ValueIds bounds = {count > 1 ? node[0] : scalar(node, DType::int64, 0), node[count > 1 ? 1 : 0],
                     count > 2 ? node[2] : scalar(node, DType::int64, 1)};
  const bool has_floats =
      std::any_of(bounds.begin(), bounds.end(), [&](ValueId bound) { return is_float(call.graph[bound].dtype); });
  for (ValueId& bound : bounds)
    bound = cast_to(node, as_scalar(node, bound), has_floats ? DType::float64 : DType::int64);
  DType dtype = has_floats ? DType::float32 : DType::int64;
  if (node.has(count)) {
    const bool is_target = node.inputs.size() == count + 1 && node.type(count).rank() > 0;
    dtype = is_target ? node.type(count).dtype : call.dtype(fmt::format("argument_{}", count), dtype);
  }
  return {cast_to(node, call.graph.add("range", bounds), dtype)};
}

ValueIds cumsum(const Arguments& call) {
  NodeContext& node = call.node;
  const DType given = call.type("self").dtype;
  const ValueId x = cast_to(node, call["self"], call.dtype("dtype", is_float(given) ? given : DType::int64));
  const ValueId sums = call.graph.add("cumsum", {at_least_vector(node, x), as_scalar(node, call.integers("dim"))});
  return {scalar_like(node, sums, x)};
}

template <bool Largest>
ValueIds running_extreme(const Arguments& call) {
  const ValueId x = at_least_vector(call.node, call["self"]);
  const ops::Attributes along = {{"axis", call.axis("dim", x)}};
  const ValueId positions = call.graph.add(Largest ? "running_argmax" : "running_argmin", {x}, along);
  const ValueId values = call.graph.add("gather_elements", {x, positions}, along);
  return {scalar_like(call.node, values, call["self"]), scalar_like(call.node, positions, call["self"])};
}

/// The lower of the two middle elements or the first NaN, and its position. Both keep the axis.
ValueIds median_along(NodeContext& node, ValueId x, int64_t axis) {
  graph::Builder& graph = node.graph;
  const ops::Attributes along = {{"axis", axis}};
  const ValueId length = length_of(node, x, axis);
  const ValueId half = graph.add("div", {graph.add("add", {length, graph.integers({1})}), graph.integers({2})});
  const ValueId lower = graph.add(ops::make("topk", {{"axis", axis}, {"largest", 0}}), {x, half})[1];
  const ValueId last = guarded(node, graph.integers({-1}), length, {.low = 1}, "an axis of at least 1 element");
  ValueId position = graph.add("gather", {lower, last}, along);
  if (is_float(graph[x].dtype)) {
    const ValueId first = graph.add("argmax", {cast_to(node, graph.add("is_nan", {x}), DType::int32)}, along);
    position =
        graph.add("where", {graph.add("is_nan", {graph.add("gather_elements", {x, first}, along)}), first, position});
  }
  return {graph.add("gather_elements", {x, position}, along), position};
}

ValueIds median(const Arguments& call) {
  NodeContext& node = call.node;
  graph::Builder& graph = call.graph;
  if (!call.has("dim")) {
    // The median of nothing is NaN, so an empty tensor gains one.
    const DType dtype = call.type("self").dtype;
    const ValueId x = flattened(node, call["self"]);
    const ValueId is_empty = graph.add("equal", {length_of(node, x, 0), graph.integers({0})});
    const ValueId filler = scalar(node, dtype, is_float(dtype) ? std::nan("") : 0);
    const ValueId extra = graph.add("expand", {filler, cast_to(node, is_empty, DType::int64)});
    return {as_scalar(node, median_along(node, graph.add("concat", {x, extra}, {{"axis", 0}}), 0)[0])};
  }
  const int64_t axis = call.axis("dim", call["self"]);
  ValueIds results = median_along(node, at_least_vector(node, call["self"]), axis);
  if (call.flag("keepdim") && call.type("self").rank() > 0) return results;
  for (ValueId& result : results) result = without_axis(node, result, axis);
  return results;
}

ValueIds search_sorted(const Arguments& call) {
  NodeContext& node = call.node;
  const DType dtype = result_type(call.graph[call["sorted_sequence"]], call.graph[call["self"]]);
  ValueId sorted = cast_to(node, call["sorted_sequence"], dtype);
  if (call.has("sorter")) {
    sorted = call.graph.add("gather_elements", {sorted, as_indices(node, call["sorter"])}, {{"axis", -1}});
  }
  const bool right = call.has("side") ? call.choice("side", {"left", "right"}) == 1 : call.flag("right");
  if (!right && call.flag("right")) fail(ErrorKind::value, "the side cannot be \"left\" where right is true");
  const ValueId places =
      call.graph.add("search_sorted", {sorted, cast_to(node, call["self"], dtype)}, {{"right", int64_t{right}}});
  return {cast_to(node, places, call.flag("out_int32") ? DType::int32 : DType::int64)};
}

}  // namespace

AtenFunctions aten_maths() {
  return {
      {"arange", "argument_0 argument_1 argument_2 argument_3 layout device pin_memory", arange},
      {"clone", "self memory_format", clone},
      {"cummax", "self dim", running_extreme<true>},
      {"cummin", "self dim", running_extreme<false>},
      {"cumsum", "self dim dtype", cumsum},
      {"median", "self dim keepdim", median},
      {"mul", "self other", multiply},
      {"reshape", "self shape", reshape},
      {"searchsorted", "sorted_sequence self out_int32 right side sorter", search_sorted},
      {"size", "self dim", size},
      {"slice", "self dim start end step", slice},
      {"transpose", "self dim0 dim1", transpose},
      {"view", "self size", view},
  };
}

}  // namespace serrate::onnx
