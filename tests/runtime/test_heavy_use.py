"""One model under many threads, across forks, and over many calls."""

import itertools
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import busy_models
import pytest

import serrate as sr

each_model = pytest.mark.parametrize("name", busy_models.MODELS)


@each_model
@pytest.mark.parametrize("threads", [1, 2])
def test_threads_that_race_for_the_first_calls_get_what_one_alone_gets(name: str, threads: int) -> None:
    busy, start = busy_models.MODELS[name], threading.Barrier(6)
    alone = sr.Model(busy.file(), threads=threads)
    expected = {number: pytest.approx(busy.call(alone, number), abs=1e-4) for number in range(16)}

    def work(model: sr.Model, first: int) -> dict[int, list[float]]:
        start.wait()
        return {number % 16: busy.call(model, number % 16) for number in range(first, first + 16)}

    with ThreadPoolExecutor(6) as pool:
        for _ in range(2):
            fresh = sr.Model(busy.file(), threads=threads)
            assert list(pool.map(work, [fresh] * 6, [0, 0, 0, 1, 1, 15])) == [expected] * 6


@each_model
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_while_other_threads_call_can_call_too(name: str) -> None:
    busy, done = busy_models.MODELS[name], threading.Event()
    file = busy.file()
    model = sr.Model(file, threads=2)
    # Each of the child's calls needs the plan or the primitive that another thread may just be making.
    latest = [0]

    def keep_calling() -> None:
        nonlocal model
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            latest[0] = number
            if number % 4 == 0:
                model = sr.Model(file, threads=2)
            busy.call(model, number)

    def call_in_child() -> None:
        for number in [latest[0], 0, 1]:
            assert busy.call(model, number) == pytest.approx(busy.call(sr.Model(file), number), abs=1e-4)

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        try:
            for _ in range(8):
                child = multiprocessing.get_context("fork").Process(target=call_in_child, daemon=True)
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            done.set()
        for caller in callers:
            caller.result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loaders_workers_can_call_a_model_that_the_parent_has_used() -> None:
    torch = pytest.importorskip("torch")
    busy = busy_models.MODELS["library convolution"]
    model = sr.Model(busy.file(), threads=2)
    expected = [pytest.approx(busy.call(model, number), abs=1e-4) for number in range(6)]
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader(range(6), collate_fn=lambda number: busy.call(model, number), **options)
    assert list(loader) == expected


@each_model
def test_memory_stops_growing_though_sizes_keep_changing(name: str) -> None:
    arguments = [sys.executable, busy_models.__file__, name, "1200"]
    _, half, _, end = map(int, subprocess.run(arguments, capture_output=True, check=True).stdout.split())
    assert end - half < 4096
