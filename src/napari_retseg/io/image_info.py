"""What a file's header says about an image, and the limits checked before decoding it."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.units import check_pixel_size

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

MAX_PIXELS = 100_000_000
MAX_PAGES = 100_000
TOO_LARGE = f"it is larger than the limit of {MAX_PIXELS // 10**6} megapixels"


class NoPhotographError(RetsegError):
    """A valid file of another kind, such as an OCT scan. A directory's listing skips it."""


@dataclass(frozen=True, slots=True)
class PlaneInfo:
    """One image: a file, or a page of one.

    Attributes
    ----------
    file
        Where it is stored.
    page
        Counted from 0; ``None`` if the file holds one image.
    shape, dtype
        As ``read_image`` returns it: (H, W) or (H, W, 3), after any EXIF rotation.
    spacing
        Micrometres between rows and between columns, if the file says (DICOM, or TIFF from OME or
        ImageJ) and an eye could have that size.
    error
        Why the header could not be read. The shape is then (0, 0).
    laterality
        "left" or "right", if the file says which eye it shows (DICOM).
    """

    file: Path
    page: int | None = None
    shape: tuple[int, ...] = (0, 0)
    dtype: str = "uint8"
    spacing: tuple[float, float] | None = None
    error: str | None = None
    laterality: str | None = None

    @property
    def pixel_size(self) -> float | None:
        """The side of a pixel in micrometres; ``None`` if unknown, or if pixels are not square."""
        if self.spacing and math.isclose(*self.spacing, rel_tol=1e-3):
            return self.spacing[0]
        return None

    @property
    def name(self) -> str:
        """The file's name, with the page if it has several."""
        return self.file.name if self.page is None else f"{self.file.name}, page {self.page + 1}"


def list_page_numbers(count: int) -> list[int | None]:
    """The ``page`` of each image in a file that holds ``count``."""
    if not 1 <= count <= MAX_PAGES:
        raise RetsegError(f"it holds {count} images, not from 1 to {MAX_PAGES}")
    return [None] if count == 1 else list(range(count))


def validate_shape(height: int, width: int, colour: bool, orientation: int = 1) -> tuple[int, ...]:
    """The shape of an image once upright. Refuses one past the size limit."""
    if height * width > MAX_PIXELS:
        raise RetsegError(f"{TOO_LARGE} ({width} x {height})")
    if min(height, width) < 1:
        raise RetsegError(f"it has no pixels ({width} x {height})")
    size = (width, height) if orientation in (5, 6, 7, 8) else (height, width)
    return (*size, 3) if colour else size


def convert_spacing(rows: Any, columns: Any, unit: float) -> tuple[float, float] | None:
    """A header's spacing in micrometres, from one in units of ``unit`` micrometres.

    None if it is malformed or no eye could have it: writers often leave 1 mm or a screen's 0.26.
    """
    try:
        spacing = round(float(rows) * unit, 6), round(float(columns) * unit, 6)
        check_pixel_size(spacing)
    except TypeError, ValueError:
        return None
    return spacing


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF or TIFF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.flip(pixels, flips.get(orientation, ()))
