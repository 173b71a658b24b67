"""Data loaders and `torch.load`."""

from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map

import serrate as sr
from serrate.torch._tensor import STATE_ATTRIBUTE, Tensor, _restore


def teach_pytorch() -> None:
    default_collate_fn_map[sr.Tensor] = _stack
    # In a worker it stacks into shared memory, with `out=`.
    default_collate_fn_map[Tensor] = collate_tensor_fn
    ForkingPickler.register(sr.Tensor, _reduce_for_process)
    ForkingPickler.register(Tensor, Tensor._reduce_with_shadow)
    # Unpickling a plain tensor sets each of its attributes.
    setattr(torch.Tensor, STATE_ATTRIBUTE, property(fset=_restore_in_place))
    torch.serialization.add_safe_globals([_restore])


def _restore_in_place(values: Any, state: Any) -> None:
    _restore(values, state, {})


def _stack(samples: Sequence[sr.Tensor], *, collate_fn_map: Any = None) -> sr.Tensor:
    return sr.stack(samples)


def _reduce_for_process(x: sr.Tensor) -> tuple[Any, ...]:
    """A worker that is spawned rather than forked must import this module too, or it could not collate its dataset."""
    return x.__reduce__() if get_spawning_popen() is None else (_restore_in_worker, x.__reduce__())


def _restore_in_worker(restore: Any, arguments: tuple[Any, ...]) -> Any:
    return restore(*arguments)
