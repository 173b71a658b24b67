#pragma once

// ATen nodes: calls of PyTorch's own functions, which its exporter writes where it has no standard operator.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/translation.h"

namespace serrate::onnx {

bool is_aten(const FileNode& node);
/// The name of an ATen node's function, which is the same for its in-place form.
std::string aten_name(const FileNode& node);

/// Before version 1.13, PyTorch flattened the indices of an index_put. This has each such node read them as they were.
void restore_flattened_indices(FileGraph& graph, std::string_view producer, const std::string& version);

/// The arguments of one call by name. A node gives each as an attribute of that name, or else as its next input.
class Arguments {
 public:
  Arguments(NodeContext& call, const std::vector<std::string>& parameters);

  /// False for None.
  bool has(std::string_view name) const { return id(name) != graph::omitted; }
  bool is_text(std::string_view name) const;
  /// Throws for None, and for anything but a tensor or a number.
  ValueId operator[](std::string_view name) const;
  graph::Type type(std::string_view name) const { return node.graph[(*this)[name]]; }
  /// A list of tensors, of which some may be None.
  ValueIds list(std::string_view name) const;
  /// An integer or a list of them, as an int64 vector.
  ValueId integers(std::string_view name) const;

  // These must be constants. Without a fallback, None is an error.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double number(std::string_view name, std::optional<double> fallback = std::nullopt) const;
  /// The place of a string among `choices`, of which the first is the default.
  size_t choice(const std::string& name, std::initializer_list<std::string_view> choices) const;
  /// From PyTorch's code for it.
  DType dtype(std::string_view name, DType fallback) const;
  /// An axis of `x`, made positive. To PyTorch a scalar has one axis too.
  int64_t axis(std::string_view name, ValueId x, std::optional<int64_t> fallback = std::nullopt) const;

  NodeContext& node;
  graph::Builder& graph;

 private:
  ValueId id(std::string_view name) const;

  std::map<std::string, ValueId, std::less<>> values_;
};

struct AtenFunction {
  std::string_view name;
  /// Those of all its overloads in order, between spaces.
  std::string_view parameters;
  ValueIds (*build)(const Arguments&);
};
using AtenFunctions = std::vector<AtenFunction>;

// The families of functions.
AtenFunctions aten_indexing();
AtenFunctions aten_layers();
AtenFunctions aten_linear_algebra();
AtenFunctions aten_maths();

/// A scalar as a vector of one element, which is how PyTorch works along its axis.
ValueId at_least_vector(NodeContext& node, ValueId x);
/// Undoes that for a result, if `original` is a scalar.
ValueId scalar_like(NodeContext& node, ValueId result, ValueId original);
/// Zeros whose lengths these vectors list.
ValueId zeros(NodeContext& node, DType dtype, const ValueIds& lengths);

}  // namespace serrate::onnx
