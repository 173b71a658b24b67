#pragma once

// Standard nodes on their way into a file. They are written in their oldest form, and `upgrade` does the rest.

#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "onnx/reading/file.h"

namespace serrate::onnx {

/// The name of a value in a file.
using Name = std::string;
using Names = std::vector<Name>;
/// A node's attributes.
using Settings = std::map<std::string, ops::Attribute>;

void set_attribute(FileNode& node, const std::string& name, ops::Attribute value);

/// Hands out names that nothing else in a file has.
class FreshNames {
 public:
  explicit FreshNames(const FileGraph& file) { reserve(file); }
  Name make(std::string_view stem);

 private:
  void reserve(const FileGraph& graph);

  std::unordered_set<Name> taken_;
  int64_t count_ = 0;
};

/// Adds nodes and weights to a graph.
class Fragment {
 public:
  /// `opset` is the oldest that the file will have.
  Fragment(FileGraph& graph, FreshNames& names, int64_t opset) : graph_(graph), names_(names), opset_(opset) {}

  /// One for a graph inside a node.
  Fragment inner(FileGraph& graph) const { return {graph, names_, opset_}; }
  Name fresh(std::string_view stem) { return names_.make(stem); }

  /// Valid until the next node is added.
  FileNode& node(std::string type, Names inputs, size_t outputs, const Settings& settings = {});
  Name add(std::string type, Names inputs, const Settings& settings = {});
  /// The same, for a result that has a name already.
  void add_as(const Name& output, std::string type, Names inputs, const Settings& settings = {});

  Name constant(const ops::Constant& value);
  Name integers(const Dims& values) { return constant(ops::Constant::integers(values)); }
  Name scalar(DType dtype, double value) { return constant(ops::Constant::scalar(dtype, value)); }

  // Each of these adds nothing where nothing would change.
  Name cast(const Name& x, DType from, DType to);
  Name transpose(const Name& x, const Dims& order);
  Name squeeze(const Name& x, const Dims& axes);
  Name unsqueeze(const Name& x, const Dims& axes);

  /// The lengths of these axes.
  Name lengths(const Name& x, const Dims& axes);
  /// A 0 in `shape` is a length here, and not ONNX's order to copy one.
  Name reshape(const Name& x, const Name& shape);

 private:
  FileGraph& graph_;
  FreshNames& names_;
  int64_t opset_;
};

}  // namespace serrate::onnx
