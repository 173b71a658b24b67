#include "onnx/scope.h"

#include <algorithm>

#include "base/fail.h"
#include "base/plain_text.h"
#include "graph/budget.h"
#include "onnx/length_lists.h"
#include "onnx/reading/order.h"

namespace serrate::onnx {
namespace {

/// Whether the value is a quantised constant turned into floats, and then at most cast or rearranged.
bool is_widened_weight(const graph::Builder& graph, ValueId id) {
  constexpr int most_nodes = 8;
  for (int count = 0; count < most_nodes; ++count) {
    const graph::Node* node = graph.producer(id);
    if (node == nullptr || node->inputs.empty() || node->outputs.size() != 1) return false;
    std::vector<const ops::Operand*> operands;
    for (const ValueId input : node->inputs) {
      if (!operands.empty() && input != graph::omitted && !graph[input].is_constant()) return false;
      operands.push_back(input != graph::omitted ? &graph[input] : nullptr);
    }
    ops::Findings ignored;
    if (node->op->widens_weights(ops::Inference(operands, ignored))) return true;
    if (!node->op->moves(0) && !node->op->repeats_input()) return false;
    id = node->inputs[0];
  }
  return false;
}

}  // namespace

ValueId Level::input(const std::string& name, graph::Type type) {
  std::string unique = shown(name);
  if (const int count = name_counts_[unique]++; count > 0) unique += fmt::format("_{}", count);
  for (size_t axis = 0; axis < type.rank(); ++axis) {
    graph::Expr& length = type.shape[axis];
    if (length.is_constant()) continue;
    const bool is_named = length.atom() != nullptr && length.atom()->slot >= 0;
    length = graph::Expr::symbol(is_named ? length.text() : fmt::format("{}_{}", unique, axis), slots_++);
  }
  return graph.input(unique, type);
}

ValueId Level::bring(const Level& home, ValueId id, const std::string& name) {
  return &home == this ? id : capture(outer_->bring(home, id, name), name);
}

ValueId Level::capture(ValueId outer_id, const std::string& name) {
  if (const auto found = copies_.find(outer_id); found != copies_.end()) return found->second;
  if (const auto* outer = context.find<Sequence>(outer_id)) {
    Sequence copy = *outer;
    for (ValueId* id : {&copy.elements, &copy.shapes}) *id = capture(*id, name);
    if (copy.cut) {
      for (ValueId* id : {&copy.cut->whole, &copy.cut->step}) *id = capture(*id, name);
    }
    if (copy.items) {
      for (ValueId& item : *copy.items) item = capture(item, name);
    }
    return copies_[outer_id] = context.add(std::move(copy));
  }
  if (outer_id == graph::omitted || is_object(outer_id)) return outer_id;
  if (is_widened_weight(outer_->graph, outer_id)) {
    // As an input it would no longer be a weight, so the body widens it for itself.
    graph::Node node = *outer_->graph.producer(outer_id);
    for (ValueId& id : node.inputs) id = capture(id, name);
    return copies_[outer_id] = graph.add(node.op, node.inputs)[0];
  }
  const graph::Value& value = outer_->graph[outer_id];
  if (!value.is_constant()) captured_.push_back(outer_id);
  return copies_[outer_id] = value.is_constant() ? graph.constant(value.constant()) : input(name, value);
}

graph::Graph Level::finish(const ValueIds& results) && {
  std::vector<graph::Port> outputs;
  for (const ValueId id : results) outputs.push_back({fmt::format("result_{}", outputs.size()), id});
  return std::move(graph).finish(std::move(outputs));
}

std::string Scope::place() const { return fmt::format("{}/{}", path_, nodes_added_); }

ValueIds Scope::import(const FileGraph& file, const ValueIds& inputs) {
  if (inputs.size() != file.inputs.size()) {
    fail(ErrorKind::value, "expected its graph to take {} inputs, and it takes {}", inputs.size(), file.inputs.size());
  }
  graph::spend_steps(std::ssize(file.weights) + std::ssize(file.nodes) + std::ssize(file.outputs));
  for (const auto& [name, value] : file.weights)
    define(name, add_file_constant(level_.graph, value), false, Narrow::of(value));
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Declaration& input = file.inputs[index];
    define(input.name, inputs[index], false,
           index < narrow_arguments_.size() ? narrow_arguments_[index] : Narrow{narrow_type(input.type_code)});
  }
  for (const FileNode* node : in_order(file.nodes)) {
    try {
      add_node(*node);
    } catch (...) {
      graph::rethrow_at(node->label());
    }
    ++nodes_added_;
  }
  ValueIds outputs;
  for (const Declaration& output : file.outputs) {
    outputs.push_back(find(output.name));
    if (outputs.back() == graph::omitted)
      fail(ErrorKind::model, "nothing defines the value \"{}\"", shown(output.name));
  }
  return outputs;
}

ValueIds Scope::import_inner(Level& level, const FileGraph& file, const ValueIds& inputs, std::string_view step) const {
  const std::string label = level.graph.label();
  ValueIds outputs = Scope(level, this, opset_, fmt::format("{}/{}", place(), step)).import(file, inputs);
  level.graph.set_label(label);
  return outputs;
}

void Scope::define(const std::string& name, ValueId value, bool is_guessed, const Narrow& narrow) {
  if (!values_.insert(name, {value, is_guessed, narrow}))
    fail(ErrorKind::model, "the value \"{}\" is defined twice", shown(name));
}

ValueId Scope::find(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    const Definition* found = scope->values_.find(name);
    if (found == nullptr) continue;
    if (found->rests_on_guess) ++level_.context.uses_of_guesses;
    return level_.bring(scope->level_, found->value, name);
  }
  fail(ErrorKind::model, "nothing defines the value \"{}\"", shown(name));
}

Narrow Scope::narrow(const std::string& name) const {
  if (const Definition* found = values_.find(name)) return found->narrow;
  return outer_ != nullptr ? outer_->narrow(name) : Narrow();
}

void Scope::add_node(const FileNode& node) {
  if (node.outputs.empty()) fail(ErrorKind::value, "it has no outputs");
  const int64_t uses_of_guesses = level_.context.uses_of_guesses;
  ValueIds inputs;
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? graph::omitted : find(name));
  level_.graph.set_label(node.label());
  ValueIds results;
  std::vector<Narrow> narrow_results;
  if (const FileFunction* function = node.function.get()) {
    inputs.resize(std::max(inputs.size(), function->inputs.size()), graph::omitted);
    Scope inner(level_, nullptr, function->opset.value_or(opset_), place());
    for (const std::string& name : node.inputs) inner.narrow_arguments_.push_back(narrow(name));
    results = inner.import(*function, inputs);
    for (const Declaration& output : function->outputs) narrow_results.push_back(inner.narrow(output.name));
  } else {
    results = translate(node, inputs);
    for (size_t index = 0; index < results.size(); ++index) narrow_results.push_back(narrow_output(node, index, *this));
  }
  if (node.outputs.size() > results.size()) {
    fail(ErrorKind::value, "expected at most {} outputs, got {}", results.size(), node.outputs.size());
  }
  const bool is_guessed = level_.context.uses_of_guesses != uses_of_guesses;
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (!node.outputs[index].empty()) define(node.outputs[index], results[index], is_guessed, narrow_results[index]);
  }
}

ValueIds Scope::translate(const FileNode& node, const ValueIds& inputs) {
  if (opset_ == 0 && node.domain != "ai.onnx.ml" && node.domain != "com.microsoft")
    fail(ErrorKind::value, "the file names no version of the standard operators");
  const Translation& translation = *find_translation(node);
  NodeContext context{level_.graph,    opset_, translation.target, inputs, node.outputs.size(),
                      node.attributes, node,   level_.context,     *this};
  for (const int64_t index : translation.int64_inputs) {
    if (context.has(index)) widen_input(context, index);
  }
  ValueIds results;
  try {
    std::optional<ValueIds> narrow = translate_narrow(context);
    results = narrow ? std::move(*narrow) : translation.build(context);
  } catch (const Error&) {
    // A list of lengths or axes decides a rank, which the node may have lacked.
    context.inputs = inputs;
    context.attributes = node.attributes;
    if (!node.graphs.empty() || !fix_list_lengths(context)) throw;
    results = translation.build(context);
  }
  if (level_.context.observer) level_.context.observer(context, inputs, results);
  return results;
}

}  // namespace serrate::onnx
