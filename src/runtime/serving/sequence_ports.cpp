#include "runtime/serving/sequence_ports.h"

#include <algorithm>

#include "base/fail.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "ops/type.h"
#include "tensor/samples.h"

namespace serrate::runtime {
namespace {

/// The names of the elements and of the shapes. An input may be an output too, so `side` tells the two apart.
std::vector<std::string> table_names(const onnx::Port& port, std::string_view side) {
  return {fmt::format("elements of {} {}", side, port.name), fmt::format("shapes of {} {}", side, port.name)};
}

void replace_declaration(std::vector<onnx::Declaration>& declarations, const std::string& name,
                         std::initializer_list<onnx::Declaration> table) {
  std::erase_if(declarations, [&](const onnx::Declaration& declared) { return declared.name == name; });
  declarations.insert(declarations.end(), table);
}

onnx::FileNode table_node(std::string type, std::vector<std::string> inputs, std::vector<std::string> outputs) {
  onnx::FileNode node;
  node.domain = "serrate";
  node.type = std::move(type);
  node.inputs = std::move(inputs);
  node.outputs = std::move(outputs);
  return node;
}

}  // namespace

void replace_sequence_ports(onnx::File& file, const onnx::Interface& interface) {
  using Lengths = std::vector<onnx::Declaration::Length>;
  const std::string open;
  for (const onnx::Port& input : interface.inputs) {
    if (!input.is_sequence || !onnx::dtype_of_code(input.type_code)) continue;
    if (!input.shape) {
      fail(ErrorKind::model, "input \"{}\" is a sequence whose tensors have no declared rank, which Serrate needs",
           shown(input.name));
    }
    const std::vector<std::string> names = table_names(input, "input");
    replace_declaration(file.inputs, input.name,
                        {{names[0], input.type_code, Lengths{open}},
                         {names[1], onnx::code_of_dtype(DType::int64), Lengths{open, std::ssize(*input.shape)}}});
    file.nodes.insert(file.nodes.begin(), table_node("TableToSequence", names, {input.name}));
  }
  for (const onnx::Port& output : interface.outputs) {
    if (!output.is_sequence || !onnx::dtype_of_code(output.type_code)) continue;
    const std::vector<std::string> names = table_names(output, "output");
    replace_declaration(file.outputs, output.name, {{names[0], 0, std::nullopt}, {names[1], 0, std::nullopt}});
    file.nodes.push_back(table_node("SequenceToTable", {output.name}, names));
  }
}

void add_sequence(NamedTensors& inputs, const onnx::Port& input, const std::vector<Tensor>& items) {
  const DType dtype = *onnx::dtype_of_code(input.type_code);
  const auto rank = std::ssize(*input.shape);
  std::vector<Tensor> parts = {tensor::from_dense(allocate(0), dtype, Dims{0})};
  std::vector<int64_t> lengths;
  for (const Tensor& item : items) {
    if (item.dtype() != dtype || item.ndim() != rank) {
      fail(ErrorKind::model, "input \"{}\", item {}: expected {} of rank {}, got {} of rank {}", shown(input.name),
           parts.size() - 1, name(dtype), rank, name(item.dtype()), item.ndim());
    }
    parts.push_back(item.reshape({item.numel()}));
    for (int axis = 0; axis < rank; ++axis) lengths.push_back(item.size(axis));
  }
  const std::vector<std::string> names = table_names(input, "input");
  inputs[names[0]] = concat(parts);
  inputs[names[1]] =
      tensor::from_dense(ops::Constant::integers(lengths).data, DType::int64, Dims{std::ssize(items), rank});
}

void ask_for_sequence(std::vector<std::string>& names, const onnx::Port& output) {
  for (std::string& name : table_names(output, "output")) names.push_back(std::move(name));
}

std::vector<Tensor> take_sequence(const NamedTensors& results, const onnx::Port& output) {
  const std::vector<std::string> names = table_names(output, "output");
  const Tensor& shapes = results.at(names[1]);
  const int64_t rank = shapes.size(1);
  std::vector<Tensor> items;
  for (int64_t index = 0, start = 0; index < shapes.size(0); ++index) {
    const std::span<const int64_t> shape = shapes.values<int64_t>().subspan(index * rank, rank);
    const int64_t end = start + element_count(shape);
    items.push_back(results.at(names[0]).index({Slice{start, end}}).reshape({shape.begin(), shape.end()}));
    start = end;
  }
  return items;
}

}  // namespace serrate::runtime
