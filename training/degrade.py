"""Augmentations that simulate other cameras, disease and poor images.

Images are float32 (h, w, 3), from 0 to 1. Sizes suit a field of view of 540 to 1,000 pixels.
"""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.random import Generator

from napari_retseg.core.array_types import Array


def blur_image(values: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_noise(rng: Generator, like: Array, cell_count: float) -> Array:
    """Return smooth noise of about unit variance and the shape of ``like``, (h, w)."""
    noise = rng.standard_normal((int(cell_count), int(cell_count)), dtype=np.float32)
    return cv2.resize(noise, like.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def tint_plane(plane: Array, colour: Iterable[float]) -> Array:
    """Return (h, w, 3): ``plane`` times each channel of ``colour``."""
    return cv2.merge([plane * float(channel) for channel in colour])


def add_lesions(image: Array, rng: Generator, max_cell_count: int = 80) -> Array:
    """Add haemorrhages, exudates, drusen and atrophy: blobs that are not vessels."""
    for _ in range(rng.integers(1, 4)):
        cell_count = sample_log_uniform(rng, 5, max_cell_count)
        shape = draw_noise(rng, image, cell_count) + 0.35 * draw_noise(
            rng, image, min(3 * cell_count, 160)
        )
        shape += 0.7 * draw_noise(rng, image, 4)
        blobs = np.clip((shape - rng.uniform(1.4, 2.8)) * rng.uniform(0.7, 4), 0, 1)
        if rng.random() < 0.5:
            colour = rng.uniform(0.1, 0.9) * rng.uniform([0.2, 0.9, 0.2], [0.6, 1, 1.2])
        else:
            colour = -rng.uniform(0.1, 0.55) * rng.uniform([0.1, 0.9, 0.3], [0.9, 1, 0.9])
        image = image * (1 + tint_plane(blur_image(blobs, rng.uniform(0.6, 2)), colour))
    return image


def add_choroid(image: Array, rng: Generator) -> Array:
    """Add the broad, soft bands of a tessellated fundus, which are strongest in red."""
    waves = draw_noise(rng, image, rng.integers(7, 22)) + 0.25 * draw_noise(rng, image, 30)
    bands = blur_image(np.exp(-((waves / rng.uniform(0.25, 0.6)) ** 2)), rng.uniform(1.5, 3))
    colour = rng.uniform(0.05, 0.35) * rng.uniform([1, 0.1, 0], [1, 0.6, 0.3])
    return image * (1 + tint_plane(bands - bands.mean(), colour))


def add_reflex(image: Array, vessel: Array, rng: Generator) -> Array:
    """Add a bright line along the middle of the wider vessels."""
    depth = cv2.distanceTransform((vessel > 0.5).view(np.uint8), cv2.DIST_L2, 5)
    radius = cv2.dilate(depth, np.ones((7, 7), np.uint8))
    line = np.clip(1 - (radius - depth) / (rng.uniform(0.25, 0.6) * radius + 0.1), 0, 1)
    line = blur_image(line * np.clip(radius - 2, 0, 1), 0.7) * np.clip(
        1 + draw_noise(rng, line, 8) / 2, 0, 1.5
    )
    closed = cv2.morphologyEx(blur_image(image, 1), cv2.MORPH_CLOSE, np.ones((19, 19), np.uint8))
    return image + tint_plane(line, [rng.uniform(0.4, 1.1)] * 3) * (closed - image)


def add_veil(image: Array, rng: Generator, max_opacity: float = 0.85) -> Array:
    """Add uneven scattered light, as from a cataract."""
    fraction = rng.uniform(0.2, max_opacity) + rng.uniform(0, 0.25) * draw_noise(rng, image, 3)
    fraction = np.clip(fraction, 0, max_opacity + 0.08)
    light = np.array(cv2.mean(image)[:3]) * rng.uniform(0.9, 1.5) + rng.uniform(0, 0.15)
    return image * tint_plane(1 - fraction, [1] * 3) + tint_plane(fraction, light)


def add_lashes(image: Array, rng: Generator) -> Array:
    """Add defocused eyelashes: a bright patch with soft dark streaks."""
    side = len(image)
    noise = rng.standard_normal((3, int(side / rng.uniform(5, 18))), dtype=np.float32)
    streaks = cv2.resize(noise, (2 * side, 2 * side), interpolation=cv2.INTER_CUBIC)
    rotation = cv2.getRotationMatrix2D((side, side), rng.uniform(0, 360), 1)
    streaks = cv2.warpAffine(streaks, rotation - [[0, 0, side / 2], [0, 0, side / 2]], (side, side))
    patch = np.clip(0.4 + 0.6 * draw_noise(rng, image, 2), 0, 1) * rng.uniform(0.15, 0.7)
    light = np.array(cv2.mean(image)[:3]) * rng.uniform(0.3, 1) + rng.uniform(0, 0.3)
    return image + tint_plane(patch * (1 + rng.uniform(0.1, 0.35) * streaks), light)


def add_flare(image: Array, rng: Generator) -> Array:
    """Add the bright crescent of a badly centred camera, whose channels clip in turn."""
    rows, columns = np.indices(image.shape[:2], np.float32) - len(image) / 2
    radius, angle = rng.uniform(270, 700), rng.uniform(0, 2 * np.pi)
    centre = (radius - rng.uniform(0, 120)) * np.array([np.sin(angle), np.cos(angle)], np.float32)
    beyond = np.hypot(rows - centre[0], columns - centre[1]) - radius
    glow = np.exp(np.minimum(beyond / np.float32(sample_log_uniform(rng, 8, 60)), 0.5))
    return np.minimum(image + tint_plane(glow, rng.uniform([0.5, 0.2, 0], [1.2, 0.8, 0.5])), 1)


def add_shade(image: Array, rng: Generator) -> Array:
    """Add uneven light, and sometimes the sharper shadow of a pupil or a lid."""
    light = rng.uniform(0, 0.17) * draw_noise(rng, image, rng.integers(2, 5))
    if rng.random() < 0.2:
        edge = (draw_noise(rng, image, 2) - 0.5) * sample_log_uniform(rng, 0.7, 8)
        light -= rng.uniform(0.2, 1.0) * np.clip(edge, 0, 1)
    return image * tint_plane(np.exp(light), [1] * 3)


def convert_to_grey(image: Array, rng: Generator) -> Array:
    """Return a red-free image, or one that is mostly red and so resembles infrared."""
    red = rng.uniform(0, 0.85) if rng.random() < 0.6 else 0
    mix = np.array([red, 1 - red, 0]) / (np.array(cv2.mean(image)[:3]) + 0.02)
    return cv2.transform(image, np.tile(mix * 0.45, (3, 1)))


def change_colours(image: Array, rng: Generator, spread: float) -> Array:
    """Simulate another sensor's crosstalk, gains and gamma."""
    leak = np.eye(3) + rng.uniform(-0.03, 0.12, (3, 3)) * rng.random()
    gains = np.exp(spread * rng.standard_normal(3) * (0.6, 0.7, 1.5)) / leak.sum(axis=1)
    image = cv2.transform(image, leak * gains[:, None])
    return cv2.pow(np.maximum(image, 1e-4), sample_log_uniform(rng, 0.7, 1.4))


def change_focus(image: Array, rng: Generator, max_sigma: float) -> Array:
    """Simulate defocus, a coarser sensor, or a camera's own sharpening."""
    choice = rng.random()
    if choice < 0.35:
        return blur_image(image, sample_log_uniform(rng, 0.4, max_sigma))
    if choice < 0.45:
        fraction = rng.uniform(0.5, 0.9)
        small = cv2.resize(image, None, fx=fraction, fy=fraction, interpolation=cv2.INTER_AREA)
        return cv2.resize(small, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    if choice < 0.6:
        return image + rng.uniform(0.3, 1.5) * (image - blur_image(image, rng.uniform(1, 3)))
    return image


def simulate_sensor(
    image: Array, rng: Generator, grey: bool = False, min_peak: float = 35, max_noise: float = 4.0
) -> Array:
    """Apply gain, noise, clipping, quantisation and JPEG. Returns values from 0 to 255."""
    peak = np.percentile(image[::6, ::6].max(axis=2), 93) + 1e-3
    image = image * np.float32(sample_log_uniform(rng, min_peak, 225 if grey else 290) / peak)
    if rng.random() < 0.55:
        planes = 1 if grey or rng.random() < 0.3 else 3
        noise = rng.standard_normal((*image.shape[:2], planes), dtype=np.float32)
        grain = rng.uniform(0.3, 1.0)
        noise = blur_image(noise, grain).reshape(noise.shape) * (1 + grain)
        image = image + noise * sample_log_uniform(rng, 0.3, max_noise)
    return quantise_image(image, rng, is_compressed=rng.random() < 0.3)


def quantise_image(image: Array, rng: Generator, is_compressed: bool) -> Array:
    """Round an image of values from 0 to 255 to 8 bits, with JPEG if ``is_compressed``."""
    pixels = cv2.convertScaleAbs(np.maximum(image, 0))
    if is_compressed:
        quality = [cv2.IMWRITE_JPEG_QUALITY, 100 - int(sample_log_uniform(rng, 4, 55))]
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], quality)[1], 1)[..., ::-1]
    return pixels.astype(np.float32)


def simulate_retake(image: Array, rng: Generator) -> Array:
    """Return a dim, hazy or blurred image that is still gradable, from 0 to 255."""
    dim, hazy, soft = (np.arange(3) == rng.choice(3, p=[0.5, 0.3, 0.2])) | (rng.random(3) < 0.15)
    if soft:
        image = blur_image(image, rng.uniform(0.5, 1.8))
    if hazy:
        image = add_veil(image, rng, max_opacity=0.4 if dim else 0.7)
    if not dim and not hazy:
        return image * 255
    # The sensor has more pixels than the network sees, so its noise and JPEG's blocks are finer.
    size, sensor = image.shape[1::-1], rng.uniform(1, 2.2)
    image = cv2.resize(image, None, fx=sensor, fy=sensor, interpolation=cv2.INTER_CUBIC)
    gain = rng.uniform(0.3, 0.7) if dim else rng.uniform(0.7, 1)
    noise = rng.standard_normal(image.shape, dtype=np.float32) * rng.uniform(0.5, 2.2)
    image = quantise_image(
        image * np.float32(255 * gain) + noise, rng, is_compressed=rng.random() < 0.7
    )
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def degrade_image(image: Array, vessel: Array, rng: Generator) -> Array:
    """Apply a random subset of the augmentations, such that most vessels stay visible."""
    grey = rng.random() < 0.2
    if rng.random() < (0.5 if grey else 0.3):
        image = add_reflex(image, vessel, rng)
    if rng.random() < 0.4:
        image = add_lesions(image, rng)
    if rng.random() < 0.2:
        image = add_choroid(image, rng)
    if rng.random() < 0.25:  # mottled pigment
        mottle = draw_noise(rng, image, rng.integers(20, 110)) * rng.uniform(0.005, 0.035)
        image = image * (1 + tint_plane(mottle, rng.uniform(0.5, 1, 3)))
    veiled = rng.random() < 0.25
    if veiled:
        image = add_veil(image, rng)
    elif rng.random() < 0.12:
        image = add_lashes(image, rng)
    if rng.random() < 0.05:
        image = add_flare(image, rng)
    image = add_shade(change_colours(image, rng, 0.25), rng)
    if grey:
        image = convert_to_grey(image, rng)
    elif rng.random() < 0.12:  # green and blue sink into the black level
        floor = np.array(cv2.mean(image)[:3]) * (0, rng.uniform(0.6, 1.2), 1.2)
        image = image - floor.astype(np.float32)
    # A veil and a dim, noisy sensor together would leave nothing, and teach the network to invent.
    min_peak, max_noise = (130, 1.5) if veiled else (50, 4)
    return simulate_sensor(change_focus(image, rng, 2.5), rng, grey, min_peak, max_noise)
