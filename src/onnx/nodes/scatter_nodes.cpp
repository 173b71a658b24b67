// Standard operators that write through indices.

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/indices.h"

namespace serrate::onnx {
namespace {

/// Writes for each item of the batch a run of positions along one axis.
ValueIds tensor_scatter(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const size_t rank = node.type(0).rank();
  const int64_t axis = normalize_axis(node.attributes.integer("axis", -2), rank);
  if (axis == 0) fail(ErrorKind::value, "the axis cannot be 0, which counts the batch");
  if (node.type(1).rank() != rank || (node.has(2) && node.type(2).rank() != 1)) {
    fail(ErrorKind::value, "expected an update of {} axes and a vector of indices, got {}{}", rank, node.type(1).text(),
         node.has(2) ? " and " + node.type(2).text() : "");
  }
  const bool is_circular = node.attributes.choice("mode", {"linear", "circular"}) == 1;
  const ValueId room = length_of(node, node[0], axis);
  const ValueId length = length_of(node, node[1], axis);
  ValueId positions = guarded(node, count_up(node, length, "positions"), graph.add("sub", {room, length}), {.low = 0},
                              "the cache to be longer than the update by at least 0");
  if (node.has(2)) {
    const ValueId starts = cast_to(node, as_indices(node, node[2]), DType::int64);
    positions = guarded(node, positions, graph.add("sub", {length_of(node, starts, 0), length_of(node, node[0], 0)}),
                        {0, 0}, "0 more write indices than items in the batch");
    if (!is_circular) positions = guarded(node, positions, starts, {.low = 0}, "write indices of at least 0");
    positions = graph.add("add", {unsqueezed(node, starts, {1}), positions});
    if (is_circular) positions = graph.add("mod", {positions, room});
  }
  Dims order = axes_from(0, rank);
  std::rotate(order.begin() + 1, order.begin() + axis, order.begin() + axis + 1);
  const ValueId items = unsqueezed(node, count_up(node, length_of(node, node[0], 0), "items"), {1});
  return {graph.add("index_put", {node[0], items, positions, graph.add("transpose", {node[1]}, {{"perm", order}})},
                    {{"axes", Dims{0, axis}}, {"fit", "exact"}})};
}

/// A mean counts the element that was there too. Integers round down.
ValueIds scatter(NodeContext& node) {
  const auto* combined = node.attributes.find<std::string>("reduction");
  if (combined == nullptr || *combined != "mean") return with_indices(node);
  graph::Builder& graph = node.graph;
  expect_inputs(node, 3);
  const DType dtype = node.type(0).dtype;
  if (dtype == DType::boolean || node.type(2).dtype != dtype) {
    fail(ErrorKind::type, "expected numbers of one type for a mean, got {} and {}", node.type(0).text(),
         node.type(2).text());
  }
  const DType wide = is_float(dtype) ? DType::float64 : dtype == DType::uint64 ? dtype : DType::int64;
  const ValueId indices = as_indices(node, node[1]);
  node.attributes.set("reduction", "add");
  const auto sums = [&](ValueId data, ValueId updates) {
    return graph.add(node.target, {data, indices, updates}, node.attributes);
  };
  const auto ones = [&](ValueId x) { return graph.add("expand", {scalar(node, wide, 1), graph.add("shape", {x})}); };
  const ValueId counts = sums(ones(node[0]), ones(node[2]));
  ValueId totals = sums(cast_to(node, node[0], wide), cast_to(node, node[2], wide));
  if (!is_float(dtype)) totals = graph.add("sub", {totals, graph.add("mod", {totals, counts})});
  return {cast_to(node, graph.add("div", {totals, counts}), dtype)};
}

}  // namespace

Translations scatter_nodes() {
  return {
      {"Scatter", "scatter_elements", "axis", with_indices},
      {"ScatterElements", "scatter_elements", "axis reduction", scatter},
      {"ScatterND", "scatter_nd", "reduction", scatter, {1}},
      {"TensorScatter", "index_put", "axis mode", tensor_scatter, {2}},
  };
}

}  // namespace serrate::onnx
