"""Three-way merge of one corrected part, and the delta between two of its values.

Values are packed, and None stands for "as predicted".
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.eye.serialisation import pack_arrays, pack_part, unpack_arrays, unpack_part
from napari_retseg.eye.vessel_classes import UNTOUCHED, mark_untouched

MASK_PARTS = ("fov", "mask")
LABEL_PARTS = ("classes", "strokes", "painted")
"""Sparse label images, in which 0 is an uncorrected pixel."""

GetPrediction = Callable[[str], Mask | None]
"""Returns the predicted "fov" or "mask", or None if there is none."""


class PixelDelta(NamedTuple):
    """The changed pixels, as flat indices into an image of ``shape``, with both their values."""

    shape: tuple[int, ...]
    indices: Array
    before: Array
    after: Array


def merge_part(
    part: str,
    base: bytes | None,
    edited: bytes | None,
    stored: bytes | None,
    get_prediction: GetPrediction,
) -> tuple[bytes | None, bool]:
    """Apply the change from ``base`` to ``edited`` to ``stored``, which may have changed.

    Returns the merged value, and whether it overrides a change of that writer.
    """
    if stored in (base, edited):
        return edited, False
    if part == "trunks":
        old, new, current = (
            unpack_part(part, data) if data else () for data in (base, edited, stored)
        )
        retained = [choice for choice in current if choice in new or choice not in old]
        choices = (*retained, *(choice for choice in new if choice not in (*old, *retained)))
        return pack_part(part, choices) if choices else None, False
    if part not in MASK_PARTS + LABEL_PARTS:
        return edited, True
    old, new, current = _unpack_images(part, (base, edited, stored), get_prediction)
    changed = old != new
    overrides = bool((changed & (current != old) & (current != new)).any())
    merged = np.where(changed, new, current)
    if part in MASK_PARTS:
        predicted = get_prediction(part)
        is_predicted = predicted is not None and np.array_equal(merged, predicted)
        return None if is_predicted else pack_part(part, merged), overrides
    if part == "classes":
        marks = [unpack_part(part, data) == UNTOUCHED for data in (edited, stored) if data]
        mark_untouched(merged, np.any(marks, axis=0))
    return pack_part(part, merged) if merged.any() else None, overrides


def encode_delta(
    part: str, before: bytes | None, after: bytes | None, get_prediction: GetPrediction
) -> bytes | None:
    """The changed pixels of an image part, or the new value of any other."""
    if part not in MASK_PARTS + LABEL_PARTS:
        return after
    old, new = _unpack_images(part, (before, after), get_prediction)
    indices = np.flatnonzero(old != new)
    return pack_arrays(new.shape, np.diff(indices, prepend=0), old.take(indices), new.take(indices))


def decode_delta(part: str, data: bytes | None) -> object:
    """A ``PixelDelta`` for an image part. For any other, the value or None."""
    if data is None or part not in MASK_PARTS + LABEL_PARTS:
        return data and unpack_part(part, data)
    shape, steps, before, after = unpack_arrays(data)
    return PixelDelta(tuple(shape.tolist()), np.cumsum(steps), before, after)


def _unpack_images(
    part: str, packed: tuple[bytes | None, ...], get_prediction: GetPrediction
) -> list[Array]:
    """Each value as an image. At least one of ``packed`` is not None."""
    images = [unpack_part(part, data) if data else None for data in packed]
    default = get_prediction(part) if part in MASK_PARTS and None in packed else None
    if default is None:
        default = np.zeros_like(next(image for image in images if image is not None))
    filled = [default if image is None else image for image in images]
    return [image * (image != UNTOUCHED) for image in filled] if part == "classes" else filled
