"""`Model.submit` gives what `run` gives, and its futures behave as Python's own do."""

import asyncio
import concurrent.futures as cf
import pickle
import queue
import sys
import threading

import numpy as np
import pytest
from serving_support import SLOW, encoder, encoder_inputs, file_of, run_program, slow_inputs

import serrate as sr
from graphs import assert_same, load

WAIT = 60
# It subtracts the mean of its batch, and so mixes the rows.
CENTRE = file_of("""(float[b, n] x, int64 k) => (y, row) <int64[1] first = {0}> {
    mean = ReduceMean(x, first)  y = Sub(x, mean)  row = Gather(x, k) }""")


def centre_inputs(seed):
    rng = np.random.default_rng(seed)
    return {"x": rng.random(rng.integers((1, 0), 6), "f"), "k": np.array(0)}


def assert_as_run(model, future, inputs, outputs=None):
    results, expected = future.result(WAIT), model.run(inputs, outputs=outputs)
    assert list(results) == list(expected)
    for name, result in results.items():
        assert result.shape == expected[name].shape
        assert_same(result, expected[name].numpy())


@pytest.fixture
def busy():
    """A model, its endless request that is running, and a function that ends that."""
    model = sr.Model(SLOW, threads=1)
    running = model.submit(slow_inputs(2**40))
    release = running._ticket.cancel
    while not running.running():
        assert not cf.wait([running], 0.001).done
    yield model, running, release
    release()


def test_requests_of_any_shapes_get_what_run_gives():
    for file, make in [(CENTRE, centre_inputs), (encoder(), lambda k: encoder_inputs(np.ones((1 + k % 3, 1 + k % 7))))]:
        model = load(file)
        requests = [(make(k), [model.outputs[1].name] if k % 5 == 0 else None) for k in range(200)]
        futures = [model.submit(inputs, outputs=outputs) for inputs, outputs in requests]
        assert all(isinstance(future, cf.Future) for future in futures)
        for future, request in zip(futures, requests, strict=True):
            assert_as_run(model, future, *request)
        assert "Fallback: a group" not in model.explain()


def test_a_bad_request_fails_alone_with_the_error_of_run():
    model, good = load(CENTRE), centre_inputs(1)
    ragged = sr.asarray([[1], [1, 2]], "float32")
    changes = [{"k": np.array(9)}, {"x": good["x"][0]}, {"k": np.array(0.0)}, {"z": 1}, {"x": "text"}, {"x": ragged}]
    requests = [one for change in changes for one in (good, good | change, good)] * 4 + [{}, 3]
    for future, inputs in [(model.submit(inputs), inputs) for inputs in requests]:
        if inputs is good:
            assert_as_run(model, future, good)
            continue
        with pytest.raises(type(future.exception(WAIT))) as caught:
            model.run(inputs)
        assert str(future.exception()) == str(caught.value)


def test_geometry_and_seeded_draws_are_those_of_run():
    file = file_of("(float[a, b, c] x) => (y) { noise = RandomUniformLike(x)  y = Add(x, noise) }")
    model, twin = sr.Model(file, seed=1), sr.Model(file, seed=1)
    scans = [
        sr.asarray(np.ones((2, 2, 1 + k % 3), "f"), affine=np.diag([2, 3, 4, 1]) if k % 7 == 0 else None)
        for k in range(60)
    ]
    for future, scan in [(model.submit({"x": scan}), scan) for scan in scans]:
        result, expected = future.result(WAIT)["y"], twin.run({"x": scan})["y"]
        assert result.tolist() == expected.tolist()
        assert np.array_equal(result.affine, expected.affine)


def test_requests_of_any_rank_draw_in_turn_and_a_pickle_goes_on_after_them():
    file = file_of("(float[] x) => (y) { y = RandomUniformLike(x) }")
    model, twin = sr.Model(file, seed=1), sr.Model(file, seed=1)
    requests = [{"x": np.zeros(shape, "f")} for shape in [(), (3,), (2, 2), (1,), (2, 0)] * 8]
    futures = [model.submit(inputs) for inputs in requests]
    futures.append(pickle.loads(pickle.dumps(model)).submit(requests[-2]))
    for future, inputs in zip(futures, [*requests, requests[-2]], strict=True):
        assert_as_run(twin, future, inputs)


def test_a_waiting_request_has_its_own_inputs_and_can_be_cancelled(busy):
    model, running, release = busy
    inputs, heard = slow_inputs(0), []
    kept, endless = model.submit(inputs), model.submit(slow_inputs(2**40))
    inputs["x"][:] = 7
    endless.add_done_callback(heard.append)
    assert endless.cancel() and endless.cancel() and heard == [endless]
    assert not running.cancel() and not kept.running()
    release()
    assert not cf.wait([kept, endless], WAIT).not_done
    assert kept.result()["y"].tolist() == [1] * 4 and endless.cancelled() and heard == [endless]


@pytest.mark.parametrize(("size", "room"), [(4, 1023), (2**23, 4)])
def test_the_queue_is_bounded_in_requests_and_in_bytes(busy, size, room):
    model, inputs, futures = busy[0], slow_inputs(0) | {"x": np.ones(size, "f")}, []
    with pytest.raises(queue.Full):
        for _ in range(room + 1):
            futures.append(model.submit(inputs, timeout=0))
    assert len(futures) == room
    assert all(future.cancel() for future in futures[1:])
    threading.Timer(0.05, busy[2]).start()
    assert not cf.wait([model.submit(slow_inputs(0)), *futures], WAIT).not_done


def test_callbacks_may_submit_wait_and_fail():
    model, inputs, finished = sr.Model(SLOW), slow_inputs(100), threading.Semaphore(0)

    def wait_for_more(future):
        model.submit(inputs).result(WAIT)
        finished.release()

    for k in range(50):
        future = model.submit(inputs)
        future.add_done_callback(wait_for_more)
        if k == 49:
            future.add_done_callback(lambda future: 1 / 0)
    assert all(finished.acquire(timeout=WAIT) for _ in range(50))


def test_threads_and_coroutines_share_a_model():
    model = sr.Model(CENTRE)

    async def clients():
        return await asyncio.gather(*(asyncio.wrap_future(model.submit(centre_inputs(k))) for k in range(40)))

    with cf.ThreadPoolExecutor(8) as pool:
        threaded = pool.map(lambda k: model.submit(centre_inputs(k)).result(WAIT), range(40))
        for k, results in enumerate(zip(asyncio.run(clients()), threaded, strict=True)):
            for result in results:
                assert_same(result["y"], model.run(centre_inputs(k))["y"].numpy())


def test_a_dropped_model_finishes_its_requests_and_is_then_freed():
    file = bytes(bytearray(SLOW))
    references = sys.getrefcount(file)
    model = sr.Model(file)
    futures = [model.submit(slow_inputs(1000)) for _ in range(10)]
    del model
    assert all(future.result(WAIT)["y"].shape == (4,) for future in futures)
    sr.Model(SLOW).submit(slow_inputs(0)).result(WAIT)
    assert sys.getrefcount(file) == references


START = """
import os, signal, sys, threading, numpy as np, serrate as sr
model = sr.Model(sys.argv[1], threads=2)
def submit(turns):
    return model.submit({"x": np.ones(4, "f"), "turns": np.array(turns)})
"""
PROGRAMS = {
    "exits while endless requests wait": ("futures = [submit(2**40) for _ in range(50)]", [], 0),
    "exits after its callbacks": (
        "for _ in range(3): submit(10**4).add_done_callback(lambda f: os.write(1, b'%d ' % len(f.result())))",
        ["1"] * 3,
        0,
    ),
    "exits while threads and callbacks submit": (
        """
def again(future): submit(1000).add_done_callback(again)
def client():
    while True: submit(10).result()
again(None)
for _ in range(4): threading.Thread(target=client, daemon=True).start()
submit(10**4).result()""",
        [],
        0,
    ),
    "exits while threads wait for room": (
        """
def flood():
    while True: submit(2**40)
for _ in range(8): threading.Thread(target=flood, daemon=True).start()
while len(sr._futures.delivery.pending) < 1024 + 8: threading.Event().wait(0.01)""",
        [],
        0,
    ),
    "is interrupted at a full queue": (
        """
submit(2**40).add_done_callback(print)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
while True: submit(2**40)""",
        [],
        -2,
    ),
    "forks": (
        """
for turn in range(5):
    futures = [submit(200) for _ in range(20)]
    if os.fork() == 0:
        assert all(future.done() for future in futures) and submit(10).result()
        if turn % 2: del model
        sys.exit(0)
    assert all(future.result() for future in futures)
    print(os.wait()[1], flush=True)""",
        ["0"] * 5,
        0,
    ),
}


def test_an_exit_handler_that_runs_after_serrates_does_not_wait_for_ever(tmp_path):
    (tmp_path / "slow.onnx").write_bytes(SLOW)
    handler = "import atexit; atexit.register(lambda: print(*(type(f.exception(20)).__name__ for f in futures)))"
    code = handler + START + "futures = [submit(2**40) for _ in range(2)]"
    assert run_program(code, tmp_path / "slow.onnx") == ["SystemExit"] * 2


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_that_submits(name, tmp_path):
    code, printed, status = PROGRAMS[name]
    (tmp_path / "slow.onnx").write_bytes(SLOW)
    assert run_program(START + code, tmp_path / "slow.onnx", status=status) == printed
