"""Resample registered images onto one canvas, and blend the fields of a visit."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.eye.eye import Eye
from napari_retseg.preprocessing.normalisation import normalise_image
from napari_retseg.registration.alignment import Registration

_MAXIMUM_SIDE = 3200  # pixels
_GRID_STEP = 16  # the transform is evaluated at this spacing, and interpolated between
_OUTLINE_POINTS = 200
_OUTSIDE = -1e4


@dataclass(frozen=True, eq=False)
class AlignedEye:
    """An Eye with the registrations that lead from it to the reference image, in order."""

    eye: Eye
    chain: tuple[Registration, ...] = ()

    def to_reference(self, points: Array) -> Array:
        for registration in self.chain:
            points = registration.map_points(points)
        return points

    def from_reference(self, points: Array) -> Array:
        for registration in reversed(self.chain):
            points = registration.invert_points(points)
        return points


@dataclass(frozen=True)
class Canvas:
    """A grid whose pixel (0, 0) is at ``origin``, with pixels of ``step``, in the reference's."""

    origin: tuple[float, float]
    step: float
    shape: tuple[int, int]

    @classmethod
    def from_images(cls, images: Sequence[AlignedEye]) -> Canvas:
        """Return the smallest canvas that holds every field of view."""
        corners = []
        for image in images:
            fov = image.eye.fov.view(np.uint8)
            outline = np.vstack(cv2.findContours(fov, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])
            corners.append(
                image.to_reference(outline[:: len(outline) // _OUTLINE_POINTS + 1, 0, ::-1])
            )
        low, high = np.rint(np.vstack(corners).min(axis=0)), np.rint(np.vstack(corners).max(axis=0))
        step = max(float((high - low).max()) / _MAXIMUM_SIDE, 1.0)
        height, width = ((high - low) // step + 1).astype(int).tolist()
        return cls((float(low[0]), float(low[1])), step, (height, width))


def render_mosaic(images: Sequence[AlignedEye], canvas: Canvas) -> Array:
    """Return the uint8 (H, W, 3) blend of ``images``, black outside their fields of view.

    Each pixel comes mostly from the image in which it is farthest from the rim.
    """
    total = np.zeros((*canvas.shape, 3), np.float32)
    weights = np.zeros(canvas.shape, np.float32)
    for image in images:
        columns, rows = _compute_maps(image, canvas)
        pixels = normalise_image(image.eye.image)
        pixels = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        reduction = canvas.step / np.prod([registration.scale for registration in image.chain])
        if reduction > 1.5:  # against aliasing
            pixels = cv2.GaussianBlur(pixels, (0, 0), 0.4 * reduction)
        padded = np.pad(image.eye.fov, 1).view(np.uint8)
        depth = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1]
        weight = cv2.remap(depth / depth.max(), columns, rows, cv2.INTER_LINEAR) ** 3
        total += cv2.remap(pixels, columns, rows, cv2.INTER_LINEAR) * weight[..., None]
        weights += weight
    total /= np.maximum(weights, 1e-20)[..., None]
    return np.asarray(cv2.convertScaleAbs(total))


def _compute_maps(image: AlignedEye, canvas: Canvas) -> tuple[Array, Array]:
    """Return the image's column and row at each pixel of the canvas, as float32."""
    # One node beyond each edge, at the centres that cv2.resize assumes.
    counts = [side // _GRID_STEP + 3 for side in canvas.shape]
    nodes = (np.indices(counts).reshape(2, -1).T - 0.5) * _GRID_STEP - 0.5
    with np.errstate(invalid="ignore"):
        mapped = image.from_reference(nodes * canvas.step + canvas.origin)
    coarse = np.nan_to_num(mapped, nan=_OUTSIDE).astype(np.float32).T.reshape(2, *counts)
    crop = tuple(slice(_GRID_STEP, _GRID_STEP + side) for side in canvas.shape)
    rows, columns = (cv2.resize(axis, None, fx=_GRID_STEP, fy=_GRID_STEP)[crop] for axis in coarse)
    return columns, rows
