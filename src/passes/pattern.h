#pragma once

// Shapes of subgraphs, and rules that replace them.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace serrate::passes {

using graph::Graph;
using graph::ValueId;

/// Describes a value by how it is computed. A name captures the value; used twice, it must be the same one.
class Pattern {
 public:
  /// The same, with its value captured.
  Pattern as(std::string name) const;

  struct Part;
  std::shared_ptr<const Part> part;
};

/// Any value, or an omitted input.
Pattern any(std::string name = "");
/// An omitted input.
Pattern nothing();
Pattern constant(std::string name);
/// A float32 constant of one element.
Pattern scalar(std::string name);
/// One that is `value`, to the digits that exporters write.
Pattern number(double value);
/// A node that the rule replaces, so nothing outside the match may read it. `add` and `mul` match either way round.
Pattern op(std::string name, std::vector<Pattern> inputs);
/// A node that the rule only looks through, and that others may read.
Pattern through(std::string name, std::vector<Pattern> inputs);
/// The first of these that leads to a match.
Pattern either(std::vector<Pattern> choices);

/// A pattern of one node, for a rule that walks a `Graph` or a `Builder` by itself. Null unless the value comes from
/// that operator.
template <class Source>
const graph::Node* made_by(const Source& graph, ValueId id, std::string_view name) {
  const graph::Node* node = id != graph::omitted ? graph.producer(id) : nullptr;
  return node != nullptr && node->op->name() == name ? node : nullptr;
}

/// What a pattern captured in the source graph, and the graph under construction.
class Match {
 public:
  using Captures = std::map<std::string, ValueId, std::less<>>;

  Match(const Graph& source, graph::Rewriter& target, ValueId root, const Captures& captures)
      : source_(source), target_(target), root_(root), captures_(captures) {}

  const Graph& source() const { return source_; }
  graph::Rewriter& target() const { return target_; }
  ValueId root() const { return root_; }
  /// The node that the rule replaces.
  const graph::Node& node() const { return *source_.producer(root_); }

  bool has(std::string_view name) const { return id(name) != graph::omitted; }
  /// In the source graph.
  ValueId id(std::string_view name) const;
  const graph::Value& operator[](std::string_view name) const { return source_[id(name)]; }
  const ops::Attributes& attributes(std::string_view name) const {
    return source_.producer(id(name))->op->attributes();
  }
  /// In the target graph.
  ValueId copy(std::string_view name) const { return target_.copy_of(id(name)); }

 private:
  const Graph& source_;
  graph::Rewriter& target_;
  ValueId root_;
  const Captures& captures_;
};

struct Rule {
  std::string name;
  Pattern pattern;
  /// Builds the replacement in the target graph, or declines.
  std::function<std::optional<ValueId>(const Match&)> rewrite;
  /// For a pattern that matches widely: what must hold of some node, or the graph is passed over without a copy.
  bool (*needs)(const Graph&, const graph::Node&) = nullptr;
};

/// Rewrites every match, and returns how many there were.
int apply(const Rule& rule, Graph& graph, graph::ShapeChains chains);

}  // namespace serrate::passes
