"""The results of the anatomy stages. Positions are (row, column) in the photograph's pixels."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError

GRADES = ("good", "usable", "reject")


@dataclass(frozen=True, eq=False)
class Disc:
    """The optic disc or cup. Its outline may run past the edge of the photograph."""

    outline: Array = field(repr=False)
    """(n, 2) corners of a closed polygon."""
    shape: tuple[int, int] = field(repr=False)
    """The photograph's (H, W)."""
    row: float = field(init=False)
    column: float = field(init=False)
    radius: float = field(init=False)
    """Of the circle with the outline's area."""

    def __post_init__(self) -> None:
        outline = np.array(self.outline, float)
        outline.flags.writeable = False
        if outline.ndim != 2 or outline.shape[1] != 2 or not np.isfinite(outline).all():
            raise RetsegError(
                f"The disc's outline must be finite points (n, 2), got shape {outline.shape}."
            )
        moments = cv2.moments(outline[:, ::-1].astype(np.float32))
        area = moments["m00"]
        if area <= 0:
            raise RetsegError(f"The disc's outline of {len(outline)} points encloses no area.")
        vars(self).update(
            outline=outline,
            row=moments["m01"] / area,
            column=moments["m10"] / area,
            radius=float(np.sqrt(area / np.pi)),
        )

    @classmethod
    def circle(cls, row: float, column: float, radius: float, shape: tuple[int, int]) -> Disc:
        """Make a circular disc.

        Parameters
        ----------
        row, column, radius : float
            In pixels.
        shape : (int, int)
            The image's (H, W).

        Returns
        -------
        Disc

        Raises
        ------
        RetsegError
            If ``radius`` is 0 or a value is not finite.
        """
        angles, step = np.linspace(0, 2 * np.pi, 64, endpoint=False, retstep=True)
        circumradius = radius * np.sqrt(step / np.sin(step))  # gives the polygon the circle's area
        return cls(
            np.column_stack([np.sin(angles), np.cos(angles)]) * circumradius + (row, column), shape
        )

    @classmethod
    def from_mask(cls, mask: Mask) -> Disc:
        """Outline the largest connected component of a mask.

        Parameters
        ----------
        mask : (H, W) array
            Nonzero inside the disc.

        Returns
        -------
        Disc

        Raises
        ------
        RetsegError
            If ``mask`` is empty.
        """
        pixels = np.ascontiguousarray(mask != 0).view(np.uint8)
        contours, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        if not contours:
            raise RetsegError("The disc's mask is empty.")
        shape = mask.shape[0], mask.shape[1]
        inner = cls(max(contours, key=cv2.contourArea)[:, 0, ::-1], shape)
        # A contour joins the centres of the edge pixels, a little inside the true edge.
        centre = np.array([inner.row, inner.column])
        return cls(centre + (inner.outline - centre) * (1 + 0.45 / inner.radius), shape)

    @cached_property
    def mask(self) -> Mask:
        """bool (H, W)."""
        from skimage.draw import polygon

        mask = np.zeros(self.shape, bool)
        mask[polygon(self.outline[:, 0], self.outline[:, 1], self.shape)] = True
        mask.flags.writeable = False
        return mask


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Each is None where the photograph does not show it."""

    disc: Disc | None
    fovea: tuple[float, float] | None
    side: str | None
    """Which eye it is: "left" or "right"."""
    cup: Disc | None = None


@dataclass(frozen=True, eq=False)
class VesselClasses:
    """A vessel mask divided into arteries and veins. A crossing is in both."""

    arteries: Mask
    veins: Mask
    confidence: Array
    """uint8 (H, W): the confidence of each vessel's class, from 50 to 100%. Elsewhere 0."""
    reason: str | None = None
    """Why the classes could not be told apart. Both masks are then empty."""


@dataclass(frozen=True, eq=False)
class Quality:
    """Whether the vessels in a photograph can be measured."""

    score: float
    """From 0 to 1."""
    grade: str
    """One of ``GRADES``."""
    reasons: tuple[str, ...]
    """What is wrong with the image, as text."""
    gradable_cells: Mask = field(repr=False)
    """The gradable area on a coarse grid that spans the whole photograph."""
    shape: tuple[int, int] = field(repr=False)
    """The photograph's (H, W)."""

    @cached_property
    def gradable(self) -> Mask:
        """bool (H, W): where vessels can be seen. Combine it with the field of view."""
        cells = self.gradable_cells.view(np.uint8) * np.uint8(255)
        gradable = cv2.resize(cells, self.shape[::-1]) > 127
        gradable.flags.writeable = False
        return gradable
