"""Models of one of ONNX Runtime's own operators, and seeded cases of each."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Case:
    """An operand is None, an array for a weight, or a list with an array for each sample."""

    operator: str
    operands: list
    attributes: dict = field(default_factory=dict)
    # Which results the node names.
    outputs: tuple = (True,)

    @property
    def samples(self):
        given = {f"x{index}": operand for index, operand in enumerate(self.operands) if isinstance(operand, list)}
        return [dict(zip(given, arrays, strict=True)) for arrays in zip(*given.values(), strict=True)]

    def file(self, opset=18):
        """A length is open where the samples differ, and has the name of those that always equal it."""
        inputs, weights = [], []
        for index, operand in enumerate(self.operands):
            if isinstance(operand, list):
                axes = zip(*(array.shape for array in operand), strict=True)
                shape = [axis[0] if len(set(axis)) == 1 else "n" + "_".join(map(str, axis)) for axis in axes]
                dtype = helper.np_dtype_to_tensor_dtype(operand[0].dtype)
                inputs.append(helper.make_tensor_value_info(f"x{index}", dtype, shape))
            elif operand is not None:
                weights.append(numpy_helper.from_array(operand, f"x{index}"))
        names = ["" if operand is None else f"x{index}" for index, operand in enumerate(self.operands)]
        while not names[-1]:
            names.pop()
        results = [f"y{index}" if is_named else "" for index, is_named in enumerate(self.outputs)]
        domain = "" if self.operator in ("SimplifiedLayerNormalization", "LayerNormalization") else "com.microsoft"
        node = helper.make_node(self.operator, names, results, "it", domain=domain, **self.attributes)
        outputs = [onnx.ValueInfoProto(name=name) for name in results if name]
        if self.operator == "MultiHeadAttention":  # ONNX Runtime does not infer the type of its scores.
            for output in outputs:
                output.type.tensor_type.elem_type = inputs[0].type.tensor_type.elem_type
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], "test", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()

    def with_floats(self, dtype):
        def converted(x):
            if isinstance(x, list):
                return [converted(array) for array in x]
            return x.astype(dtype) if x is not None and x.dtype.kind == "f" else x

        return replace(self, operands=[converted(operand) for operand in self.operands])

    def with_operands(self, changes, **attributes):
        operands = self.operands + [None] * (max(changes, default=0) + 1 - len(self.operands))
        operands = [changes.get(index, operand) for index, operand in enumerate(operands)]
        return replace(self, operands=operands, attributes=self.attributes | attributes)


class Draw:
    """Seeded operands for three samples, each of which is a batch."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.batches = self.pick([1, 1, 1], [2, 2, 2], [1, 3, 2])
        self.lengths = [int(length) for length in self.rng.permutation([1, self.pick(2, 5), self.pick(9, 21)])]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(0, 1)

    def maybe(self, value):
        return self.pick(None, value)

    def floats(self, *shape, scale=1.0):
        return (scale * self.rng.standard_normal(shape)).astype(np.float32)

    def bytes(self, dtype, *shape):
        """Seven bits, since without VNNI ONNX Runtime's products of full bytes saturate."""
        low = -64 if dtype == np.int8 else 64
        return np.asarray(self.rng.integers(low, low + 128, shape), dtype)

    def scales(self, *shape):
        return np.asarray(self.rng.uniform(0.002, 0.01, shape), np.float32)

    def tokens(self, *row):
        return [self.floats(batch, length, *row) for batch, length in zip(self.batches, self.lengths, strict=True)]

    def each(self, make, *lists):
        return [make(*sizes) for sizes in zip(self.batches, self.lengths, *lists, strict=True)]

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.flag()}

    def mask(self, kind, totals):
        def make(batch, length, total):
            ends = self.rng.integers(0, total + 1, batch)
            forms = {
                "ends": ends,
                "ends and starts": np.concatenate([ends, self.rng.integers(0, ends + 1)]),
                "flags": self.rng.random((batch, total)) < 0.7,
                "square": self.rng.random((batch, length, total)) < 0.7,
            }
            return forms[kind].astype(np.int32)

        return self.each(make, totals) if kind else None

    def score_bias(self, heads, totals):
        for_all, heads = self.flag(), self.pick(1, heads)
        return self.each(lambda b, n, total: self.floats(1 if for_all else b, heads, n, total), totals)

    def masking(self):
        # Beside -10000 a score keeps few digits, which shows where a query sees only padding.
        return {"mask_filter_value": self.pick(-30.0, -3.4028235e38), **self.some(unidirectional=1, scale=0.3)}


MASKS = [None, "ends", "ends and starts", "flags", "square"]


def attention(seed):
    d = Draw(seed)
    heads, width, has_past = d.pick(1, 3), d.pick(4, 16), d.flag()
    value_width = width if has_past else d.pick(width, 6)
    sizes = [heads * width, heads * width, heads * value_width]
    pasts = [d.pick(0, 3), 18, 7] if has_past else [0, 0, 0]
    totals = np.add(pasts, d.lengths)
    past = d.each(lambda b, _, n: d.floats(2, b, heads, n, width), pasts) if has_past else None
    operands = [
        d.tokens(10),
        d.floats(10, sum(sizes), scale=0.3),
        d.floats(sum(sizes)),
        d.mask(MASKS[seed % 5], totals),
    ]
    operands += [past, None if has_past else d.maybe(d.score_bias(heads, totals))]
    attributes = {"num_heads": heads, **d.masking(), **({"qkv_hidden_sizes": sizes} if value_width != width else {})}
    return Case("Attention", operands, attributes, (True,) * (1 + has_past))


def quantized_attention(seed):
    d = Draw(seed)
    heads, width, dtype, pasts = d.pick(1, 3), d.pick(4, 16), d.pick(np.int8, np.uint8), d.maybe([2, 18, 7])
    columns = d.pick((), (3 * heads * width,))
    past = pasts and d.each(lambda b, _, n: d.floats(2, b, heads, n, width), pasts)
    operands = [d.each(lambda b, n: d.bytes(np.uint8, b, n, 12)), d.bytes(dtype, 12, 3 * heads * width)]
    operands += [d.floats(3 * heads * width), d.each(lambda *_: d.scales()), d.scales(*columns)]
    operands += [d.mask(MASKS[seed % 5], np.add(pasts or 0, d.lengths))]
    operands += [d.each(lambda *_: d.bytes(np.uint8)), d.bytes(dtype, *columns), past]
    return Case("QAttention", operands, {"num_heads": heads, **d.masking()}, (True,) * (2 if past else 1))


def multi_head_attention(seed):
    d = Draw(seed)
    heads, width, form = d.pick(1, 3), d.pick(4, 16), ["self", "cross", "cached cross", "past"][seed % 4]
    value_width = d.pick(width, 8) if form in ("self", "cross") else width
    counts = [6, 2, 19] if "cross" in form else d.lengths
    pasts = [d.pick(0, 3), 18, 7] if form == "past" else [0, 0, 0]
    totals = np.add(pasts, counts)

    def cache(lengths):
        return d.each(lambda b, _, n: d.floats(b, heads, n, width), lengths)

    def fresh(size):
        return cache(counts) if form == "cached cross" else d.each(lambda b, _, n: d.floats(b, n, heads * size), counts)

    operands = [d.tokens(heads * width), fresh(width), fresh(value_width)]
    operands += [d.maybe(d.floats(heads * (2 * width + value_width)))]
    operands += [d.mask(d.pick(None, "ends", "flags", "square"), totals), d.maybe(d.score_bias(heads, totals))]
    operands += [cache(pasts), cache(pasts)] if form == "past" else []
    attributes = {"num_heads": heads, **d.masking()}
    if "cross" in form:
        attributes.pop("unidirectional", None)
    results = 1 if form == "cached cross" else d.pick(3, 4) if form == "past" else d.pick(1, 3)
    return Case("MultiHeadAttention", operands, attributes, (True,) * results)


def angles(d, pairs):
    turns = d.floats(64, pairs, scale=3)
    return [np.cos(turns), np.sin(turns)]


def group_query_attention(seed):
    """The samples are a prompt padded at its end, one step of uneven entries, and more tokens for one entry."""
    d = Draw(seed)
    d.batches, d.lengths = [d.pick(1, 3), d.pick(1, 2), 1], [d.pick(5, 20), 1, 4]
    (heads, key_heads), width, is_buffer = d.pick((1, 1), (4, 2), (3, 1)), d.pick(16, 32), d.flag()
    pasts = [0, 17, 6]
    totals = np.add(pasts, d.lengths)
    counts = d.each(lambda b, _, total: np.array([total, *d.rng.integers(1, total + 1, b - 1)], np.int32), totals)

    def cache():
        return d.each(lambda b, _, n: d.floats(b, key_heads, 24 if is_buffer else n, width), pasts)

    fresh = [d.tokens(heads * width), d.tokens(key_heads * width), d.tokens(key_heads * width)]
    operands = [d.tokens((heads + 2 * key_heads) * width), None, None] if d.flag() else fresh
    operands += [cache(), cache(), [count - 1 for count in counts], [np.array(total, np.int32) for total in totals]]
    attributes = {"num_heads": heads, "kv_num_heads": key_heads}
    attributes |= d.some(scale=0.3, softcap=1.5, local_window_size=d.pick(1, 3, 100))
    if d.flag():
        attributes |= {"do_rotary": 1, "rotary_interleaved": d.flag()}
        operands += [*angles(d, d.pick(8, width // 2)), d.maybe(d.each(lambda b, n: d.rng.integers(0, 40, (b, n))))]
    else:
        operands += [None] * 3
    operands += [d.maybe(d.score_bias(heads, totals)), d.floats(heads) if seed % 4 == 1 else None]
    if seed % 8 == 2:
        attributes["smooth_softmax"] = 1
    if seed % 8 == 3:
        attributes |= {"causal": 0, "local_window_size": -1}
    if seed % 5 == 4:
        attributes["qk_output"] = d.pick(1, 2)
    return Case("GroupQueryAttention", operands, attributes, (True,) * (4 if "qk_output" in attributes else 3))


def rotary_embedding(seed):
    d = Draw(seed)
    heads, width, turned = d.pick(1, 3), 8, d.pick(0, 4, 8)
    x = d.each(lambda b, n: d.floats(b, heads, n, width)) if d.flag() else d.tokens(heads * width)
    is_offset = d.flag()
    positions = d.each(lambda b, n: d.rng.integers(0, 40, 1 if is_offset else (b, n)))
    attributes = {"interleaved": d.flag(), **({"rotary_embedding_dim": turned, "num_heads": heads} if turned else {})}
    return Case("RotaryEmbedding", [x, positions, *angles(d, (turned or width) // 2)], attributes)


def skip_norm(seed):
    d = Draw(seed)
    is_simplified = seed % 2
    skip = d.pick(d.tokens(20), d.each(lambda _, n: d.floats(n, 20)))
    operands = [d.tokens(20), skip, d.floats(20), *[d.maybe(d.floats(20)) for _ in range(2 - is_simplified)]]
    name = "SkipSimplifiedLayerNormalization" if is_simplified else "SkipLayerNormalization"
    return Case(name, operands, d.some(epsilon=0.1), d.pick((True,), (True, False, False, True)))


def simplified_norm(seed):
    d = Draw(seed)
    axis = d.pick(-1, 2)
    operands = [d.tokens(3, 8), d.floats(8) if axis == -1 else d.floats(3, 8)]
    return Case("SimplifiedLayerNormalization", operands, {"axis": axis, **d.some(epsilon=0.1)}, (True,) * d.pick(1, 2))


def embedding_norm(seed):
    d = Draw(seed)

    def ids(below):
        return d.each(lambda b, n: d.rng.integers(0, below, (b, n), np.int32))

    segments = d.maybe(ids(2))
    mask = d.maybe(d.each(lambda b, n: (np.arange(n) < d.rng.integers(1, n + 1, (b, 1))).astype(np.int32)))
    shapes = [(30, 12), (25, 12), segments and (2, 12), (12,), (12,)]
    if seed % 3 > 0:
        operands = [ids(30), segments, *[shape and d.floats(*shape) for shape in shapes], mask, d.maybe(ids(25))]
        return Case("EmbedLayerNormalization", operands, d.some(epsilon=0.1), (True,) * d.pick(2, 3))
    dtype = d.pick(np.int8, np.uint8)
    operands = [ids(30), segments, *[shape and d.bytes(dtype, *shape) for shape in shapes], mask]
    operands += [shape and d.scales() for shape in shapes] + [shape and d.bytes(dtype) for shape in shapes]
    return Case("QEmbedLayerNormalization", operands, d.some(epsilon=0.1), (True, True))


def gelu(seed):
    d = Draw(seed)
    x, bias = d.tokens(20), d.floats(20)
    cases = [Case("Gelu", [x]), Case("FastGelu", [x]), Case("FastGelu", [x, bias]), Case("BiasGelu", [x, bias])]
    return [*cases, Case("QuickGelu", [x]), Case("QuickGelu", [x], {"alpha": 1.0})][seed % 6]


def fused_convolution(seed):
    d = Draw(seed)
    numbers = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.2],
        "Clip": [-0.5, 1.0],
        "HardSigmoid": [0.3, 0.4],
    }
    activation = list(numbers)[seed % 6]
    attributes = {"activation": activation, "pads": [1, 1, 1, 1], "group": d.pick(1, 2)}
    attributes |= {"activation_params": numbers[activation]} if numbers[activation] else {}
    weights = d.floats(6, 4 // attributes["group"], 3, 3, scale=0.2)
    x, addend = [d.each(lambda b, n, channels=channels: d.floats(b, channels, n, 5)) for channels in (4, 6)]
    return Case("FusedConv", [x, weights, d.maybe(d.floats(6)), d.maybe(addend)], attributes)


def fused_gemm(seed):
    d = Draw(seed)
    numbers = {"Relu": {}, "Tanh": {}, "Sigmoid": {}, "Softplus": {}, "Softsign": {}, "LeakyRelu": {"alpha": 0.2}}
    numbers |= {"Elu": {"alpha": 0.7}, "HardSigmoid": {"alpha": 0.3, "beta": 0.4}, "ThresholdedRelu": {"alpha": 0.4}}
    numbers |= {"Selu": {"alpha": 1.2, "gamma": 0.8}}
    activation = list(numbers)[seed % len(numbers)]
    attributes = {f"activation_{name}": value for name, value in numbers[activation].items()}
    attributes |= {"activation": activation, **d.some(alpha=0.5, beta=2.0, transA=1, transB=1)}
    x = d.each(lambda _, n: d.floats(7, n) if "transA" in attributes else d.floats(n, 7))
    return Case("FusedGemm", [x, d.floats(5, 7) if "transB" in attributes else d.floats(7, 5), d.floats(5)], attributes)


def fused_matmul(seed):
    d = Draw(seed)
    name = "FusedMatMul" if seed % 4 else "TransposeMatMul"
    attributes = d.some(alpha=0.5, transA=1, transB=1) | (d.some(transBatchA=1, transBatchB=1) if seed % 4 else {})

    def stored(letter, x):
        x = x.swapaxes(-1, -2) if f"trans{letter}" in attributes else x
        return (np.moveaxis(x, -2, 0) if f"transBatch{letter}" in attributes else x).copy()

    a = d.each(lambda b, n: stored("A", d.floats(b, 3, n, 7)))
    return Case(name, [a, d.each(lambda b, _: stored("B", d.floats(b, 3, 7, 5)))], attributes)


def quantized_matmul(seed):
    d = Draw(seed)
    dtype, columns = d.pick(np.int8, np.uint8), d.pick((), (1,), (20,))
    weights, scales, zeros = d.bytes(dtype, 13, 20), d.scales(*columns), d.maybe(d.bytes(dtype, *columns))
    bias = d.maybe(d.floats(20))
    if seed % 2:
        return Case("DynamicQuantizeMatMul", [d.tokens(13), weights, scales, zeros, bias])
    x, scale = d.each(lambda b, n: d.bytes(np.uint8, b, n, 13)), d.each(lambda *_: d.scales(1))
    zero = d.maybe(d.each(lambda *_: d.bytes(np.uint8, 1)))
    return Case("MatMulIntegerToFloat", [x, weights, scale, scales, zero, zeros, bias])


def quantized_lstm(seed):
    d = Draw(seed)
    width = 6 if seed < 9 else 20
    gates = 4 * width
    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    count, dtype, columns = 1 + (seed % 3 == 2), d.pick(np.int8, np.uint8), d.pick((), (gates,))
    zeros = np.full((count, *columns), 0 if dtype == np.int8 else 128, dtype)
    lengths = d.maybe(d.each(lambda b, n: d.rng.integers(1, n + 1, b, np.int32)))
    states = [d.maybe(d.each(lambda b, _: d.floats(count, b, width))) for _ in range(2)]
    operands = [d.each(lambda b, n: d.floats(n, b, 5)), d.bytes(dtype, count, 5, gates)]
    operands += [d.bytes(dtype, count, width, gates)]
    operands += [d.maybe(d.floats(count, 2 * gates)), lengths, *states, d.maybe(d.floats(count, 3 * width))]
    operands += [d.scales(count, *columns), zeros, d.scales(count, *columns), zeros]
    return Case("DynamicQuantizeLSTM", operands, {"hidden_size": width, "direction": direction}, (True,) * 3)


# With how many seeds each is tried.
OF_FLOATS = {attention: 30, multi_head_attention: 32, group_query_attention: 48, rotary_embedding: 12, skip_norm: 12}
OF_FLOATS |= {simplified_norm: 4, embedding_norm: 12, gelu: 6, fused_convolution: 12, fused_gemm: 10, fused_matmul: 12}
OF_BYTES = {quantized_attention: 15, quantized_matmul: 16, quantized_lstm: 12}


def seeded(families, most=1000):
    """Each case by a name."""
    return {f"{make.__name__}-{k}": make(k) for make, count in families.items() for k in range(min(count, most))}
