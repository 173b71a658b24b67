#pragma once

// The file's graphs on their way into ours. A graph inside a node sees the values of those around it.

#include <map>
#include <string>

#include "onnx/context.h"
#include "onnx/narrow/narrow_values.h"
#include "onnx/reading/name_table.h"

namespace serrate::onnx {

/// A graph under construction: the model's, or the body of a node of an outer one.
class Level {
 public:
  explicit Level(Context& shared, Level* outer = nullptr) : context(shared), outer_(outer) {}

  /// The model's level.
  Level& outermost() { return outer_ != nullptr ? outer_->outermost() : *this; }
  /// An input of a body, for values of this type. Each open length becomes a symbol of the body's own.
  ValueId input(const std::string& name, graph::Type type);
  /// A value of `home`, which is this level or one around it, as this level reads it.
  ValueId bring(const Level& home, ValueId id, const std::string& name = "outer");
  /// The values of the outer level that became inputs in that way.
  const ValueIds& captured() const { return captured_; }
  /// The body, with these results.
  graph::Graph finish(const ValueIds& results) &&;

  graph::Builder graph{graph::ShapeChains::keep};
  Context& context;

 private:
  ValueId capture(ValueId outer_id, const std::string& name);

  Level* outer_;
  ValueIds captured_;
  std::map<ValueId, ValueId> copies_;
  std::map<std::string, int> name_counts_;
  int slots_ = 0;
};

/// The names of one of the file's graphs.
class Scope {
 public:
  /// `path` is unique to this use of the graph, since a function or a loop's body may be imported many times.
  Scope(Level& level, const Scope* outer, int64_t opset, std::string path)
      : level_(level), outer_(outer), opset_(opset), path_(std::move(path)) {}

  Level& level() const { return level_; }
  /// Names the node that is being translated, in the same way in each import of the file.
  std::string place() const;

  /// Adds the graph's nodes for these inputs, and gives its outputs.
  ValueIds import(const FileGraph& file, const ValueIds& inputs);
  /// The same for a graph in the current node, into this scope's level or one inside it.
  ValueIds import_inner(Level& level, const FileGraph& file, const ValueIds& inputs, std::string_view step) const;
  /// Whether the type of a value of this scope may depend on a guess.
  bool rests_on_guess(const std::string& name) const { return values_.find(name)->rests_on_guess; }
  /// Empty for a name that nothing defines.
  Narrow narrow(const std::string& name) const;

 private:
  struct Definition {
    ValueId value;
    bool rests_on_guess;
    Narrow narrow;
  };

  void define(const std::string& name, ValueId value, bool is_guessed = false, const Narrow& narrow = {});
  ValueId find(const std::string& name) const;
  void add_node(const FileNode& node);
  ValueIds translate(const FileNode& node, const ValueIds& inputs);

  Level& level_;
  const Scope* outer_;
  int64_t opset_;
  std::string path_;
  size_t nodes_added_ = 0;
  NameTable<Definition> values_;
  /// Of a function, whose inputs have no declared types.
  std::vector<Narrow> narrow_arguments_;
};

}  // namespace serrate::onnx
