#include "onnx/translation.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/scope.h"

namespace serrate::onnx {

ValueId NodeContext::operator[](size_t index) const {
  if (!has(index)) fail(ErrorKind::value, "input {} is missing", index);
  if (is_object(inputs[index])) fail(ErrorKind::type, "expected a tensor as input {}", index);
  return inputs[index];
}

void NodeContext::attribute_to_input(const std::string& name, size_t index) {
  if (!attributes.has(name)) return;
  if (has(index)) fail(ErrorKind::value, "\"{}\" is given both as an attribute and as an input", name);
  inputs.resize(std::max(inputs.size(), index + 1), graph::omitted);
  inputs[index] = graph.integers(attributes.get<Dims>(name));
  attributes.erase(name);
}

ValueIds direct(NodeContext& node) {
  return node.graph.add(node.graph.make(node.target, node.attributes), node.inputs);
}

bool Translation::knows(std::string_view attribute) const {
  return fmt::format(" {} ", attributes).find(fmt::format(" {} ", attribute)) != std::string::npos;
}

std::optional<ValueIds> NodeContext::list(size_t index) const {
  const Sequence* sequence = has(index) ? context.find<Sequence>(inputs[index]) : nullptr;
  return sequence != nullptr ? sequence->items : std::nullopt;
}

const std::string* NodeContext::text(size_t index) const {
  return has(index) ? context.find<std::string>(inputs[index]) : nullptr;
}

void NodeContext::repair(std::string_view what) { context.note_repair(fmt::format("{}: {}", proto.label(), what)); }

int64_t NodeContext::assume(ValueId value, const Dims& candidates) {
  // A constant takes a number too, so that a key names the same guess in every import.
  const std::string key = fmt::format("{}#{} {}", scope.place(), assumptions++, proto.label());
  if (const std::optional<Dims> known = graph[value].known_integers()) {
    context.guesses.note_certain(key, (*known)[0]);
    return (*known)[0];
  }
  ++context.uses_of_guesses;
  const int64_t guess = context.guesses.guess(key, candidates);
  graph.rely_on_shape(graph.add("assume", {value}, {{"key", key}, {"is", guess}}));
  return guess;
}

ValueId scalar(NodeContext& node, DType dtype, double value) {
  return node.graph.constant(Constant::scalar(dtype, value));
}

ValueId cast_to(NodeContext& node, ValueId x, DType dtype) { return node.graph.add("cast", {x}, {{"to", dtype}}); }

ValueId scaled(NodeContext& node, ValueId x, double factor) {
  if (factor == 1) return x;
  const DType dtype = node.graph[x].dtype;
  const DType computed = is_float(dtype) || factor == std::trunc(factor) ? dtype : DType::float64;
  return cast_to(node, node.graph.add("mul", {cast_to(node, x, computed), scalar(node, computed, factor)}), dtype);
}

}  // namespace serrate::onnx
