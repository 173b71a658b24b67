#include "passes/bodies.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "graph/budget.h"
#include "serrate/error.h"

namespace serrate::passes {
namespace {

using graph::Builder;
using graph::Expr;
using graph::Graph;
using graph::Node;
using graph::ValueId;
using graph::ValueIds;

/// Typing a body again folds only what its new constants decide.
constexpr graph::Budget retyping_budget{.bytes = int64_t{16} << 20};

Graph finish_like(Builder&& builder, const Graph& like, const ValueIds& results) {
  std::vector<graph::Port> outputs = like.outputs;
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index].value = results[index];
  return std::move(builder).finish(std::move(outputs));
}

/// Equal weights come from branches that hold a copy each, or that each transpose the same one.
class EqualConstants {
 public:
  void share(Graph& graph) {
    for (graph::Value& value : graph.values) {
      if (value.data == nullptr || ops::is_small(value.constant())) continue;
      value.memory = first_like(value.constant());
      value.data = value.memory.get();
    }
  }

 private:
  Bytes first_like(const ops::Constant& constant) {
    const std::string_view bytes(reinterpret_cast<const char*>(constant.data.get()), constant.bytes());
    const ops::Type type{constant.dtype, ops::to_lengths(constant.shape)};
    return seen_[type.text()].try_emplace(bytes, constant.data).first->second;
  }

  /// By type and elements. Unequal weights differ early, so they are compared quickly.
  std::map<std::string, std::map<std::string_view, Bytes>> seen_;
};

void simplify_within(Graph& graph, EqualConstants& constants) {
  bool has_loop = false;
  for (Node& node : graph.nodes) {
    const graph::Control* control = as_control(node);
    if (control == nullptr) continue;
    has_loop = has_loop || control->loop_form();
    std::vector<graph::Body> bodies = control->bodies();
    for (graph::Body& body : bodies) {
      simplify_within(body.graph, constants);
      constants.share(body.graph);
    }
    node.op = control->with(std::move(bodies));
  }
  if (!has_loop) return;
  Builder builder(graph::ShapeChains::keep);
  ValueIds inputs;
  for (const graph::Port& port : graph.inputs) inputs.push_back(builder.input(port.name, graph[port.value]));
  const ValueIds results = builder.splice(graph, inputs, [&](const Node& node, const ValueIds& given) {
    const graph::Control* control = as_control(node);
    const std::optional<graph::LoopForm> form = control != nullptr ? control->loop_form() : std::nullopt;
    return form ? std::optional(add_simpler_loop(builder, control->bodies()[0].graph, *form, given)) : std::nullopt;
  });
  graph = finish_like(std::move(builder), graph, results);
}

/// The inputs of a body, with one symbol for each length of the graph around it.
class NarrowInputs {
 public:
  explicit NarrowInputs(Builder& builder) : builder_(builder) {}

  ValueId add(const std::string& name, graph::Type type, const graph::Lengths& outer) {
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      Expr& length = type.shape[axis];
      if (length.is_constant()) continue;
      if (const Place* known = find(outer[axis]); known != nullptr || outer[axis].is_constant()) {
        length = known != nullptr ? known->symbol : outer[axis];
        continue;
      }
      length = Expr::symbol(length.text(), static_cast<int>(places_.size()));
      places_.push_back({outer[axis], length, inputs_.size(), static_cast<int64_t>(axis)});
    }
    return inputs_.emplace_back(builder_.input(name, type));
  }

  /// What the body can use in place of an input that never changes: a constant, or its own inputs' lengths.
  std::optional<ValueId> known_value(const graph::Value& outer) {
    if (outer.data != nullptr) return builder_.constant(outer.constant());
    if (!outer.contents || outer.contents->empty()) return std::nullopt;
    ValueIds parts;
    for (const Expr& length : *outer.contents) {
      const Place* place = find(length);
      if (place == nullptr && !length.is_constant()) return std::nullopt;
      parts.push_back(place == nullptr ? builder_.integers({length.constant()})
                                       : builder_.add("shape", {inputs_[place->input]},
                                                      {{"start", place->axis}, {"end", place->axis + 1}}));
    }
    const ValueId list = builder_.add("cast", {builder_.add("concat", parts, {{"axis", 0}})}, {{"to", outer.dtype}});
    return builder_.add("reshape", {list, builder_.integers(*ops::to_numbers(outer.shape))});
  }

 private:
  struct Place {
    Expr outer;
    Expr symbol;
    size_t input;
    int64_t axis;
  };

  const Place* find(const Expr& outer) const {
    const auto found = std::ranges::find(places_, outer, &Place::outer);
    return found == places_.end() ? nullptr : &*found;
  }

  Builder& builder_;
  ValueIds inputs_;
  std::vector<Place> places_;
};

}  // namespace

void simplify_bodies(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return as_control(node) != nullptr; })) return;
  EqualConstants constants;
  simplify_within(graph, constants);
  constants.share(graph);
}

std::optional<Graph> narrowed_body(const Graph& outer, const Node& node, size_t body) try {
  const graph::Control& control = *as_control(node);
  const Graph& source = control.bodies()[body].graph;
  const size_t changing = control.loop_form() ? 2 + control.loop_form()->carried : 0;
  const std::span<const ValueId> given = std::span(node.inputs).subspan(control.first_input(body));
  Builder builder(graph::ShapeChains::keep);
  builder.set_label(node.label);
  NarrowInputs narrow(builder);
  ValueIds inputs;
  for (const graph::Port& port : source.inputs) {
    // A loop's result has the lengths that its carried value has in every iteration.
    const size_t index = inputs.size();
    const ValueId like = index >= 2 && index < changing ? node.outputs[index - 2] : given[index];
    inputs.push_back(narrow.add(port.name, source[port.value], outer[like].shape));
  }
  ValueIds results;
  graph::with_budget(retyping_budget, [&] {
    for (size_t index = changing; index < inputs.size(); ++index) {
      inputs[index] = narrow.known_value(outer[given[index]]).value_or(inputs[index]);
    }
    results = builder.splice(source, inputs);
  });
  return finish_like(std::move(builder), source, results);
} catch (const Error&) {
  return std::nullopt;  // That is an error only for a run that reaches the body.
}

std::vector<graph::Type> types_within(const Graph& outer, const Node& branch) {
  const graph::Control& control = *as_control(branch);
  std::vector<graph::Type> types;
  for (size_t side = 0; side < control.bodies().size(); ++side) {
    const Graph& body = control.bodies()[side].graph;
    Builder builder(graph::ShapeChains::keep);
    ValueIds inputs;
    while (inputs.size() < body.inputs.size()) {
      const graph::Value& given = outer[branch.inputs[control.first_input(side) + inputs.size()]];
      inputs.push_back(builder.input("", {given.dtype, given.shape}, given.contents));
    }
    try {
      ValueIds results;
      graph::with_budget(retyping_budget, [&] { results = builder.splice(body, inputs); });
      const Graph typed = finish_like(std::move(builder), body, results);
      for (const Node& node : typed.nodes) {
        const graph::Value& value = typed[node.outputs[0]];
        if (!node.op->is_reshape() && !value.contents && ops::all_closed(value.shape)) types.push_back(value);
      }
    } catch (const Error&) {
      // No run can take this side, then.
    }
  }
  return types;
}

}  // namespace serrate::passes
