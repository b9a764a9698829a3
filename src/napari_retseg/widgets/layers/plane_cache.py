"""Caching and prefetching of the lazy stacks in a viewer. Scripts and batches use neither."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.prefetch_cache import PrefetchCache
from napari_retseg.stacks.plane_stack import Index, PlaneStack

type PlaneData = Array | da.Array | PlaneStack
"""The pixels of a layer, (..., H, W) or (..., H, W, 3). Those of a stack are usually lazy."""

CACHE_BYTES = 256 * 2**20
"""The limit for one call of ``cache_planes``: five segmented 8-megapixel images."""

_Planes = tuple[Array, ...]


def cache_planes(
    *stacks: PlaneData,
    report: Callable[[str], object],
    rgb: bool = False,
    front: int = 0,
    computed: Mapping[Index, _Planes] | None = None,
) -> list[CachedStack]:
    """Wrap the lazy results of one stage, such as a mask, a score and a field of view.

    A plane of all of them is computed once, recent planes are kept, and the neighbours of the one
    on display are computed in the background. Give a layer ``as_dask(stack)``, or
    ``EditableStack(stack)`` to paint on.

    Indexing shows a plane that raises RetsegError as zeros, and passes the message to ``report``
    on the thread that asked. ``stack.plane(index)`` raises, so no blank is taken for a result.

    Parameters
    ----------
    stacks
        Dask arrays or PlaneStacks with the same leading axes.
    rgb
        Whether the last axis holds colours.
    front
        How many axes, such as that of features, come before the leading ones.
    computed
        The plane on display, if it is already computed. Its neighbours then wait until it is left,
        because a result that follows the brush will soon be replaced.
    """
    planes = _SharedPlanes(stacks, stacks[0].shape[front : -3 if rgb else -2], front, report)
    for index, values in (computed or {}).items():
        planes.cache.put(index, values)
        planes.displayed = index
    return [CachedStack(planes, number, stack) for number, stack in enumerate(stacks)]


class ViewerArray(da.Array):
    """A dask array that is read in this process, even while a dask ``Client`` is active.

    napari computes each slice with the default scheduler. A cluster has neither the viewer's cache
    nor what the user has painted, and may not have the files.
    """

    stack: PlaneStack | None = None
    """The whole stack, with its cache and its errors. A slice has none."""

    def __getitem__(self, key: Any) -> ViewerArray:
        return _wrap_array(super().__getitem__(key))

    def compute(self, **options: Any) -> Any:
        return super().compute(**({"scheduler": "synchronous"} | options))


def as_dask(stack: PlaneStack) -> ViewerArray:
    """Return ``stack`` as the data of an Image layer."""
    array = _wrap_array(stack.to_dask())
    array.stack = stack
    return array


def _wrap_array(array: da.Array) -> ViewerArray:
    return ViewerArray(array.dask, array.name, array.chunks, meta=array)


def list_neighbours(index: Index, previous: Index, leading: tuple[int, ...]) -> list[Index]:
    """Return the likeliest next planes: two onwards along the axis that moved, and one back."""
    moved = [axis for axis in range(len(index)) if index[axis] != previous[axis]]
    axis = moved[-1] if moved else len(index) - 1
    direction = -1 if index[axis] < previous[axis] else 1
    positions = [index[axis] + direction * step for step in (1, 2, -1)]
    return [(*index[:axis], p, *index[axis + 1 :]) for p in positions if 0 <= p < leading[axis]]


class _SharedPlanes:
    """The cache of several stacks whose planes are computed together."""

    def __init__(
        self,
        stacks: tuple[Any, ...],
        leading: tuple[int, ...],
        front: int,
        report: Callable[[str], object],
    ) -> None:
        self.stacks, self.leading, self.front, self.report = stacks, leading, front, report
        size = sum(stack.size * stack.dtype.itemsize for stack in stacks) // np.prod(leading)
        max_count = max(CACHE_BYTES // int(size), 1)
        self.cache = PrefetchCache(self._compute, max_count, cache_errors=True)
        self.displayed: Index | None = None

    def get_displayed_planes(self, index: Index) -> _Planes | None:
        """Return a plane of every stack, or None for a bad one, and prefetch its neighbours."""
        previous, self.displayed = self.displayed, index
        try:
            return self.cache.get(index)
        except RetsegError as error:
            if index != previous:
                self.report(str(error))
            return None
        finally:
            if index != previous:
                self.cache.prefetch(list_neighbours(index, previous or index, self.leading))

    def _compute(self, index: Index) -> _Planes:
        key = (slice(None),) * self.front + index
        planes = [s.plane(index) if isinstance(s, PlaneStack) else s[key] for s in self.stacks]
        # No callbacks: napari's dask cache is a global one, which would keep every intermediate.
        return compute(*planes, scheduler="synchronous", callbacks=())


class CachedStack(PlaneStack):
    def __init__(self, planes: _SharedPlanes, number: int, stack: PlaneData) -> None:
        split = planes.front + len(planes.leading)
        super().__init__(self._get, stack.shape[:split], stack.shape[split:], stack.dtype)
        self._planes, self._number = planes, number

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the planes without the cache, as when a user's cluster asks."""
        source = self._planes.stacks[self._number]
        return PlaneStack, (
            partial(_read_synchronously, source),
            self.leading,
            self.plane_shape,
            self.dtype,
        )

    def _get(self, index: Index) -> Array:
        front = self._planes.front
        return self._planes.cache.get(index[front:])[self._number][index[:front]]

    def get_display_plane(self, index: Index) -> Array:
        front = self._planes.front
        planes = self._planes.get_displayed_planes(index[front:])
        if planes is None:
            return np.zeros(self.plane_shape, self.dtype)
        return planes[self._number][index[:front]]


def _read_synchronously(stack: PlaneData, index: Index) -> Array:
    if isinstance(stack, PlaneStack):
        return stack.plane(index)
    return stack[index].compute(scheduler="synchronous")
