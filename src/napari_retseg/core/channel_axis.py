"""Locate the colour axis of an image array."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import cv2
import numpy as np
from cachetools import LRUCache, cached

MIN_SIDE = 32
_PACKAGE_DASK_PREFIXES = ("planes-", "photographs-", "retseg")


def is_rgb(shape: Sequence[int]) -> bool:
    """Whether the last axis holds colours (RGB or RGBA) rather than columns."""
    return len(shape) >= 3 and shape[-1] in (3, 4)


def is_channels_first(image: Any) -> bool:
    """Whether an array of shape (3, H, W) is one colour photograph, and not three grey ones.

    A lazy array of that shape is read to find out, a dask array only once. The exception is a
    stack that this package built from planes, such as three files or three scores.
    """
    shape: tuple[int, ...] = getattr(image, "shape", ())
    if len(shape) != 3 or shape[0] != 3 or min(shape[1:]) < MIN_SIDE:
        return False
    if not isinstance(image, np.ndarray) and not hasattr(image, "chunks"):
        return False
    if np.dtype(image.dtype).kind not in "uif":
        return False
    return _is_dask_colour(image) if hasattr(image, "dask") else _has_colour_planes(image)


@cached(LRUCache(256), key=lambda image: image.name, lock=Lock())
def _is_dask_colour(image: Any) -> bool:
    is_plane_stack = any(str(name).startswith(_PACKAGE_DASK_PREFIXES) for name in image.dask.layers)
    return not (is_plane_stack and image.numblocks[0] == 3) and _has_colour_planes(image)


def _has_colour_planes(image: Any) -> bool:
    """A photograph's red and green show the same detail, and its blue is darker than its red."""
    step = 1 + max(image.shape) // 256
    red, green, blue = np.nan_to_num(np.asarray(image[:, ::step, ::step]).astype(np.float32))
    if red.mean() <= 1.15 * blue.mean():
        return False
    # The signs of the slopes, so that a rim which three photographs share counts for little.
    first, second = (np.sign(np.diff(cv2.blur(plane, (3, 3)))) for plane in (red, green))
    return bool((first * second).sum() > 0.35 * np.abs(first * second).sum())
