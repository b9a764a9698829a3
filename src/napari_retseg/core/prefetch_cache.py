"""A thread-safe LRU cache that loads each value once, and can load values in the background."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from cachetools import Cache, LRUCache

from napari_retseg.core.errors import RetsegError


class PrefetchCache[Key: Hashable, Value]:
    """Holds up to ``max_count`` results of ``load``.

    With ``cache_errors``, a RetsegError is cached like a value, so a bad input is loaded once.
    """

    def __init__(
        self, load: Callable[[Key], Value], max_count: int, *, cache_errors: bool = False
    ) -> None:
        self.max_count = max_count
        self._load, self._cache_errors = load, cache_errors
        self._futures: LRUCache[Key, Future[Value]] = LRUCache(max_count)
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1, "retseg-prefetch")
        self._prefetch_keys: list[Key] = []

    def get(self, key: Key, prepare: Callable[[Key, Value], object] | None = None) -> Value:
        """Return the cached value, wait for the thread that is loading it, or load it here.

        ``prepare`` is called on a newly loaded value before any other thread receives it.
        """
        with self._lock:
            is_loader = key not in self._futures
            future = self._futures.setdefault(key, Future())
        if is_loader:
            try:
                value = self._load(key)
                if prepare:
                    with suppress(RetsegError):  # raised again for the caller that needs that part
                        prepare(key, value)
                future.set_result(value)
            except BaseException as error:
                future.set_exception(error)
                if not (self._cache_errors and isinstance(error, RetsegError)):
                    self.discard(key)
        return future.result()

    def get_loaded(self) -> dict[Key, Value]:
        """Return the values that are available without loading or waiting."""
        with self._lock:  # Cache.__getitem__ leaves the eviction order unchanged
            futures = {key: Cache.__getitem__(self._futures, key) for key in self._futures}
        return {
            key: future.result()
            for key, future in futures.items()
            if future.done() and not future.exception()
        }

    def put(self, key: Key, value: Value) -> None:
        future: Future[Value] = Future()
        future.set_result(value)
        with self._lock:
            self._futures[key] = future

    def discard(self, key: Key) -> None:
        with self._lock:
            self._futures.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._futures.clear()

    def prefetch(
        self, keys: Iterable[Key], prepare: Callable[[Key, Value], object] | None = None
    ) -> None:
        """Load ``keys`` in the background, in place of earlier requests that have not started."""
        self._prefetch_keys = requested = list(keys)[: self.max_count - 1]

        def load(key: Key) -> None:
            if key in self._prefetch_keys:
                with suppress(RetsegError, OSError):  # raised again if the key is requested
                    self.get(key, prepare)

        for key in requested:
            self._executor.submit(load, key)
