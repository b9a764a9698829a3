"""The array that napari paints on, and the pixels in it that have not been committed yet."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.stacks.plane_stack import Index, PlaneStack, read_plane
from napari_retseg.widgets.layers.plane_cache import PlaneData


class EmptyStack(PlaneStack):
    """Zeros that take no memory, (..., H, W)."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> None:
        super().__init__(lambda _: np.zeros(shape[-2:], dtype), shape[:-2], shape[-2:], dtype)


class PlaneEdit(NamedTuple):
    """A copy of a plane, and the pixels that differ from its last committed state."""

    values: Array
    changed: Mask


class EditableStack(PlaneStack):
    """Labels for napari to show and paint on, (..., H, W). Only painted planes take memory.

    A single image is a stack with no leading axes, whose one plane has the index ``()``. Scripts
    can write to a plane without an event, so edits are found by comparison.

    Parameters
    ----------
    base
        Any array, usually lazy, which is never written to. It may be replaced by another of the
        same shape, as after a second segmentation: edited planes stay as the user left them.
    """

    def __init__(self, base: PlaneData) -> None:
        shape = tuple(base.shape)
        dtype = np.uint8 if base.dtype == bool else base.dtype
        super().__init__(self._copy_plane, shape[:-2], shape[-2:], dtype)
        self._base = base
        self._buffers: dict[Index, Array] = {}
        self._originals: dict[Index, Array] = {}  # the base's planes, where they have been read
        self._committed: dict[Index, Array] = {}
        self._lock = threading.Lock()
        self._is_blank = False

    @property
    def starts_empty(self) -> bool:
        """Whether only the edited planes can hold anything, as with strokes."""
        return isinstance(self._base, EmptyStack)

    @property
    def base(self) -> Any:
        return self._base

    @base.setter
    def base(self, base: PlaneData) -> None:
        if tuple(base.shape) != self.shape:
            raise ValueError(f"base must have shape {self.shape}, got {base.shape}.")
        self._retain_buffers(self.list_edited_planes())
        self._base, self._originals = base, {}

    def list_edited_planes(self) -> list[Index]:
        """Return the planes that differ from the base, in order."""
        return list(filter(self.is_edited, self.list_buffered_planes()))

    def is_edited(self, index: Index) -> bool:
        plane, original = self._buffers.get(index), self._originals.get(index)
        return plane is not None and (original is None or not np.array_equal(plane, original))

    def list_buffered_planes(self) -> list[Index]:
        return sorted(self._buffers.copy())

    def read_original(self, index: Index) -> Array:
        """Return the base's plane. Do not write to it."""
        plane = self._originals.get(index)
        return read_plane(self._base, index) if plane is None else plane

    def get_buffer(self, index: Index) -> Array:
        """Return the array in which a plane is painted. It shares no memory with the base."""
        if index not in self._buffers:
            self._originals[index] = self._committed[index] = self.get_display_plane(index)
            self._buffers[index] = np.array(self._originals[index], self.dtype, order="C")
        return self._buffers[index]

    def set_buffer(self, index: Index, buffer: Array) -> None:
        """Track ``buffer``, an array that someone else owns, as plane ``index``."""
        self.get_buffer(index)
        self._buffers[index] = buffer

    def write_plane(self, index: Index, plane: Array) -> None:
        """Replace a plane as an uncommitted edit, without computing the base's plane."""
        if index in self._buffers:
            self._buffers[index][...] = plane
        else:
            self._buffers[index] = np.array(plane, self.dtype, order="C")

    def get_uncommitted_edit(self, index: Index) -> PlaneEdit | None:
        with self._lock:
            buffer, committed = self._buffers.get(index), self._committed.get(index)
            if buffer is None or (committed is not None and np.array_equal(buffer, committed)):
                return None
            values = buffer.copy()
            changed = np.ones(values.shape, bool) if committed is None else values != committed
            return PlaneEdit(values, changed)

    def mark_committed(self, index: Index, edit: PlaneEdit) -> None:
        with self._lock:
            if index in self._buffers:
                committed = self._committed.get(index, edit.values)
                self._committed[index] = np.where(edit.changed, edit.values, committed)

    def draw_plane(self, index: Index, plane: Array) -> bool:
        """Show ``plane`` under any uncommitted pixels. Returns whether the display changed."""
        buffer = self.get_buffer(index)
        with self._lock:
            merged = np.where(buffer != self._committed.get(index, plane), buffer, plane)
            self._committed[index] = plane
            is_changed = not np.array_equal(buffer, merged)
            if is_changed:
                buffer[...] = merged
            return is_changed

    def drop_committed_buffers(self) -> None:
        """Show the base again in each plane that has no uncommitted edit."""
        self._retain_buffers(
            [i for i in self.list_buffered_planes() if self.get_uncommitted_edit(i)]
        )

    @contextmanager
    def use_blank_base(self) -> Iterator[None]:
        """Within the block, unpainted planes are displayed as zeros, and nothing is computed."""
        self._is_blank = True
        try:
            yield
        finally:
            self._is_blank = False

    def get_display_plane(self, index: Index) -> Array:
        if index in self._buffers:
            return self._buffers[index]
        if self._is_blank:
            return np.zeros(self.plane_shape, self.dtype)
        if isinstance(self._base, PlaneStack):
            return self._base.get_display_plane(index)
        return np.asarray(self._base[index])

    def __setitem__(self, key: Any, value: Any) -> None:
        shape, parts = self._locate(key)
        values = np.broadcast_to(value, shape)
        for index, within, target in parts:
            self.get_buffer(index)[within] = values[target]

    def __deepcopy__(self, memo: object) -> EditableStack:
        duplicate = EditableStack(self._base)
        for index in self.list_edited_planes():
            duplicate.write_plane(index, self.plane(index))
        duplicate._originals = {i: p for i, p in self._originals.items() if i in duplicate._buffers}
        return duplicate

    def _retain_buffers(self, indices: list[Index]) -> None:
        with self._lock:
            for planes in self._buffers, self._originals, self._committed:
                for index in planes.keys() - indices:
                    del planes[index]

    def _copy_plane(self, index: Index) -> Array:
        # A copy, so that a worker thread's plane does not change under the brush.
        buffer = self._buffers.get(index)
        return np.array(read_plane(self._base, index) if buffer is None else buffer, self.dtype)
