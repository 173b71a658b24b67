// Operators that hold graphs.

#include <algorithm>
#include <array>
#include <limits>

#include "base/fail.h"
#include "graph/control.h"
#include "onnx/control/loops.h"
#include "onnx/control/sequences.h"

namespace serrate::onnx {
namespace {

const FileGraph& graph_of(const NodeContext& node, std::string_view attribute) {
  const FileGraph* graph = node.proto.graph(attribute);
  if (graph == nullptr) fail(ErrorKind::value, "expected a graph as attribute \"{}\"", attribute);
  return *graph;
}

ValueId always(graph::Builder& graph) { return graph.constant(Constant::scalar(DType::boolean, 1)); }

Iteration first_iteration(Level& level, ValueIds carried) {
  return {level, integer(level.graph, 0), always(level.graph), std::move(carried), "body"};
}

/// One side of an If, as a body.
struct Side {
  std::optional<Level> level;
  ValueIds results;
  std::string error;

  Side(NodeContext& node, std::string_view attribute) {
    const FileGraph& file = graph_of(node, attribute);
    try {
      node.context.guesses.try_until_typed([&] {
        level.emplace(node.context, &node.scope.level());
        level->graph.set_label(node.proto.label());
        results = node.scope.import_inner(*level, file, {}, attribute);
      });
    } catch (const Error& failure) {
      level.reset();
      error = failure.what();
    }
    if (file.outputs.size() != node.output_count) {
      fail(ErrorKind::value, "it has {} outputs, and its {} has {}", node.output_count, attribute, file.outputs.size());
    }
  }

  Form form(size_t index) const { return form_of(level->graph, level->context, results[index]); }

  graph::Body finish(const std::vector<Form>& forms, ValueIds& inputs) && {
    if (!level) return {{}, error};
    ValueIds outputs;
    for (size_t index = 0; index < forms.size(); ++index) {
      append_tensors(level->graph, level->context, results[index], forms[index], outputs);
    }
    inputs.insert(inputs.end(), level->captured().begin(), level->captured().end());
    return {std::move(*level).finish(outputs), ""};
  }
};

/// Nothing where the sides differ in rank.
std::optional<ValueIds> add_branch(NodeContext& node, ValueId condition) {
  Side then(node, "then_branch");
  Side otherwise(node, "else_branch");
  if (!then.level && !otherwise.level) throw Error(ErrorKind::value, then.error);
  std::vector<Form> forms;
  for (size_t index = 0; index < node.output_count; ++index) {
    const std::optional<Form> form =
        common_form((then.level ? then : otherwise).form(index), (otherwise.level ? otherwise : then).form(index));
    if (!form) return std::nullopt;
    forms.push_back(*form);
  }
  ValueIds inputs{condition};
  graph::Body first = std::move(then).finish(forms, inputs);
  graph::Body second = std::move(otherwise).finish(forms, inputs);
  if (first.graph.outputs.empty() && second.graph.outputs.empty()) return std::nullopt;
  const ValueIds tensors = node.graph.add(graph::branch(std::move(first), std::move(second)), inputs);
  std::span<const ValueId> rest = tensors;
  ValueIds results;
  for (const Form& form : forms) results.push_back(take_value(node.context, form, rest));
  return results;
}

ValueIds branch(NodeContext& node) {
  const ValueId condition = as_scalar(node.graph, node[0], DType::boolean, "condition");
  if (!node.graph[condition].is_constant()) {
    if (const std::optional<ValueIds> results = add_branch(node, condition)) return *results;
  }
  const std::string_view taken = node.assume(condition, {1, 0}) != 0 ? "then_branch" : "else_branch";
  return node.scope.import_inner(node.scope.level(), graph_of(node, taken), {}, taken);
}

ValueIds loop(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const FileGraph& body = graph_of(node, "body");
  const ValueId most = node.has(0) ? as_scalar(graph, node[0], DType::int64, "trip count")
                                   : integer(graph, std::numeric_limits<int64_t>::max());
  Iteration first = first_iteration(node.scope.level(), {});
  if (node.has(1)) first.goes_on = as_scalar(graph, node[1], DType::boolean, "condition");
  for (size_t index = 2; index < node.inputs.size(); ++index) {
    first.carried.push_back(is_object(node.inputs[index]) ? node.inputs[index] : node[index]);
  }
  return add_loop(node, most, first, [&](const Iteration& iteration) {
    ValueIds inputs{iteration.number, iteration.goes_on};
    // Some files declare these two with an axis.
    for (size_t index = 0; index < std::min<size_t>(body.inputs.size(), 2); ++index) {
      if (!body.inputs[index].shape || body.inputs[index].shape->size() != 1) continue;
      inputs[index] = iteration.level.graph.add("reshape", {inputs[index], iteration.level.graph.integers({1})});
    }
    inputs.insert(inputs.end(), iteration.carried.begin(), iteration.carried.end());
    return node.scope.import_inner(iteration.level, body, inputs, iteration.step);
  });
}

/// How a Scan goes along its inputs, and lays out its stacks.
struct Scanning {
  size_t states;
  Dims input_axes;
  Dims input_directions;
  Dims output_axes;
  Dims output_directions;
};

/// The longest of the scanned lengths. An input that is shorter then fails with an index out of range.
ValueId common_length(graph::Builder& graph, const ValueIds& tensors, const Dims& axes) {
  ValueId length = graph::omitted;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const ValueId own = length_along(graph, tensors[index], normalize_axis(axes[index], graph[tensors[index]].rank()));
    length = index == 0 ? own : graph.add("max", {length, own});
  }
  return length;
}

ValueId lay_out_stack(graph::Builder& graph, ValueId stack, int64_t axis, bool is_reversed) {
  if (is_reversed) {
    const ValueId back = graph.integers({-1});
    stack = graph.add("slice",
                      {stack, back, graph.integers({std::numeric_limits<int64_t>::min()}), graph.integers({0}), back});
  }
  Dims order = axes_from(0, graph[stack].rank());
  std::rotate(order.begin(), order.begin() + 1, order.begin() + normalize_axis(axis, order.size()) + 1);
  return graph.add("transpose", {stack}, {{"perm", order}});
}

ValueIds add_scan(NodeContext& node, Level& level, const ValueIds& inputs, const Scanning& how) {
  const auto first_scanned = inputs.begin() + static_cast<int64_t>(how.states);
  const ValueIds scanned(first_scanned, inputs.end());
  const ValueId length = common_length(level.graph, scanned, how.input_axes);
  ValueIds results =
      add_loop(node, length, first_iteration(level, {inputs.begin(), first_scanned}), [&](const Iteration& iteration) {
        graph::Builder& graph = iteration.level.graph;
        ValueIds arguments = iteration.carried;
        for (size_t index = 0; index < scanned.size(); ++index) {
          const bool is_reversed = how.input_directions[index] != 0;
          const ValueId place =
              is_reversed ? graph.add("sub", {integer(graph, -1), iteration.number}) : iteration.number;
          const ValueId whole = iteration.level.bring(level, scanned[index], "scanned");
          arguments.push_back(graph.add("gather", {whole, place}, {{"axis", how.input_axes[index]}}));
        }
        ValueIds outputs = node.scope.import_inner(iteration.level, graph_of(node, "body"), arguments, iteration.step);
        outputs.insert(outputs.begin(), always(graph));
        return outputs;
      });
  for (size_t index = how.states; index < results.size(); ++index) {
    const size_t stack = index - how.states;
    results[index] =
        lay_out_stack(level.graph, results[index], how.output_axes[stack], how.output_directions[stack] != 0);
  }
  return results;
}

ValueIds scan(NodeContext& node) {
  // Opset 8 has the lengths of the sequences first, and a batch axis on all else.
  const bool is_batched = node.opset < 9;
  ValueIds inputs;
  for (size_t index = is_batched ? 1 : 0; index < node.inputs.size(); ++index) inputs.push_back(node[index]);
  const int64_t scanned = node.attributes.get<int64_t>("num_scan_inputs");
  const int64_t states = std::ssize(inputs) - std::max<int64_t>(scanned, 0);
  const int64_t stacks = std::ssize(graph_of(node, "body").outputs) - states;
  if (scanned < 1 || states < 0 || stacks < 0) {
    fail(ErrorKind::value, "cannot scan {} of {} inputs with this graph", scanned, inputs.size());
  }
  const auto list = [&](std::string_view name, int64_t count) {
    Dims values = node.attributes.integers(name, Dims(count, 0));
    if (std::ssize(values) != count) fail(ErrorKind::value, "expected {} {}, got {}", count, name, values.size());
    return values;
  };
  const Scanning how{static_cast<size_t>(states), list("scan_input_axes", scanned),
                     list(is_batched ? "directions" : "scan_input_directions", scanned),
                     list("scan_output_axes", stacks), list("scan_output_directions", stacks)};
  Level& level = node.scope.level();
  if (!is_batched) return add_scan(node, level, inputs, how);

  if (node.has(0)) fail(ErrorKind::value, "Serrate does not support the input sequence_lens of opset 8");
  const ValueId samples = common_length(node.graph, inputs, Dims(inputs.size(), 0));
  return add_loop(node, samples, first_iteration(level, {}), [&](const Iteration& iteration) {
    ValueIds rows;
    for (const ValueId id : inputs)
      rows.push_back(iteration.level.graph.add("gather", {iteration.level.bring(level, id), iteration.number}));
    ValueIds outputs = add_scan(node, iteration.level, rows, how);
    outputs.insert(outputs.begin(), always(iteration.level.graph));
    return outputs;
  });
}

ValueIds map_sequence(NodeContext& node) {
  Level& level = node.scope.level();
  const FileGraph& body = graph_of(node, "body");
  Iteration first = first_iteration(level, ValueIds(body.outputs.size(), node.context.add(Sequence{ValueIds()})));
  const auto append = [&](const Iteration& iteration) {
    graph::Builder& graph = iteration.level.graph;
    ValueIds arguments;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId id = iteration.level.bring(level, is_object(node.inputs[index]) ? node.inputs[index] : node[index]);
      const Sequence* sequence = node.context.find<Sequence>(id);
      arguments.push_back(sequence != nullptr ? item_at(graph, *sequence, iteration.number) : id);
    }
    ValueIds outputs{always(graph)};
    for (const ValueId item : node.scope.import_inner(iteration.level, body, arguments, iteration.step)) {
      if (is_object(item)) fail(ErrorKind::type, "expected its graph to give tensors");
      const Sequence& before = *node.context.find<Sequence>(iteration.carried[outputs.size() - 1]);
      outputs.push_back(node.context.add(with_item(graph, before, item)));
    }
    return outputs;
  };
  const Sequence& leading = sequence_input(node, 0);
  if (!leading.items) return add_loop(node, length_of(node.graph, leading), first, append);
  for (int64_t number = 0; number < std::ssize(*leading.items); ++number) {
    first.number = integer(node.graph, number);
    first.step = std::to_string(number);
    const ValueIds outputs = build_within(first, append);
    first.carried.assign(outputs.begin() + 1, outputs.end());
  }
  return first.carried;
}

}  // namespace

Translations control_nodes() {
  return {
      {"If", "", "then_branch else_branch", branch},
      {"Loop", "", "body", loop, {0}},
      {"Scan", "",
       "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
       scan},
      {"SequenceMap", "", "body", map_sequence},
  };
}

}  // namespace serrate::onnx
