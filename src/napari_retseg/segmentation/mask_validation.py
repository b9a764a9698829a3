"""Refuse a vessel mask that does not belong to its photograph, and name the cause.

Only a clear mismatch is refused. A mask with too few lines to be a vessel tree, such as a drawn
shape or a small tracing, is accepted, and so is any mask of an image that shows no retina.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.geometry import estimate_line_length, find_content_box, make_thumbnail
from napari_retseg.io.mask_checks import (
    MAX_VESSEL_FRACTION,
    MIN_TREE_LENGTH,
    check_not_inverted,
    is_photograph,
)
from napari_retseg.preprocessing.normalisation import extract_green_channel
from napari_retseg.segmentation.preparation import prepare_fundus

_MIN_AGREEMENT = 10.0
"""Standard deviations above the agreement of the same mask when shifted. On the training
sets, the published masks reach 28 or more, and rotated ones or another eye's under 8."""
_COARSE_SIDE, _FINE_SIDE = 160, 384  # thumbnails' sides
_INVERSE_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "mirrored left to right": np.fliplr,
    "mirrored top to bottom": np.flipud,
    "turned by 180 degrees": lambda plane: np.rot90(plane, 2),
    "turned a quarter clockwise": np.rot90,
    "turned a quarter anticlockwise": lambda plane: np.rot90(plane, -1),
    "transposed": np.transpose,
    "turned a quarter and mirrored": lambda plane: np.rot90(plane, 2).T,
}
"""The inverse of each transform that a mask may have undergone."""
_EXIF_HINT = "The photograph's EXIF rotation is applied, and the program that drew it may not have."


def check_mask(mask: ArrayLike, image: ArrayLike | None = None, *, name: str = "The mask") -> None:
    """Raise RetsegError if ``mask`` is a photograph, inverted, turned, or another eye's.

    Parameters
    ----------
    mask : (H, W) array
        The values as they were given. Every value but 0 is vessel.
    image : (H, W) or (H, W, 3) array, optional
        Without it, only a photograph or an inverted mask can be detected.
    name
        The subject of the error message.

    Raises
    ------
    RetsegError
        With the cause of the mismatch.
    """
    values = np.asarray(mask)
    if is_photograph(values):
        raise RetsegError(f"{name} looks like a photograph, not a mask.")
    if values.ndim != 2 or not values.size:
        raise RetsegError(f"{name} must be one plane of shape (rows, columns), not {values.shape}.")
    if values.dtype != bool and 0 < values.min() < values.max():
        raise RetsegError(
            f"{name} has no background: its values run from {values.min()} to {values.max()}, "
            "and all but 0 count as vessel."
        )
    green = None if image is None else extract_green_channel(image)
    if green is not None and green.shape != values.shape:
        hint = f" It is turned a quarter. {_EXIF_HINT}" if green.shape == values.shape[::-1] else ""
        raise RetsegError(
            f"{name} has shape {values.shape}, but its photograph has {green.shape}.{hint}"
        )
    binary = np.ascontiguousarray(values if values.dtype == bool else values != 0).view(np.uint8)
    binary = cv2.threshold(binary, 0, 255, cv2.THRESH_BINARY)[1]
    box = find_content_box(binary)
    if min(binary[box].shape) < 64:
        return
    # The fast path: a coarse thumbnail accepts nearly every mask, at a tenth of the cost.
    coarse = make_thumbnail(binary[box], _COARSE_SIDE)
    if coarse.mean() < 0.3 * 255 and (
        green is None or _is_aligned(coarse, green[box], _COARSE_SIDE)
    ):
        return
    thumbnail = make_thumbnail(binary[box], 512) > 127
    check_not_inverted(binary, name)
    if image is None or green is None:
        return
    if thumbnail.mean() > 0.5:
        fov = _find_fov_or_none(image)
        if fov is not None and (fraction := np.mean(binary[fov] > 0)) > MAX_VESSEL_FRACTION:
            raise RetsegError(
                f"{name} covers {fraction:.0%} of the retina. It is inverted, or a field of view, "
                "and not a mask of vessels."
            )
    elif (
        estimate_line_length(thumbnail) > MIN_TREE_LENGTH
        and not _is_aligned(binary[box], green[box], _FINE_SIDE)
        and _find_fov_or_none(image) is not None
    ):
        lines, detail = _extract_lines(binary, _FINE_SIDE), _extract_detail(green, _FINE_SIDE)
        raise RetsegError(f"{name} {_describe_mismatch(lines, detail)}")


def _find_fov_or_none(image: ArrayLike) -> Mask | None:
    try:
        return prepare_fundus(image).full_fov
    except RetsegError:
        return None


def _extract_detail(plane: Array, side: int) -> Array:
    """Return a thumbnail of the detail in a uint8 ``plane`` that is as narrow as a vessel.

    A median gives the background, since it preserves a step such as the rim without ringing.
    """
    thumbnail = np.ascontiguousarray(make_thumbnail(plane, side))
    return cv2.subtract(thumbnail, cv2.medianBlur(thumbnail, side // 32 | 1), dtype=cv2.CV_32F)


def _extract_lines(binary: Array, side: int) -> Array:
    """Return a thumbnail of a mask less its local density, so that only line positions count."""
    thumbnail = make_thumbnail(binary, side).astype(np.float32)
    return thumbnail - cv2.blur(thumbnail, (side // 16,) * 2)


def _is_aligned(binary: Array, green: Array, side: int) -> bool:
    lines, image = _extract_lines(binary, side), _extract_detail(green, side)
    # A regular pattern also agrees with itself when shifted, so a high correlation is enough.
    is_correlated = abs(np.vdot(lines, image)) > 0.3 * np.linalg.norm(lines) * np.linalg.norm(image)
    return bool(is_correlated) or _compute_agreement(lines, image) > _MIN_AGREEMENT


def _compute_agreement(lines: Array, image: Array) -> float:
    """Return the absolute z-score of the correlation, against that of shifted copies."""
    strength = np.sqrt(np.abs(image))  # so that a glint or a label does not outweigh vessels
    image = np.copysign(strength, image).ravel()
    flat, width = lines.ravel() - lines.mean(), lines.shape[1]
    shifts = [dy * width + dx for dy in (7, 16, 27, 39) for dx in (-31, -12, 9, 22)]
    shifts = [shift for shift in shifts if shift < len(flat)]
    null_scores = [flat[shift:] @ image[:-shift] for shift in shifts] + [
        flat[:-shift] @ image[shift:] for shift in shifts
    ]
    return float(abs(flat @ image - np.mean(null_scores)) / (np.std(null_scores) + 1e-6))


def _describe_mismatch(lines: Array, image: Array) -> str:
    """Return the cause, for a mask that does not match its image."""
    agreements = {
        transform: _compute_agreement(np.ascontiguousarray(invert(lines)), image)
        for transform, invert in _INVERSE_TRANSFORMS.items()
        if invert(lines).shape == image.shape
    }
    transform = max(agreements, key=lambda transform: agreements[transform])
    if agreements[transform] > 1.5 * _MIN_AGREEMENT:
        return f"does not fit its photograph: it is {transform}. {_EXIF_HINT}"
    return (
        "does not fit its photograph: its vessels are not where the photograph's are. "
        "It may be another eye's, or shifted."
    )
