#include "window.h"

#include <nanobind/stl/string.h>

#include "base/fail.h"

namespace serrate::python {
namespace {

int64_t to_length(nb::handle number, std::string_view expected) {
  int64_t length = 0;
  if (nb::isinstance<nb::bool_>(number) || PyIndex_Check(number.ptr()) == 0 || !nb::try_cast(number, length)) {
    fail(ErrorKind::type, "expected {}, got {}", expected, nb::repr(number).c_str());
  }
  return length;
}

void construct_window(Window* place, nb::handle size, double overlap, const std::string& blend, nb::handle margin) {
  constexpr std::string_view sizes = "an int or a sequence of ints as the size";
  Window window{.overlap = overlap, .blend = blend};
  if (nb::isinstance<nb::iterable>(size)) {
    for (const nb::handle length : size) window.size.push_back(to_length(length, sizes));
  } else {
    window.size = {to_length(size, sizes)};
  }
  if (nb::isinstance<nb::str>(margin)) {
    window.margin = nb::cast<std::string>(margin);
  } else if (!margin.is_none()) {
    window.margin = to_length(margin, R"(an int, "auto" or None as the margin)");
  }
  window.check();
  new (place) Window(std::move(window));
}

nb::object size_of(const Window& window) {
  if (window.size.size() == 1) return nb::int_(window.size[0]);
  nb::list lengths;
  for (const int64_t length : window.size) lengths.append(length);
  return nb::tuple(lengths);
}

nb::object margin_of(const Window& window) {
  if (const auto* voxels = std::get_if<int64_t>(&window.margin)) return nb::int_(*voxels);
  const auto* word = std::get_if<std::string>(&window.margin);
  return word != nullptr ? nb::cast(*word) : nb::none();
}

nb::tuple window_arguments(const Window& window) {
  return nb::make_tuple(size_of(window), window.overlap, window.blend, margin_of(window));
}

}  // namespace

std::optional<Window> to_window(nb::handle window) {
  if (window.is_none()) return std::nullopt;
  if (!nb::isinstance<Window>(window)) {
    fail(ErrorKind::type, "expected a Window or None as window, got {}", nb::inst_name(window).c_str());
  }
  return nb::cast<Window>(window);
}

void bind_window(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Window>(module, "Window", R"(How `Model.map` cuts each sample into tiles, and joins their results.

`size` is one length for all spatial axes, or one for each. Windows share `overlap` of their size, and their results
are averaged with "constant" or "gaussian" weights. With a `margin`, each tile is instead read with that many voxels of
context, and only its core is kept; "auto" takes the margin from the graph, so that tiles equal the whole.

>>> sr.Window(96, overlap=0.5, blend="gaussian")
Window(96, overlap=0.5, blend='gaussian', margin=None))")
      .def("__init__", construct_window, "size"_a, "overlap"_a = 0.25, "blend"_a = "constant", "margin"_a = nb::none(),
           nb::sig("def __init__(self, size: int | collections.abc.Sequence[int], overlap: float = 0.25, "
                   "blend: str = 'constant', margin: int | str | None = None) -> None"))
      .def_prop_ro("size", size_of, nb::sig("def size(self) -> int | tuple[int, ...]"), "The lengths of a tile.")
      .def_ro("overlap", &Window::overlap, "The part of its size that a window shares with the next.")
      .def_ro("blend", &Window::blend, "The weights of a window's result.")
      .def_prop_ro("margin", margin_of, nb::sig("def margin(self) -> int | str | None"),
                   "The voxels of context around a tile, if tiles are not blended.")
      .def("__repr__",
           [](const Window& window) {
             return nb::str("Window({}, overlap={}, blend={!r}, margin={!r})")
                 .format(size_of(window), window.overlap, window.blend, margin_of(window));
           })
      .def(
          "__eq__",
          [](const Window& window, nb::handle other) {
            return nb::isinstance<Window>(other) && window == nb::cast<const Window&>(other);
          },
          "other"_a.none())
      .def("__hash__", [](const Window& window) { return nb::hash(window_arguments(window)); })
      .def(
          "__reduce__",
          [](const Window& window) { return nb::make_tuple(nb::type<Window>(), window_arguments(window)); },
          nb::sig("def __reduce__(self) -> tuple[object, ...]"));
}

}  // namespace serrate::python
