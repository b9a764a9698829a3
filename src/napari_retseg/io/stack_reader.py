"""Many files as one lazy stack."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.file_scan import read_info
from napari_retseg.io.image_info import Paths, PlaneInfo
from napari_retseg.io.image_reader import read_image
from napari_retseg.stacks.plane_stack import Index, PlaneStack

if TYPE_CHECKING:
    import dask.array as da


def read_stack(paths: Paths, *, recursive: bool = False) -> da.Array:
    """Open directories, files or a multi-page file as a dask array, (N, H, W) or (N, H, W, 3).

    Only headers are read until a plane is computed. Smaller images are padded with black below
    and to the right; ``read_info`` gives each one's own shape. If any is in colour, all are; if bit
    depths differ, all are brought to the deepest. An unreadable file keeps its index, and raises
    RetsegError when its own plane is computed.

    Parameters
    ----------
    paths : path or sequence of paths
        Files and directories.
    recursive : bool
        Whether to search subdirectories.

    Returns
    -------
    (N, H, W) or (N, H, W, 3) dask array

    Raises
    ------
    RetsegError
        If ``paths`` holds no image.
    """
    planes = read_info(paths, recursive=recursive)
    stack = stack_files(planes)
    # A file that has changed gives a new name, so that no cache serves its old pixels.
    statuses = [None if plane.error else plane.file.stat() for plane in planes]
    signatures = [
        status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses
    ]
    token = hashlib.sha256(ascii((planes, signatures)).encode()).hexdigest()[:32]
    return stack.to_dask(f"photographs-{token}")


def stack_files(planes: Sequence[PlaneInfo]) -> PlaneStack:
    """The stack of ``read_stack``, from planes that ``read_info`` has described."""
    readable = [plane for plane in planes if not plane.error]
    if not readable:
        raise RetsegError(planes[0].error)
    shape = compute_canvas_shape(readable) + (
        (3,) if any(len(plane.shape) == 3 for plane in readable) else ()
    )
    dtypes = {plane.dtype for plane in readable}
    if len(dtypes) > 1:
        dtypes = {"uint16" if dtypes == {"uint8", "uint16"} else "float32"}
    dtype = np.dtype(dtypes.pop())
    return PlaneStack(
        partial(_read_padded_plane, planes, shape, dtype), (len(planes),), shape, dtype
    )


def compute_canvas_shape(planes: Sequence[PlaneInfo]) -> tuple[int, ...]:
    """The (H, W) that holds every one of the planes."""
    return max(plane.shape[0] for plane in planes), max(plane.shape[1] for plane in planes)


def pad_image(pixels: Array, shape: tuple[int, ...]) -> Array:
    """Extend an image to ``shape`` with zeros below and to the right, and grey to colour."""
    if pixels.shape == shape:
        return pixels
    result = np.zeros(shape, pixels.dtype)
    result[: pixels.shape[0], : pixels.shape[1]] = (
        pixels[..., None] if pixels.ndim < len(shape) else pixels
    )
    return result


def _read_padded_plane(
    planes: Sequence[PlaneInfo], shape: tuple[int, ...], dtype: np.dtype[np.generic], index: Index
) -> Array:
    plane = planes[index[0]]
    if plane.error:
        raise RetsegError(plane.error)
    pixels = read_image(plane.file, plane.page or 0)
    if (pixels.shape, pixels.dtype.name) != (plane.shape, plane.dtype):
        raise RetsegError(f"{plane.file} has changed since it was opened. Open it again.")
    return pad_image(_convert_dtype(pixels, dtype), shape)


def _convert_dtype(pixels: Array, dtype: np.dtype[np.generic]) -> Array:
    """Planes of different depths are brought to one range, so that one contrast shows them all."""
    if pixels.dtype == dtype:
        return pixels
    if dtype == np.uint16:
        return pixels * np.uint16(257)
    return pixels.astype(np.float32) / np.float32(max(pixels.max(), 1))
