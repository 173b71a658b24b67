"""Rules for writes by index. Each function that returns a copy has the same rule as its twin in place."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from serrate.torch._memory import origin_of, written
from serrate.torch._rules import (
    RULES,
    Rule,
    Shadow,
    along,
    axes_of,
    in_position,
    is_tracked,
    plain_key,
    rule,
    shadow_of,
    shadows,
)
from serrate.torch._views import plain, unchanged

# These rules know which elements are written, and so log a write in place themselves.
INDEXED_WRITES: set[Rule] = set()

rule("cauchy_ exponential_ fill_diagonal_ geometric_ log_normal_ normal_ random_ uniform_ zero_ apply_")(unchanged)
rule("init.constant_ init.kaiming_uniform_ init.normal_ init.uniform_")(
    lambda result, tensor, *_, **__: unchanged(result, tensor)
)
RULES.update({getattr(torch.Tensor, name).__set__: plain for name in ("grad", "requires_grad", "_backward_hooks")})
RULES[torch.Tensor.data.__set__] = lambda result, target, values: shadows.copy(shadow_of(values))


def _write_rule(names: str) -> Callable[[Rule], Rule]:
    def register(follow: Rule) -> Rule:
        INDEXED_WRITES.add(follow)
        return rule(names)(follow)

    return register


def _origin(values: Any) -> Shadow | None:
    """None for plain numbers, which leave the record as it is."""
    origin = origin_of(values) if isinstance(values, torch.Tensor) else None
    return None if origin is None or shadows.is_blank(origin) else origin


@_write_rule("__setitem__")
def _write(result: Any, input: Any, key: Any, values: Any) -> Shadow:
    origin = _origin(values)
    if origin is None:
        return shadows.copy(shadow_of(input))
    return written(input, plain_key(key), origin, in_place=result is input)


_write_rule("copy_")(lambda result, input, other, *_, **__: _write(result, input, (), other))
_write_rule("fill")(lambda result, input, value: _write(result, input, (), value))
_write_rule("index_put")(
    lambda result, input, indices, values, accumulate=False: _write(result, input, tuple(indices), values)
)


@_write_rule("index_add index_copy index_reduce")
def _write_along(result: Any, input: Any, dim: int, index: Any, source: Any, *_: Any, **__: Any) -> Any:
    (axis,) = axes_of(input, dim)
    return _write(result, input, along(axis, index.reshape(-1)), source)


_write_rule("index_fill")(lambda result, input, dim, index, value: _write_along(result, input, dim, index, value))


@_write_rule("masked_scatter")
def _masked_scatter(result: Any, input: Any, mask: Any, source: Any) -> Shadow:
    # Any element of the source may go to any place of the mask.
    origin = _origin(source)
    if origin is None:
        return shadows.copy(shadow_of(input))
    key = plain_key(mask.expand(input.shape))
    return written(input, key, shadows.unexplained([origin], ()), in_place=result is input)


@_write_rule("scatter scatter_add scatter_reduce")
def _scatter(result: Any, input: Any, dim: int, index: Any, src: Any = None, *_: Any, **__: Any) -> Shadow:
    origin = _origin(src)
    if origin is None:
        return shadows.copy(shadow_of(input))
    (axis,) = axes_of(input, dim)
    key = list(np.indices(index.shape, sparse=True))
    (key[axis],) = plain_key(index)
    values = shadows.indexed(origin, tuple(slice(length) for length in index.shape))
    # With an index array on every axis the write cannot compare the grids, so that is done here.
    if is_tracked(src) and shadows.affine(origin) is not None:
        unmoved: Any = shadows.affine(in_position(src, src.shape, [axis]))
        if not np.array_equal(unmoved, shadows.affine(shadow_of(input))):  # type: ignore[arg-type]
            values = shadows.off_grid(values)
    return written(input, tuple(key), values, in_place=result is input)
