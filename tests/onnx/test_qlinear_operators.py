"""ONNX Runtime's operators on statically quantised tensors."""

import numpy as np
import pytest

import serrate as sr
from graphs import load, oracle
from microsoft_nodes import Case, Draw


class Quantised(Draw):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = [np.uint8, np.int8][seed % 2]

    def steps(self, factor=5, optional=False):
        zero = self.bytes(self.dtype)
        return [np.asarray(self.scales() * factor, np.float32), self.maybe(zero) if optional else zero]

    def data(self, *shape):
        """None stands for a sample's length, and the batch comes first."""
        return self.each(lambda b, n: self.bytes(self.dtype, b, *[n + 3 if size is None else size for size in shape]))


def unary(d):
    name, attributes = d.pick(("QLinearSigmoid", {}), ("QLinearLeakyRelu", {}), ("QLinearLeakyRelu", {"alpha": 0.3}))
    return Case(name, [d.data(None, 19), *d.steps(optional=True), *d.steps(2)], attributes)


def binary(d):
    other = d.pick(d.data(None, 19), d.data(1, 19), d.data(None, 1), d.bytes(d.dtype, 19), d.bytes(d.dtype))
    operands = [d.data(None, 19), *d.steps(), other, *d.steps(), *d.steps(9)]
    return Case(d.pick("QLinearAdd", "QLinearMul"), operands)


def softmax(d):
    result = [np.array(1 / 256, np.float32), np.array(np.iinfo(d.dtype).min, d.dtype)]
    attributes = {"opset": d.pick(11, 13), **d.some(axis=d.pick(1, -1))}
    # ONNX Runtime's signed results wrap round at 1, so the weights are kept flat.
    return Case("QLinearSoftmax", [d.data(None, 7), *d.steps(1), *result], attributes)


def concat(d):
    same = d.steps()
    operands = [*same, d.data(None, 5), *same, d.data(None, 5), *d.steps()]
    return Case("QLinearConcat", operands, {"axis": d.pick(1, -1)})


def where(d):
    flags = d.each(lambda b, n: d.rng.random((b, n + 3, 1)) < 0.5)
    return Case("QLinearWhere", [flags, d.data(None, 5), *d.steps(), d.data(1, 5), *d.steps(), *d.steps()])


def pools(d):
    is_last = d.flag()
    x = d.data(None, 6, 17) if is_last else d.data(17, None, 6)
    if d.flag():
        return Case("QLinearGlobalAveragePool", [x, *d.steps(), *d.steps(1)], {"channels_last": is_last})
    attributes = {"kernel_shape": [3, 2], **d.some(pads=[1, 0, 1, 1], strides=[2, 1], count_include_pad=1)}
    return Case("QLinearAveragePool", [x, *d.steps(), *d.steps()], {"channels_last": is_last, **attributes})


def max_pool(d):
    attributes = {"kernel_shape": [3, 2], **d.some(pads=[1, 0, 1, 1], strides=[2, 2], ceil_mode=1, dilations=[1, 2])}
    return Case("NhwcMaxPool", [d.data(None, 7, d.pick(3, 37))], attributes)


def convolution(d):
    group = d.pick(1, 20)
    weights = [d.bytes(np.int8, 20, 20 // group, 3, 3), d.scales(*d.pick((), (20,))), np.array(0, np.int8)]
    bias = d.maybe(d.rng.integers(-999, 999, 20, np.int32))
    attributes = {"channels_last": 1, "group": group, **d.some(pads=[1, 0, 1, 1], strides=[2, 1])}
    return Case("QLinearConv", [d.data(None, 6, 20), *d.steps(), *weights, *d.steps(20), bias], attributes)


def gemm(d):
    attributes, columns = d.some(alpha=0.5, transA=1, transB=1), d.pick((), (21,))
    x = d.each(lambda _, n: d.bytes(d.dtype, *((13, n) if "transA" in attributes else (n, 13))))
    weights = d.bytes(np.int8, *((21, 13) if "transB" in attributes else (13, 21)))
    bias = d.maybe(d.rng.integers(-999, 999, d.pick((21,), (1, 21), ()), np.int32))
    operands = [x, *d.steps(), weights, d.scales(*columns), d.bytes(np.int8, *columns) // 8, bias]
    operands = [np.asarray(operand) if isinstance(operand, np.generic) else operand for operand in operands]
    return Case("QGemm", operands + d.pick([], d.steps(20)), attributes)


def conversion(d):
    shape = d.pick((), (5,))
    steps, attributes = [np.asarray(d.scales(*shape) * 5), d.bytes(d.dtype, *shape)], {"axis": 2} if shape else {}
    if d.flag():
        return Case("QuantizeLinear", [d.tokens(5), *steps], attributes)
    return Case("DequantizeLinear", [d.data(None, 5), *steps], attributes)


FAMILIES = [unary, binary, softmax, concat, where, pools, max_pool, convolution, gemm, conversion]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("make", FAMILIES)
def test_results_are_those_of_onnx_runtime(make, seed):
    case = make(Quantised(seed))
    model, reference = load(case.file()), oracle(case.file())
    mapped = model.map({name: sr.stack([sample[name] for sample in case.samples]) for name in case.samples[0]})["y0"]
    for sample, packed in zip(case.samples, mapped, strict=True):
        got, expected = model.run(sample)["y0"].numpy(), reference(sample)["y0"]
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(packed.numpy(), got, rtol=1e-5, atol=1e-5)
        # A result that lies halfway between two bytes may go either way.
        difference = np.abs(got.astype(float) - expected)
        assert difference.max() <= (1e-4 if got.dtype.kind == "f" else 1)
        assert (difference > 1e-4).sum() <= 1 + got.size // 200


@pytest.mark.parametrize("keeps", [0, 1])
def test_a_mean_is_that_of_the_floats(keeps):
    """ONNX Runtime defines this operator, but has no kernel for it."""
    d = Quantised(keeps)
    x, (scale, zero), (step, origin) = d.data(None, 5), d.steps(), d.steps()
    case = Case("QLinearReduceMean", [x, scale, zero, step, origin], {"axes": [1], "keepdims": keeps})
    for sample in case.samples:
        mean = ((sample["x0"].astype(float) - zero) * scale).mean(1, keepdims=bool(keeps))
        np.testing.assert_allclose(load(case.file()).run(sample)["y0"].numpy(), mean / step + origin, atol=0.501)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: binary(d).with_operands({1: d.scales(19)}), "one scale as input 1"),
        (lambda d: binary(d).with_operands({0: d.tokens(19)}), "int8 or uint8 as input 0"),
        (lambda d: binary(d).with_operands({2: np.array(0, np.int8)}), "zero point of uint8"),
        (lambda d: concat(d).with_operands({8: d.bytes(d.dtype)}), "three inputs for each tensor"),
        (lambda d: gemm(d).with_operands({6: d.floats(21)}), "int32 bias"),
        (lambda d: max_pool(d).with_operands({0: d.data(None)}), "at least 3 axes"),
    ],
)
def test_what_does_not_fit_is_refused(change, message):
    with pytest.raises(sr.ModelError, match=message):
        load(change(Quantised(0)).file())
