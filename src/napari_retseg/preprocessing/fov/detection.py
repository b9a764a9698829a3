"""Find the field of view: the part of an image that shows retina.

It is nearly always a round aperture in a dark border, which is the fast path. Otherwise the
image is first cropped from whatever was drawn around it. If it still shows no aperture, the field
of view is the whole image. Lids and housing are left to the retina detector.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.channel_axis import MIN_SIDE
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.geometry import fill_convex_hull, find_content_box, make_thumbnail
from napari_retseg.preprocessing.fov.aperture import find_aperture, get_brightness_plane
from napari_retseg.preprocessing.fov.montage import check_not_montage, make_montage_error
from napari_retseg.preprocessing.fov.surround import (
    compute_colour_distance,
    compute_solidity,
    find_image_contours,
    find_retina_inside_halo,
    find_surround_colours,
    trim_fringe,
    trim_white_margin,
)

_THUMBNAIL_SIDE = 384
_MAX_DIGITAL_BORDER, _MAX_FILM_BORDER = 20, 45  # in grey levels


@dataclass(frozen=True)
class _Window:
    """A rectangle of the image and its thumbnail, (h, w, channels)."""

    pixels: Array
    origin: Array
    thumbnail: Array

    @classmethod
    def from_pixels(cls, pixels: Array, origin: Array, antialias: bool = True) -> _Window:
        """``antialias`` suppresses noise and JPEG ringing. A plain rim is found faster without."""
        if antialias:
            small = make_thumbnail(pixels, _THUMBNAIL_SIDE)
        else:
            shrink = min(1.0, _THUMBNAIL_SIDE / max(pixels.shape[:2]))
            size = [max(round(side * shrink), 8) for side in pixels.shape[1::-1]]
            small = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        return cls(pixels, origin, np.ascontiguousarray(np.atleast_3d(small)))

    @property
    def step(self) -> Array:
        return np.divide(self.pixels.shape[1::-1], self.thumbnail.shape[1::-1])

    def crop_to_points(self, points: Array) -> _Window:
        """Return the window on the bounding box of thumbnail ``points`` (x, y)."""
        left, top = np.rint(points.min(axis=0) * self.step).astype(int)
        right, bottom = np.rint((points.max(axis=0) + 1) * self.step).astype(int)
        return _Window.from_pixels(
            self.pixels[top:bottom, left:right], self.origin + np.array([left, top])
        )

    def to_image_points(self, points: Array) -> Array:
        """Map thumbnail ``points`` (x, y) to the image. Those on the frame go to its outer edge."""
        last = np.array(self.thumbnail.shape[1::-1]) - 1
        points = np.where(points <= 0, -0.5, np.where(points >= last, last + 0.5, points))
        return (points + 0.5) * self.step - 0.5 + self.origin


def find_fov(pixels: Array) -> Mask:
    """Return the field of view of normalised pixels, without the camera's notch.

    Raises RetsegError if the image is blank or tiny, or holds several photographs.
    """
    rows, columns = find_content_box(pixels)
    content = pixels[rows, columns]
    height, width = content.shape[:2]
    window = _Window.from_pixels(content, np.zeros(2), antialias=False) if content.size else None
    if window is None or window.thumbnail.min() == window.thumbnail.max():
        raise RetsegError("The image is blank: all its pixels are alike.")
    if min(height, width) < MIN_SIDE:
        raise RetsegError(
            f"The picture is {width} x {height} pixels, too small to show a retina "
            f"(at least {MIN_SIDE} each way)."
        )
    outline = _find_outline(window)
    fov = np.zeros(pixels.shape[:2], np.uint8)
    if outline is None:
        fov[rows, columns] = 1
    else:
        fixed_point = np.round(outline * 16).astype(np.int32)
        cv2.fillConvexPoly(fov[rows, columns], cv2.convexHull(fixed_point), (1,), shift=4)
    return fov.view(bool)


def _find_outline(window: _Window) -> Array | None:
    """Return the field of view's outline, or None if it fills the frame."""
    aperture = find_aperture(get_brightness_plane(window.thumbnail))
    plain_outline = None if aperture is None else window.to_image_points(aperture.points)
    is_typical = aperture is not None and aperture.is_round and aperture.is_single
    if aperture and is_typical and aperture.border <= _MAX_DIGITAL_BORDER:
        return window.to_image_points(trim_white_margin(window.thumbnail, aperture.points))
    window = _Window.from_pixels(window.pixels, window.origin)
    colours = find_surround_colours(window.thumbnail)
    has_dark_surround = all(colour.max() <= _MAX_DIGITAL_BORDER for colour in colours)
    if aperture and is_typical and aperture.border <= _MAX_FILM_BORDER and has_dark_surround:
        return plain_outline
    framed, is_round = _find_outline_in_surround(window, colours)
    if framed is None or (plain_outline is not None and has_dark_surround and not is_round):
        return plain_outline
    return framed


def _find_outline_in_surround(window: _Window, colours: list[Array]) -> tuple[Array | None, bool]:
    """Return the outline inside a drawn surround or dark corners, and whether it is round."""
    lit = np.minimum(
        compute_colour_distance(window.thumbnail, colours), get_brightness_plane(window.thumbnail)
    )
    check_not_montage(window.thumbnail, lit)
    images = [
        _find_outline_in_contour(window, c, colours)
        for c in find_image_contours(lit)
        if _is_solid(c)
    ]
    apertures = [outline for outline, is_round in images if is_round]
    if len(apertures) > 1:
        raise make_montage_error(f"{len(apertures)} photographs")
    if apertures:
        return apertures[0], True
    between_corners = _find_outline_between_corners(window)
    if between_corners is not None:
        return between_corners, True
    return images[0][0] if images and colours else None, False


def _find_outline_between_corners(window: _Window) -> Array | None:
    """Locate a photograph on a shaded or patterned background by its own dark border."""
    dark = cv2.erode(
        (get_brightness_plane(window.thumbnail) <= _MAX_DIGITAL_BORDER).view(np.uint8),
        np.ones((7, 7)),
    )
    if not dark.any():
        return None
    crop = window.crop_to_points(cv2.findNonZero(cv2.dilate(dark, np.ones((7, 7)))).reshape(-1, 2))
    if not 0.1 < crop.pixels.size / window.pixels.size < 0.9:
        return None
    aperture = find_aperture(get_brightness_plane(crop.thumbnail))
    return crop.to_image_points(aperture.points) if aperture and aperture.is_round else None


def _find_outline_in_contour(
    window: _Window, contour: Array, colours: list[Array]
) -> tuple[Array, bool]:
    """Return the outline of the field of view within one contour, and whether it is round."""
    crop = window.crop_to_points(contour[:, 0])
    crop = crop.crop_to_points(trim_fringe(compute_colour_distance(crop.thumbnail, colours)))
    corners = (window.to_image_points(contour[:, 0]) - crop.origin + 0.5) / crop.step - 0.5
    region = cv2.fillPoly(
        np.zeros(crop.thumbnail.shape[:2], np.uint8), [np.round(corners).astype(np.int32)], (1,)
    )
    hull = fill_convex_hull(region)
    brightness = get_brightness_plane(crop.thumbnail)
    # In order of decreasing reliability. The first that shows a round rim is used.
    rim_maps = (
        find_retina_inside_halo(crop.thumbnail),
        np.minimum(compute_colour_distance(crop.thumbnail, colours), brightness) * hull,
        brightness,
        region * np.uint8(255),
        hull * np.uint8(255),
    )
    rim = next(
        (
            aperture.points
            for aperture in map(find_aperture, rim_maps)
            if aperture and aperture.is_round
        ),
        None,
    )
    points = cv2.convexHull(cv2.findNonZero(hull)).reshape(-1, 2) if rim is None else rim
    return crop.to_image_points(points), rim is not None


def _is_solid(contour: Array) -> bool:
    """Whether a contour could be an image's, and not a bar's or a drawing's."""
    sides = cv2.minAreaRect(contour)[1]
    return compute_solidity(contour) > 0.8 and min(sides) > 0.4 * max(sides)
