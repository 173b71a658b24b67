// PyTorch's functions that read or write through indices.

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/aten/aten.h"
#include "onnx/indices.h"
#include "ops/shape_rules/indexing.h"

namespace serrate::onnx {
namespace {

/// A list of indices in the form that our operators take: integer arrays, each for one axis.
struct Indexing {
  explicit Indexing(const Arguments& call) : inputs{call["self"]} {
    int64_t axis = 0;
    for (const ValueId index : call.list("indices")) {
      if (index == graph::omitted) {
        ++axis;
        continue;
      }
      const DType dtype = call.graph[index].dtype;
      // PyTorch still takes bytes for a mask.
      const bool is_mask = dtype == DType::boolean || dtype == DType::uint8;
      for (const ValueId positions :
           is_mask ? unmask(call.node, index, axis) : ValueIds{as_indices(call.node, index)}) {
        inputs.push_back(positions);
        axes.push_back(axis++);
      }
    }
    if (axis > std::ssize(call.graph[inputs[0]].shape)) {
      fail(ErrorKind::index, "the indices cover {} axes, which is too many for {}", axis, call.type("self").text());
    }
  }

  ValueIds unmask(NodeContext& node, ValueId mask, int64_t axis) {
    if (node.graph[mask].rank() == 0) {
      inputs[0] = unsqueezed(node, inputs[0], {axis});
      added_axes.push_back(axis);
    }
    return node.graph.add(ops::make("mask_positions", {{"axis", axis}}),
                          {inputs[0], cast_to(node, at_least_vector(node, mask), DType::boolean)});
  }

  /// The indexed shape, if lengths that the file gives one name are equal.
  graph::Lengths declared_shape(const graph::Builder& graph) const {
    std::map<std::string, graph::Expr> by_name;
    std::vector<ops::Operand> types(inputs.size());
    std::vector<const ops::Operand*> operands;
    for (size_t k = 0; k < inputs.size(); ++k) {
      types[k].dtype = graph[inputs[k]].dtype;
      for (const graph::Expr& length : graph[inputs[k]].shape) {
        types[k].shape.push_back(by_name.emplace(length.text(), length).first->second);
      }
      operands.push_back(&types[k]);
    }
    return ops::selected_at_load(operands, axes).shape;
  }

  /// The data, and then the indices.
  ValueIds inputs;
  Dims axes;
  /// A mask without axes makes one of its own.
  Dims added_axes;
};

/// Whether values could fail to broadcast to a shape, and yet have as many elements. Lengths that the file gives one
/// name count as equal here: if they turn out not to be, that is an error and no repair.
bool may_need_reshaping(graph::Lengths values, graph::Lengths shape) try {
  if (provably_different(product(values), product(shape))) return false;
  const size_t rank = std::max(values.size(), shape.size());
  for (graph::Lengths* lengths : {&values, &shape}) lengths->insert(lengths->begin(), rank - lengths->size(), 1);
  int differences = 0;
  bool broadcasts = true;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (values[axis].text() == shape[axis].text()) continue;
    ++differences;
    broadcasts = broadcasts && values[axis] == 1;
  }
  // With as many elements, shapes cannot differ on one axis alone.
  return !broadcasts && differences > 1;
} catch (const symbolic::TooComplex&) {
  return true;
}

ValueIds index(const Arguments& call) {
  const Indexing indexing(call);
  if (indexing.axes.empty()) return {call["self"]};
  if (indexing.axes.size() == 1) return {call.graph.add("gather", indexing.inputs, {{"axis", indexing.axes[0]}})};
  return {call.graph.add("index", indexing.inputs, {{"axes", indexing.axes}})};
}

ValueId put_as_asked(const Arguments& call, const ValueIds& inputs, const ops::Attributes& attributes) {
  const auto put = [&](bool accumulate) {
    ops::Attributes all = attributes;
    if (accumulate) all.set("reduction", "add");
    return call.graph.add("index_put", inputs, all);
  };
  if (!call.has("accumulate")) return put(false);
  const graph::Type flag = call.type("accumulate");
  if (is_float(flag.dtype)) fail(ErrorKind::type, "expected a bool as \"accumulate\", got {}", flag.text());
  if (flag.rank() > 0 || (flag.dtype != DType::boolean && flag.dtype != DType::int64)) {
    call.node.repair(fmt::format("\"accumulate\" is {}, and is read as a bool", flag.text()));
  }
  const ValueId accumulates = cast_to(call.node, as_scalar(call.node, call["accumulate"]), DType::boolean);
  if (const std::optional<double> known = call.graph[accumulates].scalar()) return put(*known != 0);
  return call.graph.add("where", {accumulates, put(true), put(false)});
}

ValueIds index_put(const Arguments& call) {
  const Indexing indexing(call);
  ops::Attributes attributes = {{"axes", indexing.axes}};
  const graph::Lengths given = call.type("values").shape;
  if (const graph::Lengths shape = indexing.declared_shape(call.graph); may_need_reshaping(given, shape)) {
    call.node.repair(fmt::format("values of shape {} are reshaped where they do not broadcast to the indexed shape {}",
                                 ops::lengths_text(given), ops::lengths_text(shape)));
    attributes.set("fit", "reshape");
  }
  ValueIds inputs = indexing.inputs;
  inputs.push_back(cast_to(call.node, call["values"], call.type("self").dtype));
  const ValueId result = put_as_asked(call, inputs, attributes);
  if (indexing.added_axes.empty()) return {result};
  return {call.graph.add("squeeze", {result, call.graph.integers(indexing.added_axes)})};
}

ValueIds put_along_axis(const Arguments& call, ValueId values, ops::Attributes attributes) {
  NodeContext& node = call.node;
  if (call.type("index").rank() > 1) {
    fail(ErrorKind::index, "expected a vector as the index, got {}", call.type("index").text());
  }
  attributes.set("axes", Dims{call.axis("dim", call["self"])});
  const ValueIds inputs = {at_least_vector(node, call["self"]), at_least_vector(node, as_indices(node, call["index"])),
                           at_least_vector(node, values)};
  return {scalar_like(node, call.graph.add("index_put", inputs, std::move(attributes)), call["self"])};
}

/// A number argument, in the type of the data.
ValueId number_like_self(const Arguments& call, std::string_view name) {
  return cast_to(call.node, as_scalar(call.node, call[name]), call.type("self").dtype);
}

ValueIds index_add(const Arguments& call) {
  ValueId source = call["source"];
  if (call.has("alpha") && call.graph[call["alpha"]].scalar() != 1.0) {
    const bool are_bools = call.type("self").dtype == DType::boolean;
    source = call.graph.add(are_bools ? "and" : "mul", {source, number_like_self(call, "alpha")});
  }
  return put_along_axis(call, source, {{"fit", "exact"}, {"reduction", "add"}});
}

ValueIds index_copy(const Arguments& call) { return put_along_axis(call, call["source"], {{"fit", "exact"}}); }

ValueIds index_fill(const Arguments& call) { return put_along_axis(call, number_like_self(call, "value"), {}); }

ValueIds bincount(const Arguments& call) {
  NodeContext& node = call.node;
  graph::Builder& graph = call.graph;
  if (call.type("self").rank() != 1 || !is_integer(call.type("self").dtype)) {
    fail(ErrorKind::type, "expected a vector of integers, got {}", call.type("self").text());
  }
  const ValueId x = cast_to(node, call["self"], DType::int64);
  const ValueId bins = guarded(node, x, x, {.low = 0, .high = symbolic::longest}, "no negative or huge numbers");
  const ValueId given = call.has("minlength") ? call.integers("minlength") : graph.integers({0});
  const ValueId least = guarded(node, given, given, {.low = 0}, "a minlength of at least 0");
  const ValueId ends = graph.add("concat", {graph.add("add", {bins, graph.integers({1})}), least}, {{"axis", 0}});
  const ValueId length = graph.add("reduce_max", {ends, graph.integers({0})});
  ops::Attributes attributes = {{"axes", Dims{0}}, {"reduction", "add"}};
  ValueId weights = scalar(node, DType::int64, 1);
  if (call.has("weights")) {
    const bool is_single = call.type("weights").dtype == DType::float32;
    weights = cast_to(node, call["weights"], is_single ? DType::float32 : DType::float64);
    attributes.set("fit", "exact");
  }
  return {graph.add("index_put", {zeros(node, graph[weights].dtype, {length}), bins, weights}, attributes)};
}

ValueIds unfold(const Arguments& call) {
  NodeContext& node = call.node;
  graph::Builder& graph = call.graph;
  const int64_t axis = call.axis("dimension", call["self"]);
  const ValueId x = at_least_vector(node, call["self"]);
  const ValueId size = call.integers("size");
  const ValueId step = call.integers("step");
  const ValueId spare = graph.add("sub", {length_of(node, x, axis), size});
  const ValueId limit = as_scalar(node, graph.add("add", {spare, graph.integers({1})}));
  ValueId starts = graph.add("range", {scalar(node, DType::int64, 0), limit, as_scalar(node, step)});
  starts = guarded(node, starts, step, {.low = 1}, "a step of at least 1");

  starts = guarded(node, starts, spare, {.low = 0}, "the axis to be longer than a window by at least 0");
  const ValueId positions = graph.add("add", {unsqueezed(node, starts, {1}), count_up(node, size, "a size")});
  Dims order = axes_from(0, graph[x].rank() + 1);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  const ValueId windows =
      graph.add("transpose", {graph.add("gather", {x, positions}, {{"axis", axis}})}, {{"perm", order}});
  return {call.type("self").rank() == 0 ? graph.add("gather", {windows, scalar(node, DType::int64, 0)}) : windows};
}

}  // namespace

AtenFunctions aten_indexing() {
  return {
      {"_index_put_impl", "self indices values accumulate unsafe", index_put},
      {"bincount", "self weights minlength", bincount},
      {"index", "self indices", index},
      {"index_add", "self dim index source alpha", index_add},
      {"index_copy", "self dim index source", index_copy},
      {"index_fill", "self dim index value", index_fill},
      {"index_put", "self indices values accumulate", index_put},
      {"unfold", "self dimension size step", unfold},
  };
}

}  // namespace serrate::onnx
