"""The prepared image that every method starts from."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Floats, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.preprocessing.colour_type import ColourType, classify_colours, sample_pixels
from napari_retseg.preprocessing.contrast import compute_local_contrast, find_nearest_inside
from napari_retseg.preprocessing.normalisation import get_green_plane
from napari_retseg.preprocessing.posterior_pole import PoleLandmarks
from napari_retseg.preprocessing.pyramid import Pyramid
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.preprocessing.working_grid import Grid


@dataclass(frozen=True, eq=False)
class Fundus:
    """An image on its working grid, with dark vessels.

    Arrays are (h, w) unless noted, and are computed lazily.
    """

    grid: Grid
    pixels: Array
    """The whole image as uint8, (H, W) or (H, W, 3), with its original polarity."""
    full_fov: Mask
    """The field of view at the image's own size, (H, W)."""
    vessels: str
    """The polarity of the vessels in ``pixels``: "dark" or "bright"."""
    pole: PoleLandmarks | None = None
    """The landmarks that gave a widefield image its working scale. None for any other image."""

    def restrict(self, fov: Mask) -> Fundus:
        """Return the same image with ``fov``, bool (H, W), as its field of view."""
        return Fundus(Grid.from_fov(fov, Preparation()), self.pixels, fov, self.vessels)

    @cached_property
    def pyramid(self) -> Pyramid:
        """The image in colour, at the sizes that the networks work at."""
        return Pyramid(self.grid, self.pixels, self.full_fov, self.vessels == "bright")

    @cached_property
    def fov(self) -> Mask:
        """The field of view."""
        cropped = self.full_fov[self.grid.box].view(np.uint8)
        size = self.grid.shape[::-1]
        return cv2.resize(cropped, size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)

    @cached_property
    def core(self) -> Mask:
        """The field of view less its rim."""
        return erode_rim(self.fov)

    @cached_property
    def _uninverted_green(self) -> Floats:
        return self.grid.resample_plane(get_green_plane(self.pixels[self.grid.box]))

    @cached_property
    def raw(self) -> Floats:
        """The green channel, 0 to 255."""
        return 255 - self._uninverted_green if self.vessels == "bright" else self._uninverted_green

    @cached_property
    def contrast(self) -> Floats:
        """``raw`` with the illumination removed: about -3 on a large vessel, 0 beyond ``core``."""
        (contrast,) = compute_local_contrast(
            [self._uninverted_green], self.core, self.grid.diameter * self.grid.scale
        )
        return -contrast if self.vessels == "bright" else contrast

    @cached_property
    def _nearest_index(self) -> Array:
        return find_nearest_inside(self.core)

    @cached_property
    def green(self) -> Floats:
        """``raw`` extrapolated past the rim, so that filters see no edge there."""
        return self.raw.take(self._nearest_index)

    @cached_property
    def red(self) -> Floats | None:
        """The red channel as ``green`` is. None for a grey image or one with bright vessels."""
        pixels = self.pixels[self.grid.box]
        sample = sample_pixels(pixels, self.full_fov[self.grid.box])
        if self.vessels == "bright" or classify_colours(sample) is ColourType.GREY:
            return None
        return (
            cv2.resize(cv2.extractChannel(pixels, 0), self.grid.shape[::-1])
            .take(self._nearest_index)
            .astype(np.float32)
        )

    @cached_property
    def flat(self) -> Floats:
        """``contrast`` extrapolated past the rim."""
        return self.contrast.take(self._nearest_index)


def as_mask(values: ArrayLike, shape: tuple[int, ...], name: str) -> Mask:
    """Return ``values != 0``. Raises ``RetsegError`` for NaN or another ``shape``."""
    array = np.asarray(values)
    if array.shape != shape:
        raise RetsegError(f"The {name} has shape {array.shape}, but {shape} is needed.")
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise RetsegError(f"The {name} holds NaN values.")
    values = array.view(np.uint8) if array.dtype == bool else array  # compares much faster
    return np.ascontiguousarray(values != 0)
