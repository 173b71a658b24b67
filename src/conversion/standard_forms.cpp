#include "conversion/standard_forms.h"

#include <algorithm>

#include "base/types.h"

namespace serrate::onnx {
namespace {

/// Operators that differ from a standard one only in name.
const std::map<std::string_view, std::string> namesakes = {
    {"add", "Add"},       {"and", "And"},
    {"argmax", "ArgMax"}, {"concat", "Concat"},
    {"cumsum", "CumSum"}, {"det", "Det"},
    {"div", "Div"},       {"equal", "Equal"},
    {"expand", "Expand"}, {"gather_elements", "GatherElements"},
    {"is_nan", "IsNaN"},  {"mul", "Mul"},
    {"range", "Range"},   {"sub", "Sub"},
    {"topk", "TopK"},     {"where", "Where"},
};

Names namesake(const Export& it) {
  Settings settings;
  if (it.attributes().has("axis")) settings.emplace("axis", it.axis());
  if (it.attributes().has("largest")) settings.emplace("largest", it.attributes().get<int64_t>("largest"));
  const std::string& type = namesakes.at(it.node.op->name());
  // Old opsets and most runtimes compute in few types.
  const DType dtype = it.type(0).dtype;
  const bool computes = type == "Mul" || type == "CumSum" || type == "Det" || type == "TopK";
  const DType computed = !computes || itemsize(dtype) >= 4 ? dtype : is_half(dtype) ? DType::float32 : DType::int32;
  Names inputs = it.inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (it.type(index).dtype == dtype) inputs[index] = it.out.cast(inputs[index], dtype, computed);
  }
  Names results = it.out.node(type, inputs, it.node.outputs.size(), settings).outputs;
  results[0] = it.out.cast(results[0], computed, dtype);
  return results;
}

Names cast(const Export& it) { return {it.out.cast(it[0], it.type(0).dtype, it.result().dtype)}; }

/// Standard operators cannot refuse a value, so the check is lost.
Names guard(const Export& it) { return {it[0]}; }

Names count_up(const Export& it) {
  const Name count = it.out.squeeze(it.as_int64(0), axes_from(0, it.type(0).rank()));
  return {it.out.add("Range", {it.out.scalar(DType::int64, 0), count, it.out.scalar(DType::int64, 1)})};
}

Names gather(const Export& it) { return {it.out.add("Gather", {it[0], it.as_int64(1)}, {{"axis", it.axis()}})}; }

Names shape(const Export& it) {
  if (!it.attributes().has("start")) return {it.out.add("Shape", {it[0]})};
  return {it.out.lengths(it[0], axes_from(it.attributes().get<int64_t>("start"), it.attributes().get<int64_t>("end")))};
}

Names reshape(const Export& it) {
  const std::optional<graph::Lengths> wanted = it.type(1).integers();
  bool is_plain = wanted.has_value();
  for (size_t axis = 0; is_plain && axis < wanted->size(); ++axis) {
    const graph::Expr& length = (*wanted)[axis];
    is_plain = provably_different(length, 0) || (axis < it.type(0).rank() && length == it.type(0).shape[axis]);
  }
  if (is_plain || !it.attributes().flag("allowzero")) return {it.out.add("Reshape", it.inputs)};
  return {it.type(1).is_constant() ? it.out.add("Reshape", it.inputs, {{"allowzero", 1}})
                                   : it.out.reshape(it[0], it[1])};
}

Names transpose(const Export& it) { return {it.out.transpose(it[0], it.attributes().get<Dims>("perm"))}; }

Names squeeze(const Export& it) {
  return {it.out.squeeze(it[0], ops::checked_axes(*it.type(1).known_integers(), it.type(0).rank()))};
}

Names unsqueeze(const Export& it) {
  return {it.out.unsqueeze(it[0], ops::checked_axes(*it.type(1).known_integers(), it.result().rank()))};
}

Names reduce_max(const Export& it) {
  return {it.out.add("ReduceMax", {it[0]}, {{"axes", *it.type(1).known_integers()}})};
}

Names slice(const Export& it) {
  const auto known = [&](size_t index, int64_t usual) {
    return it.has(index) ? it.type(index).known_integers() : Dims{usual};
  };
  if (!known(1, 0) || !known(2, 0) || !known(3, 0) || known(4, 1) != Dims{1}) return {it.out.add("Slice", it.inputs)};
  const Dims axes = ops::checked_axes(*known(3, 0), it.type(0).rank());
  return {it.out.add("Slice", {it[0]}, {{"starts", *known(1, 0)}, {"ends", *known(2, 0)}, {"axes", axes}})};
}

/// `x` has the type of input 0.
Name normalized(const Export& it, const Name& x, const Dims& axes) {
  Fragment& out = it.out;
  const DType dtype = it.type(0).dtype;
  const DType computed = is_half(dtype) ? DType::float32 : dtype;
  const Name wide = out.cast(x, dtype, computed);
  const Name distance = out.add("Sub", {wide, out.add("ReduceMean", {wide}, {{"axes", axes}})});
  const Name variance = out.add("ReduceMean", {out.add("Mul", {distance, distance})}, {{"axes", axes}});
  const Name epsilon = out.scalar(computed, it.attributes().get<double>("epsilon"));
  return out.cast(out.add("Div", {distance, out.add("Sqrt", {out.add("Add", {variance, epsilon})})}), computed, dtype);
}

Names layer_norm(const Export& it) { return {normalized(it, it[0], axes_from(it.axis(), it.type(0).rank()))}; }

Names group_norm(const Export& it) {
  Fragment& out = it.out;
  const Name groups = out.add("Reshape", {it[0], out.integers({0, it.attributes().get<int64_t>("num_groups"), -1})});
  Name y = out.add("Reshape", {normalized(it, groups, {2}), out.add("Shape", {it[0]})});
  const Dims trailing = axes_from(1, it.type(0).rank() - 1);
  if (it.has(1)) y = out.add("Mul", {y, out.unsqueeze(it[1], trailing)});
  if (it.has(2)) y = out.add("Add", {y, out.unsqueeze(it[2], trailing)});
  return {y};
}

StandardForms all_forms() {
  StandardForms forms = {
      {"cast", cast},          {"gather", gather},         {"group_norm", group_norm},
      {"guard", guard},        {"layer_norm", layer_norm}, {"reduce_max", reduce_max},
      {"reshape", reshape},    {"shape", shape},           {"slice", slice},
      {"squeeze", squeeze},    {"transpose", transpose},   {"unsqueeze", unsqueeze},
      {"whole_numbers", cast}, {"count_up", count_up},
  };
  forms.merge(indexing_forms());
  forms.merge(layer_forms());
  for (const auto& [ours, theirs] : namesakes) forms.emplace(ours, namesake);
  return forms;
}

}  // namespace

std::optional<Name> export_value(Fragment& out, const graph::Builder& graph, ValueId id,
                                 std::map<ValueId, Name>& named) {
  static const StandardForms forms = all_forms();
  if (id == graph::omitted) return Name();
  if (named.contains(id)) return named.at(id);
  if (graph[id].is_constant()) return named[id] = out.constant(graph[id].constant());
  const graph::Node* node = graph.producer(id);
  if (node == nullptr || !forms.contains(node->op->name())) return std::nullopt;
  Export it{out, graph, *node, {}};
  for (const ValueId input : node->inputs) {
    const std::optional<Name> name = export_value(out, graph, input, named);
    if (!name) return std::nullopt;
    it.inputs.push_back(*name);
  }
  const Names results = forms.at(node->op->name())(it);
  if (results.empty()) return std::nullopt;
  for (size_t index = 0; index < results.size(); ++index) named.emplace(node->outputs[index], results[index]);
  return named.at(id);
}

}  // namespace serrate::onnx
