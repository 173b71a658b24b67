// The class `Meta`.

#include "arguments.h"
#include "base/fail.h"
#include "bindings.h"
#include "lists.h"
#include "meta_reading.h"
#include "meta_values.h"
#include "numpy.h"
#include "tensor/elements.h"

namespace serrate::python {
namespace {

using namespace nb::literals;

nb::object abstract_class(const char* name) { return nb::module_::import_("collections.abc").attr(name); }

std::optional<nb::object> find(const Meta& meta, nb::handle key) {
  return nb::isinstance<nb::str>(key) ? read_key(meta, from_text(key)) : std::nullopt;
}

[[noreturn]] void fail_key(nb::handle key) {
  PyErr_SetObject(PyExc_KeyError, nb::make_tuple(key).ptr());
  throw nb::python_error();
}

nb::object get_entry(const Meta& meta, nb::handle key) {
  std::optional<nb::object> value = find(meta, key);
  if (!value) fail_key(key);
  return std::move(*value);
}

void set_entry(Meta& meta, const nb::str& key, nb::handle value) {
  const std::string text = from_text(key);
  meta.put(text, to_meta_value(value, text));
}

void set_column(Meta& meta, const nb::str& key, nb::object values, nb::handle axis) {
  const std::vector<int> axes = to_axes(axis);
  if (is_numpy_array(values)) {
    refuse_mask(values);
    if (values.attr("dtype").attr("kind").equal(nb::str("U"))) values = values.attr("tolist")();
  } else if (nb::isinstance<Tensor>(values)) {
    const auto x = nb::cast<Tensor>(values);
    values = tensor::layout_of(x).structure.is_regular() ? to_array(to_block(x, {})) : to_lists(x);
  } else if (nb::hasattr(values, "__dlpack__")) {
    values = to_array(to_block(to_tensor(values), {}));
  } else if (!axes.empty() && nb::hasattr(values, "__iter__") && !nb::isinstance<nb::str>(values) &&
             !nb::isinstance<nb::dict>(values)) {
    values = nb::list(values);
  }
  const std::string text = from_text(key);
  meta.set(text, to_meta_value(values, text), axes);
}

nb::object pop(Meta& meta, nb::handle key, const nb::args& fallback) {
  std::optional<nb::object> value = find(meta, key);
  if (!value && fallback.empty()) fail_key(key);
  if (!value) return fallback[0];
  meta.erase(from_text(key));
  return std::move(*value);
}

nb::object equals(const Meta& meta, nb::handle other) {
  if (!nb::isinstance(other, abstract_class("Mapping"))) return nb::not_implemented();
  if (std::cmp_not_equal(meta.size(), nb::len(other))) return nb::bool_(false);
  for (const std::string& key : meta.keys()) {
    if (!nb::cast<bool>(other.attr("__contains__")(to_text(key)))) return nb::bool_(false);
    if (nb::isinstance<Meta>(other)) {
      const Meta& second = nb::cast<const Meta&>(other);
      if (second.axes(key) != meta.axes(key) || second.at(key) != meta.at(key)) return nb::bool_(false);
      continue;
    }
    const MetaValue theirs = to_meta_value(other[to_text(key)], key);
    // A column equals its values both as lists and as the array that reading it gives.
    if (theirs != meta.at(key) && theirs != to_meta_value(get_entry(meta, to_text(key)), key)) return nb::bool_(false);
  }
  return nb::bool_(true);
}

void bind_reading(nb::class_<Meta>& type) {
  type.def("__len__", &Meta::size)
      .def("__getitem__", get_entry, "key"_a.none(), nb::sig("def __getitem__(self, key: str) -> typing.Any"))
      .def(
          "__contains__",
          [](const Meta& meta, nb::handle key) {
            return nb::isinstance<nb::str>(key) && meta.contains(from_text(key));
          },
          "key"_a.none())
      .def(
          "__iter__", [](const Meta& meta) { return nb::iter(from_meta_value(meta.keys())); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[str]"))
      .def("__eq__", equals, "other"_a.none(), nb::sig("def __eq__(self, other: object) -> bool"))
      .def("__repr__", [](const Meta& meta) { return to_text("Meta(" + meta.str() + ")"); });
  type.def(
      "get",
      [](const Meta& meta, nb::handle key, const nb::object& fallback) { return find(meta, key).value_or(fallback); },
      "key"_a, "default"_a = nb::none(), nb::sig("def get(self, key: str, default: object = None) -> typing.Any"),
      R"(Return the entry, or `default` if there is none.

>>> sr.asarray([1], meta={"id": "a"}).meta.get("age", 0)
0)");
  type.def(
      "axes",
      [](const Meta& meta, const nb::str& key) {
        if (!meta.contains(from_text(key))) fail_key(key);
        return from_axes(meta.axes(from_text(key)));
      },
      "key"_a, nb::sig("def axes(self, key: str) -> tuple[int, ...]"),
      R"(Return the axes that an entry lies along: none if it belongs to the whole tensor.

>>> sr.stack([sr.asarray([1], meta={"id": "a"})]).meta.axes("id")
(0,))");
  type.def("copy", &Meta::copy, R"(Return an independent copy, to assign to another tensor's `meta`.

>>> x, z = sr.asarray([1], meta={"id": "a"}), sr.asarray([2])
>>> z.meta = x.meta.copy()
>>> z.meta["id"]
'a')");
  type.def("__copy__", &Meta::copy).def("__deepcopy__", [](const Meta& meta, nb::handle) { return meta.copy(); });
}

void bind_views(nb::class_<Meta>& type) {
  const auto view = [](const char* name) { return [name](nb::handle self) { return abstract_class(name)(self); }; };
  type.def("keys", view("KeysView"), nb::sig("def keys(self) -> collections.abc.KeysView[str]"),
           R"(Return a view of the keys, in the order in which they were first set.

>>> list(sr.asarray([1], meta={"id": "a"}).meta.keys())
['id'])");
  type.def("values", view("ValuesView"), nb::sig("def values(self) -> collections.abc.ValuesView[typing.Any]"),
           R"(Return a view of the values.

>>> list(sr.asarray([1], meta={"id": "a"}).meta.values())
['a'])");
  type.def("items", view("ItemsView"), nb::sig("def items(self) -> collections.abc.ItemsView[str, typing.Any]"),
           R"(Return a view of the keys with their values.

>>> list(sr.asarray([1], meta={"id": "a"}).meta.items())
[('id', 'a')])");
}

void bind_editing(nb::class_<Meta>& type) {
  type.def("__setitem__", set_entry, "key"_a, "value"_a.none());
  type.def(
      "__delitem__",
      [](Meta& meta, const nb::str& key) {
        if (!meta.erase(from_text(key))) fail_key(key);
      },
      "key"_a);
  type.def("set", set_column, "key"_a, "values"_a, "axis"_a = 0,
           nb::sig("def set(self, key: str, values: object, axis: int | collections.abc.Sequence[int] = 0) -> None"),
           R"(Set a column: one value for each position on the axis.

For several axes, or a ragged one and so its parents too, nest the values once for each.

>>> x = sr.asarray([[3, 1, 2], [5]])
>>> x.meta.set("id", ["a", "b"])
>>> x[1].meta["id"]
'b')");
  type.def(
      "update",
      [](Meta& meta, nb::handle other, const nb::kwargs& entries) {
        const nb::object to_dict = nb::module_::import_("builtins").attr("dict");
        if (!other.is_none()) update_meta(meta, nb::hasattr(other, "items") ? nb::borrow(other) : to_dict(other));
        update_meta(meta, entries);
      },
      nb::arg() = nb::none(), "entries"_a,
      nb::sig("def update(self, other: object = None, /, **entries: object) -> None"),
      R"(Set entries of the whole tensor from a mapping or keywords. Another `Meta` brings its columns along.

>>> x = sr.asarray([1])
>>> x.meta.update({"id": "a"}, age=3)
>>> dict(x.meta)
{'id': 'a', 'age': 3})");
  type.def("pop", pop, "key"_a, "default"_a, nb::sig("def pop(self, key: str, *default: object) -> typing.Any"),
           R"(Remove an entry and return it, or `default` if there is none.

>>> sr.asarray([1], meta={"id": "a"}).meta.pop("id")
'a')");
  type.def(
      "popitem", [](nb::handle self) { return abstract_class("MutableMapping").attr("popitem")(self); },
      nb::sig("def popitem(self) -> tuple[str, typing.Any]"), R"(Remove the first entry, and return its key and value.

>>> sr.asarray([1], meta={"id": "a"}).meta.popitem()
('id', 'a'))");
  type.def(
      "setdefault",
      [](Meta& meta, const nb::str& key, nb::handle fallback) {
        if (!meta.contains(from_text(key))) set_entry(meta, key, fallback);
        return get_entry(meta, key);
      },
      "key"_a, "default"_a = nb::none(),
      nb::sig("def setdefault(self, key: str, default: object = None) -> typing.Any"),
      R"(Return the entry, after setting it to `default` if there is none.

>>> sr.asarray([1]).meta.setdefault("id", "a")
'a')");
  type.def("clear", &Meta::clear, R"(Remove all entries.

>>> x = sr.asarray([1], meta={"id": "a"})
>>> x.meta.clear()
>>> len(x.meta)
0)");
}

}  // namespace

void bind_meta(nb::module_& module) {
  nb::class_<Meta> type(module, "Meta", R"(A tensor's metadata, as a mapping.

An entry belongs to the whole tensor, or is a column along some axes, which reads as a read-only NumPy array.

>>> batch = sr.stack([sr.asarray([1, 2], meta={"age": 7}), sr.asarray([3], meta={"age": 9})])
>>> batch[::-1].meta["age"]
array([9, 7]))");
  bind_reading(type);
  bind_views(type);
  bind_editing(type);
  type.attr("__hash__") = nb::none();
  abstract_class("MutableMapping").attr("register")(type);
}

}  // namespace serrate::python
