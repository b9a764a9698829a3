"""Background tasks whose results are delivered on the GUI thread, in order."""

import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, NamedTuple

from qtpy.QtCore import QObject, Qt, QTimer, Signal  # type: ignore[attr-defined]

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.jit import compile_notice

type Steps[T] = Generator[Callable[[Task], Any] | None, Any, T]
"""A generator on the GUI thread.

It yields None to return to the event loop, or a function to call on the worker thread.
"""


def call_after_repaint(function: Callable[[], object]) -> None:
    """Call ``function`` in an event-loop iteration of its own.

    A single timer would fire in the iteration that repaints, and the two stalls would add up.
    """
    QTimer.singleShot(1, lambda: QTimer.singleShot(1, function))


def run_in_background[T](function: Callable[[Task], T]) -> Steps[T]:
    """Within ``Steps``, call ``function`` on a panel's worker thread, or on a script's own."""
    return (yield function)


def run_to_completion[T](steps: Steps[T]) -> T:
    """Run all of ``steps`` on this thread, and return their result."""
    try:
        function = next(steps)
        while True:
            function = steps.send(function and function(Task()))
    except StopIteration as end:
        return end.value


def make_blocking[**P, T](make_steps: Callable[P, Steps[T]]) -> Callable[P, T]:
    """Make a scripting function from ``Steps``. A panel runs the same code through ``as_steps``."""

    @wraps(make_steps)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        return run_to_completion(make_steps(*arguments, **options))

    return run


def as_steps[**P, T](function: Callable[P, T]) -> Callable[P, Steps[T]]:
    """Return the ``Steps`` of a ``make_blocking`` function, which end an event-loop iteration."""

    def make_steps(*arguments: P.args, **options: P.kwargs) -> Steps[T]:
        result = yield from vars(function)["__wrapped__"](*arguments, **options)
        yield None
        return result

    return make_steps


def chain_steps[T](function: Callable[[Task], T], on_result: Callable[[T], object]) -> Steps[None]:
    """Call ``function`` in the background and then ``on_result``, which may return ``Steps``."""
    if isinstance(steps := on_result((yield function)), Generator):
        yield from steps


class _Cancelled(BaseException):
    """Unwinds a cancelled task, past any handler of ``Exception``."""


class _Failure(NamedTuple):
    error: Exception


class Task:
    """A background function's handle for cancellation and for calls to the GUI thread."""

    def __init__(self, relay: _Relay | None = None) -> None:
        self.cancelled = threading.Event()
        self._relay = relay

    def check_cancelled(self, timeout: float = 0) -> None:
        """Unwind the task if it is cancelled within ``timeout`` seconds."""
        if self.cancelled.wait(timeout):
            raise _Cancelled

    def post(self, function: Callable[..., object], *arguments: object) -> None:
        """Call ``function`` on the GUI thread, unless the task is cancelled by then."""

        def call() -> None:
            if not self.cancelled.is_set():
                function(*arguments)

        if self._relay is not None and not self.cancelled.is_set():
            self._relay.called.emit(call)


class _Relay(QObject):
    """Created on the GUI thread: a QObject created on a worker can abort Qt as it closes."""

    called = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.called.connect(self._call, Qt.ConnectionType.QueuedConnection)

    def _call(self, function: Callable[[], object]) -> None:
        function()


class Runner:
    """Runs one task at a time. A new task cancels the last, so no late result replaces a newer one.

    Parameters
    ----------
    set_status, show_error : callable
        Called on the GUI thread with a progress message, and with the reason for a failure.
    on_busy : callable
        Called with True when a task starts, and with ``busy`` when one ends.
    """

    def __init__(
        self,
        set_status: Callable[[str], object],
        show_error: Callable[[str], object],
        on_busy: Callable[[bool], object],
    ) -> None:
        self._set_status, self._show_error, self._on_busy = set_status, show_error, on_busy
        self._executor = ThreadPoolExecutor(1, "retseg-widget")
        self._relay, self._latest = _Relay(), Task()
        self._pending: set[Task] = set()

    @property
    def busy(self) -> bool:
        """Whether any task is pending."""
        return bool(self._pending)

    def start[T](
        self,
        function: Callable[[Task], T],
        on_result: Callable[[T], object],
        *,
        essential: bool = False,
    ) -> None:
        """Start the task ``chain_steps(function, on_result)``."""
        self.start_steps(lambda _: chain_steps(function, on_result), essential=essential)

    def start_steps(
        self, make_steps: Callable[[Task], Steps[object]], *, essential: bool = False
    ) -> None:
        """Run each step in its own event-loop iteration. An ``essential`` task is not cancelled."""
        task = Task(self._relay)
        self._pending.add(task)
        if not essential:
            self.cancel()
            self._latest = task
        self._on_busy(True)
        self._advance(task, make_steps(task), None, essential)

    def cancel(self) -> None:
        self._latest.cancelled.set()
        self._finish_task(self._latest)

    def abandon(self) -> None:
        """Make no more calls on the GUI thread. An essential function still runs to its end."""
        for task in self._pending:
            task.cancelled.set()
        self._pending.clear()

    def _finish_task(self, task: Task) -> None:
        if task in self._pending:
            self._pending.remove(task)
            self._on_busy(self.busy)

    def _advance(self, task: Task, steps: Steps[object], value: object, essential: bool) -> None:
        if task.cancelled.is_set():
            return
        try:
            function = (
                steps.throw(value.error) if isinstance(value, _Failure) else steps.send(value)
            )
        except StopIteration:
            pass
        except (RetsegError, OSError) as error:
            self._show_error(str(error))
        except Exception as error:  # a bug: napari shows its traceback
            self._show_error(f"Failed: {error!r}")
            # Not raised, since PyQt aborts a script's process when that happens in an event.
            sys.excepthook(type(error), error, error.__traceback__)
        else:
            if function is None:
                resume = partial(self._advance, task, steps, None, essential)
                call_after_repaint(resume)
            else:
                self._executor.submit(self._run, task, steps, function, essential)
            return
        self._finish_task(task)

    def _run(
        self, task: Task, steps: Steps[object], function: Callable[[Task], object], essential: bool
    ) -> None:
        try:
            if not essential:
                task.check_cancelled()
            with compile_notice(lambda notice: task.post(self._set_status, notice), repeat=True):
                result = function(task)
        except _Cancelled:
            return
        except Exception as error:
            result = _Failure(error)
        task.post(call_after_repaint, partial(self._advance, task, steps, result, essential))
