"""ONNX's standard backend interface, for tools that drive any runtime through it. It needs the `onnx` package.

>>> import onnx.parser, serrate.backend
>>> model = onnx.parser.parse_model('<opset_import: ["" : 18]> g (float[n] x) => (float[n] y) { y = Neg(x) }')
>>> serrate.backend.prepare(model).run([np.ones(2, "f")])["y"].tolist()
[-1.0, -1.0]
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from serrate._core import Model, ModelError, devices

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Source = onnx.ModelProto | bytes | str | os.PathLike[str]


def __dir__() -> list[str]:
    return __all__


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise ModelError(f"expected {len(names)} inputs ({', '.join(names)}), got {len(values)}")
    return dict(zip(names, values, strict=True))


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    """One of ml_dtypes' types of 8 bits or fewer, whose numbers a `Model` takes and gives in a wider type."""
    return dtype.itemsize == 1 and dtype.type.__module__ == "ml_dtypes"


def _widened(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or not _is_narrow(value.dtype):
        return value
    kind = value.dtype.name
    return np.asarray(value).astype("uint8" if kind.startswith("uint") else "int8" if kind.startswith("int") else "f")


def _narrow_outputs(source: _Source) -> dict[str, np.dtype[Any]]:
    if isinstance(source, bytes):
        source = onnx.load_from_string(source)
    elif not isinstance(source, onnx.ModelProto):
        source = onnx.load(source, format="protobuf", load_external_data=False)
    codes = {output.name: output.type.tensor_type.elem_type for output in source.graph.output}
    known = helper.get_all_tensor_dtypes()
    dtypes = {name: helper.tensor_dtype_to_np_dtype(code) for name, code in codes.items() if code in known}
    return {name: dtype for name, dtype in dtypes.items() if _is_narrow(dtype)}


class BackendRep(base.BackendRep):
    """What `prepare` gives. `model` is the `serrate.Model` in it.

    Inputs and outputs of types such as int4 and float8 are arrays of ml_dtypes, as in the `onnx` package.
    """

    def __init__(self, model: Model, narrow_outputs: Mapping[str, np.dtype[Any]] | None = None) -> None:
        self.model = model
        self._narrow_outputs = narrow_outputs or {}
        self._inputs = [info.name for info in model.inputs]
        self._outputs = [info.name for info in model.outputs]
        self._results: Any = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a mapping, or one array. Gives NumPy arrays, by position and by name."""
        tensors = self.model.run({name: _widened(value) for name, value in _by_name(self._inputs, inputs).items()})
        results = {name: tensors[name].numpy() for name in self._outputs}
        results |= {name: results[name].astype(dtype) for name, dtype in self._narrow_outputs.items()}
        arrays: tuple[Any, ...] = self._results(*(results[name] for name in self._outputs))
        return arrays


class Backend(base.Backend):
    """The module's functions as a class. `threads`, `precision`, `strict` and `seed` go to `serrate.Model`.

    The interface lets callers pass any option to any backend, so others are ignored.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True for "CPU", and for "CUDA" or "CUDA:N" where there is such a GPU."""
        kind, _, number = device.partition(":")
        return kind == "CPU" or (kind == "CUDA" and f"cuda:{number or 0}" in devices())

    @classmethod
    def is_compatible(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` succeeds. That says why not."""
        try:
            cls.prepare(model, device, **kwargs)
        except ValueError:
            return False
        return True

    @classmethod
    def prepare(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads a `ModelProto`, its bytes or a path."""
        kind = device.partition(":")[0]
        if kind not in ("CPU", "CUDA"):
            raise ValueError(f'expected the device "CPU" or "CUDA", got "{device}"')
        options: dict[str, Any] = {
            name: kwargs[name] for name in ("threads", "precision", "strict", "seed") if name in kwargs
        }
        options["device"] = "cpu" if kind == "CPU" else device.lower()
        loaded = Model(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, **options)
        return BackendRep(loaded, _narrow_outputs(model))

    @classmethod
    def run_model(cls, model: _Source, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        """Loads a model and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node, as `opset_version` defines it or else the newest opset. Omitted inputs take no value."""
        given = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asanyarray(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
