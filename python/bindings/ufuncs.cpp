// NumPy's ufuncs on tensors. The caller chose NumPy, so it computes the values; the structure and metadata are ours.

#include <vector>

#include "arguments.h"
#include "numpy.h"
#include "operands.h"
#include "tensor/elements.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/metadata/mixing.h"

namespace serrate::python {
namespace {

bool is_tensor(nb::handle object) { return nb::isinstance<Tensor>(object); }

/// A ragged tensor has no array, and says so.
nb::object as_array(nb::handle object) {
  return is_tensor(object) ? to_array(to_block(nb::cast<const Tensor&>(object), {})) : nb::borrow(object);
}

/// For the methods and arguments whose results have another structure than the operands. They give plain arrays.
nb::object call_on_arrays(nb::handle function, const nb::args& inputs, const nb::dict& options) {
  nb::list arrays;
  for (const nb::handle input : inputs) arrays.append(as_array(input));
  nb::dict plain;
  for (const auto [key, value] : options) plain[key] = as_array(value);
  if (options.contains("out")) {
    nb::list targets;
    for (const nb::handle target : nb::object(options["out"])) targets.append(as_array(target));
    plain["out"] = nb::tuple(targets);
  }
  return function(*arrays, **plain);
}

/// Tells `target` that NumPy has written data of `source` to it: position by position, or else anywhere.
void note_source(nb::handle target, std::span<const Index> indices, nb::handle source, bool by_position) {
  if (!is_tensor(target) || !is_tensor(source)) return;
  tensor::Layout values = tensor::layout_of(nb::cast<const Tensor&>(source));
  if (!by_position) values = {{}, 0, tensor::Metadata(traces_of(values.structure, values.metadata))};
  auto& x = nb::cast<Tensor&>(target);
  tensor::note_write(x, indices, values, tensor::is_shared(x));
}

/// NumPy writes to the arrays of `call_on_arrays` behind their tensors' backs.
void note_writes_of_numpy(const nb::str& method, const nb::args& inputs, nb::handle out, bool is_elementwise) {
  if (method.equal(nb::str("at")) && inputs.size() > 2 && is_tensor(inputs[2])) {
    note_source(inputs[0], to_indices(inputs[1]), inputs[2], true);
  }
  if (out.is_none()) return;
  const bool by_position = is_elementwise && method.equal(nb::str("__call__"));
  for (const nb::handle target : out) {
    for (const nb::handle input : inputs) note_source(target, {}, input, by_position);
  }
}

/// Calls the ufunc on one vector of all positions for each operand, and gives the results the common layout.
nb::object call_elementwise(nb::handle ufunc, const nb::args& inputs, const nb::dict& options) {
  std::vector<Tensor> tensors;
  std::vector<const tensor::Layout*> layouts;
  const auto is_number = [](nb::handle input) { return PyLong_Check(input.ptr()) || PyFloat_Check(input.ptr()); };
  for (const nb::handle input : inputs) {
    if (!is_number(input)) layouts.push_back(&tensor::layout_of(tensors.emplace_back(to_tensor(input))));
  }
  const tensor::Broadcast joined = tensor::broadcast(layouts);
  const tensor::Structure& structure = joined.layout.structure;
  const tensor::Layout vector = contiguous_layout(tensor::Structure(Dims{structure.count(structure.ids())}));

  nb::list vectors;
  size_t next = 0;
  for (const nb::handle input : inputs) {
    if (is_number(input)) {
      vectors.append(input);
      continue;
    }
    Tensor spread = tensor::view_of(tensors[next], {structure, joined.offsets[next], {}});
    ++next;
    if (!spread.is_contiguous()) spread = without_gil([&] { return spread.copy(); });
    const Bytes start(tensor::Access::data(spread), *tensor::contiguous_start(spread));
    vectors.append(to_array(to_block(tensor::Access::make(start, spread.dtype(), vector, false), {})));
  }
  const auto wrap = [&](nb::handle values) {
    const Tensor flat = from_array(values);
    return nb::cast(tensor::Access::make(tensor::Access::data(flat), flat.dtype(), joined.layout));
  };
  const nb::object results = ufunc(*vectors, **options);
  if (!nb::isinstance<nb::tuple>(results)) return wrap(results);
  nb::list wrapped;
  for (const nb::handle result : results) wrapped.append(wrap(result));
  return nb::tuple(wrapped);
}

nb::object array_ufunc(const Tensor& /*self*/, nb::handle ufunc, const nb::str& method, const nb::args& inputs,
                       const nb::kwargs& options) {
  const nb::object out = options.get("out", nb::none());
  const bool into_tensor = !out.is_none() && nb::len(out) == 1 && is_tensor(nb::object(out[0]));
  const bool is_product = ufunc.is(numpy().attr("matmul")) && options.size() == (into_tensor ? 1U : 0U);
  const bool is_elementwise = nb::object(ufunc.attr("signature")).is_none() && !options.contains("where");
  if (!method.equal(nb::str("__call__")) || !(is_elementwise || is_product) || !(out.is_none() || into_tensor)) {
    nb::object arrays = call_on_arrays(ufunc.attr(method), inputs, options);
    note_writes_of_numpy(method, inputs, out, nb::object(ufunc.attr("signature")).is_none());
    return arrays;
  }
  if (into_tensor) nb::del(options["out"]);
  nb::object result = is_product ? nb::cast(matmul(to_tensor(inputs[0]), to_tensor(inputs[1])))
                                 : call_elementwise(ufunc, inputs, options);
  if (!into_tensor) return result;
  nb::object target = out[0];
  const auto& values = nb::cast<const Tensor&>(result);
  write_result(nb::cast<Tensor&>(target), values, &values);
  return target;
}

}  // namespace

void bind_ufuncs(nb::class_<Tensor>& type) {
  type.def("__array_ufunc__", array_ufunc,
           nb::sig("def __array_ufunc__(self, ufunc: object, method: str, /, *inputs: object, **options: object) -> "
                   "typing.Any"));
}

}  // namespace serrate::python
