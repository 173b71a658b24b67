#include "runtime/variant.h"

#include <algorithm>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "base/plain_text.h"
#include "onnx/importer.h"

namespace serrate::runtime {
namespace {

ValueInfo info_of(const std::string& name, const graph::Type& type) {
  ValueInfo info{name, type.dtype, {}};
  for (const graph::Expr& length : type.shape) {
    if (length.is_constant()) {
      info.shape.emplace_back(length.constant());
    } else {
      info.shape.emplace_back(length.text());
    }
  }
  return info;
}

std::vector<ValueInfo> infos_of(const graph::Graph& graph, const std::vector<graph::Port>& ports) {
  std::vector<ValueInfo> infos;
  for (const graph::Port& port : ports) infos.push_back(info_of(port.name, graph[port.value]));
  return infos;
}

/// The optional inputs. Each has the type of its initializer, and its declared shape if the file has one.
std::vector<ValueInfo> optional_infos_of(const onnx::File& file) {
  std::map<std::string_view, const onnx::Declaration*> declared;
  for (const onnx::Declaration& input : file.optional_inputs) declared.emplace(input.name, &input);
  std::vector<ValueInfo> infos;
  for (const auto& [name, value] : file.weights) {
    const auto found = declared.find(name);
    if (found == declared.end()) continue;
    ValueInfo& info = infos.emplace_back(info_of(name, {value.dtype, ops::to_lengths(value.shape)}));
    if (found->second->shape) info.shape = *found->second->shape;
  }
  return infos;
}

void forget_guess(ValueInfo& output, const onnx::Declaration& declared) {
  output.has_rank = declared.shape && declared.shape->size() == output.shape.size();
  output.shape = output.has_rank ? *declared.shape : decltype(output.shape)();
  for (size_t axis = 0; axis < output.shape.size(); ++axis) {
    auto* name = std::get_if<std::string>(&output.shape[axis]);
    if (name != nullptr) *name = name->empty() ? fmt::format("_{}", axis) : shown(*name);
  }
}

/// The graph as people are shown it: with the file's names for lengths, where it can be typed so.
graph::Graph as_declared(const graph::Graph& imported) {
  try {
    return passes::specialize(imported, {.not_empty = true, .names_agree = true});
  } catch (const passes::WrongAssumptions&) {
    return passes::specialize(imported, {});
  }
}

graph::Graph with_prepared_weights(graph::Graph graph, const PlanContext& context) {
  context.backend->prepare(graph, context.weights, context.switches.off);
  context.weights.sweep();
  return graph;
}

}  // namespace

Variant::Variant(VariantKey key, const onnx::File& file, onnx::Imported imported, const PlanContext& context,
                 const ModelOptions& options)
    : key_(std::move(key)),
      context_(context),
      graph_(with_prepared_weights(std::move(imported.graph), context)),
      repairs_(std::move(imported.repairs)),
      assumed_(std::move(imported.assumed)),
      has_open_ranks_(std::ranges::any_of(file.inputs, [](const auto& input) { return !input.shape; })),
      signature_(describe(file)),
      known_inputs_(signature_.inputs()),
      known_outputs_(signature_.outputs()) {
  for (size_t index = 0; index < known_outputs_.size(); ++index) {
    const onnx::Declaration& declared = file.outputs[index];
    if (has_open_ranks_ && key_.ranks.empty() && declared.shape) known_outputs_[index].shape = *declared.shape;
    if (has_open_ranks_ || imported.is_guessed[index]) forget_guess(known_outputs_[index], declared);
  }
  for (size_t index = 0; index < known_inputs_.size(); ++index) {
    if (!file.inputs[index].shape) forget_guess(known_inputs_[index], file.inputs[index]);
  }
  if (!options.strict || repairs_.empty()) return;
  std::string list;
  for (const std::string& repair : repairs_) list += "\n  " + repair;
  fail(ErrorKind::model, "the model needs repairs, which strict loading refuses:{}", list);
}

/// Also adds a repair for each output that is not what the file declares.
Signature Variant::describe(const onnx::File& file) {
  const graph::Graph typed = as_declared(graph_);
  // A type that rests on a guess proves no declaration wrong.
  if (!has_guesses() && !has_open_ranks_) {
    for (std::string& repair : onnx::contradictions(file.outputs, typed)) repairs_.push_back(std::move(repair));
  }
  return {infos_of(typed, typed.inputs), optional_infos_of(file), infos_of(typed, typed.outputs)};
}

std::string Variant::text() const {
  const ForkDelay delay;
  if (!has_open_ranks_) return graph::print(as_declared(graph_));
  const std::string_view remark = "Each call has the graph typed for the ranks of its inputs.";
  if (key_.ranks.empty()) return std::string(remark);
  return fmt::format("{}\n{} This one is an example.", graph::print(as_declared(graph_)), remark);
}

const PlanSet& Variant::plans(const Feeds& feeds) const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  return plans_.try_emplace(feeds, graph_, context_, feeds).first->second;
}

}  // namespace serrate::runtime
