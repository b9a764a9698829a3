"""Brush strokes simulated from a reference mask, for choosing settings on training images."""

import cv2
import numpy as np
from skimage.morphology import skeletonize

from napari_retseg.core.array_types import Array, Mask


def simulate_random_strokes(truth: Mask, fov: Mask, seed: int, count: int = 12) -> Array:
    """Return ``count`` short strokes along vessels (1), and as many straight ones elsewhere (2)."""
    rng = np.random.default_rng(seed)
    unit = np.sqrt(fov.sum()) / 477  # 1 on DRIVE
    brush = 2 * round(unit) + 1
    skeleton = skeletonize(truth & fov).view(np.uint8)
    vessel, background = np.zeros((2, *truth.shape), np.uint8)
    radius = round(12 * unit)
    for y, x in rng.choice(np.argwhere(skeleton), count):
        top, left = max(y - radius, 0), max(x - radius, 0)
        window = np.s_[top : y + radius, left : x + radius]
        components = cv2.connectedComponents(skeleton[window])[1]
        vessel[window] |= components == components[y - top, x - left]
    for start in rng.choice(np.argwhere(fov & ~truth), count):
        angle = rng.uniform(0, 2 * np.pi)
        end = start + 45 * unit * np.array([np.sin(angle), np.cos(angle)])
        cv2.line(background, start[::-1].tolist(), end[::-1].astype(int).tolist(), 1)
    square = np.ones((brush, brush), np.uint8)
    is_near_vessel = cv2.dilate(truth.view(np.uint8), square).view(bool)
    strokes = cv2.dilate(vessel, square) * (truth & fov)
    strokes[cv2.dilate(background, square).view(bool) & fov & ~is_near_vessel] = 2
    return strokes


STYLES = ("stretch", "centreline", "patch")


def simulate_corrective_strokes(
    mask: Mask, truth: Mask, fov: Mask, style: str = "stretch"
) -> Array:
    """Return strokes on the errors of ``mask``.

    The 8 largest missed pieces and the 8 largest false alarms that lie more than 3 px from the
    other mask each get a stroke at their middle: a stretch 40 px long, that stretch's centreline
    alone, or a patch of 40 px in area. Sizes are for a field of view 540 px across.
    """
    unit = np.sqrt(fov.sum()) / 477
    strokes = np.zeros(truth.shape, np.uint8)
    for label, source, other in (1, truth, mask), (2, mask, truth):
        is_far = cv2.distanceTransform((~other).view(np.uint8), cv2.DIST_L2, 5) > 3 * unit
        _, components, stats, centroids = cv2.connectedComponentsWithStats(
            (source & fov & is_far).view("u1")
        )
        for component in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:8]:
            x, y, width, height, _ = stats[component]
            piece_mask = components[y : y + height, x : x + width] == component
            pixels = np.argwhere(skeletonize(piece_mask) if style == "centreline" else piece_mask)
            pixels += y, x
            centre = pixels[np.hypot(*(pixels - centroids[component, ::-1]).T).argmin()]
            distance = np.hypot(*(pixels - centre).T)
            count = round(40 * unit**2) if style == "patch" else np.sum(distance <= 20 * unit)
            strokes[tuple(pixels[np.argsort(distance, kind="stable")[:count]].T)] = label
    return strokes
