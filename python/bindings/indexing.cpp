// Reading and writing through indices.

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arguments.h"
#include "bindings.h"
#include "tensor/elements.h"

namespace serrate::python {
namespace {

using namespace nb::literals;

Tensor get_item(Tensor& x, nb::handle key) {
  tensor::Access::drop_revisions(x.meta());
  const std::vector<Index> indices = to_indices(key);
  // A view takes less time than handing over the GIL.
  const auto is_array = [](const Index& index) { return index.get<Tensor>() != nullptr; };
  if (std::none_of(indices.begin(), indices.end(), is_array)) return x.index(indices);
  return without_gil([x, &indices] { return x.index(indices); });
}

void set_item(Tensor& x, nb::handle key, nb::handle values) {
  const std::vector<Index> indices = to_indices(key);
  const Tensor source = to_tensor_for(values, x.dtype());
  const bool is_shared = tensor::is_shared(x);
  Tensor edited = x;
  without_gil([&] { tensor::assign(edited, indices, source, is_shared); });
  x = std::move(edited);
}

/// PyTorch's users pass a list with an index for each axis. A list of plain numbers is one array, as it is in `x[...]`.
std::vector<Index> to_put_indices(nb::handle key) {
  if (nb::isinstance<nb::list>(key)) {
    for (const nb::handle item : key) {
      if (!PyLong_Check(item.ptr()) && (nb::hasattr(item, "__len__") || PySlice_Check(item.ptr()))) {
        return to_indices(nb::tuple(key));
      }
    }
  }
  return to_indices(key);
}

Tensor index_put(const Tensor& x, nb::handle key, nb::handle values, bool accumulate) {
  return without_gil([x, indices = to_put_indices(key), source = to_tensor_for(values, x.dtype()), accumulate] {
    return x.index_put(indices, source, {.accumulate = accumulate});
  });
}

Tensor filter(const Tensor& x, nb::handle mask) {
  return without_gil([x, selection = to_tensor(mask)] { return x.filter(selection); });
}

}  // namespace

void bind_indexing(nb::class_<Tensor>& type) {
  type.def(
      "__getitem__", get_item, "key"_a.none(),
      R"(Return a view, or a copy if there are index arrays or masks. On a ragged axis an index applies to each row.

>>> x = sr.asarray([[3, 1, 2], [5], [4, 6]])
>>> x[:, -1].tolist(), x[[0, 2], [-1, 0]].tolist()
([2, 5, 6], [2, 4]))");
  type.def("__setitem__", set_item, "key"_a.none(), "values"_a,
           R"(Write values, broadcast to what the key selects. Of duplicates the last wins. A failure changes nothing.

>>> x = sr.asarray([[3, 1, 2], [5]])
>>> x[:, -1] = 0
>>> x.tolist()
[[3, 1, 0], [0]])");
  type.def("index_put", index_put, "indices"_a, "values"_a, "accumulate"_a = false,
           R"(Return a copy with the values written, or added, at a tuple of indices.

>>> sr.asarray([[3, 1, 2], [5]]).index_put(([0, 0, 1], [-1, 2, 0]), 10, accumulate=True).tolist()
[[3, 1, 22], [15]])");
  type.def("filter", filter, "mask"_a, R"(Return what a mask over the first axes selects on its last one. All rows stay.

>>> sr.asarray([[3, 1, 2], [5]]).filter([[True, False, True], [False]]).tolist()
[[3, 2], []])");
  type.def("unbind", &Tensor::unbind, "axis"_a = 0, R"(Return a view for each position on an axis.

>>> [row.shape for row in sr.asarray([[3, 1, 2], [5]]).unbind()]
[(3,), (1,)])");
}

}  // namespace serrate::python
