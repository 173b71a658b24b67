// Operators that sample or rearrange images.

#include "base/fail.h"
#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

/// The taps become channels, which a pointwise convolution adds up.
ValueIds deformable_convolution(Site& site) {
  graph::Builder& graph = site.graph;
  const ValueId mask = site.has(4) ? site[4] : graph::omitted;
  const ValueId taps = graph.add(site.target, {site[0], site[1], site[2], mask}, site.attributes);
  const ValueId matrix = graph.add("flatten", {site[1]});
  const ValueId weights = graph.add("unsqueeze", {matrix, graph.integers(axes_from(2, site.type(1).rank()))});
  const ValueId bias = site.has(3) ? site[3] : graph::omitted;
  return {graph.add("conv", {taps, weights, bias}, {{"group", site.attributes.integer("group", 1)}})};
}

ValueIds roi_align(Site& site) {
  if (site.opset < 16) site.attributes.set("coordinate_transformation_mode", "output_half_pixel");
  return direct(site);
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
