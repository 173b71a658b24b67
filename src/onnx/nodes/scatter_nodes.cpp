// Standard operators that write through indices.

#include <algorithm>

#include "base/fail.h"
#include "onnx/indices.h"

namespace serrate::onnx {
namespace {

/// Writes for each item of the batch a run of positions along one axis.
ValueIds tensor_scatter(Site& site) {
  graph::Builder& graph = site.graph;
  const size_t rank = site.type(0).rank();
  const int64_t axis = normalize_axis(site.attributes.integer("axis", -2), rank);
  if (axis == 0) fail(ErrorKind::value, "the axis cannot be 0, which counts the batch");
  if (site.type(1).rank() != rank || (site.has(2) && site.type(2).rank() != 1)) {
    fail(ErrorKind::value, "expected an update of {} axes and a vector of indices, got {}{}", rank, site.type(1).text(),
         site.has(2) ? " and " + site.type(2).text() : "");
  }
  const bool is_circular = site.attributes.choice("mode", {"linear", "circular"}) == 1;
  const ValueId room = length_of(site, site[0], axis);
  const ValueId length = length_of(site, site[1], axis);
  ValueId positions = guarded(site, count_up(site, length, "positions"), graph.add("sub", {room, length}), {.low = 0},
                              "the cache to be longer than the update by at least 0");
  if (site.has(2)) {
    const ValueId starts = cast_to(site, as_indices(site, site[2]), DType::int64);
    positions = guarded(site, positions, graph.add("sub", {length_of(site, starts, 0), length_of(site, site[0], 0)}),
                        {0, 0}, "0 more write indices than items in the batch");
    if (!is_circular) positions = guarded(site, positions, starts, {.low = 0}, "write indices of at least 0");
    positions = graph.add("add", {unsqueezed(site, starts, {1}), positions});
    if (is_circular) positions = graph.add("mod", {positions, room});
  }
  Dims order = axes_from(0, rank);
  std::rotate(order.begin() + 1, order.begin() + axis, order.begin() + axis + 1);
  const ValueId items = unsqueezed(site, count_up(site, length_of(site, site[0], 0), "items"), {1});
  return {graph.add("index_put", {site[0], items, positions, graph.add("transpose", {site[1]}, {{"perm", order}})},
                    {{"axes", Dims{0, axis}}, {"fit", "exact"}})};
}

}  // namespace

Translations scatter_nodes() {
  return {
      {"Scatter", "scatter_elements", "axis", with_indices},
      {"ScatterElements", "scatter_elements", "axis reduction", with_indices},
      {"ScatterND", "scatter_nd", "reduction", with_indices, {1}},
      {"TensorScatter", "index_put", "axis mode", tensor_scatter, {2}},
  };
}

}  // namespace serrate::onnx
