#include "passes/rules/attention_masks.h"

#include <algorithm>
#include <array>

#include "base/types.h"

namespace serrate::passes {
namespace {

using graph::Expr;
using graph::omitted;
using graph::ValueId;

/// Masks are short formulas. This bounds the time that any other can take.
constexpr int most_steps = 64;

struct Comparison {
  std::string_view name;
  bool is_less;
  bool or_equal;
};
constexpr std::array<Comparison, 4> comparisons = {
    {{"less", true, false}, {"less_equal", true, true}, {"greater", false, false}, {"greater_equal", false, true}}};

/// The node that computes a value, for the patterns below to match by its operator's name. It is a copy, since the
/// graph grows meanwhile. An input or a constant has no name.
struct Source {
  Source(const graph::Builder& graph, ValueId id) {
    if (const graph::Node* node = graph.producer(id)) {
      op = node->op;
      name = op->name();
      inputs = node->inputs;
    }
  }

  ops::OperatorPointer op;
  std::string_view name;
  graph::ValueIds inputs;
};

graph::Lengths without_leading_ones(const graph::Lengths& shape) {
  return {std::find_if(shape.begin(), shape.end(), [](const Expr& length) { return length != 1; }), shape.end()};
}

/// The value before the nodes that do only what broadcasting would.
ValueId before_broadcasts(const graph::Builder& graph, ValueId id) {
  for (;;) {
    const Source source(graph, id);
    if (source.name != "expand" && source.name != "view") return id;
    const graph::Type& before = graph[source.inputs[0]];
    const bool adds_ones = without_leading_ones(before.shape) == without_leading_ones(graph[id].shape);
    if (source.name == "view" && (!adds_ones || before.rank() > graph[id].rank())) return id;
    id = source.inputs[0];
  }
}

/// A mask with two values, of which one is 0.
struct Switch {
  double amount;
  /// The mask is 0 where the truth of this equals `zero_when`.
  ValueId condition;
  bool zero_when;
};

std::optional<Switch> as_switch(const graph::Builder& graph, ValueId mask) {
  const Source source(graph, mask);
  const auto number = [&](size_t index) { return graph[before_broadcasts(graph, source.inputs[index])].scalar(); };
  if (source.name == "triangle" && number(0)) return Switch{*number(0), mask, false};
  if (source.name != "where" || !number(1) || !number(2) || (number(1) == 0.0) == (number(2) == 0.0))
    return std::nullopt;
  return Switch{*number(1) + *number(2), source.inputs[0], number(1) == 0.0};
}

/// Gathers the conditions that a key must meet to be seen. Any value is a condition, which holds where it is not 0.
class Conditions {
 public:
  Conditions(graph::Builder& graph, Expr keys) : graph_(graph), keys_(std::move(keys)) {}

  MaskEdit edit(std::string kind, double amount, ValueId condition, bool wanted) && {
    require(condition, wanted);
    return {std::move(kind), amount, flags_, ends_};
  }

 private:
  ValueId integer(double value) { return graph_.constant(ops::Constant::scalar(DType::int64, value)); }
  ValueId as_type(ValueId id, DType dtype) { return graph_.add("cast", {id}, {{"to", dtype}}); }
  ValueId truth(ValueId id, bool wanted) {
    return wanted ? as_type(id, DType::boolean) : graph_.add("not", {as_type(id, DType::boolean)});
  }
  bool spans_keys(ValueId id) const { return graph_[id].rank() > 0 && graph_[id].shape.back() == keys_; }
  bool ignores_keys(ValueId id) const { return graph_[id].rank() == 0 || graph_[id].shape.back() == 1; }

  void require(ValueId id, bool wanted) {
    id = before_broadcasts(graph_, id);
    if (const std::optional<double> value = graph_[id].scalar(); value && (*value != 0) == wanted) return;
    if (++steps_ <= most_steps && take_apart(id, wanted)) return;
    const auto join = [&](ValueId& all, std::string_view op, ValueId one) {
      all = all == omitted ? one : graph_.add(op, {all, one});
    };
    if (ignores_keys(id)) {
      join(ends_, "min", graph_.add("where", {truth(id, wanted), integer(symbolic::longest), integer(0)}));
    } else if (const ValueId ends = spans_keys(id) ? find_ends(id, wanted) : omitted; ends != omitted) {
      join(ends_, "min", ends);
    } else {
      join(flags_, "and", truth(id, wanted));
    }
  }

  bool take_apart(ValueId id, bool wanted) {
    const Source source(graph_, id);
    const auto is_bool = [&](ValueId value) { return graph_[value].dtype == DType::boolean; };
    if (source.name == (wanted ? "and" : "or")) {
      for (const ValueId input : source.inputs) require(input, wanted);
    } else if (source.name == "not" || (source.name == "equal" && graph_[source.inputs[1]].scalar() == 0.0)) {
      require(source.inputs[0], !wanted);
    } else if (source.name == "cast" && (is_bool(id) || is_bool(source.inputs[0]))) {
      require(source.inputs[0], wanted);
    } else if (const auto found = source.name == "where" ? as_switch(graph_, id) : std::nullopt) {
      require(found->condition, found->zero_when != wanted);
    } else {
      return false;
    }
    return true;
  }

  /// For each row, how many keys from the first on meet the condition, if no others do.
  ValueId find_ends(ValueId id, bool wanted) {
    const Source source(graph_, id);
    if (graph_[id].is_constant()) return ends_of_constant(truth(id, wanted));
    if (source.name == "slice") return ends_of_slice(source, wanted);
    if (source.name == "triangle") return ends_of_triangle(source, wanted);
    const auto* comparison = std::ranges::find(comparisons, source.name, &Comparison::name);
    if (comparison == comparisons.end()) return omitted;
    const bool is_less = comparison->is_less;
    // As `small < large`, or with `includes` as `small <= large`.
    const ValueId small = before_broadcasts(graph_, source.inputs[is_less == wanted ? 0 : 1]);
    const ValueId large = before_broadcasts(graph_, source.inputs[is_less == wanted ? 1 : 0]);
    const bool includes = comparison->or_equal == wanted;
    if (!counts_keys(small) || !ignores_keys(large)) return omitted;
    const ValueId last = as_type(large, DType::int64);
    return includes ? graph_.add("add", {graph_.add("min", {last, integer(symbolic::longest)}), integer(1)}) : last;
  }

  /// Whether it is 0, 1, 2 and so on along the keys.
  bool counts_keys(ValueId id) const {
    if (!spans_keys(id) || graph_[id].count() != keys_ || is_float(graph_[id].dtype)) return false;
    for (;;) {
      const Source source(graph_, id);
      const auto is = [&](size_t index, double value) { return graph_[source.inputs[index]].scalar() == value; };
      if (source.name == "range") return is(0, 0) && is(2, 1);
      if (source.name != "view" && (source.name != "add" || !is(1, 0))) return false;
      id = source.inputs[0];
    }
  }

  ValueId positions(const Expr& length) {
    const ValueId count =
        graph_.add("lengths", {}, {{"type", DType::int64}, {"shape", Dims()}, {"values", graph::Lengths{length}}});
    return graph_.add("range", {integer(0), count, integer(1)});
  }

  ValueId ends_of_triangle(const Source& source, bool wanted) {
    const std::optional<double> inside = graph_[before_broadcasts(graph_, source.inputs[0])].scalar();
    const graph::Lengths& shape = graph_[source.inputs[0]].shape;
    const Expr rows = shape[shape.size() - 2];
    const std::optional<double> diagonal = source.inputs.size() > 1 ? graph_[source.inputs[1]].scalar() : 0;
    if (inside.value_or(0) == 0 || source.op->attributes().flag("upper", true) == wanted || !rows.is_closed() ||
        !diagonal || std::abs(*diagonal) > symbolic::longest) {
      return omitted;
    }
    const ValueId column = graph_.add("unsqueeze", {positions(rows), graph_.integers({1})});
    return graph_.add("add", {column, integer(*diagonal + (wanted ? 1 : 0))});
  }

  /// The ends of a constant mask, if each of its rows is true up to some key and false from there on. The builder folds
  /// the nodes added here to constants, unless the mask is huge.
  ValueId ends_of_constant(ValueId flags) {
    const int64_t length = graph_[flags].shape.back().constant();
    const ValueId ends =
        graph_.add("reduce_sum", {as_type(flags, DType::int64), graph_.integers({-1})}, {{"keepdims", 1}});
    const ValueId prefixes =
        graph_.add("less", {graph_.add("range", {integer(0), integer(static_cast<double>(length)), integer(1)}), ends});
    const ValueId faults =
        graph_.add("flatten", {as_type(graph_.add("xor", {prefixes, flags}), DType::uint8)}, {{"axis", 0}});
    return graph_[graph_.add("reduce_max", {faults, graph_.integers({1})})].scalar() == 0.0 ? ends : omitted;
  }

  /// The ends of a sliced mask, provided that the slice keeps the first keys. The ends of the whole mask have one
  /// column, so the same slice keeps that column and picks the right rows.
  ValueId ends_of_slice(Source source, bool wanted) {
    const auto rank = static_cast<int64_t>(graph_[source.inputs[0]].rank());
    const auto list = [&](size_t index) {
      return index < source.inputs.size() && source.inputs[index] != omitted ? graph_[source.inputs[index]].integers()
                                                                             : std::nullopt;
    };
    const std::optional<graph::Lengths> starts = list(1);
    const std::optional<graph::Lengths> stops = list(2);
    const std::optional<graph::Lengths> axes = list(3);
    if (!starts || !stops || !axes || !ops::to_numbers(*axes) || (source.inputs.size() > 4 && !list(4))) return omitted;
    for (size_t k = 0; k < axes->size(); ++k) {
      const bool keeps_first = (*starts)[k] == 0 && provably_less(0, (*stops)[k]) && (!list(4) || (*list(4))[k] == 1);
      if (((*axes)[k] == -1 || (*axes)[k] == rank - 1) && !keeps_first) return omitted;
    }
    const ValueId table = source.inputs[0];
    if (++steps_ > most_steps || (!graph_[table].is_constant() && Source(graph_, table).name != "slice"))
      return omitted;
    source.inputs[0] = find_ends(table, wanted);
    return source.inputs[0] == omitted ? omitted : graph_.add(source.op, source.inputs)[0];
  }

  graph::Builder& graph_;
  Expr keys_;
  ValueId flags_ = omitted;
  ValueId ends_ = omitted;
  int steps_ = 0;
};

}  // namespace

MaskEdit adding(graph::Builder& graph, ValueId mask, const Expr& keys) {
  mask = before_broadcasts(graph, mask);
  const std::optional<Switch> found = as_switch(graph, mask);
  if (!found) return {"add", 0, mask};
  return Conditions(graph, keys).edit("penalty", found->amount, found->condition, found->zero_when);
}

MaskEdit filling(graph::Builder& graph, ValueId mask, bool when, double fill, const Expr& keys) {
  return Conditions(graph, keys).edit("fill", fill, mask, !when);
}

}  // namespace serrate::passes
