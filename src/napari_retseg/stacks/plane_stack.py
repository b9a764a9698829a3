"""An array whose planes are fetched one at a time, when they are asked for."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from napari_retseg.core.array_types import Array

if TYPE_CHECKING:
    import dask.array as da

Index = tuple[int, ...]
"""A plane's position along a stack's leading axes."""


def format_plane_name(index: Index) -> str:
    """A plane as messages name it, with the numbers that napari's sliders show."""
    return f"Plane {', '.join(map(str, index))}"


def get_plane_number(index: Index, leading: tuple[int, ...]) -> int:
    """Return a plane's flat index in a stack. A single image's is 0."""
    return int(np.ravel_multi_index(index, leading)) if index else 0


class PlaneStack:
    """Array-like of shape ``leading + plane_shape``, whose plane ``index`` is ``fetch(index)``.

    Indexing gives numpy arrays and fetches only the planes that it touches. It takes integers and
    slices, or one integer array for every axis (a list of points).
    """

    def __init__(
        self,
        fetch: Callable[[Index], Array],
        leading: tuple[int, ...],
        plane_shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> None:
        self._fetch = fetch
        self.leading = leading
        self.plane_shape = plane_shape
        self.dtype = np.dtype(dtype)
        self.shape = (*leading, *plane_shape)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)

    def plane(self, index: Index) -> Array:
        """One plane, for export and measuring. Raises RetsegError if it is unavailable."""
        return self._fetch(index)

    def get_display_plane(self, index: Index) -> Array:
        """One plane, as indexing gives it. The viewer's stacks give a blank for a bad one."""
        return self.plane(index)

    def to_dask(self, name: str | None = None) -> da.Array:
        """The same planes as a dask array, one chunk each. ``name`` must identify the content."""
        import dask.array as da

        return da.from_array(
            self,
            chunks=(1,) * len(self.leading) + self.plane_shape,
            name=name or f"planes-{uuid.uuid4().hex}",
            meta=np.empty((0,) * self.ndim, self.dtype),
            fancy=False,
        )

    def __deepcopy__(self, memo: object) -> PlaneStack:
        return self  # napari copies a layer's data to duplicate it, and these planes never change

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Array:
        shape, parts = self._locate(key)
        result = np.empty(shape, self.dtype)
        if result.size:
            for index, within, target in parts:
                result[target] = self.get_display_plane(index)[within]
        return result[()]

    def _locate(self, key: Any) -> tuple[tuple[int, ...], list[tuple[Index, Any, Any]]]:
        """The shape of ``self[key]`` and, for each plane touched, its index, the key within it
        and the position of that part in the result."""
        key = key if isinstance(key, tuple) else (key,)
        split = len(self.leading)
        if len(key) == self.ndim and all(isinstance(k, int | np.integer | np.ndarray) for k in key):
            points = np.broadcast_arrays(*key)
            if points[0].ndim:
                return points[0].shape, self._locate_points(points)
        ellipsis_index = next((i for i, item in enumerate(key) if item is Ellipsis), len(key))
        missing = self.ndim - len(key[:ellipsis_index] + key[ellipsis_index + 1 :])
        key = key[:ellipsis_index] + (slice(None),) * missing + key[ellipsis_index + 1 :]
        numbers = self._list_plane_numbers()[key[:split]]
        within = np.broadcast_to(False, self.plane_shape)[key[split:]].shape
        parts = [(self._get_index(n), key[split:], target) for target, n in np.ndenumerate(numbers)]
        return np.shape(numbers) + within, parts

    def _locate_points(self, points: tuple[Array, ...]) -> list[tuple[Index, Any, Any]]:
        split = len(self.leading)
        numbers = np.broadcast_to(self._list_plane_numbers()[points[:split]], points[0].shape)
        locations = ((number, numbers == number) for number in np.unique(numbers))
        return [
            (self._get_index(n), tuple(p[at] for p in points[split:]), at) for n, at in locations
        ]

    def _list_plane_numbers(self) -> Array:
        return np.arange(math.prod(self.leading)).reshape(self.leading)

    def _get_index(self, number: int) -> Index:
        return tuple(int(i) for i in np.unravel_index(number, self.leading))


def read_plane(data: Any, index: Index) -> Array:
    """One plane of any stack as numpy, with its corrections. A bad plane raises RetsegError."""
    if isinstance(data, PlaneStack) and len(index) == len(data.leading):
        return data.plane(index)
    return np.asarray(data[index] if index else data)
