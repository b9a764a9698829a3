"""Convert pixels of any type and range to one 8-bit form."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, drop_alpha
from napari_retseg.core.channel_axis import is_channels_first, is_rgb
from napari_retseg.core.errors import RetsegError


def normalise_image(image: ArrayLike) -> Array:
    """Return one image as uint8, (H, W) or (H, W, 3), with its brightest value at 255.

    Dividing by the image's own peak, not by its type's, makes 8, 12 and 16 bits and floats in any
    range all give the same bytes, with no assumption about the bit depth.

    Raises
    ------
    RetsegError
        If ``image`` has another shape, is not real, or holds NaN or infinite values.
    """
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    elif pixels.ndim == 3 and len(pixels) == 3 and not is_rgb(pixels.shape):
        if not is_channels_first(pixels):
            raise RetsegError(
                f"An array of shape {pixels.shape} looks like three grey pictures. If it is one "
                "in colour, put the colours last: (H, W, 3)."
            )
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 2 + is_rgb(pixels.shape) or not pixels.size:
        raise RetsegError(f"image must have shape (H, W) or (H, W, 3), got {pixels.shape}.")
    if pixels.dtype.kind not in "buif":
        raise RetsegError(f"image must hold real numbers, got {pixels.dtype}.")
    if pixels.ndim == 3 and pixels.shape[-1] == 4:
        pixels = drop_alpha(pixels)
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(np.float32)
        if not np.isfinite(pixels).all():
            raise RetsegError("The image holds NaN or infinite values.")
        pixels -= min(pixels.min(), 0)
    pixels = np.ascontiguousarray(pixels)
    peak = _estimate_peak(pixels)
    if pixels.dtype == np.uint8 and peak == 255:
        return pixels
    # The offset rounds exact halves the same way for every type.
    return cv2.convertScaleAbs(pixels, alpha=255 / (peak or 1), beta=1e-3)


def _estimate_peak(pixels: Array) -> float:
    """Return the brightest value, unless that is a white label or margin far above the image."""
    peak, step = float(pixels.max()), 1 + len(pixels) // 100
    sample = pixels[::step, ::step]
    positive = sample[(sample > 0) & (sample < peak)] if peak > 255 else sample[sample > 0]
    typical = float(np.percentile(positive, 95, method="lower")) if positive.size else peak
    return 3 * typical if peak > 14 * typical else peak


def get_green_plane(pixels: Array) -> Array:
    """Return the green channel of normalised ``pixels``, or the pixels themselves if grey."""
    return pixels if pixels.ndim == 2 else cv2.extractChannel(pixels, 1)


def extract_green_channel(image: ArrayLike) -> Array:
    """Return the green channel of any image, or its grey values, as uint8 (H, W)."""
    return get_green_plane(normalise_image(image))
