"""Recognise several photographs in one image, so that none is measured as if it were all."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.preprocessing.fov.aperture import fit_circle
from napari_retseg.preprocessing.fov.surround import compute_solidity, find_image_contours


def check_not_montage(thumbnail: Array, lit: Array) -> None:
    """Raise ``RetsegError`` if ``thumbnail`` holds several photographs.

    ``lit`` is each pixel's colour distance from both black and any drawn surround.
    """
    glow = int(np.percentile(lit, 80)) // 6  # which may join one photograph to the next
    for floor in 0, glow:
        contours = find_image_contours(cv2.subtract(lit, floor))
        if any(map(_has_several_circles, contours)):
            raise make_montage_error("several photographs that touch or overlap")
        similar_count = sum(
            _are_similar_images(thumbnail, contours[0], other) for other in contours[1:]
        )
        if similar_count:
            raise make_montage_error(
                f"{'two' if similar_count == 1 else similar_count + 1} photographs"
            )


def make_montage_error(content: str) -> RetsegError:
    return RetsegError(
        f"The picture holds {content}, as a stereo pair or a montage does. "
        "Crop it to one, or give a field of view."
    )


def _are_similar_images(thumbnail: Array, *contours: Array) -> bool:
    """Whether two contours hold images of one size, and are round or else alike in colour."""
    boxes = [cv2.boundingRect(contour) for contour in contours]
    sizes = np.array(boxes)[:, 2:]
    if min(map(compute_solidity, contours)) < 0.95 or not np.allclose(sizes[0], sizes[1], rtol=0.2):
        return False
    if sizes.min() < 0.4 * sizes.max() or sizes.prod(axis=1).min() < 0.02 * thumbnail[..., 0].size:
        return False
    filled = np.array([cv2.contourArea(contour) for contour in contours]) / sizes.prod(axis=1)
    first, second = (thumbnail[y : y + h, x : x + w].mean(axis=(0, 1)) for x, y, w, h in boxes)
    return bool(filled.max() < 0.92) or np.allclose(first, second, rtol=0.2, atol=10)


def _has_several_circles(contour: Array) -> bool:
    """Whether a contour runs round two or more apertures of one size, which touch or overlap."""
    if compute_solidity(contour) > 0.975:
        return False
    rim, circles = contour[:, 0].astype(float), []
    rim = rim[((rim > rim.min(axis=0) + 1) & (rim < rim.max(axis=0) - 1)).all(axis=1)]  # not cuts
    for _ in range(6):
        fitted = fit_circle(rim, gaps=(0.02, 0.04, 0.08, 0.15)) if len(rim) > 32 else None
        if fitted is None:
            break
        centre, radius, inliers = fitted
        angles = np.arctan2(*(rim[inliers] - centre).T)
        arc = 10 * len(np.unique(np.degrees(angles) // 10))
        is_enclosed = cv2.pointPolygonTest(contour, tuple(centre), measureDist=True) > radius / 2
        is_continuous = inliers.sum() > 0.6 * radius * np.radians(arc)  # random inliers are sparse
        fraction = np.pi * radius**2 / cv2.contourArea(contour)
        if arc >= 90 and is_enclosed and is_continuous and 0.05 < fraction < 0.85:
            circles.append((centre, radius))
        rim = rim[np.abs(np.hypot(*(rim - centre).T) - radius) > 3]
    return any(
        abs(radius - other) < 0.1 * radius and np.hypot(*(centre - other_centre)) > 0.4 * radius
        for index, (centre, radius) in enumerate(circles)
        for other_centre, other in circles[:index]
    )
