#include "passes/pattern.h"

#include <algorithm>
#include <cmath>

namespace serrate::passes {

struct Pattern::Part {
  enum class Kind { any, nothing, constant, scalar, op, through, either };

  Kind kind;
  std::string capture;
  std::string op_name;
  std::vector<Pattern> children;
  std::optional<double> number;
};

namespace {

using Part = Pattern::Part;
using Kind = Part::Kind;

Pattern from_part(Part part) { return {std::make_shared<Part>(std::move(part))}; }

/// A quick look at a node's operator alone, which rules out most nodes for most patterns.
bool may_match(const Part& part, std::string_view op_name) {
  if (part.kind != Kind::either) return part.kind == Kind::any || part.op_name == op_name;
  return std::any_of(part.children.begin(), part.children.end(),
                     [&](const Pattern& choice) { return may_match(*choice.part, op_name); });
}

/// A search with backtracking: each choice is tried together with all that remains to be matched.
class Search {
 public:
  using Accept = FunctionRef<bool(const Match::Captures&)>;

  Search(const Graph& graph, ValueId root, Accept accept) : graph_(graph), root_(root), accept_(accept) {}

  bool run(const Pattern& pattern) { return solve({{pattern.part.get(), root_}}); }

 private:
  struct Goal {
    const Part* part;
    ValueId value;
  };
  using Goals = std::vector<Goal>;

  bool solve(Goals goals) {
    if (goals.empty()) return is_self_contained() && accept_(captures_);
    const Goal goal = goals.back();
    goals.pop_back();
    const std::string& name = goal.part->capture;
    if (name.empty()) return descend(goal, goals);
    const auto [place, is_new] = captures_.emplace(name, goal.value);
    if (place->second == goal.value && descend(goal, goals)) return true;
    if (is_new) captures_.erase(name);
    return false;
  }

  bool descend(const Goal& goal, const Goals& rest) {
    const Part& part = *goal.part;
    if (part.kind == Kind::any) return solve(rest);
    if (goal.value == graph::omitted || part.kind == Kind::nothing) {
      return goal.value == graph::omitted && part.kind == Kind::nothing && solve(rest);
    }
    const graph::Value& value = graph_[goal.value];
    switch (part.kind) {
      case Kind::constant: return value.is_constant() && solve(rest);
      case Kind::scalar: return is_scalar(value, part.number) && solve(rest);
      case Kind::either:
        return std::any_of(part.children.begin(), part.children.end(), [&](const Pattern& choice) {
          Goals goals = rest;
          goals.push_back({choice.part.get(), goal.value});
          return solve(std::move(goals));
        });
      default: return descend_node(part, graph_.producer(goal.value), rest);
    }
  }

  bool descend_node(const Part& part, const graph::Node* node, const Goals& rest) {
    if (node == nullptr || node->op->name() != part.op_name || node->inputs.size() > part.children.size()) return false;
    graph::ValueIds inputs = node->inputs;
    inputs.resize(part.children.size(), graph::omitted);
    const auto attempt = [&] {
      Goals goals = rest;
      for (size_t index = inputs.size(); index-- > 0;)
        goals.push_back({part.children[index].part.get(), inputs[index]});
      return solve(std::move(goals));
    };
    const bool consumes =
        part.kind == Kind::op && std::find(consumed_.begin(), consumed_.end(), node) == consumed_.end();
    if (consumes) consumed_.push_back(node);
    if (attempt()) return true;
    if (part.op_name == "add" || part.op_name == "mul") {
      std::swap(inputs[0], inputs[1]);
      if (attempt()) return true;
    }
    if (consumes) consumed_.pop_back();
    return false;
  }

  static bool is_scalar(const graph::Value& value, std::optional<double> wanted) {
    const std::optional<double> found = value.dtype == DType::float32 ? value.scalar() : std::nullopt;
    if (!found || !wanted) return found.has_value();
    // Whole numbers and halves are written exactly.
    const bool is_exact = std::isinf(*wanted) || std::fmod(*wanted, 0.5) == 0;
    // A file that was saved in 16 bits has rounded its numbers too.
    if (*found == static_cast<float>(Float16(*wanted)) || *found == static_cast<float>(BFloat16(*wanted))) return true;
    return *found == *wanted || std::abs(*found - *wanted) <= (is_exact ? 0 : 2e-5 * std::abs(*wanted));
  }

  /// Whether replacing the root leaves nothing that needs the other nodes.
  bool is_self_contained() const {
    return std::all_of(consumed_.begin(), consumed_.end(), [&](const graph::Node* node) {
      const ValueId id = node->outputs[0];
      int64_t inner_uses = 0;
      for (const graph::Node* reader : consumed_)
        inner_uses += std::count(reader->inputs.begin(), reader->inputs.end(), id);
      return id == root_ || inner_uses == graph_[id].uses;
    });
  }

  const Graph& graph_;
  ValueId root_;
  Accept accept_;
  Match::Captures captures_;
  std::vector<const graph::Node*> consumed_;
};

}  // namespace

Pattern Pattern::as(std::string name) const { return from_part({Kind::either, std::move(name), "", {*this}}); }
Pattern any(std::string name) { return from_part({Kind::any, std::move(name)}); }
Pattern nothing() { return from_part({Kind::nothing}); }
Pattern constant(std::string name) { return from_part({Kind::constant, std::move(name)}); }
Pattern scalar(std::string name) { return from_part({Kind::scalar, std::move(name)}); }
Pattern number(double value) { return from_part({.kind = Kind::scalar, .number = value}); }
Pattern either(std::vector<Pattern> choices) {
  return from_part({.kind = Kind::either, .children = std::move(choices)});
}

Pattern op(std::string name, std::vector<Pattern> inputs) {
  return from_part({.kind = Kind::op, .op_name = std::move(name), .children = std::move(inputs)});
}

Pattern through(std::string name, std::vector<Pattern> inputs) {
  return from_part({.kind = Kind::through, .op_name = std::move(name), .children = std::move(inputs)});
}

ValueId Match::id(std::string_view name) const {
  const auto found = captures_.find(name);
  return found == captures_.end() ? graph::omitted : found->second;
}

int apply(const Rule& rule, Graph& graph, graph::ShapeChains chains) {
  const auto matches = [&](const graph::Node& node) {
    return may_match(*rule.pattern.part, node.op->name()) &&
           Search(graph, node.outputs[0], [](const Match::Captures&) { return true; }).run(rule.pattern);
  };
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), matches)) return 0;

  int count = 0;
  graph::Rewriter target(graph, graph.input_types(), chains);
  Graph rewritten = target.run([&](const graph::Node& node) {
    const ValueId root = node.outputs[0];
    std::optional<ValueId> replacement;
    const auto rewrite = [&](const Match::Captures& captures) {
      replacement = rule.rewrite(Match(graph, target, root, captures));
      // A scalar with more axes than its partner adds them to the result, which the replacement would lack.
      if (replacement && target[*replacement].rank() != graph[root].rank()) replacement.reset();
      return replacement.has_value();
    };
    if (may_match(*rule.pattern.part, node.op->name()) && Search(graph, root, rewrite).run(rule.pattern)) ++count;
    return replacement;
  });
  graph = std::move(rewritten);
  return count;
}

}  // namespace serrate::passes
