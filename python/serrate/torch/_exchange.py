"""From Serrate's tensor to PyTorch's, and back."""

from typing import Any

import numpy as np
import torch

import serrate as sr
from serrate.torch._memory import give_log, take_log
from serrate.torch._rules import plainly, shadow_of, shadows
from serrate.torch._tensor import Tensor, adopt


def to_torch(x: object) -> Any:
    """Return a `serrate.torch.Tensor` with the metadata and geometry of `x`, or a nested tensor if lengths differ.

    It shares memory, unless that is read-only or laid out in a way that PyTorch cannot express. A `torch.Tensor` stays
    on its device and in autograd's graph.

    >>> t = sr.torch.to_torch(sr.asarray([[1.0, 2.0]], meta={"id": "a"}))
    >>> (2 * t).meta["id"]
    'a'
    >>> [row.tolist() for row in sr.torch.to_torch(sr.asarray([[3, 1, 2], [5]])).unbind()]
    [[3, 1, 2], [5]]
    """
    if isinstance(x, torch.Tensor):
        if x.is_nested:
            return x
        with plainly():
            return adopt(x.as_subclass(torch.Tensor), shadows.copy(shadow_of(x)))
    tight = shadows.tightened(sr.asarray(x))
    if None not in tight.shape:
        values = _values(tight)
        take_log(values, tight)
        return adopt(values, shadows.of(tight))
    nested = _nested(tight)
    nested.meta, nested.affine = tight.meta.copy(), tight.affine
    # An affine alone does not say where the spatial axes are.
    tight.meta = {}
    nested._serrate_grid = tight.meta.copy()
    return nested


def from_torch(t: Any) -> sr.Tensor:
    """Return a `serrate.Tensor` with the metadata and geometry of a PyTorch tensor, which may be nested.

    It leaves autograd's graph, and shares memory that is on the CPU.

    >>> t = sr.torch.to_torch(sr.asarray([[1.0, 2.0]], meta={"id": "a"}))
    >>> sr.torch.from_torch(t.sum(1)).meta["id"]
    'a'
    """
    if not isinstance(t, torch.Tensor):
        raise TypeError(f"expected a torch.Tensor, got {type(t).__name__}")
    if t.is_nested:
        return _from_nested(t)
    x = _from_dense(t)
    if isinstance(t, Tensor):
        with plainly():
            if t.is_cpu and not t.is_neg():
                give_log(t, x)
        shadows.give(t.meta, x)
    return x


def _values(x: sr.Tensor) -> Any:
    # PyTorch has no read-only memory and no negative strides. Asked without a version, DLPack copies such tensors.
    return torch.from_dlpack(x.__dlpack__())


def _from_dense(t: Any) -> sr.Tensor:
    with plainly():
        return sr.asarray(t.detach().cpu().resolve_neg())


def _nested(x: sr.Tensor) -> Any:
    ragged = [axis for axis, length in enumerate(x.shape) if length is None]
    for axis in ragged:
        if x.parents(axis) != (0,):
            raise ValueError(
                f"expected lengths that vary along axis 0 alone for a nested tensor, got shape {x.shape}, whose axis "
                f"{axis} has the parents {x.parents(axis)}; use unbind() or to_padded() first"
            )
    bare = sr.asarray(x)
    bare.meta, bare.affine = {}, None
    return _jagged(bare, ragged[0]) if len(ragged) == 1 else _strided(bare)


def _jagged(x: sr.Tensor, axis: int) -> Any:
    lengths = x.lengths(axis).numpy()
    offsets = torch.from_numpy(np.concatenate([[0], lengths.cumsum()]))
    values = _values(x.transpose(1, axis).flatten(0, 1)).transpose(0, axis - 1)
    return torch.nested.nested_tensor_from_jagged(
        values, offsets, jagged_dim=axis, min_seqlen=int(lengths.min()), max_seqlen=int(lengths.max())
    )


def _strided(x: sr.Tensor) -> Any:
    sizes = torch.from_numpy(np.stack([x.lengths(axis).numpy() for axis in range(1, x.ndim)], axis=1))
    strides = torch.cat([sizes[:, 1:].flip(1).cumprod(1).flip(1), torch.ones_like(sizes[:, :1])], dim=1)
    counts = sizes.prod(1)
    # The public constructors would copy.
    return torch._nested_view_from_buffer(_values(x.flatten()).contiguous(), sizes, strides, counts.cumsum(0) - counts)


def _from_nested(t: Any) -> sr.Tensor:
    if t.layout == torch.jagged and t.lengths() is None:
        axis = next(axis for axis, length in enumerate(t.shape) if isinstance(length, torch.SymInt))
        values = _from_dense(t.values().transpose(0, axis - 1))
        x = sr.from_offsets(values, _from_dense(t.offsets())).transpose(1, axis)
    else:
        x = sr.stack([_from_dense(sample) for sample in t.unbind()])
    affine: Any = getattr(t, "affine", None)
    if hasattr(t, "_serrate_grid"):
        shadows.give(t._serrate_grid, x)
    if affine is None or x.affine is None or not np.array_equal(affine, x.affine, equal_nan=True):
        x.affine = affine
    x.meta = getattr(t, "meta", {})
    return x
