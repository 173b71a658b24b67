// Constants, and operators that read shapes or move elements.

#include <algorithm>

#include "base/fail.h"
#include "onnx/composing.h"
#include "onnx/control/sequences.h"
#include "onnx/indices.h"

namespace serrate::onnx {
namespace {

ValueIds constant(Site& site) {
  const ops::Attributes& given = site.attributes;
  for (const char* name : {"value", "value_string"}) {
    if (const auto* text = given.find<std::string>(name)) return {site.context.add(*text)};
  }
  if (given.has("value_int")) return {integer(site.graph, given.get<int64_t>("value_int"))};
  if (given.has("value_ints")) return {site.graph.integers(given.get<Dims>("value_ints"))};
  if (given.has("value_float")) return {scalar(site, DType::float32, given.get<double>("value_float"))};
  if (!given.has("value_floats")) return {site.graph.constant(given.get<Constant>("value"))};
  return {site.graph.constant(floats(given.get<std::vector<double>>("value_floats")))};
}

ValueIds constant_of_shape(Site& site) {
  Constant value =
      site.attributes.has("value") ? site.attributes.get<Constant>("value") : Constant::scalar(DType::float32, 0);
  if (element_count(value.shape) != 1) fail(ErrorKind::value, "expected one value, got {}", element_count(value.shape));
  value.shape = {};
  return {site.graph.add("expand", {site.graph.constant(value), site[0]})};
}

ValueIds size(Site& site) {
  const ValueId shape = site.graph.add("shape", site.inputs);
  return {site.graph.add("reduce_prod", {shape, site.graph.integers({0})}, {{"keepdims", 0}})};
}

/// It takes sequences and optionals too.
ValueIds identity(Site& site) {
  return site.inputs.size() == 1 && is_object(site.inputs[0]) ? site.inputs : direct(site);
}

/// The last length of the indices decides the rank.
ValueIds gather_points(Site& site) {
  const graph::Type indices = site.type(1);
  if (indices.rank() > 0 && !indices.shape.back().is_constant()) {
    Dims depths{1};
    while (depths.size() < site.type(0).rank()) depths.push_back(std::ssize(depths) + 1);
    std::reverse(depths.begin(), depths.end());
    Dims lengths(indices.rank(), -1);
    lengths.back() = site.assume(length_along(site.graph, site[1], -1), depths);
    site.inputs[1] = with_lengths(site.graph, site[1], lengths);
  }
  return with_indices(site);
}

ValueIds with_axes(Site& site) {
  site.attribute_to_input("axes", 1);
  return direct(site);
}

/// Without axes it takes out each of length 1, so lengths decide the rank.
ValueIds squeeze(Site& site) {
  site.attribute_to_input("axes", 1);
  if (site.has(1) && site.type(1).count() != 0) return direct(site);
  Dims axes;
  for (int64_t axis = 0; axis < std::ssize(site.type(0).shape); ++axis) {
    const ValueId is_unit = site.graph.add("equal", {length_along(site.graph, site[0], axis), integer(site.graph, 1)});
    if (site.assume(is_unit, {0, 1}) != 0) axes.push_back(axis);
  }
  return {axes.empty() ? site[0] : site.graph.add("squeeze", {site[0], site.graph.integers(axes)})};
}

ValueIds transpose(Site& site) {
  if (!site.attributes.has("perm")) {
    Dims reversed = axes_from(0, site.type(0).rank());
    std::reverse(reversed.begin(), reversed.end());
    site.attributes.set("perm", reversed);
  }
  return direct(site);
}

ValueIds slice(Site& site) {
  site.attribute_to_input("starts", 1);
  site.attribute_to_input("ends", 2);
  site.attribute_to_input("axes", 3);
  return direct(site);
}

ValueIds split(Site& site) {
  const auto count = static_cast<int64_t>(site.output_count);
  if (const int64_t stated = site.attributes.integer("num_outputs", count); stated != count) {
    fail(ErrorKind::value, "num_outputs is {}, and the node has {} outputs", stated, count);
  }
  site.attribute_to_input("split", 1);
  site.attributes.set("num_outputs", count);
  return direct(site);
}

ValueIds pad(Site& site) {
  site.attribute_to_input("pads", 1);
  if (site.attributes.has("value")) {
    if (site.has(2)) fail(ErrorKind::value, "the constant is given both as an attribute and as an input");
    site.inputs.resize(std::max<size_t>(site.inputs.size(), 3), graph::omitted);
    site.inputs[2] = number_like(site, site[0], site.attributes.get<double>("value"));
    site.attributes.erase("value");
  }
  return direct(site);
}

ValueIds center_crop_pad(Site& site) {
  expect_inputs(site, 2);
  if (!site.attributes.has("axes")) site.attributes.set("axes", axes_from(0, site.type(0).rank()));
  site.attribute_to_input("axes", 2);
  return direct(site);
}

}  // namespace

Translations shape_nodes() {
  return {
      {"CenterCropPad", "center_crop_pad", "axes", center_crop_pad},
      {"Concat", "concat", "axis"},
      {"Constant", "", "value value_int value_ints value_float value_floats value_string", constant},
      {"ConstantOfShape", "expand", "value", constant_of_shape, {0}},
      {"Expand", "expand", "", direct, {1}},
      {"Flatten", "flatten", "axis"},
      {"Gather", "gather", "axis", with_indices},
      {"GatherElements", "gather_elements", "axis", with_indices},
      {"GatherND", "gather_nd", "batch_dims", gather_points, {1}},
      {"Identity", "identity", "", identity},
      {"Pad", "pad", "mode pads value", pad, {1}},
      {"Range", "range"},
      {"Reshape", "reshape", "allowzero", direct, {1}},
      {"ReverseSequence", "reverse_sequence", "batch_axis time_axis", direct, {1}},
      {"Shape", "shape", "start end"},
      {"Size", "", "", size},
      {"Slice", "slice", "starts ends axes", slice},
      {"Split", "split", "axis split num_outputs", split, {1}},
      {"Squeeze", "squeeze", "axes", squeeze, {1}},
      {"Tile", "tile", "", direct, {1}},
      {"Transpose", "transpose", "perm", transpose},
      {"Trilu", "triangle", "upper", direct, {1}},
      {"Unsqueeze", "unsqueeze", "axes", with_axes, {1}},
  };
}

}  // namespace serrate::onnx
