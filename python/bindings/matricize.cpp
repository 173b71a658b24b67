#include "arguments.h"
#include "image.h"
#include "serrate/image.h"

namespace serrate::python {
namespace {

using image::Matricize;

void construct_matricize(Matricize* self, int64_t head_dim, nb::handle patch_size, nb::handle shifts) {
  std::optional<std::vector<Matricize::PerAxis>> chosen;
  if (!shifts.is_none()) {
    chosen.emplace();
    for (const nb::handle shift : shifts)
      chosen->push_back(shift.is_none() ? Matricize::PerAxis{0} : to_integers(shift));
  }
  new (self) Matricize(head_dim, to_integers(patch_size), std::move(chosen));
}

nb::object from_per_axis(const Matricize::PerAxis& numbers) {
  if (numbers.size() == 1) return nb::int_(numbers[0]);
  nb::list items;
  for (const int64_t number : numbers) items.append(number);
  return nb::tuple(items);
}

nb::tuple shifts_of(const Matricize& op) {
  nb::list shifts;
  for (const Matricize::PerAxis& shift : op.shifts()) shifts.append(from_per_axis(shift));
  return nb::tuple(shifts);
}

nb::tuple arguments_of(const Matricize& op) {
  return nb::make_tuple(op.head_dim(), from_per_axis(op.patch_size()), shifts_of(op));
}

Tensor apply(const Matricize& op, nb::handle x) {
  return without_gil([&op, batch = to_tensor(x)] { return op(batch); });
}

Tensor invert(const Matricize& op, nb::handle y, nb::handle like) {
  return without_gil([&op, rows = to_tensor(y), batch = to_tensor(like)] { return op.inverse(rows, batch); });
}

}  // namespace

void bind_matricize(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Matricize>(module, "Matricize",
                        R"(Cuts a batch `(B, C, S1..Sn)` into shifted windows, for n from 1 to 3.

With C = H·D and Si = Gi·Pi, `y[(k·B + b)·H + h, flat(g), d, flat(p)] = x[b, h·D + d, (g·P + p - shift_k) mod S]`.
The patch size and each shift are one number, or one for each axis. The shifts default to 0 and half the patch.

>>> op = sr.image.Matricize(head_dim=1, patch_size=4)
>>> op(np.arange(8).reshape(1, 1, 8))[:, :, 0].tolist()
[[[0, 1, 2, 3], [4, 5, 6, 7]], [[6, 7, 0, 1], [2, 3, 4, 5]]])")
      .def("__init__", construct_matricize, "head_dim"_a, "patch_size"_a, "shifts"_a = nb::none(),
           nb::sig("def __init__(self, head_dim: int, patch_size: int | collections.abc.Sequence[int], shifts: "
                   "collections.abc.Sequence[int | collections.abc.Sequence[int] | None] | None = None) -> None"))
      .def_prop_ro("head_dim", &Matricize::head_dim, "The channels of one head.")
      .def_prop_ro(
          "patch_size", [](const Matricize& op) { return from_per_axis(op.patch_size()); },
          nb::sig("def patch_size(self) -> int | tuple[int, ...]"), "One length for all spatial axes, or one for each.")
      .def_prop_ro("shifts", shifts_of, nb::sig("def shifts(self) -> tuple[int | tuple[int, ...], ...]"),
                   "Each is one number for all spatial axes, or one for each.")
      .def("__call__", apply, "x"_a, "Return the windows. Each row carries the metadata of its sample.")
      .def("inverse", invert, "y"_a, "like"_a,
           R"(Undo each shift and average. The result has the metadata and geometry of `like`.

>>> op, x = sr.image.Matricize(1, 2), np.arange(4.0).reshape(1, 1, 4)
>>> op.inverse(op(x), like=x).tolist()
[[[0.0, 1.0, 2.0, 3.0]]])")
      .def(
          "__reduce__", [](const Matricize& op) { return nb::make_tuple(nb::type<Matricize>(), arguments_of(op)); },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__repr__", [](const Matricize& op) {
        return nb::str("Matricize(head_dim={}, patch_size={}, shifts={})").format(*arguments_of(op));
      });
}

}  // namespace serrate::python
