"""The futures of `Model.submit`. The queue and the computing are native, and this module hands the results to Python.

One thread completes the futures, and runs none of the user's code. Callbacks run on other threads, so that one may wait
for another future, or for room in the queue.
"""

import atexit
import contextlib
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import TypeAlias

from serrate import _core

Results: TypeAlias = dict[str, _core.Tensor]
Callback: TypeAlias = Callable[[Future[Results]], object]

MOST_CALLBACK_THREADS = 16
# The size of a request's number in the pipe. A write of so little is never split.
NUMBER_BYTES = 8


class Request(Future[Results]):
    def __init__(self, ticket: _core.Ticket | None) -> None:
        super().__init__()
        self._ticket = ticket
        self._callbacks: list[Callback] = []

    def running(self) -> bool:
        ticket = self._ticket
        return ticket is not None and ticket.has_started() and not self.done()

    def cancel(self) -> bool:
        ticket = self._ticket
        if self.running() or not super().cancel():
            return False
        if ticket is not None:
            ticket.cancel()
        self._call_back()
        return True

    def add_done_callback(self, fn: Callback) -> None:
        with self._condition:
            if not self.done():
                self._callbacks.append(fn)
                return
        super().add_done_callback(fn)

    def _call_back(self) -> None:
        with self._condition:
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            # A future that is done calls it at once, and logs what it raises.
            super().add_done_callback(callback)

    def _complete(self) -> None:
        assert self._ticket is not None
        outcome: Results | BaseException
        try:
            outcome = self._ticket.results()
        except BaseException as error:
            # The traceback would keep this frame alive, and with it the future in a cycle.
            outcome = error.with_traceback(None)
        self._settle(outcome)

    def _settle(self, outcome: Results | BaseException) -> None:
        with self._condition:
            self._ticket = None
            if not self.set_running_or_notify_cancel():
                return
            if isinstance(outcome, BaseException):
                self.set_exception(outcome)
            else:
                self.set_result(outcome)


class Delivery:
    """The unfinished requests of all models in this process."""

    def __init__(self) -> None:
        self.pending: dict[int, Request] = {}
        self.numbers = itertools.count()
        self.pipe: tuple[int, int] | None = None
        # It guards the counts, and is notified whenever requests or callbacks have finished.
        self.changed = threading.Condition()
        self.to_call: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self.calls = self.callback_threads = 0
        self.is_exiting = False

    def enqueue(self, ticket: _core.Ticket, timeout: float | None) -> Request:
        request, number = Request(ticket), next(self.numbers)
        with self.changed:
            pipe = self.pipe or self.start()

            def offer() -> bool:
                if self.is_exiting:
                    # Other threads are about to be ended, and this ends them without a traceback.
                    is_main = threading.current_thread() is threading.main_thread()
                    raise RuntimeError("cannot submit while the interpreter exits") if is_main else SystemExit
                return ticket.offer(pipe[1], number)

            try:
                self.pending[number] = request
                if not self.changed.wait_for(offer, timeout):
                    raise queue.Full("the model's queue of requests is full")
            except BaseException:
                ticket.cancel()
                self.pending.pop(number, None)
                raise
        return request

    def start(self) -> tuple[int, int]:
        pipe = os.pipe()
        self.add_callback_thread()
        threading.Thread(target=self.deliver, args=(pipe[0],), name="serrate results", daemon=True).start()
        self.pipe = pipe
        return pipe

    def add_callback_thread(self) -> None:
        threading.Thread(target=self.call_back, name="serrate callbacks", daemon=True).start()
        self.callback_threads += 1

    def deliver(self, pipe: int) -> None:
        while numbers := os.read(pipe, 512 * NUMBER_BYTES):
            with self.changed:
                for number in memoryview(numbers).cast("Q"):
                    self.complete(number)
                self.changed.notify_all()

    def complete(self, number: int) -> None:
        if number not in self.pending:
            return
        self.pending[number]._complete()
        request = self.pending.pop(number)
        if request._callbacks and not request.cancelled():
            self.calls += 1
            self.to_call.put(request)
            if self.callback_threads < min(self.calls, MOST_CALLBACK_THREADS):
                # Where no thread can be started, those that exist do the work.
                with contextlib.suppress(RuntimeError):
                    self.add_callback_thread()

    def call_back(self) -> None:
        while True:
            # What is no Exception, such as SystemExit, ends one future's callbacks and not the thread.
            with contextlib.suppress(BaseException):
                self.to_call.get()._call_back()
            with self.changed:
                self.calls -= 1
                if self.is_exiting:
                    self.changed.notify_all()

    def finish(self) -> None:
        """Only a callback can still see a result. So the work goes on while one waits, and is then dropped."""
        try:
            with self.changed:
                self.is_exiting = True
                self.changed.notify_all()
                if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                    self.changed.wait_for(
                        lambda: not self.calls and not any(r._callbacks for r in self.pending.values())
                    )
        finally:
            _core.halt_requests()
            with self.changed:
                while self.pending:
                    # A later exit handler may wait for it. A daemon thread that does so ends without a traceback.
                    self.pending.popitem()[1]._settle(SystemExit("the program has ended before this request"))

    def disown(self) -> None:
        """In a forked child. The results go to the parent, and so do the callbacks."""
        for request in self.pending.values():
            # Another thread may have held its lock.
            Request.__init__(request, None)
            request.set_exception(RuntimeError("this request was made before a fork, so the parent has its result"))
        for end in self.pipe or ():
            os.close(end)


delivery = Delivery()


def submit(
    self: _core.Model,
    inputs: Mapping[str, object],
    *,
    outputs: Iterable[str] | None = None,
    timeout: float | None = None,
) -> Future[Results]:
    """Return a future of what `run` gives. Requests that wait are computed together, and a bad one fails alone.

    The inputs are copied. While the queue is full the call waits, and after `timeout` seconds raises `queue.Full`.

    >>> futures = [model.submit({"x": np.ones((1, n), "f")}) for n in (1, 2)]
    >>> [future.result()["y"].tolist() for future in futures]
    [[[1.0]], [[0.5, 0.5]]]
    """
    try:
        ticket = _core.Ticket(self, inputs, outputs)
    except Exception as error:
        failed: Future[Results] = Future()
        failed.set_exception(error.with_traceback(None))
        return failed
    return delivery.enqueue(ticket, timeout)


def start_afresh() -> None:
    global delivery
    inherited, delivery = delivery, Delivery()
    inherited.disown()


# A daemon thread may wait in it as the interpreter ends. Under a native frame, ending that thread would abort.
_core.Model.submit = submit  # type: ignore[method-assign]
os.register_at_fork(after_in_child=start_afresh)
atexit.register(lambda: delivery.finish())
