// No conversion needs more than opset 21, so these are the changes between 7 and 21 that break an older node.

#include "conversion/upgrade.h"

#include <algorithm>
#include <map>

#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

int64_t needed_opset(const FileNode& node) {
  static const std::map<std::string_view, int64_t> first_opsets = {
      {"Expand", 8},
      {"IsNaN", 9},
      {"NonZero", 9},
      {"Where", 9},
      {"CumSum", 11},
      {"Det", 11},
      {"GatherElements", 11},
      {"GatherND", 11},
      {"Range", 11},
      {"ScatterND", 11},
      {"SequenceAt", 11},
      {"SequenceConstruct", 11},
      {"LayerNormalization", 17},
  };
  if (!node.domain.empty()) return 0;
  const auto* reduction = node.attributes.find<std::string>("reduction");
  if (node.type == "ScatterND" && reduction != nullptr) return *reduction == "min" || *reduction == "max" ? 18 : 16;
  if (node.attributes.has("allowzero")) return 14;
  if (node.type == "TopK" && node.attributes.has("largest")) return 11;
  if (node.type == "Slice" && node.inputs.size() > 1) return 10;
  const auto found = first_opsets.find(node.type);
  return found != first_opsets.end() ? found->second : 0;
}

void set_input(FileNode& node, size_t index, Name name) {
  node.inputs.resize(std::max(node.inputs.size(), index + 1));
  node.inputs[index] = std::move(name);
}

/// Before opset 13 these treat all axes from `axis` on as one.
void upgrade_softmax(FileNode& node, const ops::Type& input, Fragment& before) {
  const int64_t axis = node.attributes.integer("axis", 1);
  set_attribute(node, "axis", -1);
  if (axis == -1 || axis + 1 == std::ssize(input.shape)) return;
  const Name rows = before.add(node.type, {before.add("Flatten", node.inputs, {{"axis", axis}})}, {{"axis", 1}});
  const Name result = before.reshape(rows, before.add("Shape", node.inputs));
  node.type = "Identity";
  node.inputs = {result};
  node.attributes = {};
}

/// A nearest Resize of opset 10 rounds down on the axes that it enlarges, and up on those that it shrinks. Later opsets
/// round all axes alike, so unless the scales are known to agree, one node shrinks and another enlarges.
void keep_nearest_rounding(FileNode& node, const std::optional<ops::Constant>& scales, Fragment& before) {
  const auto may_have = [&](bool (*test)(float)) {
    if (!scales || scales->dtype != DType::float32) return true;
    const auto* first = reinterpret_cast<const float*>(scales->data.get());
    return std::any_of(first, first + element_count(scales->shape), test);
  };
  if (!may_have([](float scale) { return scale < 1; })) return;
  if (!may_have([](float scale) { return scale > 1; })) return set_attribute(node, "nearest_mode", "ceil");
  const Name one = before.scalar(DType::float32, 1);
  const Name shrinking = before.add("Min", {node.inputs[2], one});
  node.inputs[0] = before.add("Resize", {node.inputs[0], node.inputs[1], shrinking},
                              {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "ceil"}});
  node.inputs[2] = before.add("Max", {node.inputs[2], one});
}

void upgrade_resize(FileNode& node, const Operands& operands, int64_t to, Fragment& before) {
  const bool may_shrink = node.type == "Resize";
  if (const auto* scales = node.attributes.find<std::vector<double>>("scales")) {
    set_input(node, 1, before.constant(floats(*scales)));
    node.attributes.erase("scales");
  }
  if (to >= 10) node.type = "Resize";
  if (to < 11) return;
  node.inputs.insert(node.inputs.begin() + 1, before.constant(ops::Constant::empty(DType::float32, {0})));
  set_attribute(node, "coordinate_transformation_mode", "asymmetric");
  set_attribute(node, "nearest_mode", "floor");
  if (may_shrink && node.attributes.choice("mode", {"nearest", "linear", "cubic"}) == 0) {
    keep_nearest_rounding(node, operands.second, before);
  }
}

}  // namespace

int64_t needed_opset(const FileGraph& graph) {
  int64_t needed = 0;
  for (const FileNode& node : graph.nodes) {
    needed = std::max(needed, needed_opset(node));
    for (const auto& [name, inner] : node.graphs) needed = std::max(needed, needed_opset(inner));
  }
  return needed;
}

void move_settings_to_inputs(FileNode& node, int64_t opset, Fragment& before) {
  struct Move {
    std::string_view type;
    const char* attribute;
    int64_t opset;
    size_t input;
  };
  static constexpr Move moves[] = {
      {"Pad", "pads", 11, 1},       {"ReduceSum", "axes", 13, 1}, {"Slice", "starts", 10, 1}, {"Slice", "ends", 10, 2},
      {"Slice", "axes", 10, 3},     {"Split", "split", 13, 1},    {"Squeeze", "axes", 13, 1}, {"TopK", "k", 10, 1},
      {"Unsqueeze", "axes", 13, 1}, {"Reduce", "axes", 18, 1},
  };
  for (const Move& move : moves) {
    const bool applies = node.type == move.type || (move.type == "Reduce" && node.type.starts_with(move.type));
    if (!applies || opset < move.opset || !node.attributes.has(move.attribute)) continue;
    const auto* number = node.attributes.find<int64_t>(move.attribute);
    set_input(node, move.input,
              before.integers(number != nullptr ? Dims{*number} : node.attributes.get<Dims>(move.attribute)));
    node.attributes.erase(move.attribute);
  }
}

bool upgrade(FileNode& node, const Operands& operands, int64_t from, int64_t to, Fragment& before) {
  const auto passes = [&](std::string_view type, int64_t opset) {
    return node.type == type && from < opset && opset <= to;
  };
  const auto move_number = [&](const char* attribute, size_t index) {
    if (node.attributes.has(attribute))
      set_input(node, index, before.scalar(operands.first.dtype, node.attributes.get<double>(attribute)));
    node.attributes.erase(attribute);
  };
  if (!node.domain.empty()) return true;
  if (passes("Scan", 9)) return false;
  if (passes("BatchNormalization", 9)) {
    if (!node.attributes.flag("spatial", true)) return false;
    node.attributes.erase("spatial");
  }
  if (passes("BatchNormalization", 14) && node.outputs.size() > 1) return false;
  if (passes("Clip", 11)) {
    move_number("min", 1);
    move_number("max", 2);
  }
  if (passes("DFT", 20)) {
    set_input(node, 2, before.scalar(DType::int64, static_cast<double>(node.attributes.integer("axis", 1))));
    node.attributes.erase("axis");
  }
  if (passes("GridSample", 20)) {
    const auto* mode = node.attributes.find<std::string>("mode");
    if (mode != nullptr && mode->starts_with("bi")) set_attribute(node, "mode", mode->substr(2));
  }
  if (passes("GroupNormalization", 21)) return false;
  if (passes("Dropout", 12)) node.attributes.erase("ratio");
  if (passes("Pad", 11)) move_number("value", 2);
  if (passes("RoiAlign", 16)) set_attribute(node, "coordinate_transformation_mode", "output_half_pixel");
  if (passes("Scatter", 11)) node.type = "ScatterElements";
  if (passes("Split", 18) && node.inputs.size() == 1 && !node.attributes.has("split")) {
    set_attribute(node, "num_outputs", std::ssize(node.outputs));
  }
  if (passes("Upsample", 9) || passes("Upsample", 10) || passes("Resize", 11))
    upgrade_resize(node, operands, to, before);
  if (passes("Softmax", 13) || passes("LogSoftmax", 13) || passes("Hardmax", 13))
    upgrade_softmax(node, operands.first, before);
  return true;
}

}  // namespace serrate::onnx
