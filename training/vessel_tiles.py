"""Training tiles for the vessel network: plain, degraded, infrared, and paired with retakes."""

import cv2
import numpy as np
from numpy.random import Generator
from skimage.morphology import skeletonize

from napari_retseg.core.array_types import Array
from napari_retseg.preprocessing.contrast import compute_colour_contrast
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.preprocessing.settings import FINE_DIAMETER, PAPER_DIAMETER
from training import degrade as effects
from training.degrade import (
    blur_image,
    degrade_image,
    draw_noise,
    sample_log_uniform,
    simulate_retake,
)
from training.tiles import Source, draw_member, draw_transform

PATCH_SIZE, TILE_SIZE = 160, 288  # a batch is of patches, cut from tiles
STYLES = ("DRIVE", "CHASE_DB1", "HRF", "FIVES")  # the labelled sets, each with its own last layer
FRACTIONS = {"DRIVE": 0.25, "CHASE_DB1": 0.12, "HRF": 0.24, "FIVES": 0.38, "drawn": 0.012}
INFRARED_FRACTIONS = {"DRIVE": 0.1, "CHASE_DB1": 0.05, "HRF": 0.25, "FIVES": 0.6}
UNLABELLED_FRACTIONS = {"IDRiD": 0.05, "AVRDB": 0.015, "PALM": 0.03, "DeepDRiD": 0.025}
PAIR_FRACTIONS = {"DRIVE": 0.1, "CHASE_DB1": 0.06, "HRF": 0.5, "IDRiD": 0.14, "AVRDB": 0.2}
SMALL_DATASETS = ("DRIVE", "PALM", "DeepDRiD")
PLAIN_ZOOM = 0.9, 1.15
COARSE_BLEND = np.array([1.0, 0, 0, 0])  # weights of the styles
FINE_BLEND = np.array([0, 0.2, 0.35, 0.45])

type Groups = dict[str, list[Source]]
type Tile = tuple[Array, Array]
"""Planes as from ``stack_planes``, and the blend of styles that they are labelled in."""


def draw_phantom(rng: Generator) -> tuple[Array, Array, Array]:
    """As ``cut_tile``, for curves of any width on a plain background, as in a phantom."""
    vessel = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
    along = np.linspace(-1, 1, 40)[:, None] ** np.arange(3)
    for _ in range(rng.integers(1, 5)):
        terms = rng.standard_normal((3, 2)) * [[70], [300], [60]] + [[TILE_SIZE / 2], [0], [0]]
        points = np.round(along @ terms).astype(np.int32)
        cv2.polylines(
            vessel, [points], False, 255, int(sample_log_uniform(rng, 3, 64)), cv2.LINE_AA
        )
    vessel = vessel / np.float32(255)
    shade = blur_image(vessel, sample_log_uniform(rng, 0.5, 2)) * rng.uniform(0.2, 0.8)
    grey = 0.7 * (1 - shade) * (1 + 0.02 * draw_noise(rng, vessel, rng.integers(3, 200)))
    return cv2.merge([grey.astype(np.float32)] * 3), np.ones(vessel.shape, np.uint8), vessel


def get_style(name: str) -> tuple[int, Array]:
    """Return the working diameter and the blend of styles for a data set."""
    diameter, blend = (
        (PAPER_DIAMETER, COARSE_BLEND) if name in SMALL_DATASETS else (FINE_DIAMETER, FINE_BLEND)
    )
    return diameter, np.eye(len(STYLES))[STYLES.index(name)] if name in STYLES else blend


def cut_tile(source: Source, diameter: float, rng: Generator) -> tuple[Array, Array, Array]:
    """Return a random tile's colours, field of view and vessels, at a field of ``diameter``."""
    matrix = draw_transform(source.draw_point(rng), diameter / source.diameter, TILE_SIZE, rng)
    colour, (fov, vessel, *_) = source.warp(matrix, TILE_SIZE)
    return colour, (fov > 0.5).view(np.uint8), vessel


def stack_planes(
    colours: list[Array], vessel: Array, fov: Array, diameter: float, rng: Generator
) -> Array:
    """Return the vessels, their centrelines and the field of view, then each image's contrast."""
    core, gain = erode_rim(fov.view(bool)), sample_log_uniform(rng, 0.8, 1.25)
    contrasts = [compute_colour_contrast(colour, core, diameter) * gain for colour in colours]
    centrelines = skeletonize(vessel > 0.3) & (fov > 0)
    return np.concatenate([[vessel * fov, centrelines, fov], *contrasts])


def make_infrared_tile(groups: Groups, rng: Generator) -> Tile:
    """Simulate an infrared scan: grey, speckled, with a strong light reflex and a dark disc."""
    name, source = draw_member(groups, INFRARED_FRACTIONS, rng)
    centre, disc_points = source.draw_point(rng), np.argwhere(source.planes[::4, ::4, 2])
    if len(disc_points) and rng.random() < 0.45:
        centre = 4 * disc_points.mean(axis=0)[::-1] + rng.normal(0, 0.05 * source.diameter, 2)
    matrix = draw_transform(
        centre, sample_log_uniform(rng, 750, 1500) / source.diameter, TILE_SIZE, rng
    )
    colour, (fov, vessel, disc) = source.warp(matrix, TILE_SIZE)
    is_inside, is_disc = fov > 0.5, disc > 0.5
    for _ in range(rng.choice(3, p=[0.15, 0.5, 0.35])):
        colour = effects.add_reflex(colour, vessel, rng)
    if rng.random() < 0.25:
        colour = effects.add_lesions(colour, rng)
    grey = effects.convert_to_grey(colour, rng)[..., 0]
    mean = grey[is_inside].mean() if is_inside.any() else 0.4
    if is_disc.any() and rng.random() < 0.85:
        disc_gain = min(mean / (grey[is_disc].mean() + 1e-3), 1) * rng.uniform(0.25, 0.9)
        grey = grey * (1 + blur_image(disc, rng.uniform(1.5, 9)) * (disc_gain - 1))
    mottle = rng.uniform(0, 0.06) * draw_noise(rng, grey, rng.integers(6, 30))
    speckle = rng.uniform(0, 0.045) * draw_noise(rng, grey, rng.integers(70, TILE_SIZE))
    grey = mean + (grey * (1 + mottle + speckle) - mean) * rng.uniform(1, 2)
    colour = effects.add_shade(cv2.merge([np.maximum(grey, 0.01).astype(np.float32)] * 3), rng)
    colour = effects.simulate_sensor(effects.change_focus(colour, rng, 1.3), rng, True, 120, 3)
    tile = stack_planes([colour], vessel, is_inside.view(np.uint8), FINE_DIAMETER, rng)
    return tile, get_style(name)[1]


def make_tile(
    groups: Groups, rng: Generator, plain_fraction: float, infrared_fraction: float
) -> Tile:
    """Return a tile that is plain or infrared with these probabilities, and else degraded."""
    if rng.random() < infrared_fraction:
        return make_infrared_tile(groups, rng)
    name, source = draw_member(groups, FRACTIONS | UNLABELLED_FRACTIONS, rng)
    diameter, blend = get_style(name)
    plain = name in STYLES and rng.random() < plain_fraction
    if name == "drawn":
        colour, fov, vessel = draw_phantom(rng)
        blend = rng.dirichlet([0.5] * len(STYLES))
    else:
        zoom = sample_log_uniform(
            rng, *(PLAIN_ZOOM if plain else (0.85, 1.6) if name in SMALL_DATASETS else (0.6, 1.4))
        )
        narrow = not plain and rng.random() < 0.1  # a narrow field, whose vessels are wide
        if narrow:
            zoom = sample_log_uniform(rng, 1.5, 4.5)
        colour, fov, vessel = cut_tile(source, zoom * diameter, rng)
        if not plain and not narrow:
            diameter *= zoom**0.5
    colour = colour * 255 if plain else degrade_image(colour, vessel, rng)
    if rng.random() < 0.25:  # an outline that spills into the border
        fov = cv2.dilate(fov, np.ones((3, 3), np.uint8), iterations=int(rng.integers(1, 5)))
    elif rng.random() < 0.06:  # an aperture that was not found, whose edge is no vessel
        fov[:] = 1
    if rng.random() < 0.08:  # a frame that cuts through the retina
        fov[: rng.integers(TILE_SIZE // 3)] = 0
    return stack_planes([colour], vessel, fov, diameter, rng), blend


def make_pair(groups: Groups, rng: Generator) -> Tile:
    """Return a tile with two images: a plain one and its poorer retake."""
    name, source = draw_member(groups, PAIR_FRACTIONS, rng)
    diameter, blend = get_style(name)
    colour, fov, vessel = cut_tile(source, sample_log_uniform(rng, *PLAIN_ZOOM) * diameter, rng)
    colours = [colour * 255, simulate_retake(colour, rng)]
    return stack_planes(colours, vessel, fov, diameter, rng), blend


def draw_patches(pool: list[Tile], rng: Generator) -> list[tuple[Array, Array, Array]]:
    """Return (contrast, targets, blend) for each image of a random tile, at one position."""
    while True:
        tile, blend = pool[rng.integers(len(pool))]
        y, x = rng.integers(TILE_SIZE - PATCH_SIZE + 1, size=2)
        cut = tile[:, y : y + PATCH_SIZE, x : x + PATCH_SIZE]
        if cut[2, ::8, ::8].mean() > 0.55:
            cut = np.rot90(cut, rng.integers(4), axes=(1, 2))
            return [(cut[i : i + 3], cut[:3], blend) for i in range(3, len(cut), 3)]
