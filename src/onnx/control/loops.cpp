#include "onnx/control/loops.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "graph/control.h"
#include "onnx/control/sequences.h"

namespace serrate::onnx {
namespace {

/// Up to this many iterations are unrolled ahead of the loop, to let the ranks of the carried values settle.
constexpr size_t most_peeled_iterations = 2;
/// Where ranks never settle, each iteration gets nodes of its own.
constexpr size_t most_unrolled_iterations = 1024;

ValueIds checked_iteration(const Iteration& iteration, BuildIteration build) {
  ValueIds results = build_within(iteration, build);
  if (results.size() <= iteration.carried.size()) fail(ErrorKind::value, "its graph has too few outputs");
  if (std::any_of(results.begin() + 1 + std::ssize(iteration.carried), results.end(), is_object)) {
    fail(ErrorKind::type, "only tensors can be stacked from iteration to iteration");
  }
  return results;
}

/// Builds the body again and again, until what an iteration gives fits what it takes. A value that an iteration hands
/// on as it came is not carried, so that the weights among those are constants of the body.
class LoopBuilder {
 public:
  LoopBuilder(const Iteration& first, BuildIteration build)
      : first_(first), build_(build), context_(first.level.context), is_fixed_(first.carried.size()) {
    for (const ValueId id : first.carried) forms_.push_back(form_of(first.level.graph, context_, id));
    take_initial_types();
  }

  /// Nothing if an iteration changes a rank.
  std::optional<ValueIds> add(ValueId most) {
    const auto is_other = [](const Form& form) { return form.kind == Form::Kind::other; };
    if (std::any_of(forms_.begin(), forms_.end(), is_other)) return std::nullopt;
    while (true) {
      Level body(context_, &first_.level);
      const ValueIds results = build_iteration(body);
      if (fix_unchanged_values(results)) continue;
      std::vector<Form> forms;
      for (size_t index = 0; index < forms_.size(); ++index) {
        const std::optional<Form> form =
            is_fixed_[index] ? forms_[index]
                             : common_form(forms_[index], form_of(body.graph, context_, results[1 + index]));
        if (!form) return std::nullopt;
        forms.push_back(*form);
      }
      if (std::exchange(forms_, forms) != forms) {
        take_initial_types();
        continue;
      }
      ValueIds outputs{as_scalar(body.graph, results[0], DType::boolean, "condition")};
      for (size_t index = 0; index < forms_.size(); ++index) {
        append_tensors(body.graph, context_, results[1 + index], forms_[index], outputs);
      }
      if (open_changed_lengths(body.graph, outputs)) continue;
      outputs.insert(outputs.end(), results.begin() + 1 + std::ssize(forms_), results.end());
      return add_node(most, std::move(body), outputs);
    }
  }

 private:
  void take_initial_types() {
    initial_.clear();
    types_.clear();
    for (size_t index = 0; index < forms_.size(); ++index) {
      append_tensors(first_.level.graph, context_, first_.carried[index], forms_[index], initial_);
      while (types_.size() < initial_.size()) {
        graph::Type& type = types_.emplace_back(first_.level.graph[initial_[types_.size()]]);
        for (graph::Expr& length : type.shape) length = length.is_constant() ? length : open_;
        if (forms_[index].kind == Form::Kind::sequence) type.shape[0] = open_;
      }
    }
  }

  ValueIds build_iteration(Level& body) {
    body.graph.set_label(first_.level.graph.label());
    Iteration iteration{
        body, body.input("iteration", {DType::int64, {}}), body.input("go_on", {DType::boolean, {}}), {}, first_.step};
    ValueIds inputs;
    for (const graph::Type& type : types_) inputs.push_back(body.input("carried", type));
    std::span<const ValueId> rest = inputs;
    for (size_t index = 0; index < forms_.size(); ++index) {
      iteration.carried.push_back(is_fixed_[index] ? body.bring(first_.level, first_.carried[index], "fixed")
                                                   : take_value(context_, forms_[index], rest));
    }
    given_ = iteration.carried;
    if (first_.level.graph[first_.number].scalar() != 0.0) {
      iteration.number = body.graph.add("add", {iteration.number, body.bring(first_.level, first_.number)});
    }
    return checked_iteration(iteration, build_);
  }

  bool fix_unchanged_values(const ValueIds& results) {
    bool found = false;
    for (size_t index = 0; index < forms_.size(); ++index) {
      if (is_fixed_[index] || results[1 + index] != given_[index]) continue;
      found = true;
      is_fixed_[index] = true;
      forms_[index] = {Form::Kind::nothing};
    }
    if (found) take_initial_types();
    return found;
  }

  bool open_changed_lengths(const graph::Builder& body, const ValueIds& outputs) {
    bool changed = false;
    for (size_t index = 0; index < types_.size(); ++index) {
      for (size_t axis = 0; axis < types_[index].rank(); ++axis) {
        graph::Expr& length = types_[index].shape[axis];
        if (!length.is_constant() || length == body[outputs[1 + index]].shape[axis]) continue;
        length = open_;
        changed = true;
      }
    }
    return changed;
  }

  ValueIds add_node(ValueId most, Level body, const ValueIds& outputs) {
    ValueIds inputs{most, first_.goes_on};
    inputs.insert(inputs.end(), initial_.begin(), initial_.end());
    inputs.insert(inputs.end(), body.captured().begin(), body.captured().end());
    ValueIds tensors;
    if (outputs.size() > 1) {
      tensors = first_.level.graph.add(graph::loop(std::move(body).finish(outputs), {initial_.size()}), inputs);
    }
    std::span<const ValueId> rest = tensors;
    ValueIds results;
    for (size_t index = 0; index < forms_.size(); ++index) {
      results.push_back(is_fixed_[index] ? first_.carried[index] : take_value(context_, forms_[index], rest));
    }
    results.insert(results.end(), rest.begin(), rest.end());
    return results;
  }

  const Iteration& first_;
  BuildIteration build_;
  Context& context_;
  const graph::Expr open_ = graph::Expr::unknown("open");
  /// For each of the file's carried values. One that is fixed has a form without tensors.
  std::vector<bool> is_fixed_;
  std::vector<Form> forms_;
  /// Those values as the last body that was built got them.
  ValueIds given_;
  /// The tensors that stand for the carried values, and their types in any iteration.
  ValueIds initial_;
  std::vector<graph::Type> types_;
};

/// Nothing if no single body can be typed for all iterations from `first` on.
std::optional<ValueIds> add_as_one_node(ValueId most, const Iteration& first, BuildIteration build, bool can_unroll) {
  std::optional<ValueIds> results;
  try {
    first.level.context.guesses.try_until_typed([&] { results = LoopBuilder(first, build).add(most); });
  } catch (const Error&) {
    if (!can_unroll) throw;
  }
  return results;
}

/// The stacks of a loop that takes no iteration. An iteration is built aside for their types.
ValueIds empty_stacks(const Iteration& first, BuildIteration build) {
  Level aside(first.level.context, &first.level);
  Iteration iteration{
      aside, aside.input("iteration", {DType::int64, {}}), aside.input("go_on", {DType::boolean, {}}), {}, "none"};
  for (const ValueId id : first.carried) iteration.carried.push_back(aside.bring(first.level, id));
  const ValueIds results = checked_iteration(iteration, build);
  ValueIds stacks;
  for (size_t index = 1 + first.carried.size(); index < results.size(); ++index) {
    const graph::Type& type = aside.graph[results[index]];
    Dims shape{0};
    for (const graph::Expr& length : type.shape) shape.push_back(length.known().value_or(0));
    stacks.push_back(first.level.graph.constant(Constant::empty(type.dtype, shape)));
  }
  return stacks;
}

/// `iterations` has what each iteration gave, with the values to stack from `first` on.
ValueIds stacks_of(graph::Builder& graph, const std::vector<ValueIds>& iterations, size_t first) {
  ValueIds stacks;
  for (size_t index = first; index < iterations[0].size(); ++index) {
    ValueIds rows;
    for (const ValueIds& iteration : iterations)
      rows.push_back(graph.add("unsqueeze", {iteration[index], graph.integers({0})}));
    stacks.push_back(graph.add("concat", rows, {{"axis", 0}}));
  }
  return stacks;
}

/// Guesses whether an unrolled iteration is taken. It guesses that the loop ends only at powers of two, so that a long
/// loop is found in few imports.
bool takes_iteration(NodeContext& node, const Iteration& iteration, ValueId left, size_t number) {
  graph::Builder& graph = node.graph;
  const ValueId is_taken = graph.add("and", {iteration.goes_on, graph.add("greater", {left, integer(graph, 0)})});
  // The end has no second candidate. Otherwise each retry after an unrelated error would unroll the loop further.
  const bool ends = number > most_peeled_iterations && std::has_single_bit(number);
  return node.assume(is_taken, ends ? Dims{0} : Dims{1, 0}) != 0;
}

}  // namespace

ValueIds build_within(const Iteration& iteration, BuildIteration build) {
  Context& context = iteration.level.context;
  context.iterations.emplace_back(&iteration.level, iteration.number);
  const std::unique_ptr<Context, void (*)(Context*)> leave(&context, [](Context* own) { own->iterations.pop_back(); });
  return build(iteration);
}

ValueIds add_loop(NodeContext& node, ValueId most, const Iteration& first, BuildIteration build) {
  graph::Builder& graph = first.level.graph;
  // An observer sees a node of the file as one piece of graph, so it cannot follow a loop that is unrolled.
  const bool can_unroll = &graph == &node.graph && !node.context.observer;
  const bool can_roll = !can_unroll || !node.context.guesses.unrolls(node.scope.place());
  const bool has_stacks = node.output_count > first.carried.size();
  Iteration iteration = first;
  std::vector<ValueIds> iterations;
  while (true) {
    // A sum that starts from a scalar changes its rank only in the first iteration, and the rest is a loop again.
    const size_t peelable = has_stacks || &graph != &node.graph ? 0 : most_peeled_iterations;
    if (can_roll && iterations.size() <= peelable) {
      iteration.step = fmt::format("{}{}", all_iterations, iterations.size());
      if (const std::optional<ValueIds> results = add_as_one_node(most, iteration, build, can_unroll)) return *results;
    }
    if (!can_unroll && iterations.size() == peelable)
      fail(ErrorKind::value, "a value changes its type or rank in an iteration");
    if (!takes_iteration(node, iteration, most, iterations.size())) break;
    if (iterations.size() == most_unrolled_iterations) {
      fail(ErrorKind::value, "a loop whose iterations differ in their ranks can take at most {}",
           most_unrolled_iterations);
    }
    iteration.step = std::to_string(iterations.size());
    const ValueIds& results = iterations.emplace_back(checked_iteration(iteration, build));
    most = graph.add("sub", {most, integer(graph, 1)});
    iteration.number = integer(graph, std::ssize(iterations));
    iteration.goes_on = as_scalar(graph, results[0], DType::boolean, "condition");
    iteration.carried.assign(results.begin() + 1, results.begin() + 1 + std::ssize(first.carried));
  }
  if (!has_stacks) return iteration.carried;
  const ValueIds stacks =
      iterations.empty() ? empty_stacks(first, build) : stacks_of(graph, iterations, 1 + iteration.carried.size());
  iteration.carried.insert(iteration.carried.end(), stacks.begin(), stacks.end());
  return iteration.carried;
}

}  // namespace serrate::onnx
