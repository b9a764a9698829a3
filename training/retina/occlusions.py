"""What hides the retina: apertures, a widefield device's housing, eyelids and lashes.

Each function returns the new image and the coverage of what is left of the retina.
"""

import cv2
import numpy as np
from numpy.random import Generator

from napari_retseg.core.array_types import Array
from training.degrade import blur_image, sample_log_uniform, tint_plane
from training.retina.drawing import SIDE, X, Y, blend_images, draw_curves, draw_noise


def add_aperture(image: Array, rng: Generator) -> tuple[Array, Array]:
    power = 2 if rng.random() < 0.7 else rng.uniform(2, 8)
    width, height = rng.uniform(0.7, 1.2, 2).tolist() if rng.random() < 0.5 else (1, 1)
    distance = (np.abs(X / width) ** power + np.abs(Y / height) ** power) ** (1 / power)
    visible = np.clip((1 - distance) * SIDE / 2, 0, 1)
    border = 0 if rng.random() < 0.6 else rng.uniform(0, 0.15)
    return blend_images(np.full_like(image, border), image, visible), visible


def add_housing(image: Array, tint: Array, rng: Generator) -> tuple[Array, Array]:
    """Concentric bands outside an ellipse, and smooth wedges across the corners."""
    x, y = (
        (axis - rng.normal(0, 0.07)) / rng.uniform(0.78, high)
        for axis, high in ((X, 1.15), (Y, 1.3))
    )
    distance = cv2.magnitude(x, y) + 0.02 * draw_noise(rng, 4)
    profile = np.exp(rng.normal(0, rng.uniform(0.1, 0.9), 64)).astype(np.float32)
    profile[0] *= 0.15 if rng.random() < 0.6 else 1
    bands = np.interp((distance - 1) * sample_log_uniform(rng, 6, 60), np.arange(64), profile)
    shade = bands.astype(np.float32) * np.exp(rng.uniform(0.2, 0.7) * draw_noise(rng, 4))
    visible = np.clip((1 - distance) * sample_log_uniform(rng, 15, 100), 0, 1)
    housing = tint_plane(shade, tint * sample_log_uniform(rng, 0.12, 2))
    image = blend_images(housing, image, visible)
    for sign in (-1, 1) if rng.random() < 0.6 else ():
        depth = (
            sign * X * rng.uniform(0.7, 1.3) + Y - rng.uniform(1, 1.7) + 0.15 * (X * X + Y * Y - 1)
        )
        wedge = np.clip(depth * sample_log_uniform(rng, 15, 90), 0, 1)
        shade = np.exp(0.4 * draw_noise(rng, 3) + depth * rng.uniform(-1, 1))
        wedge_colour = tint_plane(shade, tint * sample_log_uniform(rng, 0.4, 3))
        image, visible = blend_images(image, wedge_colour, wedge), visible * (1 - wedge)
    return image, visible


def add_eyelid(image: Array, tint: Array, sign: int, rng: Generator) -> tuple[Array, Array]:
    """An upper lid if ``sign`` is -1 and a lower one if it is 1, with a dark margin and lashes."""
    offset, slope, curvature = rng.uniform(0.45, 1), rng.normal(0, 0.2), rng.uniform(0.1, 0.6)

    def get_margin(x: Array) -> Array:
        return offset + slope * x - curvature * x * x

    depth = sign * Y - get_margin(X) + 0.012 * draw_noise(rng, 6)
    skin = np.exp(0.25 * draw_noise(rng, 4) + rng.uniform(0, 0.2) * draw_noise(rng, 50))
    skin *= np.clip(depth * sample_log_uniform(rng, 5, 60), 0.1, 1)
    lid = np.clip(depth * sample_log_uniform(rng, 12, 100) + 0.5, 0, 1)
    image = blend_images(image, tint_plane(skin, tint * sample_log_uniform(rng, 0.2, 6)), lid)
    visible = 1 - lid
    if rng.random() < 0.65:
        x = rng.normal(rng.normal(0, 0.3), 0.4, rng.integers(8, 70))
        starts = (np.column_stack([x, sign * (get_margin(x) + rng.uniform(0, 0.2))]) + 1) * SIDE / 2
        angles = rng.normal(-sign * np.pi / 2 + rng.normal(0, 0.5), 0.2, len(x))
        lashes = draw_curves(rng, starts, angles, rng.uniform(15, 55), 0.08)
        lashes = np.minimum(blur_image(lashes, rng.uniform(0.4, 1.6)) * rng.uniform(1, 2.2), 1)
        image = blend_images(image, tint_plane(skin, tint * rng.exponential(0.15)), lashes)
        visible *= np.clip(1.5 - cv2.blur(lashes, (9, 9)) * 8, 0, 1)
    return image, visible
