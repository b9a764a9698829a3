"""A schematic of one analysed image that cannot reproduce text burnt into it.

No pixel of the image or of its masks is copied, since segmenters take letters for vessels.
The background is interpolated from 6 x 6 means. Vessels are smoothed curves, and each one spans
at least an eighth of the field, which the strokes of a line of text that fits the field do not.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from napari_retseg.core import colours
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.eye.eye import Eye
from napari_retseg.preprocessing.normalisation import normalise_image

DIAGRAM_SIZE = 560
"""The longer side, in pixels. The lengths below are in pixels of the diagram."""
_BACKGROUND_SAMPLES = 6
_MIN_CURVE_SPAN = DIAGRAM_SIZE / 8
_SMOOTHING_SIGMA = 5
_MIN_COVERAGE = 50  # of 255: a vessel thinner than a pixel of the diagram stays connected
_SUBPIXEL_BITS = 4


def draw_diagram(eye: Eye) -> Array:
    """Draw the longer vessels by class, the disc and the fovea, on the blurred field of view.

    Returns
    -------
    ndarray
        uint8 RGB, (H, W, 3), cropped to the field of view.
    """
    left, top, width, height = cv2.boundingRect(eye.fov.astype(np.uint8))
    scale = DIAGRAM_SIZE / max(width, height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    crop = np.s_[top : top + height, left : left + width]

    def resize_mask(mask: Mask) -> Mask:
        coverage = cv2.resize(mask[crop] * np.uint8(255), size, interpolation=cv2.INTER_AREA)
        return coverage > _MIN_COVERAGE

    def to_diagram(row: float, column: float) -> tuple[int, int]:
        return round((column - left) * scale), round((row - top) * scale)

    diagram = _draw_background(normalise_image(eye.image)[crop], resize_mask(eye.fov))
    disc_centre = eye.disc and to_diagram(eye.disc.row, eye.disc.column)
    root = (disc_centre or (size[0] // 2, size[1] // 2))[::-1]
    for mask, colour in (
        (eye.mask & ~(eye.arteries | eye.veins), colours.VESSEL),
        (eye.veins, colours.VEIN),
        (eye.arteries, colours.ARTERY),
    ):
        _draw_vessels(diagram, resize_mask(mask), root, colour)
    if eye.disc is not None:
        radius = round(eye.disc.radius * scale)
        cv2.circle(diagram, disc_centre, radius, colours.get_rgb(colours.DISC), 2, cv2.LINE_AA)
    if eye.fovea is not None:
        rgb = colours.get_rgb(colours.FOVEA)
        cv2.drawMarker(diagram, to_diagram(*eye.fovea), rgb, cv2.MARKER_CROSS, 18, 2)
    return diagram


def _draw_background(pixels: Array, fov: Mask) -> Array:
    """The coarse brightness and colour of ``pixels``, inside the convex hull of ``fov``."""
    rgb = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels
    means = cv2.resize(rgb, (_BACKGROUND_SAMPLES,) * 2, interpolation=cv2.INTER_AREA)
    background = cv2.resize(means, fov.shape[::-1], interpolation=cv2.INTER_CUBIC)
    hull = cv2.convexHull(cv2.findNonZero(fov.astype(np.uint8)))
    return background * cv2.fillConvexPoly(np.zeros(fov.shape, np.uint8), hull, 1)[..., None]


def _draw_vessels(diagram: Array, mask: Mask, root: tuple[int, int], colour: str) -> None:
    radii = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)
    for path in _trace_long_paths(mask, root):
        rows, columns = path.T
        samples = np.column_stack([columns, rows, radii[rows, columns]]).astype(float)
        smooth = ndimage.gaussian_filter1d(samples, _SMOOTHING_SIGMA, axis=0, mode="nearest")
        points = np.rint(smooth[:, :2] * 2**_SUBPIXEL_BITS).astype(int).tolist()
        thicknesses = np.clip(2 * smooth[:, 2] - 2, 1, 6).astype(int).tolist()
        for start, end, thickness in zip(points, points[1:], thicknesses, strict=False):
            cv2.line(
                diagram, start, end, colours.get_rgb(colour), thickness, cv2.LINE_AA, _SUBPIXEL_BITS
            )


def _trace_long_paths(mask: Mask, root: tuple[int, int]) -> Iterator[Array]:
    """Yield (n, 2) skeleton paths, each from a tip towards ``root`` until it meets another."""
    points = np.argwhere(skeletonize(mask))
    if not len(points):
        return
    starts, ends = KDTree(points).query_pairs(1.5, output_type="ndarray").T  # 8-connected
    lengths = np.hypot(*(points[starts] - points[ends]).T)
    graph = csr_array((lengths, (starts, ends)), shape=(len(points), len(points)))
    tree_count, trees = connected_components(graph, directed=False)
    root_distances = np.hypot(*(points - root).T)
    sources = []
    for tree in range(tree_count):
        members = np.flatnonzero(trees == tree)
        if np.ptp(points[members], axis=0).max() >= _MIN_CURVE_SPAN:
            sources.append(members[root_distances[members].argmin()])
    if not sources:
        return
    distances, predecessors, _ = dijkstra(graph, False, sources, True, min_only=True)
    is_drawn = np.zeros(len(points), bool)
    tips = np.setdiff1d(np.flatnonzero(predecessors >= 0), predecessors)
    for tip in tips[np.argsort(-distances[tips])]:
        path = [tip]
        while predecessors[path[-1]] >= 0 and not is_drawn[path[-1]]:
            path.append(predecessors[path[-1]])
        if np.hypot(*(points[path[0]] - points[path[-1]])) >= _MIN_CURVE_SPAN:
            is_drawn[path] = True
            yield points[path]
