// Constants, and operators that read shapes or move elements.

#include <algorithm>

#include "base/fail.h"
#include "onnx/composing.h"
#include "onnx/control/sequences.h"
#include "onnx/indices.h"
#include "onnx/length_lists.h"

namespace serrate::onnx {
namespace {

ValueIds constant(NodeContext& node) {
  const ops::Attributes& given = node.attributes;
  for (const char* name : {"value", "value_string"}) {
    if (const auto* text = given.find<std::string>(name)) return {node.context.add(*text)};
  }
  if (given.has("value_int")) return {integer(node.graph, given.get<int64_t>("value_int"))};
  if (given.has("value_ints")) return {node.graph.integers(given.get<Dims>("value_ints"))};
  if (given.has("value_float")) return {scalar(node, DType::float32, given.get<double>("value_float"))};
  if (!given.has("value_floats")) return {node.graph.constant(given.get<Constant>("value"))};
  return {node.graph.constant(floats(given.get<std::vector<double>>("value_floats")))};
}

ValueIds constant_of_shape(NodeContext& node) {
  Constant value =
      node.attributes.has("value") ? node.attributes.get<Constant>("value") : Constant::scalar(DType::float32, 0);
  if (element_count(value.shape) != 1) fail(ErrorKind::value, "expected one value, got {}", element_count(value.shape));
  value.shape = {};
  return {node.graph.add("expand", {node.graph.constant(value), node[0]})};
}

ValueIds size(NodeContext& node) {
  const ValueId shape = node.graph.add("shape", node.inputs);
  return {node.graph.add("reduce_prod", {shape, node.graph.integers({0})}, {{"keepdims", 0}})};
}

/// It takes sequences and optionals too.
ValueIds identity(NodeContext& node) {
  return node.inputs.size() == 1 && is_object(node.inputs[0]) ? node.inputs : direct(node);
}

/// The last length of the indices decides the rank.
ValueIds gather_points(NodeContext& node) {
  const graph::Type indices = node.type(1);
  if (indices.rank() > 0 && !indices.shape.back().is_constant()) {
    Dims depths{1};
    while (depths.size() < node.type(0).rank()) depths.push_back(std::ssize(depths) + 1);
    std::reverse(depths.begin(), depths.end());
    Dims lengths(indices.rank(), -1);
    lengths.back() = node.assume(length_along(node.graph, node[1], -1), depths);
    node.inputs[1] = with_lengths(node.graph, node[1], lengths);
  }
  return with_indices(node);
}

ValueIds with_axes(NodeContext& node) {
  node.attribute_to_input("axes", 1);
  return direct(node);
}

/// Without axes it takes out each of length 1, so lengths decide the rank.
ValueIds squeeze(NodeContext& node) {
  node.attribute_to_input("axes", 1);
  keep_distinct_axes(node);
  if (node.has(1) && node.type(1).count() != 0) return direct(node);
  Dims axes;
  for (int64_t axis = 0; axis < std::ssize(node.type(0).shape); ++axis) {
    const ValueId is_unit = node.graph.add("equal", {length_along(node.graph, node[0], axis), integer(node.graph, 1)});
    if (node.assume(is_unit, {0, 1}) != 0) axes.push_back(axis);
  }
  return {axes.empty() ? node[0] : node.graph.add("squeeze", {node[0], node.graph.integers(axes)})};
}

ValueIds transpose(NodeContext& node) {
  if (!node.attributes.has("perm")) {
    Dims reversed = axes_from(0, node.type(0).rank());
    std::reverse(reversed.begin(), reversed.end());
    node.attributes.set("perm", reversed);
  }
  return direct(node);
}

ValueIds slice(NodeContext& node) {
  node.attribute_to_input("starts", 1);
  node.attribute_to_input("ends", 2);
  node.attribute_to_input("axes", 3);
  return direct(node);
}

ValueIds split(NodeContext& node) {
  const auto count = static_cast<int64_t>(node.output_count);
  if (const int64_t stated = node.attributes.integer("num_outputs", count); stated != count) {
    fail(ErrorKind::value, "num_outputs is {}, and the node has {} outputs", stated, count);
  }
  node.attribute_to_input("split", 1);
  node.attributes.set("num_outputs", count);
  return direct(node);
}

ValueIds pad(NodeContext& node) {
  node.attribute_to_input("pads", 1);
  if (node.attributes.has("value")) {
    if (node.has(2)) fail(ErrorKind::value, "the constant is given both as an attribute and as an input");
    node.inputs.resize(std::max<size_t>(node.inputs.size(), 3), graph::omitted);
    node.inputs[2] = number_like(node, node[0], node.attributes.get<double>("value"));
    node.attributes.erase("value");
  }
  return direct(node);
}

ValueIds center_crop_pad(NodeContext& node) {
  expect_inputs(node, 2);
  if (!node.attributes.has("axes")) node.attributes.set("axes", axes_from(0, node.type(0).rank()));
  node.attribute_to_input("axes", 2);
  return direct(node);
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
