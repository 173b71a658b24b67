// The rewrites of a loop that bodies.h lists.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/types.h"
#include "passes/bodies.h"
#include "passes/pattern.h"

namespace serrate::passes {
namespace {

using graph::Builder;
using graph::Node;
using graph::omitted;
using graph::ValueIds;

/// Counters and conditions are short formulas. This bounds the time that any other can take.
constexpr int longest_formula = 16;
/// No counter starts or steps further from 0, so sums of such numbers cannot overflow.
constexpr double largest_offset = 1 << 20;

ValueId int64_scalar(Builder& graph, int64_t value) {
  ops::Constant constant = ops::Constant::integers(Dims{value});
  constant.shape = {};
  return graph.constant(constant);
}

ValueId as_int64_scalar(Builder& graph, ValueId id) {
  return graph.add("cast", {graph.add("reshape", {id, graph.integers({})})}, {{"to", DType::int64}});
}

std::optional<int64_t> small_integer(const graph::Value& value) {
  const std::optional<double> number = value.is_constant() ? value.scalar() : std::nullopt;
  if (!number || *number != std::trunc(*number) || std::abs(*number) > largest_offset) return std::nullopt;
  return static_cast<int64_t>(*number);
}

/// A number before the nodes that change only its rank, or give it a type that holds any count of iterations. tf2onnx
/// compares its counters as floats.
template <class Source>
ValueId before_conversions(const Source& graph, ValueId id) {
  while (const Node* node = graph.producer(id)) {
    if (node->inputs.empty() || graph[node->inputs[0]].count() != 1) break;
    const DType from = graph[node->inputs[0]].dtype;
    const bool widens = node->op->name() == "cast" && is_signed_integer(from) && itemsize(graph[id].dtype) >= 4 &&
                        (is_float(graph[id].dtype) || graph[id].dtype == DType::int64);
    if (!widens && !node->op->is_reshape()) break;
    id = node->inputs[0];
  }
  return id;
}

/// The two sides of `small < large`, if the value is that.
template <class Source>
std::optional<std::pair<ValueId, ValueId>> as_less(const Source& graph, ValueId id) {
  const bool is_less = made_by(graph, id, "less") != nullptr;
  if (!is_less && made_by(graph, id, "greater") == nullptr) return std::nullopt;
  const ValueIds& sides = graph.producer(id)->inputs;
  return std::pair(before_conversions(graph, sides[is_less ? 0 : 1]),
                   before_conversions(graph, sides[is_less ? 1 : 0]));
}

/// A condition as an int64 0 or 1. Integers are compared as such, so that the lengths among them decide it.
ValueId truth_as_integer(Builder& graph, ValueId id, int depth = 0) {
  id = before_conversions(graph, id);
  if (const Node* both = made_by(graph, id, "and"); both != nullptr && depth < 4) {
    const ValueIds parts = both->inputs;
    return graph.add("mul",
                     {truth_as_integer(graph, parts[0], depth + 1), truth_as_integer(graph, parts[1], depth + 1)});
  }
  if (const auto sides = as_less(graph, id);
      sides && small_integer(graph[sides->first]) && is_signed_integer(graph[sides->second].dtype)) {
    id = graph.add("less", {as_int64_scalar(graph, sides->first), as_int64_scalar(graph, sides->second)});
  }
  return as_int64_scalar(graph, id);
}

class LoopRewriter {
 public:
  LoopRewriter(Builder& outer, const Graph& body, graph::LoopForm form, const ValueIds& inputs)
      : outer_(outer), source_(body), form_(form), given_(inputs), inputs_{inputs[0], inputs[1]} {
    for (size_t index = 0; index < body.inputs.size(); ++index) input_places_[body.inputs[index].value] = index;
  }

  ValueIds add() && {
    body_.set_label(outer_.label());
    const bool is_counted = count_iterations();
    const ValueIds results = body_.splice(source_, add_inputs(), [&](const Node& node, const ValueIds& copies) {
      if (joined_.contains(node.outputs[0])) return std::optional(ValueIds{copies[1]});
      return is_counted ? hoist_product(node, copies) : std::nullopt;
    });
    // The pieces to join move to the end.
    std::vector<size_t> order;
    for (const bool joins : {false, true}) {
      for (size_t index = 1; index < results.size(); ++index) {
        if (joined_.contains(source_.outputs[index].value) == joins) order.push_back(index);
      }
    }
    std::vector<graph::Port> outputs{{source_.outputs[0].name, is_counted ? always(body_) : results[0]}};
    for (const size_t index : order) outputs.push_back({source_.outputs[index].name, results[index]});
    const graph::LoopForm form{form_.carried - joined_.size(), joined_.size()};
    const ValueIds made = outer_.add(graph::loop(std::move(body_).finish(std::move(outputs)), form), inputs_);
    ValueIds values(made.size());
    for (size_t place = 0; place < made.size(); ++place) {
      const size_t index = order[place];
      const bool extends = place + form.joined >= made.size() && outer_[given_[1 + index]].shape[0] != 0;
      values[index - 1] = extends ? outer_.add("concat", {given_[1 + index], made[place]}, {{"axis", 0}}) : made[place];
    }
    return values;
  }

 private:
  /// A value of the body that is one position of a value of the outer graph.
  struct Step {
    ValueId whole;
    int64_t axis;
    bool is_reversed;
    /// For a hoisted product: where it comes among the inputs of the new node.
    size_t input = 0;
  };

  static ValueId always(Builder& graph) { return graph.constant(ops::Constant::scalar(DType::boolean, 1)); }

  /// The outer graph's value, if the body has this one as an input that never changes.
  ValueId fixed_input(ValueId id) const {
    const auto found = input_places_.find(id);
    return found != input_places_.end() && found->second >= 2 + form_.carried ? given_[found->second] : omitted;
  }

  /// If the value adds a small constant to another integer: that one, and the constant.
  std::optional<std::pair<ValueId, int64_t>> as_increment(ValueId id) const {
    const Node* sum = is_signed_integer(source_[id].dtype) && itemsize(source_[id].dtype) >= 4
                          ? made_by(source_, id, "add")
                          : nullptr;
    for (size_t side = 0; sum != nullptr && side < 2; ++side) {
      if (const auto step = small_integer(source_[sum->inputs[side]])) return std::pair(sum->inputs[1 - side], *step);
    }
    return std::nullopt;
  }

  /// By how much one integer exceeds the number of the iteration, if that is the same in all of them.
  std::optional<int64_t> lead_of(ValueId id) const {
    int64_t lead = 0;
    for (int steps = 0; steps < longest_formula; ++steps) {
      id = before_conversions(source_, id);
      if (const auto input = input_places_.find(id); input != input_places_.end()) {
        const size_t index = input->second;
        if (index == 0) return lead;
        const bool counts = index >= 2 && index < 2 + form_.carried &&
                            as_increment(source_.outputs[index - 1].value) == std::pair(id, int64_t{1});
        const std::optional<int64_t> start = counts ? small_integer(outer_[given_[index]]) : std::nullopt;
        return start ? std::optional(lead + *start) : std::nullopt;
      }
      const auto increment = as_increment(id);
      if (!increment) break;
      id = increment->first;
      lead += increment->second;
    }
    return std::nullopt;
  }

  /// Lowers `most` to the number of iterations after which the condition fails. False if only a run can tell that.
  bool bound_by(ValueId condition, ValueId& most, int depth = 0) {
    condition = before_conversions(source_, condition);
    if (condition == source_.inputs[1].value || source_[condition].scalar() == 1.0) return true;
    if (const Node* both = made_by(source_, condition, "and")) {
      return depth < 4 && bound_by(both->inputs[0], most, depth + 1) && bound_by(both->inputs[1], most, depth + 1);
    }
    const auto sides = as_less(source_, condition);
    const std::optional<int64_t> lead = sides ? lead_of(sides->first) : std::nullopt;
    if (lead.value_or(0) < 1) return false;
    const graph::Value& limit = source_[sides->second];
    const bool is_integer = is_signed_integer(limit.dtype);
    const ValueId bound = limit.is_constant() && (is_integer || small_integer(limit))
                              ? outer_.constant(limit.constant())
                          : is_integer ? fixed_input(sides->second)
                                       : omitted;
    if (bound == omitted) return false;
    // The first iteration does not ask, and iteration i is followed by another if i + lead < bound.
    const ValueId reached = outer_.add("max", {as_int64_scalar(outer_, bound), int64_scalar(outer_, *lead)});
    most = outer_.add("min", {most, outer_.add("sub", {reached, int64_scalar(outer_, *lead - 1)})});
    return true;
  }

  /// Makes the node's first input the exact number of iterations, if that is known before the first.
  bool count_iterations() {
    ValueId most = given_[0];
    if (!bound_by(source_.outputs[0].value, most)) return false;
    most = outer_.add("max", {most, int64_scalar(outer_, 0)});
    inputs_[0] =
        outer_[given_[1]].scalar() == 1.0 ? most : outer_.add("mul", {most, truth_as_integer(outer_, given_[1])});
    inputs_[1] = always(outer_);
    return true;
  }

  bool only_grows(size_t input) const {
    const ValueId before = source_.inputs[input].value;
    const ValueId after = source_.outputs[input - 1].value;
    const Node* node = source_.producer(after);
    if (node == nullptr || !node->op->appends_inputs() || node->inputs.size() != 2 || node->inputs[0] != before)
      return false;
    const auto row = [&](ValueId id) { return ops::to_numbers(std::span(source_[id].shape).subspan(1)); };
    return source_[before].uses == 1 && source_[after].uses == 1 && row(before) && row(before) == row(node->inputs[1]);
  }

  ValueId add_input(const std::string& name, graph::Type type) {
    for (graph::Expr& length : type.shape) {
      if (!length.is_constant()) length = graph::Expr::symbol(length.text(), symbols_++);
    }
    return body_.input(name, type);
  }

  /// Gives what stands for each input of the old body.
  ValueIds add_inputs() {
    ValueIds copies;
    for (const graph::Port& port : source_.inputs) {
      const size_t index = copies.size();
      if (index >= 2 && index < 2 + form_.carried && only_grows(index)) {
        joined_.emplace(source_.outputs[index - 1].value);
        copies.push_back(omitted);
        continue;
      }
      copies.push_back(add_input(port.name, source_[port.value]));
      if (index >= 2) inputs_.push_back(given_[index]);
    }
    iteration_ = copies[0];
    // An iteration runs only if it is to.
    copies[1] = always(body_);
    return copies;
  }

  /// The value as a step along one of the node's inputs, which goes from the first position on or back from the last.
  std::optional<Step> as_step(ValueId id) const {
    const graph::Lengths& shape = source_[id].shape;
    while (made_by(source_, id, "squeeze") != nullptr || made_by(source_, id, "unsqueeze") != nullptr) {
      id = source_.producer(id)->inputs[0];
    }
    const Node* gather = made_by(source_, id, "gather");
    if (gather == nullptr || source_[id].shape != shape || source_[gather->inputs[1]].rank() != 0) return std::nullopt;
    const ValueId whole = fixed_input(gather->inputs[0]);
    const size_t rank = source_[gather->inputs[0]].rank();
    const int64_t axis = normalize_axis(gather->op->attributes().integer("axis", 0), rank);
    if (whole == omitted || axis + 1 == static_cast<int64_t>(rank)) return std::nullopt;
    ValueId place = gather->inputs[1];
    if (const Node* check = made_by(source_, place, "position")) place = check->inputs[0];
    const Node* back = made_by(source_, place, "sub");
    const bool is_reversed = back != nullptr && source_[back->inputs[0]].scalar() == -1.0;
    if (lead_of(is_reversed ? back->inputs[1] : place) != 0) return std::nullopt;
    return Step{whole, axis, is_reversed};
  }

  /// The positions that the iterations reach.
  ValueId reached_part(const Step& step) {
    const ValueId count = outer_.add("reshape", {inputs_[0], outer_.integers({1})});
    const ValueId start = step.is_reversed ? outer_.add("neg", {count}) : outer_.integers({0});
    const ValueId end = step.is_reversed ? outer_.integers({std::numeric_limits<int64_t>::max()}) : count;
    return outer_.add("slice", {step.whole, start, end, outer_.integers({step.axis})});
  }

  /// Takes a product with a weight out of the loop, and then the bias that follows it. Their types prove that neither
  /// can fail. A position that is out of range still fails in its iteration.
  std::optional<ValueIds> hoist_product(const Node& node, const ValueIds& copies) {
    const bool is_product = node.op->name() == "matmul";
    if (!is_product && node.op->name() != "add") return std::nullopt;
    const size_t side = !is_product && source_[node.inputs[0]].is_constant() ? 1 : 0;
    const graph::Value& x = source_[node.inputs[side]];
    const graph::Value& weights = source_[node.inputs[1 - side]];
    if (!weights.is_constant() || weights.rank() != (is_product ? 2 : 1) || x.rank() == 0 ||
        x.shape.back() != weights.shape[0]) {
      return std::nullopt;
    }
    const auto earlier = hoisted_.find(node.inputs[side]);
    const bool follows_hoisted = earlier != hoisted_.end() && x.uses == 1;
    std::optional<Step> step = follows_hoisted ? earlier->second : is_product ? as_step(node.inputs[0]) : std::nullopt;
    if (!step) return std::nullopt;
    const std::string label = outer_.label();
    outer_.set_label(node.label);
    step->whole = outer_.add(
        node.op, {follows_hoisted ? step->whole : reached_part(*step), outer_.constant(weights.constant())})[0];
    outer_.set_label(label);
    if (is_product) step->input = inputs_.size();
    hoisted_.emplace(node.outputs[0], *step);
    if (!is_product) {
      // Nothing else reads the product, so the sum takes its place.
      inputs_[step->input] = step->whole;
      return ValueIds{copies[side]};
    }

    graph::Type type = source_[node.outputs[0]];
    type.shape.insert(type.shape.begin() + step->axis, graph::Expr::unknown(fmt::format("steps_{}", hoisted_.size())));
    inputs_.push_back(step->whole);
    const ValueId whole = add_input(fmt::format("products_{}", hoisted_.size()), type);
    const ValueId place = step->is_reversed ? body_.add("sub", {int64_scalar(body_, -1), iteration_}) : iteration_;
    return ValueIds{body_.add("gather", {whole, place}, {{"axis", step->axis}})};
  }

  Builder& outer_;
  const Graph& source_;
  graph::LoopForm form_;
  /// The inputs of the old node, and of the new one.
  const ValueIds& given_;
  ValueIds inputs_;
  /// Where each input of the old body comes among them.
  std::map<ValueId, size_t> input_places_;

  Builder body_{graph::ShapeChains::keep};
  int symbols_ = 0;
  ValueId iteration_ = omitted;
  /// Values of the old body: the outputs that only grow, and the results that are now computed before the loop.
  std::set<ValueId> joined_;
  std::map<ValueId, Step> hoisted_;
};

}  // namespace

ValueIds add_simpler_loop(Builder& graph, const Graph& body, graph::LoopForm form, const ValueIds& inputs) {
  return LoopRewriter(graph, body, form, inputs).add();
}

}  // namespace serrate::passes
