"""One thread limit for all the libraries that the package calls.

A single image is processed in parallel bands. When several images run concurrently, each uses
one thread. Kernels are serial and release the GIL: numba's own ``parallel=True``
aborts when called from several threads on some machines.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache

import cv2
from threadpoolctl import ThreadpoolController

_is_single_threaded = ContextVar("is_single_threaded", default=False)
_lock = threading.Lock()
_holder_count = 0
_limits = ExitStack()
_limited_libraries: set[str] = set()


def count_cores() -> int:
    """The cores that this process may use. OpenCV counts affinity and container quotas."""
    return min(cv2.getNumberOfCPUs(), os.cpu_count() or 1)


def get_thread_limit() -> int:
    """How many threads the calling code may use."""
    return 1 if _is_single_threaded.get() else count_cores()


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> ThreadpoolController:
    """The thread pools now loaded. Finding them is slow, so it is repeated only after imports."""
    return ThreadpoolController()


def _limit_new_libraries() -> None:
    """scipy and scikit-learn bring pools of their own, and may be imported at any time."""
    pools = _find_thread_pools(len(sys.modules))
    if new_libraries := [
        p.filepath for p in pools.lib_controllers if p.filepath not in _limited_libraries
    ]:
        _limits.enter_context(pools.select(filepath=new_libraries).limit(limits=1))
        _limited_libraries.update(new_libraries)


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Keep the enclosed work on the calling thread, because other threads have the other cores.

    The limits on BLAS and OpenCV are process-wide, so the first caller in sets them and the last
    one out restores them. Each caller limits any BLAS that has been loaded since.
    """
    global _holder_count
    token = _is_single_threaded.set(True)
    with _lock:
        if not _holder_count:
            _limits.callback(_limited_libraries.clear)
            _limits.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        _limit_new_libraries()
        _holder_count += 1
    try:
        yield
    finally:
        _is_single_threaded.reset(token)
        with _lock:
            _holder_count -= 1
            if not _holder_count:
                _limits.close()


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return ``[function(item) for item in items]``, on ``get_thread_limit()`` threads."""
    if get_thread_limit() == 1:
        return [function(item) for item in items]

    def run_single_threaded(item: T) -> R:
        with limit_to_one_thread():
            return function(item)

    threads = get_thread_limit()
    with limit_to_one_thread(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run_single_threaded, items))


def split_into_bands(length: int, size: int) -> list[tuple[int, int]]:
    """Cut ``range(length)`` into (start, stop) pieces. Results never depend on the core count."""
    return [(start, min(start + size, length)) for start in range(0, length, size)]
