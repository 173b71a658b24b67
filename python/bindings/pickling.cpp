// Pickle and the copy module.

#include "bindings.h"
#include "meta_values.h"
#include "numpy.h"
#include "tensor/elements.h"
#include "tensor/layout/description.h"

namespace serrate::python {
namespace {

using namespace nb::literals;

nb::object own_function(const char* name) { return nb::module_::import_("serrate._core").attr(name); }

nb::object describe_meta(const Meta& live) {
  const Meta meta = live.copy();
  return from_meta_value(without_gil([&] { return tensor::describe(tensor::Access::layout(meta)); }));
}

/// The elements travel as a NumPy array, which knows how to go out of band.
nb::tuple reduce_tensor(const Tensor& live) {
  const Tensor x = live;
  const Tensor flat = without_gil([&] { return tensor::elements_in_a_row(x, true); });
  const nb::object values = to_array(to_block(flat, {}));
  if (!tensor::Access::is_writable(x)) values.attr("setflags")(false);
  return nb::make_tuple(own_function("_restore_tensor"),
                        nb::make_tuple(describe_meta(x.meta()), to_text(name(x.dtype())), values));
}

MetaValue to_description(nb::handle description) {
  return to_meta_value(description, "description", tensor::description_depth);
}

Tensor restore_tensor(nb::handle description, const nb::str& dtype, nb::handle values) {
  return tensor::restore(to_description(description), from_text(dtype), to_tensor(values));
}

Meta restore_meta(nb::handle description) {
  Meta meta;
  tensor::Access::set_layout(meta, tensor::restore(to_description(description), std::nullopt));
  return meta;
}

Tensor copy_of(const Tensor& x) {
  return without_gil([x] { return x.copy(); });
}

}  // namespace

void bind_pickling(nb::module_& module, nb::class_<Tensor>& type) {
  // Pickles name these two, so they keep their names and arguments.
  module.def("_restore_tensor", restore_tensor, "description"_a, "dtype"_a, "values"_a);
  module.def("_restore_meta", restore_meta, "description"_a);
  type.def("__reduce__", reduce_tensor, nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
  type.def("__copy__", copy_of);
  type.def(
      "__deepcopy__", [](const Tensor& x, nb::handle) { return copy_of(x); }, "memo"_a.none());
  nb::borrow<nb::class_<Meta>>(nb::type<Meta>())
      .def(
          "__reduce__",
          [](const Meta& meta) {
            return nb::make_tuple(own_function("_restore_meta"), nb::make_tuple(describe_meta(meta)));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));

  // nanobind's functions and methods do not pickle by themselves. A name makes pickle look them up in their module.
  const nb::object by_name = nb::module_::import_("operator").attr("attrgetter")("__qualname__");
  const nb::object register_type = nb::module_::import_("copyreg").attr("pickle");
  register_type(nb::getattr(module, "_restore_tensor").type(), by_name);
  register_type(nb::getattr(type, "__copy__").type(), by_name);
}

}  // namespace serrate::python
