"""Training samples for the retina detector, from the training splits alone."""

import cv2
import numpy as np
from numpy.random import Generator

from napari_retseg.core.array_types import Array
from napari_retseg.io.image_reader import read_image
from napari_retseg.segmentation.preparation import field_of_view
from training.datasets import get_data_directory
from training.degrade import blur_image, sample_log_uniform
from training.retina import occlusions
from training.retina.drawing import SIDE, X, Y, draw_curves, draw_noise
from training.retina.modalities import BRIGHT_MODALITIES, Source, render_modality, warp_source
from training.retina.scenes import draw_scene

_STEPS = {"FIVES": 1, "DRIVE": 1, "CHASE_DB1": 1, "IDRiD": 8, "PALM": 6, "PAPILA": 8}
"""Every n-th image of each set is used."""
_NARROW = {
    "colour": 0.08,
    "laser": 0.08,
    "grey": 0.16,
    "infrared": 0.3,
    "angiogram": 0.28,
    "octa": 0.1,
}
_WIDE = {"colour": 0.08, "laser": 0.42, "grey": 0.14, "angiogram": 0.36}


def load_sources(excluded: list[str]) -> list[Source]:
    sources = []
    for name, step in _STEPS.items():
        if name in excluded:
            continue
        split = get_data_directory() / name / "training"
        paths = sorted((split / "images").iterdir())
        labels = sorted(split.glob("labels/*")) or [None] * len(paths)
        for path, label_path in list(zip(paths, labels, strict=True))[::step]:
            image = read_image(path)
            label = np.atleast_3d(read_image(label_path) if label_path else image * 0)[..., 0]
            label = cv2.convertScaleAbs(label, alpha=255 / max(label.max(), 1))
            fov = np.pad(field_of_view(image), 1).view(np.uint8)
            _, radius, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(fov, cv2.DIST_L2, 5))
            half = int(radius) - 3
            planes = np.dstack([image, label])[y - half : y + half, x - half : x + half]
            sizes = [(side, side) for side in (2 * SIDE, SIDE, SIDE // 2)]
            levels = [cv2.resize(planes, size, interpolation=cv2.INTER_AREA) for size in sizes]
            sources.append(Source(levels, label_path is not None))
    return sources


def make_sample(sources: list[Source], rng: Generator) -> tuple[Array, Array, float]:
    """Return an image from 0 to 255, its retina's coverage, and 1 if its vessels are bright."""
    if rng.random() < 0.2:
        image = draw_scene(rng)
        image = occlusions.add_aperture(image, rng)[0] if rng.random() < 0.2 else image
        return _expose_image(image, rng), np.zeros_like(X), 0.0
    source, is_wide = sources[rng.integers(len(sources))], rng.random() < 0.5
    fractions = _WIDE if is_wide else _NARROW
    modality = str(rng.choice(list(fractions), p=list(fractions.values())))
    modality = "grey" if modality == "octa" and not source.has_label else modality
    has_wide_anatomy = is_wide and rng.random() < 0.5
    colour, vessels = warp_source(source, has_wide_anatomy, rng)
    image = render_modality(colour, vessels if source.has_label else None, modality, rng)

    if rng.random() < (0.15 if is_wide else 0.5):
        image = _enhance_contrast(image, rng)

    if rng.random() < 0.3:  # the shadow of a vitreous opacity
        start, angle = rng.uniform(0.2, 0.8, (1, 2)) * SIDE, rng.uniform(0, 2 * np.pi, 1)
        shadow = blur_image(draw_curves(rng, start, angle, 90, 0.25), rng.uniform(1.5, 6))
        image = image * (1 - rng.uniform(0.2, 0.65) * shadow / shadow.max())[..., None]
    x, y = X - rng.normal(0, 0.2), Y - rng.normal(0, 0.2)
    falloff = rng.uniform(0, 1.6) * x * x + rng.uniform(0, 2.2 if is_wide else 1.6) * y * y
    light = np.exp(rng.uniform(0, 0.25) * draw_noise(rng, 4) - falloff * rng.choice([0.2, 1]))
    light = light.astype(np.float32) ** (0 if not is_wide and rng.random() < 0.25 else 1)
    image, visible = image * light[..., None], np.ones_like(X)
    if is_wide:
        visible = np.clip(light * 20 - 1, 0, 1)
        tint = np.ones(3)
        if modality in ("laser", "colour"):
            tint = np.array([rng.uniform(0.15, 1.3), 1.1, 0.02 if modality == "laser" else 0.7])
        if rng.random() < 0.75:
            image, remaining = occlusions.add_housing(image, tint, rng)
            visible *= remaining
        for sign in -1, 1:
            if rng.random() < 0.5:
                image, remaining = occlusions.add_eyelid(image, tint, sign, rng)
                visible *= remaining
    if rng.random() < (0.2 if is_wide else 0.4):
        if not is_wide and rng.random() < 0.15 and modality not in BRIGHT_MODALITIES:
            image = blur_image(image, rng.uniform(1, 6))
        image, remaining = occlusions.add_aperture(image, rng)
        visible *= remaining
    if is_wide and rng.random() < 0.15:  # a blank strip along one edge
        strip = (
            np.s_[: rng.integers(2, 14)] if rng.random() < 0.5 else np.s_[-rng.integers(2, 14) :]
        )
        image[strip] = visible[strip] = 0
    if modality not in ("colour", "laser") and rng.random() < 0.1:
        image = image * np.float32([1, rng.uniform(0.7, 1), rng.uniform(0.4, 1)])
    return _expose_image(image, rng), visible, float(modality in BRIGHT_MODALITIES)


def _enhance_contrast(image: Array, rng: Generator) -> Array:
    """Stretch the contrast as devices and data sets do, at times after subtracting a local mean."""
    if rng.random() < 0.5:
        return np.maximum(image + (image - image.mean(axis=(0, 1))) * rng.uniform(0.3, 2), 0.02)
    detail = image - blur_image(image, sample_log_uniform(rng, 2.5, 12))
    gain = sample_log_uniform(rng, 0.06, 0.3) / (detail.std() + 1e-3)
    return np.clip(1 + detail * min(gain, 8), 0.02, 2)


def _expose_image(image: Array, rng: Generator) -> Array:
    if rng.random() < 0.4:
        image = blur_image(image.astype(np.float32), rng.uniform(0.3, 0.8))
    image = image * sample_log_uniform(rng, 45, 170) + rng.exponential(2)
    noise = sample_log_uniform(rng, 0.1, 1.5) * rng.standard_normal((SIDE, SIDE, 1), np.float32)
    return np.clip(image + noise, 0, 255).astype(np.float32)
