#include "numpy.h"

#include <nanobind/ndarray.h>

#include <array>

#include "base/fail.h"
#include "base/types.h"
#include "tensor/elements.h"

namespace serrate::python {
namespace {

// These are looked up under the GIL at first use and never released. The guard of a function's own static could
// deadlock with the GIL while an import runs.
nb::handle numpy_module;
nb::handle array_class;
nb::handle scalar_class;
std::array<nb::handle, dtype_table.size()> numpy_dtypes;

bool is_instance(nb::handle object, nb::handle& cached_class, const char* name) {
  if (!cached_class) cached_class = nb::getattr(numpy(), name).release();
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(cached_class.ptr())) != 0;
}

[[noreturn]] void fail_dtype(nb::handle dtype) {
  fail(ErrorKind::type, "expected bool, integers or floats of at most 64 bits, got dtype {}", nb::str(dtype).c_str());
}

/// Nothing if the strides or the address do not suit the type.
std::optional<Buffer> describe(const Py_buffer& view, DType dtype) {
  Buffer buffer{.data = view.buf, .dtype = dtype, .strides = std::vector<int64_t>(), .writable = view.readonly == 0};
  buffer.shape.reserve(view.ndim);
  buffer.strides->reserve(view.ndim);
  bool aligned = reinterpret_cast<uintptr_t>(view.buf) % view.itemsize == 0;
  for (int axis = 0; axis < view.ndim; ++axis) {
    aligned = aligned && (view.shape[axis] == 1 || view.strides[axis] % view.itemsize == 0);
    buffer.shape.push_back(view.shape[axis]);
    buffer.strides->push_back(view.strides[axis] / view.itemsize);
  }
  return aligned || view.len == 0 ? std::optional(std::move(buffer)) : std::nullopt;
}

template <class... Traits>
nb::object make_array(const Block& block, nb::dlpack::dtype bits) {
  const Strided& strided = block.strided;
  const std::vector<size_t> shape(strided.shape.begin(), strided.shape.end());
  return nb::ndarray<nb::numpy, Traits...>(strided.data, shape.size(), shape.data(), storage_owner(block.owner),
                                           strided.strides.data(), bits)
      .cast(nb::rv_policy::reference);
}

}  // namespace

nb::handle numpy() {
  if (!numpy_module) numpy_module = nb::module_::import_("numpy").release();
  return numpy_module;
}

bool is_numpy_array(nb::handle object) { return is_instance(object, array_class, "ndarray"); }
bool is_numpy_scalar(nb::handle object) { return is_instance(object, scalar_class, "generic"); }

void refuse_mask(nb::handle array) {
  if (!is_numpy_array(array) || array.type().is(array_class)) return;
  const nb::object masked = nb::module_::import_("numpy.ma");
  if (!nb::isinstance(array, masked.attr("MaskedArray"))) return;
  // The mask of a structured array has fields, which `count_nonzero` can take and `any` cannot.
  if (const auto count = nb::cast<int64_t>(nb::int_(numpy().attr("count_nonzero")(masked.attr("getmask")(array))));
      count > 0) {
    fail(ErrorKind::value,
         "a masked array would lose its mask, which hides {} of its elements; pass array.filled(value) or "
         "array.compressed()",
         count);
  }
}

nb::handle to_numpy_dtype(DType dtype) {
  nb::handle& cached = numpy_dtypes.at(static_cast<size_t>(dtype));
  if (!cached) {
    // The import teaches NumPy the name.
    if (dtype == DType::bfloat16) nb::module_::import_("ml_dtypes");
    cached = numpy().attr("dtype")(nb::str(name(dtype).data(), name(dtype).size())).release();
  }
  return cached;
}

std::optional<DType> from_numpy_dtype(nb::handle dtype) {
  for (size_t row = 0; row < dtype_table.size(); ++row) {
    if (numpy_dtypes[row].is(dtype)) return dtype_table[row].dtype;
  }
  const std::optional<DType> found = dtype_named(nb::str(dtype.attr("name")).c_str());
  // NumPy has one object for each usual type, so next time a comparison of pointers finds it.
  if (found) to_numpy_dtype(*found);
  return found;
}

DType parse_dtype(nb::handle description) {
  if (nb::isinstance<nb::str>(description) && description.equal(nb::str("bfloat16"))) return DType::bfloat16;
  const nb::object dtype = numpy().attr("dtype")(description);
  const std::optional<DType> found = from_numpy_dtype(dtype);
  if (!found) fail_dtype(dtype);
  return *found;
}

std::optional<DType> parse_optional_dtype(nb::handle description) {
  return description.is_none() ? std::nullopt : std::optional(parse_dtype(description));
}

std::shared_ptr<const void> keep_alive(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (Py_IsInitialized() == 0) return;
            const nb::gil_scoped_acquire acquired;
            Py_DECREF(held);
          }};
}

std::optional<Tensor> borrow_array(nb::handle array) {
  refuse_mask(array);
  const nb::object numpy_dtype = array.attr("dtype");
  const std::optional<DType> dtype = from_numpy_dtype(numpy_dtype);
  if (!dtype) fail_dtype(numpy_dtype);
  if (!numpy_dtype.is(to_numpy_dtype(*dtype)) && !nb::cast<bool>(numpy_dtype.attr("isnative"))) return std::nullopt;

  // Asking for no format lets bfloat16 through, for which the buffer protocol has none.
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  std::optional<Buffer> buffer = describe(view, *dtype);
  if (!buffer) return std::nullopt;
  buffer->owner = keep_alive(nb::borrow(array));
  return borrow(*buffer);
}

Tensor from_array(nb::handle array) {
  if (std::optional<Tensor> borrowed = borrow_array(array)) return std::move(*borrowed);
  return from_array(numpy().attr("array")(array, to_numpy_dtype(parse_dtype(array.attr("dtype")))));
}

nb::capsule storage_owner(const Tensor& x) {
  return {new Bytes(tensor::Access::data(x)), [](void* held) noexcept { delete static_cast<Bytes*>(held); }};
}

Block to_block(const Tensor& x, std::optional<bool> copy) {
  constexpr std::string_view action = "make one rectangular array (to_padded() and unbind() can)";
  std::optional<Strided> own = tensor::as_strided(x, action);
  // A default tensor has no storage, and NumPy wants an address even for nothing.
  if (own && own->data != nullptr && copy != true) return {x, std::move(*own), false};
  if (copy == false) fail(ErrorKind::value, "cannot avoid a copy: the elements do not form one strided block");
  Block block = to_block(without_gil([x] { return x.copy(); }), false);
  block.copied = true;
  return block;
}

nb::object to_array(const Block& block) {
  // Any type of the right size serves to make the array, and a view then gives it its own.
  const DType dtype = block.strided.dtype;
  const nb::dlpack::dtype bits{static_cast<uint8_t>(nb::dlpack::dtype_code::UInt),
                               static_cast<uint8_t>(8 * itemsize(dtype)), 1};
  const nb::object array =
      tensor::Access::is_writable(block.owner) ? make_array<>(block, bits) : make_array<nb::ro>(block, bits);
  return array.attr("view")(to_numpy_dtype(dtype));
}

}  // namespace serrate::python
