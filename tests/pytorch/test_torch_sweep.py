"""Every function of PyTorch, tried with many arguments: it keeps the right record or none, and computes as ever.

Each axis of each operand has a column that numbers its slabs. Changing one slab at a time shows where its data goes.
"""

from functools import partial
from itertools import islice

import numpy as np
import pytest
from torch_support import st, torch

import serrate as sr
from serrate.torch._maths import elementwise
from serrate.torch._rules import RULES, tensors_in
from serrate.torch._views import unchanged

# Equal lengths, so that no result's shape gives a wrong rule away.
SIDE = 3
AFFINE = np.array([[0, 2, 0, 5], [3, 0, 0, -7], [0, 0, -5, 11], [0, 0, 0, 1.0]])
# These leave each element in its place, but scale it by what the others on an axis hold.
NORMALISING = ("norm", "softmax", "softmin")
# Uninitialised or state-changing, or they crash plain PyTorch on arguments that make no sense.
LEFT_OUT = (
    *("empty", "resize", "new", "backward", "share_memory", "set_", "retain_grad", "register", "apply_", "module_load"),
    *("fbgemm", "quantize", "miopen", "cudnn", "sparse", "mkldnn", "sym_", "native_", "batch_norm_", "_cell", "lobpcg"),
    *(
        "fused_moving",
        "choose_qparams",
        "as_strided",
        "slice_inverse",
        "storage",
        "data_ptr",
        "cuda",
        "xpu",
        "autocast",
    ),
)
# Given `return_inverse` by position, PyTorch returns the counts for a plain tensor, but not for any subclass.
LEFT_OUT += ("unique_consecutive",)
# One element's value changes the random numbers that others get, or which of them is picked.
ENTANGLED = ("poisson", "gumbel_softmax")
X, Y, Z, MASK, INDEX, INDICES, LABELS = (object() for _ in range(7))
ORDER, REVERSED = object(), object()
CALLS = [
    *[
        (),
        (Y,),
        (0,),
        (1,),
        (2,),
        (-1,),
        (0.5,),
        (True,),
        (0, 1),
        (1, 0),
        (2, 0),
        (-1, 1),
        (0, True),
        (2, 1, 1),
        (0, 1, 2),
    ],
    *[([0, 1],), ([1, -1],), ([1, 2], 0), ([2, 1], 1), (-1, SIDE), (1, [1, SIDE]), (ORDER,), (REVERSED,), ([0] * 4,)],
    *[(Y, 0), (Y, Z), (Y, 2), (Y, None, 2, 1), (None, None, None, None, True), (None, 2), (MASK,), (MASK, 0.5)],
    *[(MASK, Y), (INDEX,), (INDEX, 0), (0, INDEX), (1, INDEX), (0, INDEX, Y), (0, INDEX, 0.5), (INDICES, 1), (LABELS,)],
    *[([SIDE],), (Y, None, None, True), (Z, Y, MASK)],
    *[(0, INDICES), (1, INDICES), (0, INDICES, Y), (0, INDICES, Y, "amax"), ((INDEX,), Y), (torch.float32,)],
]
CALLS = [((X, *rest), {}) for rest in CALLS] + [
    *[(([X, Y],), {}), (([X, Y], 1), {}), (([X, Y],), {"axis": -1}), ((MASK, X, Y), {})],
    *[((X,), {"dim": 1}), ((X,), {"axis": 0}), ((X,), {"dim": 0, "keepdim": True}), ((X,), {"dims": [0]})],
    *[((X,), {"other": Y}), ((X, Y), {"reduction": "none"}), ((X, LABELS), {"reduction": "none"})],
]


def functions(namespace):
    public = torch.overrides.get_overridable_functions()[namespace]
    named = {function.__name__: function for function in public if function.__name__ != "__get__"}
    if namespace is not torch:
        named |= {name: getattr(namespace, name) for name in dir(namespace) if not name.startswith("_")}
    for name, function in sorted(named.items()):
        if any(part in name for part in LEFT_OUT) or (name.startswith("_") and not name.endswith("__")):
            continue
        if hasattr(function, "__set__"):
            yield name, function.__get__
        elif callable(function) and not isinstance(function, type) and name not in ("__setstate__", "__deepcopy__"):
            yield name, function


class Operands:
    def __init__(self, rank, dtype=torch.float64):
        self.shape = shape = (SIDE,) * rank
        random = torch.Generator().manual_seed(rank)
        low, high = (0.1, 0.9) if dtype.is_floating_point else (0, SIDE)
        draws = {one: torch.rand(shape, generator=random, dtype=torch.float64) for one in (X, Y, Z)}
        self.values = {one: (low + (high - low) * draw).to(dtype) for one, draw in draws.items()}
        self.others = {
            MASK: torch.rand(shape, generator=random) > 0.5,
            INDEX: torch.tensor([2, 0, 1]),
            INDICES: torch.randint(SIDE, shape, generator=random),
            LABELS: torch.randint(SIDE, shape[1:], generator=random),
            ORDER: [*range(1, rank), 0],
            REVERSED: [1, *shape[1:], -1],
        }
        self.records = {}
        for one, letter in zip((X, Y, Z), "xyz", strict=True):
            record = self.records[one] = sr.asarray(np.zeros(shape), affine=AFFINE if one is X and rank > 2 else None)
            for axis in range(rank):
                record.meta.set(f"{letter}{axis}", np.arange(SIDE), axis=axis)

    def call(self, function, call, make):
        def fill(item):
            if isinstance(item, list | tuple):
                return type(item)(map(fill, item))
            if type(item) is not object:
                return item
            return make(item) if item in self.values else self.others[item]

        arguments = fill(call[0])
        torch.default_generator.manual_seed(0)
        result = function(*arguments, **{key: fill(value) for key, value in call[1].items()})
        return [x for x in tensors_in([arguments[0] if result is None else result]) if x.layout == torch.strided]

    def plain(self, one):
        return self.values[one].clone()

    def tracked(self, one):
        return st.to_torch(sr.asarray(self.plain(one), like=self.records[one]))

    def changed(self, key, slab):
        def make(one):
            values = self.plain(one)
            if one is (X, Y, Z)["xyz".index(key[0])]:
                part = values.select(int(key[1]), slab)
                part.copy_(1 - part if part.is_floating_point() else (part + 1) % SIDE)
            return values

        return make


def differs(a, b):
    """The same kernels run on both, so even the last bit counts."""
    with torch._C.DisableTorchFunctionSubclass():
        return ((a != b) & ((a == a) | (b == b))).numpy()


def claims(x, key):
    """The slab that each element is said to come from, or -1."""
    column = np.array(x.meta[key], dtype=object)
    numbers = np.where(np.equal(column, None), -1, column).astype(int)
    return numbers.reshape([length if axis in x.meta.axes(key) else 1 for axis, length in enumerate(x.shape)])


def check_records(name, operands, run, expected, results):
    keys = {key for x in results if isinstance(x, st.Tensor) for key in x.meta}
    for key in sorted(keys):
        try:
            reruns = [run(operands.changed(key, slab)) for slab in range(SIDE)]
        except RuntimeError:
            continue
        for place, x in enumerate(results):
            if key not in getattr(x, "meta", ()) or any(rerun[place].shape != x.shape for rerun in reruns):
                continue
            moved = [differs(rerun[place], expected[place]) for rerun in reruns]
            claimed = claims(x, key)
            own = sum((claimed == slab) & moved[slab] for slab in range(SIDE))
            foreign = sum((claimed != slab) & moved[slab] for slab in range(SIDE)) * (claimed >= 0)
            may_mix = any(part in name for part in NORMALISING)
            assert not np.any(foreign * (own == 0) if may_mix else foreign), f"{key} is wrong in result {place}"


def check_geometry(name, operands, x):
    """An element that was copied lies where it did. One that resizing picked lies within half a voxel of that."""
    if getattr(x, "affine", None) is None or x.dtype != torch.float64 or "pool" in name:
        return
    source = operands.values[X].numpy()
    values = x.numpy(force=True)
    positions = np.argwhere(np.isin(values, source))
    order = np.argsort(source, axis=None)
    origins = np.unravel_index(order[np.searchsorted(source.ravel()[order], values[tuple(positions.T)])], source.shape)
    voxels = np.zeros((len(positions), 4))
    voxels[:, : len(x.spatial_axes)], voxels[:, 3] = positions[:, x.spatial_axes], 1
    affines = x.affine.reshape(-1, 4, 4)
    inverses = np.linalg.inv(AFFINE) @ affines[~np.isnan(affines).any((1, 2))]
    distances = np.abs((inverses @ voxels.T)[:, :3] - np.array(origins[-3:])).max(1).min(0)
    assert np.all(distances < (0.5 if name in ("interpolate", "upsample", "upsample_nearest") else 1e-9)), "it moved"


def gradients(run, make):
    leaves = []

    def differentiable(one):
        leaves.append(make(one).requires_grad_())
        return leaves[-1].clone()

    results = [x for x in run(differentiable) if x.requires_grad]
    sum((x.abs() * (place + 1)).sum() for place, x in enumerate(results)).backward()
    return [leaf.grad for leaf in leaves if leaf.grad is not None]


def check(name, operands, run, expected):
    """Says whether the first result has any record."""
    results = run(operands.tracked)
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    assert not any(differs(got, wanted).any() for got, wanted in zip(results, expected, strict=True))
    if name not in ENTANGLED:
        check_records(name, operands, run, expected, results)
    for x in results:
        check_geometry(name, operands, x)
    try:
        wanted_gradients = gradients(run, operands.plain)
    except Exception:
        wanted_gradients = None
    if wanted_gradients is not None:
        pairs = zip(gradients(run, operands.tracked), wanted_gradients, strict=True)
        assert not any(differs(got, wanted).any() for got, wanted in pairs), "the gradients differ"
    return bool(getattr(results[0], "meta", None))


def accepted_calls(function, all_operands):
    """Each call, with the first operands for which plain PyTorch gives a tensor."""
    for call in CALLS:
        for operands in all_operands:
            run = partial(operands.call, function, call)
            try:
                expected = run(operands.plain)
            except TypeError:
                break
            except Exception:
                continue
            if expected:
                yield call, operands, run, expected
            break


NAMESPACES = {"Tensor": torch.Tensor, "functional": torch.nn.functional, "torch": torch}
# With these arguments they have nothing to keep.
WITHOUT_RECORD = {"masked_scatter", "masked_scatter_", "dot", "vdot"}


@pytest.fixture
def one_thread():
    """Where indices collide, as in max_unpool, PyTorch's threads race and two runs can differ."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("namespace", "least"), [("Tensor", 450), ("functional", 100), ("torch", 350)])
def test_a_function_keeps_the_right_record_or_none(namespace, least):
    all_operands = [*(Operands(rank) for rank in (4, 2, 3, 5, 1)), Operands(3, torch.int64)]
    faults, tried = [], 0
    for name, function in functions(NAMESPACES[namespace]):
        kept = []
        # Two rules read no argument but the tensors, and the lack of a rule reads none either.
        most = 2 if RULES.get(function, unchanged) in (unchanged, elementwise) else None
        for call, operands, run, expected in islice(accepted_calls(function, all_operands), most):
            try:
                kept.append(check(name, operands, run, expected))
            except Exception as error:
                faults.append(f"{name}, call {CALLS.index(call)}, shape {operands.shape}: {error!r:.60}")
        tried += bool(kept)
        if kept and not any(kept) and function in RULES and name not in WITHOUT_RECORD:
            faults.append(f"{name} has a rule that never kept anything")
    assert not faults, "\n".join(faults)
    assert tried >= least
