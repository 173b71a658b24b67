#include "dlpack.h"

#include <nanobind/ndarray.h>

#include "base/fail.h"
#include "base/types.h"
#include "numpy.h"
#include "tensor/elements.h"

namespace serrate::python {
namespace {

using namespace nb::literals;
using Code = nb::dlpack::dtype_code;
using AnyArray = nb::ndarray<nb::ro>;

nb::dlpack::dtype to_dlpack_dtype(DType dtype) {
  Code code = is_signed_integer(dtype) ? Code::Int : Code::UInt;
  if (is_float(dtype)) code = dtype == DType::bfloat16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * itemsize(dtype)), 1};
}

DType from_dlpack_dtype(nb::dlpack::dtype wanted) {
  for (const DTypeTraits& row : dtype_table) {
    if (to_dlpack_dtype(row.dtype) == wanted) return row.dtype;
  }
  fail(ErrorKind::type, "expected bool, integers or floats of at most 64 bits, got DLPack type {} of {} bits",
       wanted.code, wanted.bits);
}

/// Reads unaligned elements as rows of bytes, which need no alignment.
Tensor aligned_copy(Buffer buffer) {
  const DType dtype = std::exchange(buffer.dtype, DType::uint8);
  tensor::Layout layout = tensor::contiguous_layout(tensor::Structure(buffer.shape));
  for (int64_t& stride : buffer.strides.value()) stride = checked_multiply(stride, itemsize(dtype));
  buffer.shape.push_back(itemsize(dtype));
  buffer.strides.value().push_back(1);
  return tensor::Access::make(tensor::Access::data(borrow(buffer).copy()), dtype, std::move(layout));
}

template <class... Traits>
nb::object make_exporter(const Block& block) {
  const Strided& strided = block.strided;
  const std::vector<size_t> shape(strided.shape.begin(), strided.shape.end());
  return nb::ndarray<nb::array_api, Traits...>(strided.data, shape.size(), shape.data(), storage_owner(block.owner),
                                               strided.strides.data(), to_dlpack_dtype(strided.dtype))
      .cast(nb::rv_policy::reference);
}

bool has_negative_stride(const Strided& strided) {
  return std::any_of(strided.strides.begin(), strided.strides.end(), [](int64_t stride) { return stride < 0; });
}

}  // namespace

Tensor from_dlpack(nb::handle object, bool& copied) {
  nb::ndarray<> writable;
  auto array = std::make_unique<AnyArray>();
  if (nb::try_cast(object, writable, false)) {
    *array = AnyArray(writable);
  } else if (!nb::try_cast(object, *array, false)) {
    // The producer's own error says best what is wrong.
    object.attr("__dlpack__")();
    fail(ErrorKind::type, "cannot read the DLPack export of {}", nb::inst_name(object).c_str());
  }
  if (array->device_type() != nb::device::cpu::value && array->device_type() != nb::device::cuda_host::value) {
    fail(ErrorKind::value, "expected memory on the CPU, got DLPack device type {}", array->device_type());
  }
  Buffer buffer{.data = array->data(),
                .dtype = from_dlpack_dtype(array->dtype()),
                .shape = {array->shape_ptr(), array->shape_ptr() + array->ndim()},
                .strides = std::vector<int64_t>(array->stride_ptr(), array->stride_ptr() + array->ndim()),
                .writable = writable.is_valid()};
  buffer.owner =
      keep_alive(nb::capsule(array.release(), [](void* held) noexcept { delete static_cast<AnyArray*>(held); }));
  copied = reinterpret_cast<uintptr_t>(buffer.data) % itemsize(buffer.dtype) != 0;
  return copied ? aligned_copy(std::move(buffer)) : borrow(buffer);
}

nb::object to_dlpack(const Tensor& x, nb::handle stream, nb::handle max_version, nb::handle device,
                     std::optional<bool> copy) {
  if (!stream.is_none()) fail(ErrorKind::value, "expected no stream for the CPU, got {}", nb::repr(stream).c_str());
  if (!device.is_none() && !device.equal(dlpack_device())) throw nb::buffer_error("a Tensor lives on the CPU only");
  Block block = to_block(x, copy == true ? copy : std::nullopt);
  // The protocol before 1.0 cannot say that memory is read-only, and PyTorch cannot take a negative stride.
  const bool cannot_share =
      !tensor::Access::is_writable(block.owner) && (max_version.is_none() || nb::cast<int>(max_version[0]) < 1);
  if (copy == false && (block.copied || cannot_share)) throw nb::buffer_error("cannot export this without a copy");
  if (!copy && (cannot_share || has_negative_stride(block.strided))) block = to_block(x, true);
  const nb::object exporter =
      tensor::Access::is_writable(block.owner) ? make_exporter<>(block) : make_exporter<nb::ro>(block);
  return exporter.attr("__dlpack__")("max_version"_a = max_version);
}

nb::tuple dlpack_device() { return nb::make_tuple(nb::device::cpu::value, 0); }

}  // namespace serrate::python
