#pragma once

// Memory shared with NumPy, in both directions.

#include <memory>
#include <optional>

#include "base/strided.h"
#include "bindings.h"

namespace serrate::python {

nb::handle numpy();
bool is_numpy_array(nb::handle object);
bool is_numpy_scalar(nb::handle object);
/// Throws an `ErrorKind::value` for a masked array that masks something, since no tensor or entry can hold the mask.
void refuse_mask(nb::handle array);

/// Imports ml_dtypes for bfloat16.
nb::handle to_numpy_dtype(DType dtype);
/// Nothing for a type that tensors cannot hold. The byte order is ignored.
std::optional<DType> from_numpy_dtype(nb::handle dtype);
/// Anything that `np.dtype` takes, or "bfloat16". Throws for a type that tensors cannot hold.
DType parse_dtype(nb::handle description);
std::optional<DType> parse_optional_dtype(nb::handle description);

/// A reference that any thread may drop at any time, even once the interpreter has ended.
std::shared_ptr<const void> keep_alive(nb::object object);

/// The array's own memory, unless it is unaligned or byte-swapped.
std::optional<Tensor> borrow_array(nb::handle array);
/// The same, or else a copy.
Tensor from_array(nb::handle array);

/// Keeps the storage of `x` alive.
nb::capsule storage_owner(const Tensor& x);

/// A tensor's elements as one block: its own where they form one, else a copy.
struct Block {
  Tensor owner;
  Strided strided;
  bool copied = false;
};
/// With `copy`, always or never copies. Throws where lengths differ.
Block to_block(const Tensor& x, std::optional<bool> copy);
nb::object to_array(const Block& block);

}  // namespace serrate::python
