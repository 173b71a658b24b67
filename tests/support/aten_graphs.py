"""Files with one ATen node, and PyTorch's function of that name as their oracle."""

import numpy as np
import torch
from onnx import helper

import serrate as sr
from graphs import Graph, assert_same, load

rng = np.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def indices(length, *shape, dtype="int64"):
    """From both ends of an axis of that length."""
    return np.asarray(rng.integers(-length, max(length, 1), shape)).astype(dtype)


def naturals(limit, *shape, dtype="int64"):
    return np.asarray(rng.integers(0, max(limit, 1), shape)).astype(dtype)


def mask(*shape):
    return np.asarray(rng.random(shape) < 0.5)


class AtenGraph(Graph):
    def aten(self, name, *arguments, outputs=1, domain="org.pytorch.aten", **attributes):
        result = self.ATen(*map(self.argument, arguments), outputs=outputs, operator=name, **attributes)
        self.nodes[-1].domain = domain
        return result

    def argument(self, value):
        """Names stay as they are, and Python's values are written as the exporter writes them."""
        if value is None:
            return ""
        if isinstance(value, bytes):
            return self.Constant(value=value)
        if isinstance(value, tuple):
            return self.SequenceConstruct(*map(self.argument, value))
        if isinstance(value, float):
            return self.weight(np.float64(value))
        return self.weight(np.array(value, np.int64) if isinstance(value, list) else value)

    def proto(self, **outputs):
        model = super().proto(**outputs)
        model.opset_import.append(helper.make_opsetid("org.pytorch.aten", 1))
        return model


def substitute(value, convert):
    if isinstance(value, tuple):
        return tuple(substitute(item, convert) for item in value)
    return convert(value) if isinstance(value, np.ndarray) else value


def inputs_of(arguments):
    """The arrays among the arguments, by the names that the file gives them."""
    arrays = []
    substitute(arguments, arrays.append)
    return {f"x{k}": array for k, array in enumerate(arrays)}


def in_pytorch(name, arguments):
    values = substitute(arguments, np.ndarray.item if name == "arange" else lambda x: torch.from_numpy(x.copy()))
    values = [list(x) if isinstance(x, tuple) else x.decode() if isinstance(x, bytes) else x for x in values]
    function = getattr(torch.ops.aten, name)
    # A file lists all arguments in order, even those that PyTorch takes by keyword.
    for overload in function.overloads():
        schema = getattr(function, overload)._schema.arguments
        if len(schema) >= len(values) and not any(parameter.is_out for parameter in schema):
            try:
                results = getattr(function, overload)(**{p.name: x for p, x in zip(schema, values, strict=False)})
            except RuntimeError:
                continue
            results = results if isinstance(results, tuple) else (results,)
            return [np.asarray(x) for x in results]
    raise AssertionError(f"no overload of {name} takes {values}")


def file_of(name, arguments, outputs=1, *, opset=11, symbolic=True):
    g = AtenGraph(opset)

    def declare(array):
        label = f"x{len(g.inputs)}"
        return g.input(label, [f"{label}_{k}" if symbolic else n for k, n in enumerate(array.shape)], array.dtype)

    results = g.aten(name, *substitute(arguments, declare), outputs=outputs)
    return g.file(**{f"y{k}": y for k, y in enumerate(results if outputs > 1 else [results])})


def assert_results(got, expected, tolerance=1e-5, fold=np.asarray):
    for k, wanted in enumerate(expected):
        assert_same(
            fold(np.asarray(got[f"y{k}"])), np.asarray(fold(wanted)), max(tolerance, 4e-3 * (wanted.itemsize == 2))
        )


def check_aten(name, make_arguments, sizes=(5, 2, 1), outputs=None, **comparison):
    """One model equals PyTorch at each size, under `run` and `map`. So does one with fixed lengths."""
    calls = [make_arguments(n) for n in sizes]
    expected = [in_pytorch(name, arguments)[:outputs] for arguments in calls]
    samples = [inputs_of(arguments) for arguments in calls]
    model = load(file_of(name, calls[0], len(expected[0])))
    assert "?" not in str(model)
    for sample, wanted in zip(samples, expected, strict=True):
        assert_results(model.run(sample), wanted, **comparison)
    if samples[0]:
        mapped = model.map({key: sr.stack([sample[key] for sample in samples]) for key in samples[0]})
        for k, wanted in enumerate(expected):
            assert_results({key: batch[k] for key, batch in mapped.items()}, wanted, **comparison)
    fixed = load(file_of(name, calls[0], len(expected[0]), symbolic=False))
    assert_results(fixed.run(samples[0]), expected[0], **comparison)
