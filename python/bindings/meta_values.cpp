#include "meta_values.h"

#include "base/fail.h"
#include "base/types.h"
#include "numpy.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

namespace serrate::python {
namespace {

using Kind = MetaValue::Kind;

nb::object checked(PyObject* created) {
  if (created == nullptr) throw nb::python_error();
  return nb::steal(created);
}

nb::tuple to_tuple(std::span<const int64_t> numbers) {
  nb::list list;
  for (const int64_t number : numbers) list.append(number);
  return nb::tuple(list);
}

/// Reads one key's value.
class ValueReader {
 public:
  explicit ValueReader(std::string_view key) : key_(key) {}

  MetaValue read(nb::handle object, int depth) const {
    if (depth > max_rank) {
      fail(ErrorKind::value, "metadata \"{}\" is nested more than {} deep, or contains itself", key_, max_rank);
    }
    PyObject* raw = object.ptr();
    if (object.is_none()) return {};
    if (PyUnicode_Check(raw)) return from_text(object);
    if (PyBool_Check(raw)) return raw == Py_True;
    if (PyLong_Check(raw)) return read_integer(object);
    if (is_numpy_scalar(object) || is_numpy_array(object)) return read_array(object, depth);
    if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
    if (PyList_Check(raw)) return read_items(object, depth);
    if (PyTuple_Check(raw)) return MetaValue::Tuple{read_items(object, depth)};
    if (PyDict_Check(raw)) return read_dict(object, depth);
    if (nb::hasattr(object, "__fspath__")) return from_text(nb::module_::import_("os").attr("fsdecode")(object));
    fail_type(nb::inst_name(object));
  }

 private:
  [[noreturn]] void fail_type(const nb::str& type) const {
    fail(ErrorKind::type,
         "metadata \"{}\" can hold None, bool, int, float, str, paths, NumPy scalars and arrays, and lists, tuples "
         "and dicts of those, got {}",
         key_, type.c_str());
  }

  static MetaValue read_integer(nb::handle object) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return value;
    return MetaValue::BigInteger{from_text(checked(PyNumber_ToBase(object.ptr(), 10)))};
  }

  MetaValue::List read_items(nb::handle items, int depth) const {
    MetaValue::List values;
    for (const nb::handle item : items) values.push_back(read(item, depth + 1));
    return values;
  }

  MetaValue read_dict(nb::handle object, int depth) const {
    MetaValue::Dict items;
    for (const nb::handle item : nb::borrow<nb::dict>(object).items()) {
      items.emplace_back(read(item[0], depth + 1), read(item[1], depth + 1));
    }
    return items;
  }

  MetaValue read_array(nb::handle object, int depth) const {
    refuse_mask(object);
    nb::object array = numpy().attr("asarray")(object);
    const nb::object dtype = array.attr("dtype");
    MetaValue::Array result{.scalar = is_numpy_scalar(object)};
    for (const nb::handle length : array.attr("shape")) result.shape.push_back(nb::cast<int64_t>(length));
    if (const std::optional<DType> known = from_numpy_dtype(dtype)) {
      result.type = name(*known);
      array = numpy().attr("asarray")(array, to_numpy_dtype(*known));
    } else if (nb::cast<bool>(dtype.attr("hasobject"))) {
      if (!dtype.attr("names").is_none()) fail_type(nb::repr(dtype));
      result.type = "object";
      result.objects = read_items(array.attr("ravel")().attr("tolist")(), depth);
      return result;
    } else {
      // This is how a .npy file spells a type: a code, or a list of fields.
      const nb::object description = nb::module_::import_("numpy.lib.format").attr("dtype_to_descr")(dtype);
      result.type = from_text(nb::str(description));
    }
    const nb::bytes bytes(array.attr("tobytes")());
    result.bytes.assign(static_cast<const std::byte*>(bytes.data()),
                        static_cast<const std::byte*>(bytes.data()) + bytes.size());
    return result;
  }

  std::string_view key_;
};

nb::list from_items(const MetaValue::List& items) {
  nb::list list;
  for (const MetaValue& item : items) list.append(from_meta_value(item));
  return list;
}

/// `fromiter` takes each item as it is, where `array` would look inside.
nb::object object_array(const nb::list& items) { return numpy().attr("fromiter")(items, "O", items.size()); }

nb::object array_dtype(const std::string& type) {
  if (const std::optional<DType> known = dtype_named(type)) return nb::borrow(to_numpy_dtype(*known));
  try {
    nb::object description = to_text(type);
    if (type.starts_with('[')) description = nb::module_::import_("ast").attr("literal_eval")(description);
    return nb::module_::import_("numpy.lib.format").attr("descr_to_dtype")(description);
  } catch (const nb::python_error& error) {
    // Only NumPy can tell that a file's list of fields is damaged.
    if (!error.matches(PyExc_Exception)) throw;
    fail(ErrorKind::value, "expected a type of NumPy's in the metadata, got {}", MetaValue(type).str());
  }
}

/// One axis of the elements in `bytes`.
nb::object flat_array(const MetaValue::Array& array) {
  const nb::object dtype = array_dtype(array.type);
  const int64_t count = element_count(array.shape);
  const int64_t expected = checked_multiply(count, nb::cast<int64_t>(dtype.attr("itemsize")));
  if (expected != std::ssize(array.bytes)) {
    fail(ErrorKind::value, "expected {} bytes for an array in the metadata, got {}", expected, array.bytes.size());
  }
  if (array.bytes.empty()) return numpy().attr("zeros")(count, dtype);
  return numpy().attr("frombuffer")(nb::bytearray(array.bytes.data(), array.bytes.size()), dtype);
}

nb::object from_array_value(const MetaValue::Array& array) {
  const nb::object flat = array.type == "object" ? object_array(from_items(array.objects)) : flat_array(array);
  const nb::object shaped = flat.attr("reshape")(to_tuple(array.shape));
  return array.scalar ? nb::object(shaped[nb::tuple()]) : shaped;
}

/// Nothing unless the value is a number or an array of numbers.
std::optional<std::vector<int64_t>> numeric_shape(const MetaValue& value) {
  if (value.kind() >= Kind::boolean && value.kind() <= Kind::real) return std::vector<int64_t>();
  if (value.kind() == Kind::array && dtype_named(value.array().type)) return value.array().shape;
  return std::nullopt;
}

/// An array with one item for each of these rows.
nb::object rows_array(const tensor::Column& column, std::span<const int64_t> rows) {
  if (const std::optional<MetaValue::Array> numbers = column.numbers(rows)) return from_array_value(*numbers);
  nb::list items;
  std::optional<std::vector<int64_t>> common_shape;
  for (const int64_t row : rows) {
    const MetaValue value = column[row].value_or(MetaValue());
    if (items.empty()) common_shape = numeric_shape(value);
    if (common_shape && numeric_shape(value) != common_shape) common_shape.reset();
    items.append(from_meta_value(value));
  }
  return common_shape ? numpy().attr("array")(items) : object_array(items);
}

nb::object read_only(nb::object array) {
  array.attr("setflags")(false);
  return array;
}

/// Cuts axis 0 of the array into one row for each position of the axes before `level`.
nb::object group_rows(const nb::object& array, const tensor::Structure& axes, int level) {
  tensor::AxisSet earlier = 0;
  for (int number = 0; number < level; ++number) earlier |= tensor::only(axes[number].id);
  if (!axes[level].is_ragged()) {
    const Dims lengths{axes.count(earlier), axes[level].length.constant()};
    return array.attr("reshape")(to_tuple(lengths) + array.attr("shape")[nb::slice(1, max_rank)]);
  }
  nb::list rows;
  int64_t start = 0;
  for (const int64_t length : axes.tabulate(earlier, axes[level].length)) {
    rows.append(array[nb::slice(start, start + length)]);
    start += length;
  }
  return read_only(object_array(rows));
}

}  // namespace

std::string from_text(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

nb::str to_text(std::string_view text) {
  return nb::borrow<nb::str>(checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape")));
}

MetaValue to_meta_value(nb::handle object, std::string_view key, int wrapping) {
  return ValueReader(key).read(object, -wrapping);
}

nb::object from_meta_value(const MetaValue& value) {
  switch (value.kind()) {
    case Kind::none: return nb::none();
    case Kind::boolean: return nb::bool_(value.boolean());
    case Kind::integer: return nb::int_(value.integer());
    case Kind::real: return nb::float_(value.real());
    case Kind::text: return to_text(value.text());
    case Kind::big_integer: return checked(PyLong_FromString(value.big_integer().digits.c_str(), nullptr, 10));
    case Kind::array: return from_array_value(value.array());
    case Kind::list: return from_items(value.items());
    case Kind::tuple: return nb::tuple(nb::handle(from_items(value.items())));
    case Kind::dict: break;
  }
  nb::dict dict;
  for (const auto& [key, item] : value.dict()) dict[from_meta_value(key)] = from_meta_value(item);
  return dict;
}

nb::object from_entry(const tensor::Structure& structure, const tensor::Entry& entry) {
  if (entry.placement.axes == 0) return from_meta_value(read_entry(structure, entry));
  const tensor::Structure axes = tighten(structure_of(structure, entry.placement));
  nb::object array = read_only(rows_array(*entry.column, axes.tabulate(axes.ids(), entry.placement.row)));
  for (int level = axes.rank() - 1; level > 0; --level) array = group_rows(array, axes, level);
  return array;
}

void update_meta(Meta& meta, nb::handle source) {
  if (nb::isinstance<Meta>(source)) return tensor::take_entries(meta, nb::cast<const Meta&>(source));
  if (!nb::hasattr(source, "items")) {
    fail(ErrorKind::type, "expected a mapping as metadata, got {}", nb::inst_name(source).c_str());
  }
  std::vector<tensor::Entry> entries;
  for (const nb::handle item : source.attr("items")()) {
    const nb::object key = item[0];
    if (!nb::isinstance<nb::str>(key)) {
      fail(ErrorKind::type, "expected a str as a metadata key, got {}", nb::repr(key).c_str());
    }
    const std::string text = from_text(key);
    entries.push_back(tensor::whole_entry(text, to_meta_value(item[1], text)));
  }
  tensor::add_entries(meta, std::move(entries));
}

}  // namespace serrate::python
