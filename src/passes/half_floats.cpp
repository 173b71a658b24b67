#include "passes/half_floats.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "base/types.h"
#include "graph/control.h"
#include "passes/pattern.h"

namespace serrate::passes {
namespace {

using graph::Node;
using graph::omitted;
using graph::ValueIds;

/// An embedding table of at least this many elements keeps its 16 bits, and the rows that are read are converted.
constexpr int64_t least_narrow_table = 1 << 16;

bool is_product(std::string_view name) {
  return name.ends_with("matmul") || name.ends_with("linear") || name == "conv" || name == "conv_transpose" ||
         name == "attention";
}

/// The importer has casts of its own, which only give a node's result the type that the standard asks for.
bool is_written_cast(const Node& node) { return node.op->name() == "cast" && node.op->attributes().flag("written"); }

void add_product_types(const Graph& graph, std::set<DType>& types) {
  // Where the importer has widened a node's operands itself, the file's type is that of an earlier value.
  std::vector<DType> in_file;
  for (const graph::Value& value : graph.values) in_file.push_back(value.dtype);
  for (const Node& node : graph.nodes) {
    const auto half = std::ranges::find_if(node.inputs, [&](ValueId id) { return id >= 0 && is_half(in_file[id]); });
    for (const ValueId id : node.outputs) {
      if (half != node.inputs.end() && in_file[id] == DType::float32 && !is_written_cast(node))
        in_file[id] = in_file[*half];
    }
    if (is_product(node.op->name()) && is_float(in_file[node.outputs[0]])) types.insert(in_file[node.outputs[0]]);
    if (const graph::Control* control = as_control(node)) {
      for (const graph::Body& body : control->bodies()) add_product_types(body.graph, types);
    }
  }
}

/// The float32 copies of constants, by the key of the original, so that bodies still share their weights.
using WideConstants = std::map<std::string, ops::Constant>;

class Widener {
 public:
  Widener(const Graph& source, WideConstants& constants)
      : source_(source), constants_(constants), copies_(source.values.size(), omitted), is_cast_(copies_.size()) {}

  /// A body takes and gives float32.
  Graph run(bool is_body) && {
    for (const graph::Port& port : source_.inputs) {
      graph::Type type = source_[port.value];
      if (is_body && is_half(type.dtype)) type.dtype = DType::float32;
      copies_[port.value] = target_.input(port.name, type);
    }
    for (const Node& node : source_.nodes) {
      target_.set_label(node.label);
      try {
        const ValueIds results = add(node);
        for (size_t index = 0; index < results.size(); ++index) copies_[node.outputs[index]] = results[index];
      } catch (...) {
        graph::rethrow_at(node.label);
      }
    }
    for (const ValueId id : source_.checked) target_.rely_on_shape(as_it_is(id));
    std::vector<graph::Port> outputs = source_.outputs;
    for (graph::Port& port : outputs) {
      if (const Node* producer = source_.producer(port.value)) target_.set_label(producer->label);
      port.value = is_body ? wide(port.value) : narrow(port.value);
    }
    return std::move(target_).finish(std::move(outputs));
  }

 private:
  bool is_half_value(ValueId id) const { return id != omitted && is_half(source_[id].dtype); }

  ValueId as_type(ValueId copy, DType dtype) {
    return target_[copy].dtype == dtype ? copy : target_.add("cast", {copy}, {{"to", dtype}});
  }

  /// The copy of a value, in whichever type it was computed.
  ValueId as_it_is(ValueId id) {
    return id == omitted ? id : source_[id].is_constant() ? target_.constant(source_[id].constant()) : copies_[id];
  }

  /// The copy in the type that the file gives it.
  ValueId narrow(ValueId id) { return is_half_value(id) ? as_type(as_it_is(id), source_[id].dtype) : as_it_is(id); }

  ValueId wide(ValueId id) {
    if (!is_half_value(id)) return as_it_is(id);
    if (!source_[id].is_constant()) return as_type(copies_[id], DType::float32);
    const ops::Constant original = source_[id].constant();
    const auto [found, is_new] = constants_.try_emplace(ops::constant_key(original));
    if (is_new) {
      found->second = ops::Constant::empty(DType::float32, original.shape);
      ops::copy(found->second.block(), original.block());
    }
    return target_.constant(found->second);
  }

  ValueIds add(const Node& node) {
    if (node.op->name() == "cast") return {add_cast(node)};
    const bool stays_narrow = needs_rounded_operands(node) || only_moves_narrow_data(node);
    ValueIds inputs;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId id = node.inputs[index];
      inputs.push_back(node.op->reads_only_shape() ? as_it_is(id) : stays_narrow ? narrow(id) : wide(id));
      if (id == omitted || !is_cast_[id] || !node.op->moves(index)) continue;
      for (const ValueId result : node.outputs) is_cast_[result] = true;
    }
    const graph::Control* control = as_control(node);
    if (control == nullptr) return target_.add(node.op, std::move(inputs));
    std::vector<graph::Body> bodies = control->bodies();
    for (graph::Body& body : bodies) body.graph = Widener(body.graph, constants_).run(true);
    return target_.add(control->with(std::move(bodies)), std::move(inputs));
  }

  ValueId add_cast(const Node& node) {
    const ValueId x = node.inputs[0];
    const ValueId result = node.outputs[0];
    is_cast_[result] = is_half_value(result) && is_written_cast(node);
    const ValueId given = is_written_cast(node) && is_cast_[x] ? narrow(x) : as_it_is(x);
    return as_type(given, is_half_value(result) ? DType::float32 : source_[result].dtype);
  }

  bool needs_rounded_operands(const Node& node) const {
    constexpr std::array<std::string_view, 6> names = {"equal",   "less",          "less_equal",
                                                       "greater", "greater_equal", "bit_cast"};
    if (std::ranges::find(names, node.op->name()) == names.end()) return false;
    // This asks whether a softmax has anything to weigh, so it must see the scores as the softmax does.
    return node.inputs.size() < 2 || made_by(source_, node.inputs[0], "reduce_max") == nullptr ||
           source_[node.inputs[1]].scalar() != -std::numeric_limits<double>::infinity();
  }

  /// An embedding, or a cache of keys that comes in as an input and goes out longer.
  bool only_moves_narrow_data(const Node& node) const {
    if (node.inputs.empty() || !is_half_value(node.inputs[0])) return false;
    const graph::Value& data = source_[node.inputs[0]];
    if (data.is_constant()) return node.op->name() == "gather" && data.count().constant() >= least_narrow_table;
    const auto is_result = [&](const graph::Port& port) { return port.value == node.outputs[0]; };
    return node.op->name() == "concat" && is_half(target_[copies_[node.inputs[0]]].dtype) &&
           std::ranges::any_of(source_.outputs, is_result);
  }

  const Graph& source_;
  WideConstants& constants_;
  graph::Builder target_{graph::ShapeChains::keep};
  ValueIds copies_;
  /// Marks the values whose elements come straight from one of the file's casts to 16 bits.
  std::vector<bool> is_cast_;
};

}  // namespace

std::set<DType> product_types(const Graph& graph) {
  std::set<DType> types;
  add_product_types(graph, types);
  return types;
}

Graph widen_half_floats(const Graph& graph) {
  WideConstants constants;
  return Widener(graph, constants).run(false);
}

}  // namespace serrate::passes
