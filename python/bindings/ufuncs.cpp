// NumPy's ufuncs on tensors. The caller chose NumPy, so it computes the values; the structure and metadata are ours.

#include <vector>

#include "numpy.h"
#include "operands.h"
#include "tensor/elements.h"
#include "tensor/layout/broadcasting.h"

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
  const tensor::Layout vector = packed(tensor::Structure(Dims{structure.count(structure.ids())}));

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
    return call_on_arrays(ufunc.attr(method), inputs, options);
  }
  if (into_tensor) nb::del(options["out"]);
  nb::object result = is_product ? nb::cast(matmul(to_tensor(inputs[0]), to_tensor(inputs[1])))
                                 : call_elementwise(ufunc, inputs, options);
  if (!into_tensor) return result;
  nb::object target = out[0];
  write_result(nb::cast<Tensor&>(target), nb::cast<const Tensor&>(result));
  return target;
}

}  // namespace

void bind_ufuncs(nb::class_<Tensor>& type) {
  type.def("__array_ufunc__", array_ufunc,
           nb::sig("def __array_ufunc__(self, ufunc: object, method: str, /, *inputs: object, **options: object) -> "
                   "typing.Any"));
}

}  // namespace serrate::python
