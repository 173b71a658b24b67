#pragma once

// Changes to a model that leave it valid protobuf, and often a model that loads. Numbers are tags of onnx.proto.

#include <cstring>

#include "conversion/writer.h"
#include "onnx_message.h"
#include "onnx_values.h"

namespace serrate::fuzz {

class Mutator {
 public:
  Mutator(Field& model, Dice& dice) : model_(model), dice_(dice) {}

  void change() {
    using Change = void (Mutator::*)(Field&);
    static const std::vector<std::pair<Kind, Change>> changes = {
        {Kind::attribute, &Mutator::change_attribute}, {Kind::attribute, &Mutator::change_attribute},
        {Kind::tensor, &Mutator::change_element},      {Kind::tensor, &Mutator::change_element},
        {Kind::tensor, &Mutator::change_tensor},       {Kind::shape, &Mutator::change_shape},
        {Kind::shape, &Mutator::change_shape},         {Kind::model, &Mutator::change_types},
        {Kind::model, &Mutator::stretch_axes},         {Kind::opset, &Mutator::change_opset},
        {Kind::node, &Mutator::change_inputs},         {Kind::node, &Mutator::change_outputs},
        {Kind::node, &Mutator::change_operator},       {Kind::node, &Mutator::add_attribute},
        {Kind::graph, &Mutator::make_constant},        {Kind::graph, &Mutator::make_input},
        {Kind::graph, &Mutator::drop_or_repeat},       {Kind::node, &Mutator::drop_or_repeat}};
    remember_operators();
    while (true) {
      const auto& [kind, apply] = dice_.pick(changes);
      const std::vector<Field*> found = all(kind);
      if (!found.empty()) return (this->*apply)(*dice_.pick(found));
    }
  }

  /// Appends the graph of another model, whose first input becomes one of this model's values.
  void graft(Field other) {
    const std::string prefix(1, static_cast<char>('A' + dice_.below(26)));
    Field& graph = other[7];
    const std::string joint = prefix + graph[11][1].bytes;
    const std::string source = dice_.one_in(2) ? model_[7][12][1].bytes : any_name();
    for_each_name(graph, [&](std::string& name) {
      if (!name.empty()) name = prefix + name == joint ? source : prefix + name;
    });
    graph.fields.erase(graph.fields.begin() + (&graph[11] - graph.fields.data()));
    if (dice_.one_in(2)) model_[7].erase(12);
    for (Field& field : graph.fields) model_[7].fields.push_back(std::move(field));
  }

 private:
  /// The attributes that each operator has been seen with.
  using Operators = std::map<std::string, std::map<std::string, Field>>;

  static Operators& operators() {
    static Operators seen;
    return seen;
  }

  template <class Map>
  auto& any_entry(Map& map) {
    return *std::next(map.begin(), dice_.below(map.size()));
  }

  template <class Visit>
  static void for_each_name(Field& message, const Visit& visit) {
    for (Field& field : message.fields) {
      const bool is_name = (message.kind == Kind::node && field.tag <= 2) ||
                           (message.kind == Kind::port && field.tag == 1) ||
                           (message.kind == Kind::tensor && field.tag == 8);
      is_name ? visit(field.bytes) : for_each_name(field, visit);
    }
  }

  std::vector<Field*> all(Kind kind) {
    std::vector<Field*> found;
    model_.collect(kind, found);
    return found;
  }

  void remember_operators() {
    for (Field* node : all(Kind::node)) {
      auto& known = operators()[(*node)[4].bytes];
      for (Field* attribute : node->all(5)) known.emplace((*attribute)[1].bytes, *attribute);
    }
  }

  std::string any_name() {
    std::vector<std::string> names = {""};
    for_each_name(model_, [&](const std::string& name) { names.push_back(name); });
    return dice_.pick(names);
  }

  DType any_dtype() { return dice_.one_in(3) ? DType::int64 : static_cast<DType>(dice_.below(13)); }

  Field any_tensor(const std::string& name, DType dtype, Dims shape) {
    if (!is_affordable(shape, 512)) shape = {};
    Field tensor{.tag = 5, .kind = Kind::tensor};
    for (const int64_t length : shape) tensor.fields.push_back(Field::integer(1, length));
    const ops::Constant value = dice_.tensor(dtype, shape);
    const std::string bytes(reinterpret_cast<const char*>(value.data.get()), value.bytes());
    tensor.fields.insert(tensor.fields.end(),
                         {Field::integer(2, onnx::code_of(dtype)), Field::text(8, name), Field::text(9, bytes)});
    return tensor;
  }

  static DType dtype_in(const Field& code) {
    return onnx::dtype_of_code(static_cast<int64_t>(code.number)).value_or(DType::float32);
  }

  static Dims shape_of(Field& tensor) {
    Dims shape;
    for (const Field* length : tensor.all(1)) shape.push_back(static_cast<int64_t>(length->number));
    return shape;
  }

  void change_attribute(Field& attribute) {
    std::vector<Field*> values;
    for (Field& field : attribute.fields) {
      if (field.tag != 1 && field.tag != 20) values.push_back(&field);
    }
    if (values.empty() || dice_.one_in(8)) return drop_or_repeat(attribute);
    Field& value = *dice_.pick(values);
    if (value.wire == Wire::varint) value.number = dice_.edge_integer();
    if (value.wire == Wire::fixed32) value.number = std::bit_cast<uint32_t>(static_cast<float>(dice_.edge_float()));
    if (!value.bytes.empty()) dice_.pick(value.bytes) = dice_.pick(value.bytes);
  }

  void change_element(Field& tensor) {
    const DType dtype = dtype_in(tensor[2]);
    if (tensor.all(9).empty() || std::ssize(tensor[9].bytes) < itemsize(dtype)) return change_tensor(tensor);
    std::string& bytes = tensor[9].bytes;
    const int64_t integer = dice_.edge_integer();
    const ops::Constant number = ops::Constant::scalar(dtype, is_float(dtype) ? dice_.edge_float() : 0);
    std::memcpy(&bytes[dice_.below(bytes.size() / itemsize(dtype)) * itemsize(dtype)],
                is_float(dtype) ? static_cast<const void*>(number.data.get()) : &integer, itemsize(dtype));
  }

  void change_tensor(Field& tensor) {
    Dims shape = shape_of(tensor);
    if (dice_.one_in(4)) shape.resize(dice_.below(5), 1);
    if (!shape.empty() && dice_.one_in(2)) shape[dice_.below(shape.size())] = dice_.length();
    const std::string name = tensor[8].bytes;
    tensor.fields = any_tensor(name, dice_.one_in(5) ? any_dtype() : dtype_in(tensor[2]), shape).fields;
    // An empty tensor can have any other length.
    if (tensor[9].bytes.empty() && dice_.one_in(3)) dice_.pick(tensor.all(1))->number = dice_.edge_integer();
  }

  Field any_length() {
    if (dice_.one_in(2)) return Field::text(2, std::string(dice_.below(2), static_cast<char>('m' + dice_.below(3))));
    return Field::integer(1, dice_.one_in(4) ? dice_.edge_integer() : dice_.length());
  }

  void change_shape(Field& shape) {
    if (dice_.one_in(40)) shape.fields.resize(max_rank - dice_.below(2), {.tag = 1, .fields = {Field::integer(1, 1)}});
    if (shape.fields.empty() || dice_.one_in(5)) return drop_or_repeat(shape);
    dice_.pick(shape.fields).fields = {any_length()};
  }

  /// Gives all declared axes of one length another, so that they still agree.
  void stretch_axes(Field& /*model*/) {
    const std::vector<Field*> axes = all(Kind::axis);
    if (axes.empty()) return;
    const std::string before = serialize(*dice_.pick(axes));
    const Field after = any_length();
    for (Field* axis : axes) {
      if (serialize(*axis) == before) axis->fields = {after};
    }
  }

  /// The same for an element type.
  void change_types(Field& /*model*/) {
    const DType before = dice_.one_in(2) ? DType::float32 : any_dtype();
    const DType after = any_dtype();
    for (Field* type : all(Kind::typed)) {
      if (dtype_in((*type)[1]) == before) (*type)[1] = Field::integer(1, onnx::code_of(after));
    }
    for (Field* tensor : all(Kind::tensor)) {
      const std::string name = (*tensor)[8].bytes;
      if (dtype_in((*tensor)[2]) == before) tensor->fields = any_tensor(name, after, shape_of(*tensor)).fields;
    }
  }

  void change_opset(Field& opset) { opset[2] = Field::integer(2, 7 + dice_.below(20)); }

  void change_inputs(Field& node) {
    const std::vector<Field*> inputs = node.all(1);
    if (inputs.empty() || dice_.one_in(4)) return node.fields.push_back(Field::text(1, any_name()));
    std::string& input = dice_.pick(inputs)->bytes;
    if (dice_.one_in(3)) return input.swap(dice_.pick(inputs)->bytes);
    input = any_name();
    if (dice_.one_in(2)) return;
    const std::string name = input = "c" + std::to_string(dice_.below(1000));
    model_[7].fields.push_back(any_tensor(name, any_dtype(), Dims(dice_.below(3), dice_.length())));
  }

  /// Adds a result, or makes one an output of the model.
  void change_outputs(Field& node) {
    if (dice_.one_in(2)) node.fields.push_back(Field::text(2, "r" + std::to_string(dice_.below(1000))));
    if (node.all(2).empty()) return;
    const Field name = Field::text(1, node.all(2).back()->bytes);
    model_[7].fields.push_back({.tag = 12, .fields = {name}});
  }

  void change_operator(Field& node) {
    node[4].bytes = any_entry(operators()).first;
    node.erase(5);
    for (const auto& [name, attribute] : operators()[node[4].bytes]) {
      if (dice_.one_in(2)) node.fields.push_back(attribute);
    }
  }

  void add_attribute(Field& node) {
    auto& known = operators()[node[4].bytes];
    if (!known.empty()) node.fields.push_back(any_entry(known).second);
  }

  void make_constant(Field& graph) {
    if (graph.all(11).empty()) return;
    Field& input = *dice_.pick(graph.all(11));
    Dims shape;
    for (Field* axis : input[2][1][2].all(1)) {
      shape.push_back(axis->all(1).empty() ? dice_.length() : static_cast<int64_t>((*axis)[1].number));
    }
    const DType dtype = dtype_in(input[2][1][1]);
    input = any_tensor(input[1].bytes, dtype, shape);
  }

  void make_input(Field& graph) {
    if (graph.all(5).empty()) return;
    Field& weight = *dice_.pick(graph.all(5));
    Field input{.tag = 11, .fields = {Field::text(1, weight[8].bytes)}};
    Field& type = input[2][1];
    type.fields = {Field::integer(1, static_cast<int64_t>(weight[2].number)), {2}};
    for (const int64_t length : shape_of(weight)) {
      type[2].fields.push_back({.tag = 1, .fields = {dice_.one_in(4) ? any_length() : Field::integer(1, length)}});
    }
    weight = std::move(input);
  }

  void drop_or_repeat(Field& message) {
    if (message.fields.empty()) return message.fields.push_back({1});
    const auto place = message.fields.begin() + dice_.below(message.fields.size());
    dice_.one_in(2) ? message.fields.erase(place) : message.fields.insert(place, Field(*place));
  }

  Field& model_;
  Dice& dice_;
};

}  // namespace serrate::fuzz
