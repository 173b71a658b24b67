"""`OrtValue` and `IOBinding`. A model's inputs and results lie on the host, and so every value does."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from serrate.onnxruntime._errors import InvalidArgument, refusal

if TYPE_CHECKING:
    from serrate.onnxruntime._session import InferenceSession

Array: TypeAlias = NDArray[Any]

# By ONNX's codes.
ELEMENT_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16",
}  # fmt: skip


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    return np.dtype(ELEMENT_TYPES[element_type] if isinstance(element_type, int) else element_type)


def _check_on_host(device_type: str) -> None:
    if device_type != "cpu":
        raise refusal(f'pointers to memory on "{device_type}"', "bind arrays (in Optimum, pass use_io_binding=False)")


def _at_address(device_type: str, element_type: DTypeLike | int, shape: Sequence[int], address: int) -> Array:
    _check_on_host(device_type)
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise ValueError(f"expected the address of a buffer of shape {tuple(shape)}, got 0")
    memory = memoryview((ctypes.c_char * size).from_address(address) if size else bytearray())
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """An array, or a list of them for a sequence. It lies on the host, whichever device it names.

    >>> sr.onnxruntime.OrtValue.ortvalue_from_numpy(np.ones((2, 3), "f")).shape()
    [2, 3]
    """

    def __init__(self, value: Any, device_type: str = "cpu") -> None:
        self._value, self._device_type = value, device_type

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """Share the array's memory. For another device than the CPU, copy it."""
        return cls(np.array(numpy_obj, order="C", copy=None if device_type == "cpu" else True), device_type)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Make one of zeros. The type is NumPy's, or ONNX's code."""
        return cls(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> Array:
        """Return the array, without a copy."""
        if not self.is_tensor():
            raise RuntimeError("the value is a sequence, and no tensor")
        return np.asarray(self._value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrite the elements with as many others of their type."""
        np.copyto(self.numpy(), np.reshape(data, self.shape()), "no")

    def data_ptr(self) -> int:
        """Return the address of the first element, for a value on the CPU."""
        _check_on_host(self._device_type)
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        """Return the device that it was made for."""
        return self._device_type

    def shape(self) -> list[int]:
        """Return its lengths."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """Return its type, as in "tensor(float)"."""
        name = self.numpy().dtype.name
        return "tensor({})".format({"float32": "float", "float64": "double"}.get(name, name))

    def element_type(self) -> int:
        """Return ONNX's code for the type of its elements."""
        return next(code for code, name in ELEMENT_TYPES.items() if name == self.numpy().dtype.name)

    def tensor_size_in_bytes(self) -> int:
        """Return the size of its elements together."""
        return self.numpy().nbytes

    def has_value(self) -> bool:
        """Return True."""
        return True

    def is_tensor(self) -> bool:
        """Return whether it is one array."""
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Return whether it is a list of arrays."""
        return not self.is_tensor()

    def is_sparse_tensor(self) -> bool:
        """Return False."""
        return False


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. Each run reads the bound memory anew."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # The caller's buffer for each, or the device of a value that a run is to make.
        self._outputs: dict[str, OrtValue | str] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Bind an input to an array."""
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an input to a value."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind an input to row-major memory on the CPU, which the caller keeps alive."""
        self.bind_cpu_input(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output. With `buffer_ptr`, runs write it to that memory on the CPU."""
        if buffer_ptr is None:
            self._outputs[name] = device_type
        elif element_type is None or shape is None:
            raise ValueError(f"output {name!r}: a buffer_ptr needs its element_type and shape")
        else:
            self._outputs[name] = OrtValue(_at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have runs write an output into a value."""
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Return the results of the last run, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Return copies of those."""
        return [result._value.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Do nothing, since a run has finished when it returns."""

    def synchronize_outputs(self) -> None:
        """Do nothing, since a run has finished when it returns."""

    def _store(self, results: Sequence[OrtValue]) -> None:
        """No buffer is written unless all fit."""
        pairs = list(zip(self._outputs.items(), results, strict=True))
        for (name, place), result in pairs:
            if isinstance(place, OrtValue) and (place.data_type(), place.shape()) != (
                result.data_type(),
                result.shape(),
            ):
                raise InvalidArgument.from_message(
                    f'output "{name}" is {result.data_type()} of shape {result.shape()}, '
                    f"and its buffer is {place.data_type()} of shape {place.shape()}"
                )
        for (_, place), result in pairs:
            if isinstance(place, OrtValue):
                place.update_inplace(result)
        self._results = [
            OrtValue(result._value, place) if isinstance(place, str) else place for (_, place), result in pairs
        ]
