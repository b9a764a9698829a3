"""Drawn false alarms that a whole camera or clinic would share."""

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask

KINDS = ("ring", "dust", "laser scars")


def draw_artefact(image: Array, fov: Mask, kind: str, seed: int = 0) -> tuple[Array, Mask]:
    """Return the marked image and the mask of the marks. Only laser scars move with ``seed``."""
    unit, origin = np.sqrt(fov.sum()) / 477, np.argwhere(fov).mean(axis=0)[::-1]
    rng = np.random.default_rng(seed if kind == "laser scars" else 0)
    dark, pale = np.zeros((2, *fov.shape), np.uint8)
    width = round(2 * unit)

    def draw_position(min_radius: float) -> list[int]:
        angle, radius = rng.uniform(0, 2 * np.pi), rng.uniform(min_radius, 235) * unit
        return (origin + radius * np.array([np.cos(angle), np.sin(angle)])).astype(int).tolist()

    if kind == "ring":
        cv2.circle(dark, origin.astype(int).tolist(), round(170 * unit), 1, width)
    elif kind == "dust":
        for _ in range(14):
            axes = (rng.uniform((15, 5), (30, 15)) * unit).astype(int).tolist()
            cv2.ellipse(dark, draw_position(50), axes, rng.uniform(0, 360), 0, 150, 1, width)
    else:
        for _ in range(30):
            centre, radius = draw_position(130), round(rng.uniform(6, 10) * unit)
            cv2.circle(pale, centre, radius - width, 1, -1)
            cv2.circle(dark, centre, radius, 1, width)
    shade = 1 + cv2.GaussianBlur(0.15 * pale - 0.25 * dark, (0, 0), unit)
    marked = np.clip(image * shade[..., None], 0, 255).astype(np.uint8)
    return marked, cv2.dilate(dark, np.ones((2 * width + 1,) * 2)).view(bool) & fov
