#pragma once

// How each operator of a file becomes operators of ours.

#include <string>
#include <string_view>

#include "base/axes.h"
#include "graph/builder.h"
#include "onnx/reading/file.h"

namespace serrate::onnx {

using graph::ValueId;
using graph::ValueIds;
using ops::Constant;

class Context;
class Scope;

/// Sequences and strings are numbered below `graph::omitted`.
inline bool is_object(ValueId id) { return id < graph::omitted; }

/// What the translation of one node of the file is given.
struct NodeContext {
  graph::Builder& graph;
  int64_t opset;
  /// The table's `target`.
  std::string_view target;
  ValueIds inputs;
  size_t output_count;
  ops::Attributes attributes;
  /// The node as the file has it.
  const FileNode& proto;
  Context& context;
  const Scope& scope;
  /// How often `assume` was called.
  int assumptions = 0;

  bool has(size_t index) const { return index < inputs.size() && inputs[index] != graph::omitted; }
  /// Throws if that input is omitted, or is no tensor.
  ValueId operator[](size_t index) const;
  graph::Type type(size_t index) const { return graph[(*this)[index]]; }
  /// Moves a list of integers that older opsets give as an attribute to its place among the inputs.
  void attribute_to_input(const std::string& name, size_t index);

  /// The items of an input that is a sequence whose length is known at load. A None among them is `graph::omitted`.
  std::optional<ValueIds> list(size_t index) const;
  /// Null unless that input is a string constant.
  const std::string* text(size_t index) const;
  /// Notes what the importer forgives this node.
  void repair(std::string_view what);
  /// The one integer in `value`, for a node that needs it at load to have a rank. Unless it is a constant, this is a
  /// guess among `candidates`, and the model is imported again when a run shows another.
  int64_t assume(ValueId value, const Dims& candidates);
};

ValueId scalar(NodeContext& node, DType dtype, double value);
ValueId cast_to(NodeContext& node, ValueId x, DType dtype);
ValueId scaled(NodeContext& node, ValueId x, double factor);

/// Adds the target with the node's own inputs and attributes.
ValueIds direct(NodeContext& node);

struct Translation {
  /// With its domain, as in "prim::ListConstruct", unless that is the standard one.
  std::string_view type;
  std::string_view target;
  /// The attributes that we know, between spaces.
  std::string_view attributes = "";
  ValueIds (*build)(NodeContext&) = direct;
  /// The inputs that the standard wants as int64 and some exporters write narrower.
  Dims int64_inputs = {};
  /// Where only some nodes of this type are supported: what this one needs and we lack, or nothing.
  std::string (*lacks)(const FileNode&) = nullptr;

  bool knows(std::string_view attribute) const;
};
using Translations = std::vector<Translation>;

/// Null for an operator that we lack.
const Translation* find_translation(const FileNode& node);

}  // namespace serrate::onnx
