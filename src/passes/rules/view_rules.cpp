// Movement that can be spared: transposes that cancel, and expansions that can wait.

#include <algorithm>

#include "passes/fusion.h"

namespace serrate::passes {
namespace {

using graph::Expr;

constexpr size_t longest_chain = 12;

/// A run of equally spaced elements of the chain's source.
struct Run {
  Expr length;
  Expr stride;
};
/// An axis is runs nested in one another, the outermost first.
using Axis = std::vector<Run>;

/// All axes as one, with runs joined where one continues another.
Axis flattened(const std::vector<Axis>& axes) {
  Axis runs;
  for (const Axis& axis : axes) {
    for (const Run& run : axis) {
      if (!runs.empty() && runs.back().stride == run.length * run.stride) {
        runs.back() = {runs.back().length * run.length, run.stride};
      } else {
        runs.push_back(run);
      }
    }
  }
  return runs;
}

/// Splits the runs among axes of these lengths, as a reshape does. Gives nothing unless each axis provably ends at the
/// end of a run, or at a place that divides a run evenly.
std::optional<std::vector<Axis>> reshaped(Axis runs, const graph::Lengths& shape) {
  std::vector<Axis> axes;
  auto next = runs.begin();
  for (Expr needed : shape) {
    Axis& axis = axes.emplace_back();
    while (needed != 1) {
      if (next == runs.end()) return std::nullopt;
      if (const std::optional<Expr> rest = divide_exactly(needed, next->length)) {
        axis.push_back(*next++);
        needed = *rest;
      } else if (const std::optional<Expr> inner = divide_exactly(next->length, needed)) {
        axis.push_back({std::exchange(needed, 1), next->stride * *inner});
        next->length = *inner;
      } else {
        return std::nullopt;
      }
    }
  }
  return axes;
}

/// The axes that these nodes, the last one first, make of `source`, if they can be followed.
std::optional<std::vector<Axis>> follow(const Graph& graph, const graph::Type& source,
                                        std::span<const graph::Node* const> chain) {
  std::optional<std::vector<Axis>> axes = reshaped({{source.count(), 1}}, source.shape);
  for (auto node = chain.rbegin(); axes && node != chain.rend(); ++node) {
    if ((*node)->op->is_folded_view()) {
      axes = reshaped(flattened(*axes), graph[(*node)->outputs[0]].shape);
      continue;
    }
    std::vector<Axis> permuted;
    for (const int64_t axis : (*node)->op->attributes().get<Dims>("perm")) {
      permuted.push_back((*axes)[normalize_axis(axis, axes->size())]);
    }
    axes = std::move(permuted);
  }
  return axes;
}

/// If each axis is one run, the axes in the order in which they lie in the source.
std::optional<Dims> source_order(const std::vector<Axis>& axes) {
  Dims order;
  Expr stride = 1;
  const auto is_next = [&](const Axis& axis) {
    const Axis runs = flattened({axis});
    return runs.size() == 1 && runs[0].stride == stride;
  };
  for (auto next = axes.begin(); (next = std::find_if(axes.begin(), axes.end(), is_next)) != axes.end();) {
    order.push_back(next - axes.begin());
    stride = stride * flattened({*next})[0].length;
  }
  for (int64_t axis = std::ssize(axes); axis-- > 0;) {
    if (axes[axis].empty()) order.push_back(axis);
  }
  std::reverse(order.begin(), order.end());
  return order.size() == axes.size() ? std::optional(order) : std::nullopt;
}

/// The views and transposes that lead to a value, the last one first.
std::vector<const graph::Node*> chain_to(const Graph& graph, ValueId id) {
  std::vector<const graph::Node*> chain;
  while (chain.size() < longest_chain) {
    const graph::Node* node = graph.producer(id);
    if (node == nullptr || !(node->op->is_folded_view() || made_by(graph, id, "transpose"))) break;
    id = chain.emplace_back(node)->inputs[0];
  }
  return chain;
}

std::optional<ValueId> cancel_transposes(const Match& match) try {
  const Graph& graph = match.source();
  const graph::Type& result = graph[match.root()];
  if (!ops::all_closed(result.shape)) return std::nullopt;
  const std::vector<const graph::Node*> chain = chain_to(graph, match.root());
  std::optional<ValueId> earliest;
  for (size_t k = 0; k < chain.size(); ++k) {
    if (chain[k]->op->is_folded_view()) continue;
    const auto axes = follow(graph, graph[chain[k]->inputs[0]], std::span(chain).first(k + 1));
    if (axes && flattened(*axes).size() <= 1) earliest = chain[k]->inputs[0];
  }
  if (!earliest) return std::nullopt;
  return match.target().add("view", {match.target().copy_of(*earliest)}, {{"shape", result.shape}});
} catch (const symbolic::TooComplex&) {
  return std::nullopt;
}

/// Two transposes with a view between them, which together only reorder the result's axes.
std::optional<ValueId> join_across_view(const Match& match) try {
  const Graph& graph = match.source();
  const graph::Lengths& shape = graph[match.root()].shape;
  const std::vector<const graph::Node*> chain = chain_to(graph, match.root());
  const auto axes = follow(graph, match["x"], std::span(chain).first(3));
  const std::optional<Dims> order = axes && ops::all_closed(shape) ? source_order(*axes) : std::nullopt;
  if (!order) return std::nullopt;
  graph::Lengths before;
  Dims places(shape.size());
  for (const int64_t axis : *order) {
    places[axis] = std::ssize(before);
    before.push_back(shape[axis]);
  }
  graph::Rewriter& target = match.target();
  return target.add("transpose", {target.add("view", {match.copy("x")}, {{"shape", before}})}, {{"perm", places}});
} catch (const symbolic::TooComplex&) {
  return std::nullopt;
}

std::optional<ValueId> join_transposes(const Match& match) {
  const Dims& first = match.attributes("first").get<Dims>("perm");
  Dims order = match.node().op->attributes().get<Dims>("perm");
  for (int64_t& axis : order) axis = first[normalize_axis(axis, first.size())];
  return match.target().add("transpose", {match.copy("x")}, {{"perm", order}});
}

/// Exporters expand a mask to a square and then convert it. The other way round, attention never needs the square.
std::optional<ValueId> expand_later(const Match& match) {
  graph::Rewriter& target = match.target();
  const graph::Node& node = match.node();
  graph::ValueIds inputs;
  std::optional<ValueId> shape;
  for (const ValueId original : node.inputs) {
    inputs.push_back(target.copy_of(original));
    if (target[inputs.back()].scalar()) continue;
    const graph::Node* producer = made_by(target, inputs.back(), "expand");
    if (producer == nullptr) return std::nullopt;
    if (shape.value_or(producer->inputs[1]) != producer->inputs[1]) return std::nullopt;
    inputs.back() = producer->inputs[0];
    shape = producer->inputs[1];
  }
  return shape ? std::optional(target.add("expand", {target.add(node.op, inputs)[0], *shape})) : std::nullopt;
}

/// ONNX's version converter flattens the input of an old Softmax to a matrix, which would hide it from attention.
std::optional<ValueId> softmax_in_place(const Match& match) {
  const graph::Lengths& shape = match["x"].shape;
  const graph::Lengths& rows = match["softmax"].shape;
  if (shape.empty() || shape != match.source()[match.root()].shape || rows.back() != shape.back()) return std::nullopt;
  if (normalize_axis(match.attributes("softmax").get<int64_t>("axis"), rows.size()) != std::ssize(rows) - 1)
    return std::nullopt;
  return match.target().add("softmax", {match.copy("x")}, {{"axis", std::ssize(shape) - 1}});
}

}  // namespace

Rule softmax_view_rule() {
  return {"softmax_view", op("view", {op("softmax", {op("view", {any("x")})}).as("softmax")}), softmax_in_place};
}

Rule expansion_rule() {
  std::vector<Pattern> conversions = {op("where", {any(), any(), any()})};
  for (const char* name : {"cast", "not", "equal", "add", "sub", "mul"}) {
    conversions.push_back(op(name, {any(), any()}));
  }
  return {"expand_later", either(conversions), expand_later};
}

std::vector<Rule> view_rules() {
  return {
      {"cancel_transposes", either({op("transpose", {any()}), op("view", {any()})}), cancel_transposes},
      {"join_across_view", op("transpose", {op("view", {op("transpose", {any("x")})})}), join_across_view},
      {"join_transposes", op("transpose", {op("transpose", {any("x")}).as("first")}), join_transposes},
  };
}

}  // namespace serrate::passes
