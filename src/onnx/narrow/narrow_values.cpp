#include "onnx/narrow/narrow_values.h"

#include <algorithm>
#include <array>

#include "onnx/narrow/packed_weights.h"
#include "onnx/reading/narrow_tensor.h"
#include "onnx/scope.h"

namespace serrate::onnx {
namespace {

const NarrowType* narrow_attribute(const FileNode& node, std::string_view name) {
  const int64_t* number = node.attributes.find<int64_t>(name);
  return number != nullptr ? narrow_type(*number) : nullptr;
}

/// As the graph inside the node declares its output.
const NarrowType* declared_inside(const FileNode& node, size_t index) {
  const std::vector<Declaration>& outputs = node.graphs[0].graph.outputs;
  index += node.type == "Loop" ? 1 : 0;
  return index < outputs.size() ? narrow_type(outputs[index].type_code) : nullptr;
}

bool only_moves_elements(std::string_view type) {
  constexpr std::array<std::string_view, 17> types = {
      "Concat",   "Dropout", "Expand",  "Flatten", "Gather", "GatherElements", "GatherND", "OptionalGetElement",
      "Optional", "Pad",     "Reshape", "Slice",   "Split",  "Squeeze",        "Tile",     "TensorScatter",
      "Unsqueeze"};
  return std::ranges::find(types, type) != types.end();
}

}  // namespace

Narrow Narrow::of(const Constant& constant) {
  const NarrowTensor* tensor = NarrowTensor::of(constant);
  return tensor != nullptr ? Narrow{tensor->type, &constant} : Narrow();
}

Constant levels_of(const NarrowType& type) {
  std::vector<float> values;
  for (int code = 0; code < 1 << type.bits; ++code) values.push_back(type.value_of(static_cast<uint8_t>(code)));
  Constant levels = Constant::empty(type.wider(), {std::ssize(values)});
  ops::copy(levels.block(), contiguous(values.data(), DType::float32, levels.shape));
  return levels;
}

ValueId add_file_constant(graph::Builder& graph, const Constant& constant) {
  const NarrowTensor* tensor = NarrowTensor::of(constant);
  if (tensor == nullptr) return graph.constant(constant);
  const DType dtype = tensor->type->wider();
  if (element_count(tensor->shape) == 0) return graph.constant(Constant::empty(dtype, tensor->shape));
  const PackedWeights packed(graph, constant, tensor->lines(), tensor->type);
  const ValueId numbers = graph.add("cast", {packed.dequantized(graph)}, {{"to", dtype}});
  if (tensor->has_columns_as_lines) return transposed_matrix(graph, numbers);
  return graph.add("reshape", {numbers, graph.integers(tensor->shape)});
}

Narrow narrow_input(const FileNode& node, size_t index, const Scope& scope) {
  return index < node.inputs.size() ? scope.narrow(node.inputs[index]) : Narrow();
}

Narrow narrow_output(const FileNode& node, size_t index, const Scope& scope) {
  const std::string& type = node.type;
  if (!node.graphs.empty()) return {declared_inside(node, index)};
  if (index > 0 && type != "Split") return {};
  if (type == "Cast" || type == "BitCast") return {narrow_attribute(node, "to")};
  if (type == "CastLike") return {narrow_input(node, 1, scope).type};
  if (type == "QuantizeLinear") {
    const NarrowType* named = narrow_attribute(node, "output_dtype");
    return {named != nullptr ? named : narrow_input(node, 2, scope).type};
  }
  if (type == "Constant" || type == "ConstantOfShape") {
    const auto* value = node.attributes.find<Constant>("value");
    const Narrow narrow = value != nullptr ? Narrow::of(*value) : Narrow();
    return type == "Constant" ? narrow : Narrow{narrow.type};
  }
  if (type != "Identity" && type != "Transpose")
    return {only_moves_elements(type) ? narrow_input(node, 0, scope).type : nullptr};
  Narrow narrow = narrow_input(node, 0, scope);
  if (type == "Identity" || narrow.stored == nullptr) return narrow;
  const Dims* order = node.attributes.find<Dims>("perm");
  if (NarrowTensor::of(*narrow.stored)->shape.size() != 2 || (order != nullptr && *order != Dims{1, 0}))
    return {narrow.type};
  narrow.is_transposed = !narrow.is_transposed;
  return narrow;
}

}  // namespace serrate::onnx
