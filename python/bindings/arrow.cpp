// Arrow's PyCapsule interface, through which pyarrow, Polars and others exchange tables without knowing each other.

#include "io/arrow/arrow.h"

#include <nanobind/stl/string.h>

#include "arrow.h"
#include "base/fail.h"

namespace serrate::python {
namespace {

using namespace nb::literals;

template <class Exported>
Exported& contents_of(nb::handle capsule, const char* name) {
  auto* exported = static_cast<Exported*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (exported == nullptr) throw nb::python_error();
  if (exported->release == nullptr) fail(ErrorKind::value, "this {} has been consumed already", name);
  return *exported;
}

/// The interface lets a producer ignore the schema that a consumer would like.
nb::capsule to_stream(const Tensor& x, nb::handle /*requested_schema*/) {
  return {new ArrowArrayStream(without_gil([x] { return io::to_arrow(x); })), "arrow_array_stream",
          [](void* held) noexcept {
            auto* stream = static_cast<ArrowArrayStream*>(held);
            if (stream->release != nullptr) stream->release(stream);
            delete stream;
          }};
}

Tensor from_arrow(nb::handle table, const std::string& column) {
  if (nb::hasattr(table, "__arrow_c_stream__")) {
    const nb::object capsule = table.attr("__arrow_c_stream__")();
    auto& stream = contents_of<ArrowArrayStream>(capsule, "arrow_array_stream");
    return without_gil([&] { return io::from_arrow(stream, column); });
  }
  if (!nb::hasattr(table, "__arrow_c_array__")) {
    fail(ErrorKind::type, "expected an Arrow table, stream or array, got {}", nb::inst_name(table).c_str());
  }
  const nb::object capsules = table.attr("__arrow_c_array__")();
  const auto& schema = contents_of<ArrowSchema>(nb::object(capsules[0]), "arrow_schema");
  auto& array = contents_of<ArrowArray>(nb::object(capsules[1]), "arrow_array");
  return without_gil([&] { return io::from_arrow(schema, array, column); });
}

}  // namespace

void bind_arrow(nb::module_& module, nb::class_<Tensor>& type) {
  type.def("__arrow_c_stream__", to_stream, "requested_schema"_a = nb::none(),
           nb::sig("def __arrow_c_stream__(self, requested_schema: object = None) -> object"));
  module.def(
      "from_arrow", from_arrow, "table"_a, nb::kw_only(), "column"_a = "data",
      R"(Make a tensor with a sample for each row of an Arrow table, such as `pyarrow.table(x)` or a Polars frame.

`column` has the values, and the other columns become metadata. The values of a table in one chunk are shared, read-only.

>>> import pyarrow
>>> x = sr.from_arrow(pyarrow.table({"data": [[3, 1, 2], [5]], "id": ["a", "b"]}))
>>> x.tolist(), x[1].meta["id"]
([[3, 1, 2], [5]], 'b'))");
}

}  // namespace serrate::python
