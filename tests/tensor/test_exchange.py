"""Memory shared with NumPy, DLPack and buffers, and tensors as Python numbers and text."""

import array
import gc
import subprocess
import sys
import weakref
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import serrate as sr


class OnlyDLPack:
    def __init__(self, source: Any) -> None:
        self.source = source

    def __dlpack__(self, **options: Any) -> Any:
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()


@pytest.mark.parametrize("dtype", [*"?bhilqBHILQefd", ml_dtypes.bfloat16])
def test_every_type_goes_both_ways_without_a_copy(dtype: Any) -> None:
    source = np.arange(24).astype(dtype).reshape(4, 6).T[1::2]
    x = sr.asarray(source, copy=False)
    assert (x.dtype, x.shape) == (source.dtype, source.shape)
    for back in (x.numpy(), np.asarray(x), sr.asarray(OnlyDLPack(x), copy=False).numpy()):
        assert back.dtype == source.dtype
        assert np.array_equal(back, source)
        assert np.shares_memory(back, source)


def test_buffers_are_shared() -> None:
    buffer = array.array("h", [1, 2, 3])
    x = sr.asarray(buffer)
    buffer[0] = 7
    assert (x.tolist(), x.dtype) == ([7, 2, 3], np.int16)
    assert sr.asarray(b"ab").tolist() == [97, 98]


def test_read_only_memory_stays_read_only() -> None:
    source = np.broadcast_to(np.arange(3), (2, 3))
    for x in (sr.asarray(source), sr.asarray(OnlyDLPack(source))):
        assert np.shares_memory(x.numpy(), source)
        assert not x[1:].numpy().flags.writeable
        assert not np.from_dlpack(x).flags.writeable
        assert x.copy().numpy().flags.writeable
        with pytest.raises(BufferError):
            x.__dlpack__(copy=False)


@pytest.mark.parametrize("layout", [">i4", [("pad", "u1"), ("value", "<i4")]])
def test_swapped_and_unaligned_memory_is_copied(layout: Any) -> None:
    records = np.zeros(3, layout)
    source = records["value"] if records.dtype.names else records
    source[:] = [1, 2, 70000]
    assert (sr.asarray(source).tolist(), sr.asarray(source).dtype) == ([1, 2, 70000], np.int32)
    with pytest.raises(ValueError, match="copy=False"):
        sr.asarray(source, copy=False)


def test_unaligned_dlpack_memory_is_copied() -> None:
    source = np.zeros(25, "u1")[1:].view("i4").reshape(2, 3).T
    source[:] = np.arange(6).reshape(3, 2)
    assert sr.asarray(OnlyDLPack(source)).tolist() == source.tolist()


def test_copy_forces_or_forbids_a_copy() -> None:
    source = np.arange(4)
    assert not np.shares_memory(sr.asarray(source, copy=True).numpy(), source)
    assert not np.shares_memory(np.array(sr.asarray(source)), source)
    assert not np.shares_memory(np.from_dlpack(sr.asarray(source), copy=True), source)
    assert np.asarray(sr.asarray(source), "f").dtype == np.float32
    for data, dtype in [([1], None), (source, "float32")]:
        with pytest.raises(ValueError, match="copy=False"):
            sr.asarray(data, dtype, copy=False)


def test_equal_rows_that_form_no_block_are_copied() -> None:
    x = sr.asarray([[3, 1, 2], [5], [4, 6, 7]])[:, :1]
    assert x.numpy().tolist() == np.from_dlpack(x).tolist() == [[3], [5], [4]]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, copy=False)


def test_dlpack_hands_out_negative_strides_only_on_request() -> None:
    source = np.arange(4)
    x = sr.asarray(source)[::-1]
    assert np.from_dlpack(x).strides == (8,)
    assert np.shares_memory(np.from_dlpack(x, copy=False), source)


def test_pytorch_shares_memory_both_ways() -> None:
    torch = pytest.importorskip("torch")
    source = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
    x = sr.asarray(source)
    torch.from_dlpack(x)[2, 1] = 9
    assert x.tolist() == source.tolist() == [[0, 3], [1, 4], [2, 9]]


def test_memory_lives_as_long_as_its_last_user() -> None:
    source = np.arange(4)
    alive = weakref.ref(source)
    exported = sr.asarray(source)[1:].numpy()
    del source
    gc.collect()
    assert alive() is not None
    assert exported.tolist() == [1, 2, 3]
    del exported
    assert alive() is None


def test_the_interpreter_exits_quietly_with_live_tensors_and_without_optional_imports() -> None:
    script = """
import sys, numpy as np, serrate as sr
x = sr.asarray(np.arange(3), meta={"id": 1})
kept = [x, x.numpy(), x.__dlpack__(), x.meta, sr.stack([x, x]).astype("bfloat16").tolist()]
kept.append(kept)
assert "ml_dtypes" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_one_element_becomes_a_python_number() -> None:
    x = sr.asarray([[], [2.5]])
    assert (x.item(), float(x), int(x), bool(x)) == (2.5, 2.5, 2, True)
    assert sr.asarray(2**64 - 1).item() == 2**64 - 1
    with pytest.raises(TypeError, match="2 elements"):
        float(sr.asarray([1, 2]))
    with pytest.raises(ValueError, match="0 elements"):
        bool(sr.asarray([]))


def test_repr_shows_values_shape_type_and_metadata() -> None:
    x = sr.asarray([[1.5, 2], []], "float32", meta={"source": "demo"})
    x.meta.set("id", ["a", "b"])
    assert repr(x).splitlines() == [
        "Tensor([[1.5, 2.0],",
        "        []], shape=(2, None), dtype=float32,",
        "       meta={'source': 'demo',",
        "             'id': ['a', 'b']})",
    ]


def test_repr_is_bounded() -> None:
    x = sr.asarray(np.broadcast_to(1 / 3, (50,) * 10), meta={f"key{i}": ["é" * 999] * 99 for i in range(99)})
    assert len(repr(x)) < 5000
    assert "[0, 1, 2, ..., 997, 998, 999]" in repr(sr.asarray(np.arange(1000)))


def test_repr_sends_no_escape_codes_to_the_terminal() -> None:
    x = sr.asarray([1], meta={"\x1b[2Jkey": ["caf\xe9\x07", {"\u202e": "\udcff"}]})
    assert repr(x.meta) == r"Meta({'\x1b[2Jkey': ['café\x07', {'\u202e': '\xff'}]})"


class GivesMasked:
    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize(
    "take",
    [
        sr.asarray,
        lambda array: sr.asarray([array, [1.0]]),
        lambda array: sr.asarray(list(array)),
        lambda array: sr.asarray(array.astype(object)),
        lambda array: sr.asarray(array.astype(">f4")),
        lambda _: sr.asarray(GivesMasked()),
        lambda array: sr.collate([{"x": array}]),
        lambda array: sr.ones(2) + array,
        lambda array: np.add(sr.ones(2), array),
        lambda array: sr.ones(2)[array > 0],
        lambda array: sr.ones(2).__setitem__(..., array),
        lambda array: sr.ones(2).meta.update(key=[array]),
        lambda array: sr.ones(2).meta.set("key", array.astype(str)),
    ],
)
def test_a_mask_is_never_lost_in_silence(take: Any) -> None:
    with pytest.raises(ValueError, match=r"mask.*filled"):
        take(np.ma.array([1.0, 2.0], mask=[False, True]))


def test_a_masked_array_that_masks_nothing_is_an_array() -> None:
    assert sr.stack([np.ma.array([1, 2]), np.ma.array([3], mask=[False])]).tolist() == [[1, 2], [3]]


def test_a_gradient_is_never_cut_in_silence() -> None:
    torch = pytest.importorskip("torch")
    weight = torch.ones(2, requires_grad=True)
    for take in [sr.stack, sr.concat, sr.asarray, sr.collate, lambda parts: sr.ones(2) * parts[0]]:
        with pytest.raises(ValueError, match="detach"):
            take([weight * 2, weight[:1]])
    assert sr.stack([weight.detach(), weight.detach()[:1]]).tolist() == [[1, 1], [1]]
