"""Render a colour photograph as other devices would show the retina, in any field width."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from napari_retseg.core.array_types import Array
from training.degrade import blur_image, sample_log_uniform, tint_plane
from training.retina.drawing import SIDE, X, Y, draw_curves, draw_noise

BRIGHT_MODALITIES = ("angiogram", "octa")


class Source(NamedTuple):
    """The largest circle inside a photograph's field of view."""

    levels: list[Array]
    """uint8 (n, n, 4) at halving sizes: red, green, blue and the vessel label."""
    has_label: bool


def warp_source(source: Source, is_wide: bool, rng: Generator) -> tuple[Array, Array]:
    """Return the colours and the vessel coverage of a random view that is all retina."""
    extent = rng.uniform(1.5, 3.6) if is_wide else rng.uniform(0.35, 1.1)
    shift = rng.normal(0, 0.13, 2) if is_wide else rng.uniform(-0.3, 0.3, 2)
    if not is_wide and rng.random() < 0.6:  # the disc, which resembles a lid, is at the edge
        green = blur_image(source.levels[2][..., 1], 2)
        disc = np.array(cv2.minMaxLoc(green)[3]) * 2 / len(green) - 1
        extent, shift = max(float(np.hypot(*disc)) / rng.uniform(0.75, 1), 0.4), shift / 4
    stretch, angle = sample_log_uniform(rng, 0.8, 1.25), rng.normal(0, 0.4)
    x, y = (X - float(shift[0])) * stretch * int(rng.choice([-1, 1])), Y - float(shift[1])
    radius, direction = cv2.cartToPolar(x, y)
    # The source's outer ring is stretched to infinity, so that its rim never shows.
    radius = radius * extent
    radius = np.where(radius < 0.6, radius, 0.6 + 0.36 * np.tanh((radius - 0.6) / 0.6))
    if is_wide:
        direction += 0.05 * draw_noise(rng, 9) * (radius > 0.3) * (radius - 0.3)
    level = source.levels[int(np.clip(np.log2(extent * 2) + 0.2, 0, 2))]
    x, y = cv2.polarToCart(radius * (len(level) / 2), direction + float(angle))
    planes = cv2.remap(level.astype(np.float32), x + len(level) / 2, y + len(level) / 2, 1) / 255
    colour, vessels = planes[..., :3] + 0.01, planes[..., 3]
    if rng.random() < 0.6:  # the source's own vignetting is replaced later
        colour /= (cv2.blur(colour, (21, 21)) + 0.01) ** rng.uniform(0.5, 0.9)
    if is_wide:
        fade = np.clip((radius - 0.7) * 5, 0, 1) * rng.uniform(0.4, 1)
        colour += (cv2.blur(colour, (15, 15)) - colour) * fade[..., None]
        angles = rng.uniform(0, 2 * np.pi, rng.integers(8, 90))
        starts = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(
            0.5, 2, (len(angles), 1)
        )
        starts = starts / extent + shift + 1
        lines = draw_curves(rng, starts * SIDE / 2, angles, 80, 0.3) * rng.uniform(0.1, 0.7)
        vessels = np.maximum(vessels * (1 - fade), lines)
        colour *= (1 - lines * rng.uniform(0, 0.25))[..., None]
    return colour / colour[::8, ::8].mean(axis=(0, 1)), vessels


def render_modality(colour: Array, vessels: Array | None, modality: str, rng: Generator) -> Array:
    """Return (h, w, 3) with a mean of about 1. ``vessels`` is None for an unlabelled source."""
    red, green, _ = cv2.split(colour)
    if modality == "colour":
        return colour * np.float32([1.4, rng.uniform(0.1, 1.2), rng.uniform(0.02, 1.1)])
    if modality == "laser":
        red = red * np.exp(rng.uniform(0, 0.3) * draw_noise(rng, 5) - rng.uniform(0, 0.7) * Y * Y)
        red *= 1 + rng.uniform(0, 0.1) * draw_noise(rng, 60) * draw_noise(rng, 3)
        return cv2.merge(
            [
                red * rng.uniform(0.6, 1.7),
                green ** rng.uniform(1, 1.6),
                green * rng.uniform(0, 0.06),
            ]
        )
    grey = (green + (red - green) * rng.uniform(0, 0.5)) ** rng.uniform(0.7, 2)
    speckle = rng.uniform(0, 0.03)
    if modality == "infrared":
        speckle = rng.uniform(0.01, 0.09 if vessels is None else 0.15)
        if rng.random() < 0.6:  # the brightest part, usually the disc, becomes dark
            smooth = blur_image(grey, 2)
            excess = np.maximum(smooth / np.quantile(smooth[::4, ::4], 0.97) - 1, 0)
            grey = grey / (1 + excess * rng.uniform(2, 10))
        if vessels is not None:
            grey *= 1 - vessels * rng.uniform(2 * speckle, 0.6)
    elif modality == "angiogram" and (vessels is None or rng.random() < 0.25):
        grey = np.maximum(rng.uniform(1.8, 3.5) - grey, 0.05)
    elif modality == "angiogram":
        grey = blur_image(grey, 2.5) ** rng.uniform(-0.3, 1)
        grey *= 1 + vessels * sample_log_uniform(rng, 0.3, 4)
        speckle = rng.uniform(0.01, 0.12)
    elif modality == "octa":
        capillaries = np.exp(-((draw_noise(rng, int(rng.integers(30, 130))) * 2) ** 2))
        capillaries = np.abs(draw_noise(rng, 100)) if rng.random() < 0.4 else capillaries
        perfused = np.clip((np.hypot(X, Y) - rng.uniform(0, 0.22)) * 30, 0, 1)
        grey = (0.1 + capillaries * perfused) * (1 - vessels) + vessels * rng.uniform(1, 3)
    for cell_count in 30, 80, SIDE:
        grey = grey * np.exp(speckle * rng.random() * draw_noise(rng, cell_count))
    if rng.random() < 0.3:  # leakage, exudates, haemorrhages or laser scars
        spots = np.clip(draw_noise(rng, int(rng.integers(8, 70))) + draw_noise(rng, 3) - 2, 0, 1)
        grey *= 1 + spots * rng.uniform(-0.8, 1.5)
    return tint_plane(grey / grey.mean(), (1, 1, 1))
