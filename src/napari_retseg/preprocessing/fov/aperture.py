"""Trace the camera's aperture against an unlit border.

The lit region's outline is traced on a thumbnail. Where it is a sharp step it is the aperture's
rim. Where it is soft the retina merely fades into the dark, and a circle fitted to the sharp part
replaces it. An outline with no sharp part means that there is no border at all.
"""

from typing import NamedTuple

import cv2
import numpy as np

from napari_retseg.core.array_types import Array

_TOLERANCE = 1.5  # how far from the circle, in thumbnail pixels, a rim point may lie
_BORDER_NOISE = 5  # grey levels


class Aperture(NamedTuple):
    points: Array
    """(x, y) in the thumbnail. Their hull is the field of view."""
    is_round: bool
    """Whether a circle or an ellipse fits the rim, though its top and bottom may be cut off."""
    border: float
    """The brightness outside it."""
    is_single: bool
    """Whether every other lit region has under a third of its area."""


class _Trace(NamedTuple):
    points: Array
    sharp: Array
    soft: Array
    is_single: bool


def _measure_corner_levels(brightness: Array, inset: int) -> Array:
    """Return the four corners' brightness, darkest first, ``inset`` sixteenths from the frame."""
    side = max(min(brightness.shape) // 16, 2)
    ends = (
        slice(inset * side, (inset + 1) * side),
        slice(-(inset + 1) * side, -inset * side or None),
    )
    return np.sort(np.median([brightness[r, c].ravel() for r in ends for c in ends], axis=1))


def get_brightness_plane(thumbnail: Array) -> Array:
    """Return mainly red, the retina's brightest channel: film scans have a greenish border."""
    planes = cv2.split(thumbnail)
    return np.maximum(planes[0], np.maximum.reduce(planes) // 2)


def find_aperture(brightness: Array) -> Aperture | None:
    """Return the largest lit region of a thumbnail, or None if it shows no border."""
    height, width = brightness.shape
    last_pixel = np.array([width - 1, height - 1])
    smooth = cv2.medianBlur(brightness, 3)
    middle = smooth[height // 8 : -height // 8 : 4, width // 8 : -width // 8 : 4]
    retina = np.percentile(middle, 75)
    noncircular = None
    # A film scan's border is a fogged band inside a black one, so its level is tried second.
    for inset in 0, 1:
        border = _measure_corner_levels(smooth, inset)[1 + inset] + 2
        if retina < 1.5 * border:
            continue
        traced = _trace_outline(smooth, border ** (2 / 3) * retina ** (1 / 3))
        if traced is None:
            continue
        points, sharp, soft, is_single = traced
        circle = _fit_enclosing_circle(points[sharp], points)
        if circle is not None:
            centre, radius = circle
            distance = np.maximum(np.hypot(*(points - centre).T), 1)
            is_projected = soft | (distance > radius + _TOLERANCE)  # fades, and the notch
            low, high = _find_straight_edges(points, sharp, last_pixel)
            points[is_projected] = centre + (points[is_projected] - centre) * (
                radius / distance[is_projected, None]
            )
            return Aperture(np.clip(points, low, high), True, border, is_single)
        if noncircular is None and retina > 5 * border and _is_flat_outside(smooth, points):
            noncircular = Aperture(points, _is_oval(points[sharp], points), border, is_single)
    return noncircular


def _is_flat_outside(brightness: Array, outline: Array) -> bool:
    """Whether most of what lies around ``outline`` has one level, unlike a dimmer retina."""
    hull = cv2.convexHull(np.round(outline).astype(np.int32))
    inside = cv2.fillConvexPoly(np.zeros_like(brightness), hull, (1,))
    outside = brightness[cv2.dilate(inside, np.ones((5, 5), np.uint8)) == 0]
    return not outside.size or bool(np.ptp(np.percentile(outside, (15, 70))) <= _BORDER_NOISE)


def _trace_outline(brightness: Array, level: float) -> _Trace | None:
    """Return the outline of the largest region above ``level``, with its sharp and soft points.

    Points on the frame are neither. None if there is no such region with a real rim.
    """
    lit = (brightness > level).view(np.uint8)
    lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))  # detaches text
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    if not len(areas) or areas.max() < 0.1 * lit.size:
        return None
    is_single = np.count_nonzero(areas > areas.max() / 3) == 1
    points = contours[areas.argmax()][:, 0].astype(np.float32)
    is_off_frame = ((points > 0) & (points < np.array(lit.shape[::-1]) - 1)).all(axis=1)

    # The rim is the steepest edge along each radius, since glow can carry the outline past it.
    outward = points - (points.min(axis=0) + points.max(axis=0)) / 2
    outward /= np.maximum(np.hypot(*outward.T), 1)[:, None]
    steps = np.arange(-9, 4.1, 0.5, dtype=np.float32)
    along = points[:, None] + steps[:, None] * outward[:, None]
    profiles = cv2.remap(
        brightness.astype(np.float32) + 2,
        along[..., 0],
        along[..., 1],
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    inside, outside = profiles[:, :-6], profiles[:, 6:]
    gradients = inside - outside + profiles[:, 2:-4] - profiles[:, 4:-2]
    steepest = np.arange(len(points)), gradients.argmax(axis=1)
    sharp = is_off_frame & (inside[steepest] > 1.45 * outside[steepest])
    if sharp.sum() < max(0.3 * is_off_frame.sum(), 0.05 * len(points)):
        return None
    points[sharp] = along[:, 3:][steepest][sharp] - 0.3 * outward[sharp]
    return _Trace(points.astype(float), sharp, is_off_frame & ~sharp, bool(is_single))


def _find_straight_edges(points: Array, sharp: Array, last_pixel: Array) -> tuple[Array, Array]:
    """Return the (x, y) limits at which the aperture is cut off straight, or else the frame's."""
    low, high = points.min(axis=0), points.max(axis=0)
    min_run = 0.1 * (high - low).max()
    return (
        np.where((points[sharp] <= low + 1).sum(axis=0) > min_run, low, 0),
        np.where((points[sharp] >= high - 1).sum(axis=0) > min_run, high, last_pixel),
    )


def _fit_enclosing_circle(rim: Array, outline: Array) -> tuple[Array, float] | None:
    """Return the circle that most rim points lie on, if it contains nearly all of the outline."""
    fitted = fit_circle(rim)
    if fitted is None:
        return None
    centre, radius, inliers = fitted
    spilled_fraction = np.mean(np.hypot(*(outline - centre).T) > radius + 2 * _TOLERANCE)
    # A plain circle may spill more, as where a thin margin of the retina's colour touches it.
    max_spilled = 0.25 if inliers.mean() > 0.6 else 0.12
    if (
        inliers.mean() < 0.3
        or spilled_fraction > max_spilled
        or radius > np.ptp(outline, axis=0).max()
    ):
        return None
    return centre, radius


def _is_oval(rim: Array, outline: Array) -> bool:
    """Whether an outline follows an ellipse, as in a photograph that was resized to a square."""
    low, high = outline.min(axis=0), outline.max(axis=0)
    curved = rim[((rim > low + 1) & (rim < high - 1)).all(axis=1)]
    if len(curved) < 0.3 * len(outline):
        return False
    centre, axes, degrees = cv2.fitEllipse(curved.astype(np.float32))
    if not 0.55 * max(axes) < min(axes) <= max(axes) < 2 * (high - low).max():
        return False
    rotated = ((outline - centre) @ (1, 1j)) * np.exp(-1j * np.radians(degrees))
    excess_radius = np.hypot(rotated.real / axes[0], rotated.imag / axes[1]) * 2 - 1
    return bool(
        np.mean(np.abs(excess_radius) < 0.02) > 0.4 and np.mean(excess_radius > 0.03) < 0.05
    )


def fit_circle(
    rim: Array, gaps: tuple[float, ...] = (0.08, 0.2, 0.33)
) -> tuple[Array, float, Array] | None:
    """Return the centre, radius and inliers of the circle that most of ``rim`` (n, 2) lies on.

    Candidates come from evenly spread triples, not random ones, so the result is repeatable.
    ``gaps`` are the distances within a triple, as fractions of the rim.
    """
    design = np.column_stack([2 * rim, np.ones(len(rim))])
    squares = (rim**2).sum(axis=1)
    starts = np.arange(16)[:, None, None] / 16
    offsets = np.array(gaps)[:, None] * np.arange(3)
    triples = ((starts + offsets).reshape(-1, 3) * len(rim)).astype(int) % len(rim)
    triples = triples[np.abs(np.linalg.det(design[triples])) > 1]
    if not len(triples):
        return None

    def compute_residuals(solutions: Array, points: Array) -> Array:
        x, y, c = solutions.T[..., None]
        return np.hypot(points[:, 0] - x, points[:, 1] - y) - np.sqrt(np.abs(c + x * x + y * y))

    candidates = np.linalg.solve(design[triples], squares[triples][..., None])[..., 0]
    votes = (np.abs(compute_residuals(candidates, rim[::4])) < _TOLERANCE).sum(axis=1)
    inliers = np.abs(compute_residuals(candidates[votes.argmax()], rim)) < _TOLERANCE
    solution = np.linalg.lstsq(design[inliers], squares[inliers])[0]
    return solution[:2], float(np.sqrt(solution[2] + solution[:2] @ solution[:2])), inliers
