"""Calls of PyTorch's functions: a name, its arguments for a size `n`, and the sizes to try.

Arrays become the file's inputs, a tuple a list of tensors, bytes a string, and all else constants.
"""

import numpy as np

from aten_graphs import floats, indices, mask, naturals, rng

SOME, ANY = (5, 2, 1), (5, 1, 0)


def distinct(length, *shape):
    return rng.permutation(length)[: np.prod(shape, dtype=int)].reshape(shape)


def masked_rows(n):
    rows = mask(n)
    return floats(n, 3), (rows,), floats(rows.sum(), 3), False


def masked_plane(n):
    plane = mask(n, 3)
    return floats(2, n, 3, 2), (None, plane), floats(plane.sum(), 1), True


def ties(*shape, dtype="float32", gaps=False):
    x = naturals(4, *shape, dtype=dtype)
    if gaps:
        x[rng.random(shape) < 0.15] = np.nan
    return x


def bags(n, mode, weighted=False, last=False, padding=None):
    offsets = np.array([0, 0, n, 2 * n] + [3 * n] * last)
    return (
        floats(6, 3),
        naturals(6, 3 * n),
        offsets,
        False,
        mode,
        False,
        floats(3 * n) if weighted else None,
        last,
        padding,
    )


def product(a, b):
    def operand(kind, n):
        if not isinstance(kind, str):
            return kind
        return naturals(7, *[n] * kind.endswith("[]"), dtype=kind.strip("[]"))

    return "mul", lambda n: (operand(a, n), operand(b, n)), ANY


WRITES = {
    "pairs": lambda n: (floats(9, 3), (indices(9, n, 3), indices(3, n, 3)), floats(n, 3), True),
    "outer": lambda n: (floats(7, 4), (distinct(7, n, 1), distinct(4, 1, 2)), floats(n, 2), False),
    "rows": lambda n: (floats(7, 4), (distinct(7, n) - 7,), floats(4), False),
    "columns": lambda n: (floats(3, 7, 2), (None, distinct(7, n)), floats(3, n, 1), False),
    "neighbours": lambda n: (floats(2, 4, 5, 3), (None, indices(4, n, 1), indices(5, 2)), floats(2, n, 2, 3), True),
    "separated": lambda n: (
        floats(2, 4, 3, 5, 2),
        (None, indices(4, n), None, indices(5, n)),
        floats(n, 2, 3, 2),
        True,
    ),
    "separated_broadcast": lambda n: (floats(4, 3, 5), (indices(4, n, 2), None, indices(5, 2)), floats(2, 1), True),
    "trailing_none": lambda n: (floats(7, 2), (distinct(7, n), None), floats(), False),
    "scalar_index": lambda n: (floats(3, n, 2), (indices(3), None, indices(2)), floats(n), False),
    "int32": lambda n: (naturals(9, 4), (indices(4, n, dtype="int32"),), naturals(9, n), True),
    "doubles": lambda n: (floats(4, dtype="d"), (indices(4, 3 * n),), floats(3 * n, dtype="d"), True),
    "mask": masked_rows,
    "mask_of_two_axes": masked_plane,
    "mask_and_scalar": lambda n: (floats(n, 3), (mask(n, 3),), floats(), False),
    "mask_and_index": lambda n: (floats(n, 3), (mask(n), indices(3, 1)), floats(), False),
}

# Python numbers, tensors without axes, and with "[]" vectors.
FACTORS = [
    ("float32[]", 2.5), ("int64[]", 2.5), ("int32[]", 3), ("bool[]", 2), ("bool[]", "bool[]"), ("float16[]", 0.1),
    ("float32", 2.5), ("int32", 2), ("int64[]", "float16[]"), ("uint8[]", "int8[]"), ("float32[]", "float64"),
    ("int32[]", "float64"), ("int32[]", "int64"), ("float32[]", "float64[]"),
]  # fmt: skip

CASES = {
    **{f"index_put_{name}": ("index_put", make, ANY) for name, make in WRITES.items()},
    **{f"index_{name}": ("index", lambda n, make=make: make(n)[:2], ANY) for name, make in WRITES.items()},
    "index_add": ("index_add", lambda n: (floats(3, 4), -1, naturals(4, n), floats(3, n)), ANY),
    "index_add_alpha": ("index_add", lambda n: (naturals(9, 4, 2), 0, naturals(4, n), naturals(9, n, 2), 3), ANY),
    "index_add_scalars": ("index_add", lambda _: (floats(), 0, naturals(1), floats(), 0.5), SOME),
    "index_copy": ("index_copy", lambda n: (floats(2, 7, 3), 1, distinct(7, n), floats(2, n, 3)), ANY),
    "index_fill": ("index_fill", lambda n: (floats(2, 7), 1, indices(7, n), 2.5), ANY),
    "index_fill_tensor": ("index_fill", lambda n: (naturals(5, 3, n), 0, indices(3), naturals(9)), ANY),
    "size": ("size", lambda n: (floats(2, n), -1), ANY),
    "arange_end": ("arange", lambda n: (np.array(n), 4, 0, b"cpu", False), ANY),
    "arange_start": ("arange", lambda n: (-2, np.array(n), 6, None, None, False), ANY),
    "arange_step": ("arange", lambda n: (np.array(n), -3, -2, None, None, None, False), ANY),
    "arange_floats": ("arange", lambda n: (0.5, np.array(n + 1), 0.3, None, None, None, None), ANY),
    "arange_doubles": ("arange", lambda n: (0, np.array(n / 2), 0.1, 7, None, None, None), ANY),
    "reshape": ("reshape", lambda n: (floats(n, 6), [3, -1, 2]), SOME),
    "reshape_to_nothing": ("reshape", lambda _: (floats(0, 6), [3, 0]), SOME),
    "view_by_list": ("view", lambda n: (floats(n, 6), (2, np.array(n), 3)), ANY),
    "layer_norm": ("layer_norm", lambda n: (floats(n, 2, 3), [2, 3], floats(2, 3), floats(2, 3), 1e-3, True), ANY),
    "layer_norm_plain": ("layer_norm", lambda n: (floats(n, 4, dtype="d"), [4], None, None, 1e-5, False), SOME),
    "layer_norm_bias": ("layer_norm", lambda n: (floats(n, 4), [4], None, floats(4), 1e-5, False), SOME),
    "group_norm": ("group_norm", lambda n: (floats(2, 6, n, 3), 2, floats(6), floats(6), 1e-3, True), SOME),
    "group_norm_plain": ("group_norm", lambda n: (floats(n, 8), 2, None, None, 1e-2, True), SOME),
    "cumsum": ("cumsum", lambda n: (floats(2, n), -1, None), ANY),
    "cumsum_of_bools": ("cumsum", lambda n: (mask(n, 2), 0, None), ANY),
    "cumsum_as_doubles": ("cumsum", lambda n: (naturals(9, n, dtype="int32"), 0, 7), ANY),
    "cumsum_of_scalar": ("cumsum", lambda _: (floats(), 0), SOME),
    "unfold": ("unfold", lambda n: (floats(2, 3 * n + 1, 3), 1, 3, 2), SOME),
    "unfold_last": ("unfold", lambda n: (floats(n, 7), -1, 7, 1), ANY),
    "slice": ("slice", lambda n: (floats(3, n), 1, 1, 2**63 - 1, 2), ANY),
    "slice_open": ("slice", lambda n: (floats(n, 2), 0, None, -1, 1), ANY),
    "slice_by_input": ("slice", lambda n: (floats(6, 2), -2, np.array(-n), None, 1), ANY),
    "clone": ("clone", lambda n: (floats(n), 0), ANY),
    "transpose": ("transpose", lambda n: (floats(n, 2, 3), 0, -1), ANY),
    **{f"mul_{a}_{b}": product(a, b) for a, b in FACTORS},
    "bag_sums": ("embedding_bag", lambda n: bags(n, 0, weighted=True), ANY),
    "bag_means": ("embedding_bag", lambda n: bags(n, 1, last=True), ANY),
    "bag_maxima": ("embedding_bag", lambda n: bags(n, 2), ANY),
    "bag_padding": ("embedding_bag", lambda n: bags(n, 1, padding=-2), ANY),
    "searchsorted": ("searchsorted", lambda n: (np.sort(ties(2 * n)), ties(3, 4, gaps=True), False, False), ANY),
    "searchsorted_rows": ("searchsorted", lambda n: (np.sort(ties(2, 3 * n)), ties(2, n), True, True), ANY),
    "searchsorted_side": ("searchsorted", lambda n: (np.arange(n), floats(4) * 3, False, False, b"right"), ANY),
    "searchsorted_number": ("searchsorted", lambda n: (np.arange(n), 1.5, False, False, None, None), ANY),
    "searchsorted_sorter": (
        "searchsorted",
        lambda n: (x := floats(2, n), floats(2, 3), False, False, None, x.argsort()),
        SOME,
    ),
    "cummax": ("cummax", lambda n: (ties(3 * n, 4, gaps=True), 0), ANY),
    "cummax_of_integers": ("cummax", lambda n: (ties(2, 3 * n, dtype="int64"), -1), ANY),
    "cummin": ("cummin", lambda n: (ties(3 * n, gaps=True), 0), ANY),
    "bincount": ("bincount", lambda n: (naturals(9, n), None, 0), ANY),
    "bincount_weights": ("bincount", lambda n: (naturals(4, 2 * n, dtype="int32"), floats(2 * n), 6), SOME),
    "bincount_whole_weights": ("bincount", lambda n: (naturals(4, n, dtype="uint8"), naturals(5, n), 0), SOME),
    "median": ("median", lambda n: (floats(n, 2),), ANY),
    "median_of_integers": ("median", lambda n: (naturals(9, n, 3),), SOME),
    "median_along": ("median", lambda n: (ties(n + 1, 9, gaps=True), 0, False), ANY),
    "median_kept": ("median", lambda n: (ties(3, 2 * n, dtype="int64"), -1, True), SOME),
    "det": ("det", lambda n: (floats(2, n, n),), SOME),
    "linalg_det": ("linalg_det", lambda n: (floats(n, 3, 3),), ANY),
}


def results_to_compare(name):
    """What else embedding_bag gives is for PyTorch's own backward pass, and varies with its internal path."""
    return 1 if name == "embedding_bag" else None
