"""Whole fields and discs, framed and lit as other cameras would, for the pretrained networks."""

import cv2
import numpy as np
from numpy.random import Generator

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.preprocessing.contrast import compute_log_contrast, scale_colour
from napari_retseg.preprocessing.rim import erode_rim
from training import degrade

INPUT_CHANNELS = {"colour": 3, "log_contrast": 3}


def compute_inputs(colour: Array, fov: Mask, diameter: float) -> tuple[Array, Array]:
    """Return the two inputs, from colours of 0 to 255."""
    return scale_colour(colour, fov), compute_log_contrast(colour, erode_rim(fov), diameter)


def draw_aperture(size: int, diameter: float, rng: Generator) -> Mask:
    """Return a field of view in the middle of a tile: round, round with flat edges, or square."""
    x = np.arange(size) - (size - 1) / 2
    y = x[:, None]
    choice = rng.random()
    if choice < 0.25:
        return np.maximum(abs(y), abs(x)) < diameter * 0.5**1.5
    flat = rng.uniform(0.35, 0.5) if choice < 0.5 else 1
    return (np.hypot(y, x) < diameter / 2) & (abs(y) < flat * diameter)


def add_spots(colour: Array, rng: Generator) -> Array:
    """Add bright patches of a disc's size, as glare and large lesions make, and dark ones."""
    for _ in range(rng.integers(1, 4)):
        spot = np.zeros(colour.shape[:2], np.float32)
        centre, axes = rng.integers(len(spot), size=2).tolist(), rng.integers(4, 24, 2).tolist()
        cv2.ellipse(spot, centre, axes, rng.uniform(0, 180), 0, 360, 1, -1)
        spot = degrade.blur_image(spot, rng.uniform(0.8, 6))
        gain = rng.uniform(0.2, 1.2) if rng.random() < 0.65 else -rng.uniform(0.2, 0.6)
        colour = colour * (1 + degrade.tint_plane(spot, gain * rng.uniform([0.3, 0.8, 0.5], 1.1)))
    return colour


def flatten_shading(colour: Array, rng: Generator) -> Array:
    """Remove the macula's darkness, as in infrared, or invert it, as in an angiogram."""
    foreground = (colour.max(axis=2) > 0.02).astype(np.float32)
    if not foreground.any():
        return colour
    sigma, green = rng.uniform(2.5, 6), colour[..., 1] + 0.03
    broad = (degrade.blur_image(green * foreground, sigma) + 1e-4) / (
        degrade.blur_image(foreground, sigma) + 1e-4
    )
    gain = np.clip(np.median(broad[foreground > 0]) / broad, 0.3, 2) ** rng.uniform(0.8, 2)
    return colour * degrade.tint_plane(gain, [1] * 3)


def simulate_camera(colour: Array, rng: Generator, disc: Array) -> Array:
    """Return another camera's colours, from 0 to 255. ``disc`` is a coverage, 0 if unknown."""
    grey = rng.random() < 0.33
    if rng.random() < (0.5 if grey else 0.05):
        colour = flatten_shading(colour, rng)
    if rng.random() < 0.25:
        colour = degrade.add_lesions(colour, rng)
    if rng.random() < 0.25:
        colour = add_spots(colour, rng)
    if rng.random() < 0.2:
        colour = degrade.add_veil(colour, rng)
    colour = degrade.add_shade(degrade.change_colours(colour, rng, 0.25), rng)
    if grey:
        colour = degrade.convert_to_grey(colour, rng)
        if np.any(disc) and rng.random() < 0.6:  # in infrared and angiograms a disc can be dark
            soft = degrade.blur_image(disc, rng.uniform(0.6, 2.5))
            colour = colour * degrade.tint_plane(1 - rng.uniform(0.3, 0.8) * soft, [1] * 3)
    return degrade.simulate_sensor(
        degrade.change_focus(colour, rng, 1.5), rng, grey, min_peak=70, max_noise=2
    )
