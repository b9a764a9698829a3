"""Masks and strokes, in every common encoding."""

from collections.abc import Mapping
from io import BytesIO
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.io.codecs.pillow import read_palette_indices
from napari_retseg.io.image_info import PathLike
from napari_retseg.io.image_reader import read_pixels

_MAX_LABEL_VALUE = 31
"""Pixel values up to this are label numbers; above it they are brightness."""
_MAX_STROKE_LABEL = 10
_OPTIONS = {"PNG": {"compress_level": 3}, "JPEG": {"quality": 92, "subsampling": 0}}


def read_mask(path: PathLike, page: int | None = None) -> Mask:
    """Read a mask as bool (H, W): 0/1, 0/255, 1-bit, palette, colour, transparent or JPEG.

    Bright is foreground, and so is every label or class, however dim. A photograph is refused, and
    so are black vessels on white.

    Parameters
    ----------
    path : path
    page : int, optional
        Which image of a file with several, from 0.

    Returns
    -------
    (H, W) bool array

    Raises
    ------
    RetsegError
        If the file is unreadable, a photograph, or inverted.
    """
    mask = _find_foreground(_apply_alpha(read_pixels(path, page)), path)
    if np.count_nonzero(mask) > mask.size / 4:
        from napari_retseg.io.mask_checks import check_not_inverted  # OpenCV is slow to import

        check_not_inverted(mask * np.uint8(255), str(path))
    return mask


def read_labels(path: PathLike, page: int | None = None) -> NDArray[np.uint8]:
    """Read label numbers as they are, and any other mask as 0 and 1."""
    pixels = _apply_alpha(read_pixels(path, page))
    levels = _get_channel_maximum(pixels)
    max_label = _MAX_LABEL_VALUE if pixels.itemsize == 1 else 254  # as encode_labels stores them
    if pixels.dtype.kind in "ui" and levels.min() in (0, 1, 2) and levels.max() <= max_label:
        return levels.astype(np.uint8)
    if pixels.ndim == 3 and Path(path).suffix.lower() in (".png", ".gif", ".bmp") and not page:
        with Path(path).open("rb") as file:
            indices = read_palette_indices(file)
        if indices is not None and _are_label_indices(indices):
            return np.ascontiguousarray(indices)
    return _find_foreground(pixels, path).astype(np.uint8)


def read_strokes(path: PathLike, page: int | None = None) -> NDArray[np.uint8]:
    """Read strokes: 0 unpainted, 1 vessel, 2 background, and 3 to 10 for painted classes.

    Parameters
    ----------
    path : path
    page : int, optional
        Which image of a file with several, from 0.

    Returns
    -------
    (H, W) uint8 array

    Raises
    ------
    RetsegError
        If the file is unreadable, or does not hold stroke labels.
    """
    strokes = read_labels(path, page)
    if strokes.max() > _MAX_STROKE_LABEL:
        raise RetsegError(
            f"{path} holds the value {strokes.max()}. "
            f"Strokes are 0 (unpainted), 1 (vessel), 2 (background) and up to {_MAX_STROKE_LABEL}."
        )
    return strokes


def looks_like_mask(pixels: Array) -> bool:
    """Whether an image is a mask or strokes and not a photograph."""
    if pixels.dtype.kind in "ui" and pixels.max() <= _MAX_LABEL_VALUE:
        return pixels.max() <= 2 or bool(np.mean(pixels == pixels.min()) > 0.5)
    sample = _get_channel_maximum(pixels[:: 1 + len(pixels) // 256])
    if np.mean(sample == 0) > 0.5 and _has_discrete_classes(sample):
        return True
    between, bright = _measure_shade_fractions(pixels)
    return between <= bright and between < 0.1 and np.mean(pixels <= pixels.min() + 8) > 0.05


def write_mask(path: PathLike, mask: ArrayLike) -> None:
    """Save a mask as 0 and 255, atomically, in a lossless format chosen by the suffix.

    Parameters
    ----------
    path : path
    mask : (H, W) array
        Every value but 0 is vessel.

    Raises
    ------
    RetsegError
        If the suffix names no lossless format.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".tif", ".tiff", ".gif", ".bmp", ".pgm", ".ppm"):
        raise RetsegError(f"Cannot save a mask as {Path(path).name}: use .png or .tif.")
    content = encode_mask(mask, Image.registered_extensions()[suffix])
    with write_atomically(path) as file:
        file.write(content)


def encode_mask(mask: ArrayLike, format: str = "PNG") -> bytes:
    """The content of a mask's file."""
    values = np.asarray(mask)
    if values.ndim != 2:
        raise RetsegError(f"A mask has shape (H, W), not {values.shape}.")
    pixels = (values if values.dtype == bool else values > 0) * np.uint8(255)
    if format != "PNG":
        return encode_image(pixels, format)
    import cv2  # slow to import

    # Pillow tries every row filter, which takes four times as long and compresses a mask less.
    options = {
        cv2.IMWRITE_PNG_COMPRESSION: 1,
        cv2.IMWRITE_PNG_FILTER: cv2.IMWRITE_PNG_FILTER_NONE,
        cv2.IMWRITE_PNG_STRATEGY: cv2.IMWRITE_PNG_STRATEGY_RLE,
    }
    return cv2.imencode(".png", pixels, list(chain(*options.items())))[1].tobytes()


def encode_labels(labels: Array, texts: Mapping[str, str] | None = None) -> bytes:
    """Encode a PNG with ``texts``: 0 and 255 for a mask, and otherwise the label numbers."""
    if labels.max() <= 1:
        pixels = (labels > 0) * np.uint8(255)
    elif labels.min() < 0 or labels.max() >= 2**16:
        raise RetsegError(
            f"A PNG holds labels from 0 to 65535, got {labels.min()} to {labels.max()}. "
            "Save these as zarr."
        )
    else:
        pixels = labels.astype(np.uint8 if labels.max() <= _MAX_LABEL_VALUE else np.uint16)
    content, info = BytesIO(), PngInfo()
    for key, text in (texts or {}).items():
        info.add_text(key, text)
    Image.fromarray(pixels).save(content, "PNG", pnginfo=info, **_OPTIONS["PNG"])
    return content.getvalue()


def encode_image(pixels: Array, format: str = "PNG") -> bytes:
    """The content of a file holding 8-bit grey or RGB pixels, or float32 for TIFF."""
    content = BytesIO()
    Image.fromarray(pixels).save(content, format, **_OPTIONS.get(format, {}))
    return content.getvalue()


def _are_label_indices(indices: Array) -> bool:
    """Whether a palette's indices are labels. A smoothed mask's background may have any index."""
    top = int(indices.max())
    return top == 2 or (2 < top <= _MAX_STROKE_LABEL and bool(np.mean(indices == 0) > 0.5))


def _apply_alpha(pixels: Array) -> Array:
    """Apply any alpha channel. A drawing in one colour is all in its alpha."""
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    if alpha.min() == alpha.max():
        return colour
    if not colour.any() or (colour == colour[0, 0]).all():
        return alpha
    return colour * (alpha > alpha.max() / 2)


def _get_channel_maximum(pixels: Array) -> Array:
    # Far quicker than a reduction along the short last axis.
    return np.maximum.reduce(list(np.moveaxis(pixels, 2, 0))) if pixels.ndim == 3 else pixels


def _measure_shade_fractions(pixels: Array) -> tuple[float, float]:
    """Return the fractions of pixels that have an intermediate channel, and that are bright."""
    sample = np.atleast_3d(pixels[:: 1 + len(pixels) // 256])
    top = float(pixels.max())
    between = ((sample > top / 8) & (sample < top * 7 / 8)).any(axis=2)
    return float(between.mean()), float(((sample >= top * 7 / 8).any(axis=2) & ~between).mean())


def _find_foreground(pixels: Array, path: PathLike) -> Mask:
    levels = _get_channel_maximum(pixels)
    bottom, top = float(levels.min()), float(levels.max())
    is_integer = pixels.dtype.kind != "f"
    if bottom == top:
        is_black = is_integer and 2 < top <= _MAX_LABEL_VALUE  # a palette's may be (4, 2, 4)
        return np.full(levels.shape, top > 0.5 and not is_black)
    if bottom >= 1 and top <= _MAX_LABEL_VALUE:  # classes counted from 1, in either order
        corners = np.sort(levels[[0, -1]][:, [0, -1]], axis=None)
        return levels != corners[1]
    if (is_integer and top <= _MAX_LABEL_VALUE) or _has_discrete_classes(levels):
        return levels > max(bottom, 0)
    if _measure_shade_fractions(pixels)[0] > 1 / 3 and len(np.unique(levels[::4, ::4])) > 8:
        raise RetsegError(f"{path} looks like a photograph, not a mask.")
    return levels > (_find_dimmest_class(levels, bottom, max(top, 1)) + bottom) / 2


def _has_discrete_classes(levels: Array) -> bool:
    """Whether each level above the lowest is a class, and not a soft edge or a JPEG's ringing."""
    bottom, top = levels.min(), levels.max()
    between = (levels > bottom) & (levels < top)
    if len(np.unique(levels[between])) <= 2:
        return True
    # A class fills areas, so its pixels equal their neighbours.
    pairs = between[:, 1:] & (levels[:, :-1] > bottom)
    return bool(pairs.any() and np.mean(levels[:, 1:][pairs] == levels[:, :-1][pairs]) > 0.9)


def _find_dimmest_class(levels: Array, bottom: float, top: float) -> float:
    """In a lossy or smoothed mask, the level of a second class if there is one, or else ``top``."""
    fractions = (levels[levels > bottom + (top - bottom) / 8] - bottom) / (top - bottom)
    counts = np.histogram(fractions, bins=14, range=(1 / 8, 1))[0]
    peak = 2 + int(counts[2:10].argmax())
    elsewhere = np.delete(counts[:11], [peak - 1, peak, peak + 1]).max()
    if counts[peak] > 0.05 * counts.sum() and counts[peak] > 3 * elsewhere:
        return bottom + (top - bottom) * (peak + 2.5) / 16
    return top
