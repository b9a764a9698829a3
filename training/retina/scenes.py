"""Images that show no retina. The scenes that the tests use are not among them."""

import string
from functools import cache

import cv2
import numpy as np
import skimage.data
from numpy.random import Generator
from sklearn.datasets import load_sample_images

from napari_retseg.core.array_types import Array
from training.degrade import blur_image, sample_log_uniform
from training.retina.drawing import SIDE, X, Y, draw_curves, draw_noise

_NAMES = "cell clock colorwheel grass gravel hubble_deep_field immunohistochemistry"


@cache
def _load_photographs() -> list[Array]:
    images = [getattr(skimage.data, name)() for name in _NAMES.split()]
    images += [skimage.data.stereo_motorcycle()[0], *load_sample_images().images] * 3
    return [cv2.merge([image] * 3) if image.ndim == 2 else image for image in images]


def draw_scene(rng: Generator) -> Array:
    """Return a random (h, w, 3) image with a mean of about 1."""
    draw = [_crop_photograph] * 5 + [_draw_shapes, _draw_shapes, _draw_print, _draw_texture]
    draw += [_draw_handwriting] * 4
    scene = draw[rng.integers(len(draw))](rng).astype(np.float32) + 1
    if rng.random() < 0.15:
        scene = 257 - np.minimum(scene, 256)
    scene = scene[..., rng.permutation(3)]
    if rng.random() < 0.7:
        scene = scene[..., [0, 0, 0]] if rng.random() < 0.7 else scene * np.float32([1, 0.7, 0.45])
    return np.ascontiguousarray(scene / scene.mean())


def _crop_photograph(rng: Generator) -> Array:
    photographs = _load_photographs()
    image = photographs[rng.integers(len(photographs))]
    height, width = (rng.uniform(0.25, 1, 2) * image.shape[:2]).astype(int)
    top, left = rng.integers(0, np.subtract(image.shape[:2], (height, width)) + 1)
    crop = cv2.resize(image[top : top + height, left : left + width], (2 * SIDE, 2 * SIDE))
    return np.rot90(cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA), rng.integers(4))


def _draw_shapes(rng: Generator) -> Array:
    canvas = np.full((SIDE, SIDE, 3), rng.integers(256), np.uint8)
    for _ in range(rng.integers(5, 60)):
        centre, colour = rng.integers(SIDE, size=2), rng.integers(256, size=3).tolist()
        size = rng.integers(2, sample_log_uniform(rng, 5, 70), 2)
        if rng.random() < 0.6:
            cv2.ellipse(
                canvas, (centre.tolist(), (2 * size).tolist(), rng.uniform(0, 180)), colour, -1
            )
        else:
            cv2.rectangle(canvas, centre.tolist(), (centre + size).tolist(), colour, -1)
    texture = np.exp(rng.uniform(0, 0.2) * draw_noise(rng, int(rng.integers(10, 150))))
    return blur_image(canvas * texture[..., None], rng.uniform(0.4, 1.5))


def _draw_print(rng: Generator) -> Array:
    """Lines of text, or a grid."""
    canvas, pitch = np.full((2 * SIDE, 2 * SIDE), 220, np.uint8), int(rng.integers(16, 70))
    ink, has_text = int(rng.integers(170)), rng.random() < 0.6
    for row in range(0, 2 * SIDE, pitch):
        if has_text:
            text = "".join(rng.choice(list(string.ascii_letters + " " * 12), 70))
            cv2.putText(canvas, text, (0, row), 0, pitch / 45, (ink,), 1 + pitch // 30)
        else:
            canvas[row : row + 3] = canvas[row : row + pitch, rng.integers(80) :: 80] = ink
    matrix = cv2.getRotationMatrix2D((SIDE, SIDE), rng.normal(0, 15) + 90 * rng.integers(2), 1)
    canvas = cv2.warpAffine(canvas, matrix, canvas.shape, borderMode=cv2.BORDER_REFLECT)
    shade = np.exp(0.2 * draw_noise(rng, 3) + rng.uniform(0, 0.1) * draw_noise(rng, 90))
    return cv2.merge([cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA) * shade] * 3)


def _draw_handwriting(rng: Generator) -> Array:
    """Short disconnected strokes on paper, at times with ruled lines."""
    count = rng.integers(10, 90)
    starts, angles = rng.uniform(0, SIDE, (count, 2)), rng.normal(rng.uniform(0, 6), 0.8, count)
    ink = draw_curves(rng, starts, angles, rng.uniform(12, 45), rng.uniform(0.2, 1))
    rule_count = rng.integers(1, 7)
    starts = rng.uniform(-20, SIDE * 0.6, (rule_count, 2))
    angles = np.full(rule_count, rng.uniform(0, np.pi / 2))
    ink += draw_curves(rng, starts, angles, 2 * SIDE, 0) * rng.uniform(-0.5, 1.2) * rng.integers(2)
    ink = blur_image(cv2.dilate(ink, np.ones(rng.integers(1, 4, 2))), rng.uniform(0.4, 1.1))
    paper = np.exp(0.1 * draw_noise(rng, 3) + rng.uniform(0, 0.06) * draw_noise(rng, 100))
    return cv2.merge([150 * paper * (1 - ink.clip(-1, 1) * rng.uniform(0.3, 0.9))] * 3)


def _draw_texture(rng: Generator) -> Array:
    """Noise, or a linear ramp."""
    if rng.random() < 0.2:
        angle = rng.uniform(0, 2 * np.pi)
        return cv2.merge([128 + 90 * (X * float(np.cos(angle)) + Y * float(np.sin(angle)))] * 3)
    noise = draw_noise(rng, int(sample_log_uniform(rng, 15, SIDE)))
    return cv2.merge([np.clip(128 + rng.uniform(8, 50) * noise, 0, 255)] * 3)
