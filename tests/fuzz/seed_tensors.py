"""The tensors that the seeds of several fuzzers hold."""

from collections.abc import Iterator

import numpy as np
from whole_tensors import VALUES, kept_batch, random_whole_tensor

import serrate as sr


def tensors() -> Iterator[sr.Tensor]:
    """Small ones, since a change to a long input seldom hits what matters."""
    yield from kept_batch().values()
    yield sr.asarray([[[1, 2], [3]], [], [[]]])
    for value in VALUES:
        yield sr.asarray([1.5], meta={"key": value})
    named = sr.stack([sr.asarray([1.5], meta={"id": name}) for name in "ab"])
    yield from [named + named[0], named.sum(0)]
    rng = np.random.default_rng(0)
    for _ in range(60):
        if (x := random_whole_tensor(rng)).numel() < 60:
            yield x
