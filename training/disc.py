"""Rebuild the network that outlines disc and cup on a close-up: ``python -m training.disc``."""

import argparse

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from napari_retseg.anatomy.optic_disc import CLOSE_UP_RADIUS, CLOSE_UP_SIZE, CONTEXT_DIAMETER
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from training import degrade
from training.datasets import Case, list_cases
from training.export import export_graph, write_bundled_graph
from training.fields import compute_inputs, simulate_camera
from training.fitting import fit_model, initialise_model, parse_options, stack_batch
from training.mobilenet import Encoder
from training.tiles import Source, draw_member, make_transform
from training.unet import Decoder, Residual, make_conv_block

BATCH_SIZE = 12
FRACTIONS = {"PAPILA": 0.62, "PALM": 0.24, "IDRiD": 0.14}


class DiscNet(nn.Module):
    """Maps a close-up to the logits of the disc and the cup, at a stride of 2."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder(4)
        self.context = nn.Sequential(
            make_conv_block(80, 64), Residual(make_conv_block(64, 64, dilation=2))
        )
        self.decoder = Decoder((16, 24, 40, 64))
        self.head = nn.Conv2d(16, 2, 3, padding=1)

    def forward(self, colour: torch.Tensor, contrast: torch.Tensor) -> torch.Tensor:
        *levels, coarse = self.encoder(colour, contrast)
        return self.head(self.decoder([*levels, self.context(coarse)]))


def load_source(case: Case) -> tuple[Source, Disc]:
    """Return the planes of disc and cup, averaged over the experts, and the disc's outline."""
    planes = []
    for kind in "disc", "cup":
        masks = [m for name in (kind, f"{kind}2") if (m := case.read_outline(name)) is not None]
        planes.append(np.mean(masks, axis=0) if masks else np.zeros_like(planes[0]))
    source = Source.from_image(case.image, planes, 1024)
    return source, Disc.from_mask(source.planes[..., 1] > 100)


def draw_camera(colour: Array, disc: Array, rng: np.random.Generator) -> Array:
    """Return ``colour`` from 0 to 255: unchanged, with artefacts, or as from another camera."""
    choice = rng.random()
    if choice < 0.2:
        return colour * (255 / max(colour.max(), 0.1))
    if choice < 0.45:
        return simulate_camera(colour, rng, disc)
    colour = degrade.add_shade(
        degrade.change_colours(degrade.change_colours(colour, rng, 0.2), rng, 0.15), rng
    )
    return degrade.simulate_sensor(
        degrade.change_focus(colour, rng, 1.3), rng, min_peak=130, max_noise=2
    )


def make_sample(
    source: Source, disc: Disc, has_cup: bool, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Return the two inputs, the planes (field of view, disc, cup), and each output's weight."""
    centre = np.array([disc.column, disc.row])
    zoom = CLOSE_UP_RADIUS / disc.radius * np.exp(rng.normal(0, 0.14))
    angle = rng.normal(0, 12) + 180 * rng.integers(2)
    stretch = rng.choice([-1, 1]) * rng.uniform(0.93, 1.07)
    shifted = centre + rng.normal(0, 0.15 * disc.radius, 2)
    matrix = make_transform(shifted, zoom, CLOSE_UP_SIZE, angle, stretch)
    colour, planes = source.warp(matrix, CLOSE_UP_SIZE)
    (centre_x, centre_y), (y, x) = matrix @ (*centre, 1), np.indices(planes.shape[1:])
    x, y = x - centre_x, y - centre_y
    if has_cup and rng.random() < 0.5:  # a radial distortion widens PAPILA's range of cup sizes
        depth = np.maximum(1 - (x**2 + y**2) / (zoom * disc.radius) ** 2, 0)
        factor = 1 - rng.uniform(-0.15, 0.45) * depth
        grid = np.dstack([centre_x + x * factor, centre_y + y * factor]).astype(np.float32)
        colour, planes = (
            cv2.remap(image, grid, None, cv2.INTER_LINEAR) for image in (colour, np.dstack(planes))
        )
        planes = planes.transpose(2, 0, 1)
    fov = planes[0] > 0.5
    if rng.random() < 0.12:  # a rim across the disc, whose hidden part is still to be outlined
        angle, rim_radius = rng.uniform(0, 2 * np.pi), degrade.sample_log_uniform(rng, 100, 1000)
        offset = rim_radius - CLOSE_UP_RADIUS * rng.uniform(0, 1.5)
        fov &= np.hypot(y - offset * np.sin(angle), x - offset * np.cos(angle)) < rim_radius
    inputs = compute_inputs(draw_camera(colour, planes[1], rng), fov, CONTEXT_DIAMETER)
    return *inputs, planes, np.array([1, has_cup])


def compute_loss(logits: torch.Tensor, planes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return cross-entropy plus soft Dice loss, for the outputs that have labels."""
    area, targets = functional.avg_pool2d(planes, 2).split([1, 2], 1)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    predicted = torch.sigmoid(logits) * area
    dice = 2 * (predicted * targets).sum((2, 3)) / ((predicted + targets).sum((2, 3)) + 1)
    return ((2 * (entropy * area).mean((2, 3)) + 1 - dice) * weights).sum(1).mean()


def train_network(options: argparse.Namespace) -> DiscNet:
    rng = np.random.default_rng(options.seed)
    groups = {
        name: [load_source(c) for c in list_cases(name, "training") if np.any(c.disc)]
        for name in FRACTIONS
        if name not in options.without
    }
    model = DiscNet()
    initialise_model(model, options, 3, 3)

    def compute_step_loss(_: int) -> torch.Tensor:
        drawn = (draw_member(groups, FRACTIONS, rng) for _ in range(BATCH_SIZE))
        samples = [make_sample(*example, name == "PAPILA", rng) for name, example in drawn]
        colour, contrast, planes, weights = stack_batch(samples)
        return compute_loss(model(colour, contrast), planes, weights)

    fit_model(model, compute_step_loss, options, "disc", rate=3e-3)
    return model


def export_network(model: DiscNet) -> None:
    write_bundled_graph(
        "disc", export_graph(model, {"colour": 3, "log_contrast": 3}, ["logits"], multiple=16)
    )


if __name__ == "__main__":
    export_network(train_network(parse_options(__doc__, steps=4000)))
