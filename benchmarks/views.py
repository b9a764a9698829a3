"""Simulated second views of a fundus photograph, with known correspondences.

The retina is a sphere, seen by a pinhole camera at the eye's nodal point. Turning the eye and
moving the pinhole within the pupil gives the nonplanar warp between two real fields.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from napari_retseg.core.array_types import Array, Mask

NODAL_DISTANCE = 0.42  # from the centre of the eye, in its radii
_GAMMA = 2.2
_GRID_STEP = 8  # the warp is evaluated at this spacing, and interpolated between


@dataclass(frozen=True)
class View:
    """Angles are in degrees, and ``pupil_offset`` is in radii of the eye."""

    size: int
    field_angle: float = 45.0
    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    pupil_offset: float = 0.0
    distortion: float = 0.0

    def to_retina(self, pixels: Array) -> Array:
        """From (n, 2) pixels to (n, 3) points on the unit sphere."""
        plane = (pixels - (self.size - 1) / 2) / (self.size / 2)
        plane = plane * (1 + self.distortion * (plane**2).sum(axis=1, keepdims=True))
        rays = np.column_stack([plane * self._extent, np.ones(len(plane))])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        along = rays @ self._pinhole
        depths = np.sqrt(along**2 + 1 - self._pinhole @ self._pinhole) - along
        return (self._pinhole + depths[:, None] * rays) @ self._rotation.T

    def to_pixels(self, retina: Array) -> Array:
        """The inverse of ``to_retina``."""
        rays = retina @ self._rotation - self._pinhole
        plane = distorted = rays[:, :2] / rays[:, 2:] / self._extent
        for _ in range(12 if self.distortion else 0):
            plane = distorted / (1 + self.distortion * (plane**2).sum(axis=1, keepdims=True))
        return plane * self.size / 2 + (self.size - 1) / 2

    @property
    def _extent(self) -> float:
        return np.tan(np.radians(self.field_angle / 2))

    @property
    def _pinhole(self) -> Array:
        return np.array([0, self.pupil_offset, -NODAL_DISTANCE])

    @property
    def _rotation(self) -> Array:
        angles = self.roll, self.yaw, self.pitch
        return Rotation.from_euler("zxy", angles, degrees=True).as_matrix()


def render_view(image: Array, view: View, interpolation: int = cv2.INTER_CUBIC) -> Array:
    """Resample a square ``image``, taken as ``View(len(image))``, into ``view``."""
    count = -(-view.size // _GRID_STEP) + 2
    nodes = (np.indices((count, count)).reshape(2, -1).T - 0.5) * _GRID_STEP - 0.5
    coarse = View(len(image)).to_pixels(view.to_retina(nodes)).astype(np.float32)
    crop = (slice(_GRID_STEP, _GRID_STEP + view.size),) * 2
    rows, columns = (
        cv2.resize(axis, None, fx=_GRID_STEP, fy=_GRID_STEP)[crop]
        for axis in coarse.T.reshape(2, count, count)
    )
    warped = cv2.remap(image, columns, rows, interpolation)
    offsets = np.arange(view.size) - (view.size - 1) / 2
    warped[offsets[:, None] ** 2 + offsets**2 > (0.495 * view.size) ** 2] = 0
    return warped


def crop_square(image: Array, fov: Mask) -> Array:
    """The square around a field of view, padded with black where the frame cuts it."""
    x, y, width, height = cv2.boundingRect(fov.view(np.uint8))
    side = max(width, height)
    shift = np.array([[1, 0, (side - width) // 2 - x], [0, 1, (side - height) // 2 - y]], float)
    return cv2.warpAffine(image, shift, (side, side), flags=cv2.INTER_NEAREST)


def add_defocus(image: Array, diameter: float = 0.007) -> Array:
    """Blur the light with a disc whose ``diameter`` is a fraction of the image's side."""
    radius = diameter * len(image) / 2
    offsets = np.arange(-int(radius) - 1, int(radius) + 2)
    disc = np.clip(radius + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
    return _encode_light(cv2.filter2D(_decode_light(image), -1, disc / disc.sum()))


def add_haze(image: Array, fraction: float = 0.5) -> Array:
    """Scatter ``fraction`` of the light over a tenth of the image's side."""
    light = _decode_light(image)
    scattered = cv2.blur(light, (len(image) // 10,) * 2) * image.any(axis=2, keepdims=True)
    return _encode_light((1 - fraction) * light + fraction * scattered)


def _decode_light(image: Array) -> Array:
    return (image / np.float32(255)) ** _GAMMA


def _encode_light(light: Array) -> Array:
    return np.rint(255 * light.clip(0, 1) ** (1 / _GAMMA)).astype(np.uint8)


def add_lesions(image: Array, generator: np.random.Generator, count: int = 120) -> Array:
    """Paint haemorrhages, exudates and one large scar over a colour photograph."""
    size = len(image)
    gains = np.ones((size, size, 3), np.float32)
    for index in range(count):
        radii = generator.uniform(0.003, 0.022, 2) * size if index else (0.13 * size,) * 2
        box = tuple(generator.uniform(0.1, 0.9, 2) * size), tuple(2 * np.array(radii)), 30 * index
        cv2.ellipse(gains, box, (0.8, 0.45, 0.5) if index % 2 else (1.2, 1.7, 1.2), -1)
    gains = cv2.GaussianBlur(gains, (0, 0), size / 700)
    background = cv2.blur(image, (size // 20,) * 2)
    opacity = np.clip(np.abs(gains[..., 1:2] - 1) * 2, 0, 1)
    painted = (1 - opacity) * image + opacity * gains * background
    return (painted * image.any(axis=2, keepdims=True)).clip(0, 255).astype(np.uint8)
