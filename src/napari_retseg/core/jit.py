"""Compiling with numba, which happens once after installation, and telling the user so."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba import njit
from numba.core import event

NOTICE = "Compiling for this computer. That happens once, and can take a minute."


def compile_kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate as ``numba.njit`` does, releasing the GIL and keeping the machine code on disk.

    Where both the installation and the home directory are read-only, each process compiles afresh.
    """
    if function is None:
        return partial(compile_kernel, **options)
    try:
        return njit(nogil=True, cache=True, **options)(function)
    except RuntimeError:  # numba found no directory to write to
        return njit(nogil=True, **options)(function)


class _Listener(event.Listener):
    def __init__(self, notify: Callable[[str], object], repeat: bool) -> None:
        self._notify, self._repeat, self._count = notify, repeat, 0

    def on_start(self, _: object) -> None:
        self._count += 1
        if self._repeat:
            self._notify(f"{NOTICE} Step {self._count}…")
        elif self._count == 1:
            self._notify(NOTICE)

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def compile_notice(notify: Callable[[str], object], repeat: bool = False) -> Iterator[None]:
    """Call ``notify`` on the compiling thread: at the first compilation, or each if ``repeat``."""
    with event.install_listener("numba:compile", _Listener(notify, repeat)):
        yield
