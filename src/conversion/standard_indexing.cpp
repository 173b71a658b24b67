// Indexing and searching, as standard ONNX.

#include <algorithm>
#include <cmath>

#include "base/function_ref.h"
#include "base/types.h"
#include "conversion/standard_forms.h"
#include "conversion/writer.h"
#include "ops/shape_rules/indexing.h"

namespace serrate::onnx {
namespace {

Dims inverse_of(const Dims& order) {
  Dims inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = static_cast<int64_t>(axis);
  return inverse;
}

/// The indices as GatherND and ScatterND take them: stacked, and for the first axes of the data.
struct Stack {
  explicit Stack(const Export& it) : axes(it.attributes().get<Dims>("axes")), order(axes) {
    Fragment& out = it.out;
    std::vector<const ops::Operand*> operands;
    for (const ValueId id : it.node.inputs) operands.push_back(&it.graph[id]);
    selected = ops::selected_at_load(operands, axes);
    Names indices;
    Name sum;
    bool are_alike = true;
    for (size_t k = 1; k <= axes.size(); ++k) {
      indices.push_back(it.as_int64(k));
      are_alike = are_alike && it.type(k).shape == it.type(1).shape;
      sum = k == 1 ? indices[0] : out.add("Add", {sum, indices.back()});
    }
    const Name points = out.add("Shape", {are_alike ? indices[0] : sum});
    const int64_t last = std::ssize(selected.points);
    for (Name& index : indices) index = out.unsqueeze(are_alike ? index : out.add("Expand", {index, points}), {last});
    stack = indices.size() == 1 ? indices[0] : out.add("Concat", indices, {{"axis", last}});

    for (size_t axis = 0; axis < it.type(0).rank(); ++axis) {
      if (!ops::contains(axes, axis)) order.push_back(static_cast<int64_t>(axis));
    }
    const std::span<const int64_t> whole = std::span(order).subspan(axes.size());
    Names parts = {points};
    if (selected.place > 0) parts.insert(parts.begin(), out.lengths(it[0], Dims(whole.first(selected.place))));
    if (selected.place < whole.size()) parts.push_back(out.lengths(it[0], Dims(whole.subspan(selected.place))));
    shape = parts.size() == 1 ? points : out.add("Concat", parts, {{"axis", 0}});
  }

  /// The order of the selection's axes that brings the points to the front.
  Dims points_first() const {
    Dims result = axes_from(0, selected.shape.size());
    std::rotate(result.begin(), result.begin() + selected.place,
                result.begin() + selected.place + selected.points.size());
    return result;
  }

  Dims axes;
  /// The order of the data's axes that brings the indexed ones to the front.
  Dims order;
  ops::Selected selected;
  Name stack;
  /// That of the selection.
  Name shape;
};

Names index(const Export& it) {
  const Stack indices(it);
  const Name points = it.out.add("GatherND", {it.out.transpose(it[0], indices.order), indices.stack});
  return {it.out.transpose(points, inverse_of(indices.points_first()))};
}

/// The values of an index_put, in the shape of its selection, which has these `lengths`.
Name fitted_values(const Export& it, const Name& shape, const graph::Lengths& lengths) {
  const size_t rank = lengths.size();
  Fragment& out = it.out;
  const size_t fit = it.attributes().choice("fit", {"broadcast", "exact", "reshape"});
  Name values = it.inputs.back();
  if (fit == 1) return values;
  const graph::Type& type = it.type(it.inputs.size() - 1);
  const bool is_full = type.count().known() > 0 && type.count() == product(lengths);
  if (fit == 2 && is_full) return out.add("Reshape", {values, shape});
  const size_t given = type.rank();
  const size_t most = std::max(given, rank);
  if (fit == 2) {
    // With as many elements as the selection, values that broadcast to it are merely reshaped too.
    const auto padded = [&](const Name& list, size_t count) {
      return count == most ? list : out.add("Concat", {out.integers(Dims(most - count, 1)), list}, {{"axis", 0}});
    };
    const Name wanted = padded(shape, rank);
    const Name own = padded(out.add("Shape", {values}), given);
    // Compilers can follow a count that is a length, but not one that is a product of values.
    const auto count = [&](const Name& x) { return out.add("Shape", {out.add("Reshape", {x, out.integers({-1})})}); };
    const Name selection = out.add("Expand", {out.scalar(DType::boolean, 0), shape});
    const Name fills = out.add("Equal", {count(selection), count(values)});
    values = out.reshape(values, out.add("Where", {fills, wanted, own}));
  }
  return out.add("Expand", {out.squeeze(values, axes_from(0, most - rank)), shape});
}

Names index_put(const Export& it) {
  Fragment& out = it.out;
  Settings settings;
  if (it.attributes().has("reduction")) settings.emplace("reduction", it.attributes().get<std::string>("reduction"));
  if (it.attributes().get<Dims>("axes").empty()) {
    const Name values = fitted_values(it, out.add("Shape", {it[0]}), it.type(0).shape);
    if (settings.empty()) return {values};
    return {out.add(it.type(0).dtype == DType::boolean ? "Or" : "Add", {it[0], values})};
  }
  const Stack indices(it);
  const Name values = out.transpose(fitted_values(it, indices.shape, indices.selected.shape), indices.points_first());
  // ONNX Runtime does not combine half floats.
  const DType dtype = it.type(0).dtype;
  const DType computed = is_half(dtype) && !settings.empty() ? DType::float32 : dtype;
  const Name data = out.cast(out.transpose(it[0], indices.order), dtype, computed);
  const Name result = out.add("ScatterND", {data, indices.stack, out.cast(values, dtype, computed)}, settings);
  return {out.transpose(out.cast(result, computed, dtype), inverse_of(indices.order))};
}

Names mask_positions(const Export& it) {
  const Name rows = it.out.add("NonZero", {it[1]});
  Names positions;
  while (positions.size() < it.type(1).rank()) {
    positions.push_back(
        it.out.add("Gather", {rows, it.out.scalar(DType::int64, static_cast<double>(positions.size()))}));
  }
  return positions;
}

/// An input in a type that runtimes can compare, and in the same order.
Name comparable(const Export& it, size_t index) {
  const DType dtype = it.type(index).dtype;
  return it.out.cast(it[index], dtype, is_half(dtype) ? DType::float32 : is_float(dtype) ? dtype : DType::int64);
}

/// A Loop over int64 states, with at least as many turns as it takes to halve `length` down to nothing.
Names halving_loop(Fragment& out, const Name& length, const Names& states,
                   FunctionRef<Names(Fragment&, const Names&)> turn) {
  const Name count = out.add("Add", {out.cast(length, DType::int64, DType::float32), out.scalar(DType::float32, 1)});
  const Name bits = out.add("Div", {out.add("Log", {count}), out.scalar(DType::float32, std::log(2.0))});
  // The factor makes up for rounding, and still leaves no turn for a length of 0.
  const Name most = out.add("Ceil", {out.add("Mul", {bits, out.scalar(DType::float32, 1.001)})});
  const Name turns = out.cast(most, DType::float32, DType::int64);

  FileGraph body;
  Fragment inner = out.inner(body);
  const auto declared = [](const Name& name, DType dtype) {
    return Declaration{name, static_cast<int>(code_of(dtype))};
  };
  body.inputs = {declared(out.fresh("turn"), DType::int64), declared(out.fresh("goes_on"), DType::boolean)};
  for (Declaration& input : body.inputs) input.shape.emplace();
  body.outputs = {declared(inner.add("Identity", {body.inputs[1].name}), DType::boolean)};
  Names carried;
  while (carried.size() < states.size())
    body.inputs.push_back(declared(carried.emplace_back(out.fresh("state")), DType::int64));
  for (const Name& result : turn(inner, carried)) body.outputs.push_back(declared(result, DType::int64));

  Names inputs = {turns, out.scalar(DType::boolean, 1)};
  inputs.insert(inputs.end(), states.begin(), states.end());
  FileNode& loop = out.node("Loop", inputs, states.size());
  loop.graphs.push_back({"body", std::move(body)});
  return loop.outputs;
}

Name length_along(const Export& it, int64_t axis) { return it.out.squeeze(it.out.lengths(it[0], {axis}), {0}); }

/// A binary search for all values at once.
Names search_sorted(const Export& it) {
  Fragment& out = it.out;
  const int64_t last = std::ssize(it.type(0).shape) - 1;
  const Name sorted = comparable(it, 0);
  const Name values = last == 0 ? out.add("Reshape", {comparable(it, 1), out.integers({-1})}) : comparable(it, 1);
  const Name length = length_along(it, last);
  const Name shape = out.add("Shape", {values});
  const Names range = {out.add("Expand", {out.scalar(DType::int64, 0), shape}), out.add("Expand", {length, shape})};
  const Name places = halving_loop(out, length, range, [&](Fragment& body, const Names& ends) -> Names {
    const auto number = [&](double value) { return body.scalar(DType::int64, value); };
    const Name middle = body.add("Div", {body.add("Add", ends), number(2)});
    // A search that has ended may point just past its row.
    const Name found = body.add("GatherElements", {sorted, body.add("Mod", {middle, length})}, {{"axis", last}});
    Name goes_before = body.add("Greater", {found, values});
    if (!it.attributes().flag("right")) goes_before = body.add("Or", {goes_before, body.add("Equal", {found, values})});
    const Name stays = body.add("Or", {goes_before, body.add("Equal", ends)});
    return {body.add("Where", {stays, ends[0], body.add("Add", {middle, number(1)})}),
            body.add("Where", {goes_before, middle, ends[1]})};
  })[0];
  return {out.reshape(places, out.add("Shape", {it[1]}))};
}

/// Each turn doubles the stretch before each element whose extreme is known.
template <bool Largest>
Names running_extreme(const Export& it) {
  Fragment& out = it.out;
  const Settings along = {{"axis", it.axis()}};
  const Name x = comparable(it, 0);
  const Name length = length_along(it, it.axis());
  const Name one = out.scalar(DType::int64, 1);
  const Name places = out.add("Range", {out.scalar(DType::int64, 0), length, one});
  const Name own =
      out.add("Expand", {out.unsqueeze(places, axes_from(1, it.type(0).rank() - it.axis())), out.add("Shape", {x})});
  return {halving_loop(out, length, {own, one}, [&](Fragment& body, const Names& state) -> Names {
    const Name back =
        body.add("Where", {body.add("Less", {places, state[1]}), places, body.add("Sub", {places, state[1]})});
    const Name earlier = body.add("Gather", {state[0], back}, along);
    const Names rivals = {body.add("GatherElements", {x, earlier}, along),
                          body.add("GatherElements", {x, state[0]}, along)};
    Name wins = body.add(Largest ? "Greater" : "Less", rivals);
    if (is_float(it.type(0).dtype)) {
      const Name is_number = body.add("Not", {body.add("IsNaN", {rivals[1]})});
      wins = body.add("Or", {wins, body.add("And", {body.add("IsNaN", {rivals[0]}), is_number})});
    }
    return {body.add("Where", {wins, earlier, state[0]}), body.add("Add", {state[1], state[1]})};
  })[0]};
}

}  // namespace

StandardForms indexing_forms() {
  return {
      {"index", index},
      {"index_put", index_put},
      {"mask_positions", mask_positions},
      {"running_argmax", running_extreme<true>},
      {"running_argmin", running_extreme<false>},
      {"search_sorted", search_sorted},
  };
}

}  // namespace serrate::onnx
