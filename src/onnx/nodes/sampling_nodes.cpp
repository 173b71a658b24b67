// Operators that sample or rearrange images.

#include "base/fail.h"
#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

/// The taps become channels, which a pointwise convolution adds up.
ValueIds deformable_convolution(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const ValueId mask = node.has(4) ? node[4] : graph::omitted;
  const ValueId taps = graph.add(node.target, {node[0], node[1], node[2], mask}, node.attributes);
  const ValueId matrix = graph.add("flatten", {node[1]});
  const ValueId weights = graph.add("unsqueeze", {matrix, graph.integers(axes_from(2, node.type(1).rank()))});
  const ValueId bias = node.has(3) ? node[3] : graph::omitted;
  return {graph.add("conv", {taps, weights, bias}, {{"group", node.attributes.integer("group", 1)}})};
}

ValueIds roi_align(NodeContext& node) {
  if (node.opset < 16) node.attributes.set("coordinate_transformation_mode", "output_half_pixel");
  return direct(node);
}

}  // namespace

Translations sampling_nodes() {
  return {
      {"AffineGrid", "affine_grid", "align_corners", direct, {1}},
      {"Col2Im", "fold", "dilations pads strides", direct, {1, 2}},
      {"DeformConv", "deformed_taps", "dilations group kernel_shape offset_group pads strides", deformable_convolution},
      {"DepthToSpace", "depth_to_space", "blocksize mode"},
      {"GridSample", "grid_sample", "align_corners mode padding_mode"},
      {"MaxRoiPool", "roi_pool", "pooled_shape spatial_scale"},
      {"RoiAlign",
       "roi_align",
       "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
       roi_align,
       {2}},
      {"SpaceToDepth", "space_to_depth", "blocksize mode"},
  };
}

}  // namespace serrate::onnx
