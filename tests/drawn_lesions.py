"""Lesions drawn on a real fundus image, with their labels."""

import cv2
import numpy as np

CLASS_NAMES = {3: "exudate", 4: "haemorrhage"}
_GAINS = {3: (1.1, 1.5, 1.15), 4: (0.85, 0.6, 0.8)}


def draw_lesions(image, seed, count=14):
    """``image`` with ``count`` bright (3) and dark (4) ellipses each, and their uint8 labels."""
    rng, side = np.random.default_rng(seed), len(image)
    labels, drawn = np.zeros(image.shape[:2], np.uint8), image.astype(np.float32)
    for label in _GAINS:
        for _ in range(count):
            centre = (rng.uniform(0.28, 0.75, 2) * side).astype(int).tolist()
            axes = rng.integers(3, 8, 2).tolist()
            cv2.ellipse(labels, centre, axes, rng.uniform(0, 180), 0, 360, label, -1)
    for label, gain in _GAINS.items():
        coverage = cv2.GaussianBlur(np.float32(labels == label), None, 0.8)[..., None]
        drawn *= 1 + coverage * (np.float32(gain) - 1)
    return np.clip(drawn, 0, 255).astype(np.uint8), labels


def paint_some(labels):
    """Simulated strokes: the lesions in the upper half of the image, and nothing else."""
    strokes = labels.copy()
    strokes[len(labels) // 2 :] = 0
    return strokes


def compute_dice(predicted, truth, label):
    predicted, truth = predicted == label, truth == label
    return 2 * np.sum(predicted & truth) / (predicted.sum() + truth.sum())
