"""Rebuild the network that finds the disc, fovea and side: ``python -m training.landmarks``.

Points that have no public label are the bundled network's, where it finds the same point in the
mirror image, or come from the eye's other field (both model-labelled).
"""

import argparse
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.models.landmark_maps import STRIDE, find_peak
from napari_retseg.models.model_file import load_bundled_graph
from training.datasets import Case, list_cases
from training.degrade import sample_log_uniform
from training.export import export_graph, write_bundled_graph
from training.fields import INPUT_CHANNELS, compute_inputs, draw_aperture, simulate_camera
from training.fitting import (
    blend_with_start,
    fit_model,
    initialise_model,
    parse_options,
    stack_batch,
)
from training.fovea_labels import transfer_foveas
from training.mobilenet import Encoder
from training.tiles import Source, draw_member, make_transform
from training.unet import Decoder, Residual, make_conv_block

SIZE, BATCH_SIZE = 224, 8  # of a tile, and the diameter of a whole field in it
FRACTIONS = {"IDRiD": 0.3, "PALM": 0.17, "DeepDRiD": 0.45, "FIVES": 0.08}
UNKNOWN = np.full(2, np.nan)
ABSENT = np.full(2, -1e4)
MIN_PROBABILITY, MAX_MIRROR_DISTANCE = 0.7, 0.025  # of a model-labelled point; in field diameters


class LandmarkNet(nn.Module):
    """Maps a field to three maps at a stride of 4, and the logit of a right eye.

    The maps are the logits of the disc's and the fovea's position, against 0 for "not in view",
    and the logarithm of the disc's radius in cells.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder(5)
        self.context = nn.Sequential(
            make_conv_block(112, 64, 3, 2),
            Residual(make_conv_block(64, 64)),
            Residual(make_conv_block(64, 64, dilation=2)),
        )
        self.narrow = make_conv_block(112, 48, 1)
        self.decoder = Decoder((24, 40, 48, 64))
        self.head = nn.Conv2d(24, 3, 3, padding=1)
        self.side_head = nn.Linear(64, 1)
        self.head.bias.data = torch.tensor([-6, -6, 1.4])

    def forward(self, colour: Tensor, contrast: Tensor) -> tuple[Tensor, Tensor]:
        _, fine, middle, _, coarse = self.encoder(colour, contrast)
        context = self.context(coarse)
        maps = self.head(self.decoder([fine, middle, self.narrow(coarse), context]))
        return maps, self.side_head(context.mean((2, 3)))


@dataclass
class Example:
    """Points are (x, y) in the source's pixels. An unknown value is NaN."""

    source: Source
    disc: Array
    radius: float
    fovea: Array
    is_right: float


def predict_points(source: Source) -> list[Array]:
    """Return the bundled network's disc and fovea, each ``UNKNOWN`` unless it is reliable."""
    points, probabilities = np.zeros((2, 2, 2)), np.zeros((2, 2))
    for index, mirror in enumerate((1, -1)):
        matrix = make_transform(source.centre, SIZE / source.diameter, SIZE, 0, mirror)
        colour, (fov,) = source.warp(matrix, SIZE)
        inputs = zip(INPUT_CHANNELS, compute_inputs(colour * 255, fov > 0.5, SIZE), strict=True)
        (maps,) = load_bundled_graph("landmarks").run(dict(inputs), ["maps"])
        for channel in range(2):
            (y, x), probabilities[channel, index] = find_peak(maps[channel])
            points[channel, index] = cv2.invertAffineTransform(matrix) @ (x, y, 1)
    distances = np.linalg.norm(points[:, 0] - points[:, 1], axis=1) / source.diameter
    is_reliable = (distances < MAX_MIRROR_DISTANCE) & (probabilities.min(axis=1) > MIN_PROBABILITY)
    return list(np.where(is_reliable[:, None], points.mean(axis=1), UNKNOWN))


def load_example(case: Case, transferred_foveas: dict[str, Array]) -> Example:
    source, row = Source.from_image(case.image, [], 400), case.row

    def map_to_source(point: ArrayLike) -> Array:
        return (np.subtract(point, source.grid.origin) / source.grid.step)[::-1]

    (disc, fovea), radius, is_right = predict_points(source), np.nan, np.nan
    if "eye" in row:
        # Near the rim the network's own fovea is biased, so only a transferred one is used.
        fovea = map_to_source(transferred_foveas.get(case.path.name, UNKNOWN))
        is_right = float(row["eye"] == "R")
    if "fovea_row" in row:
        disc = map_to_source((row["disc_row"], row["disc_column"]))
        fovea = map_to_source((row["fovea_row"], row["fovea_column"]))
        is_right = float(disc[0] > fovea[0])
    if case.disc is not None:
        disc = ABSENT
        if case.disc.any():
            outline = Disc.from_mask(case.disc)
            disc = map_to_source((outline.row, outline.column))
            radius = outline.radius * source.grid.scale
    return Example(source, disc, radius, fovea, is_right)


def make_target(point: Array, fov: Mask, tolerance: float) -> Array:
    """Return a Gaussian of sum 1 at a point in view, 0 for one far outside, and otherwise NaN."""
    cells = (np.arange(SIZE // STRIDE) + 0.5) * STRIDE - 0.5
    if np.isnan(point[0]):
        return np.full((len(cells),) * 2, np.nan)
    squares = (cells - point[0]) ** 2 + (cells[:, None] - point[1]) ** 2
    distance = np.sqrt(squares[fov[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]].min(initial=1e9))
    if distance > tolerance:
        return squares * (0 if distance > 2.2 * tolerance else np.nan)
    gaussian = np.exp(-squares / (2 * 3.0**2))
    return gaussian / gaussian.sum()


def make_sample(example: Example, rng: np.random.Generator) -> tuple[Array, ...]:
    """Return the two inputs, the two target maps, and the log radius and side."""
    source, choice = example.source, rng.random()
    centre, zoom, aperture = source.centre, sample_log_uniform(rng, 0.88, 1.06), True
    if choice < 0.35 and not np.isnan(example.disc[0]):  # another field of the same eye
        zoom, aperture = sample_log_uniform(rng, 1, 2.3), draw_aperture(SIZE, SIZE, rng)
        targets = [np.array(source.draw_point(rng)), example.disc, example.fovea]
        target = targets[rng.choice(3, p=[0.5, 0.3, 0.2])]
        if target[0] > 0:
            centre = target + rng.normal(0, 0.05 * source.diameter, 2)
    elif choice > 0.94:  # a wide field
        zoom = sample_log_uniform(rng, 0.35, 0.85)
    centre = centre + rng.normal(0, 4, 2)
    is_upright, mirror = rng.random() < 0.9, rng.choice([-1, 1])
    angle = rng.normal(0, 9) if is_upright else rng.uniform(0, 360)
    scale = zoom * SIZE / source.diameter
    matrix = make_transform(centre, scale, SIZE, angle, mirror * rng.uniform(0.93, 1.07))
    colour, (fov,) = source.warp(matrix, SIZE)
    fov = (fov > 0.5) & aperture
    disc, fovea = (matrix @ (*point, 1) for point in (example.disc, example.fovea))
    radius = example.radius * scale
    likely_radius = np.nan_to_num(radius, nan=0.075 * SIZE * zoom)
    disc_mask = np.zeros((SIZE, SIZE), np.float32)
    if not np.isnan(disc[0]):
        cv2.circle(disc_mask, np.round(disc).astype(int).tolist(), round(likely_radius), 1, -1)
    colour = colour * 255 if rng.random() < 0.3 else simulate_camera(colour, rng, disc_mask)
    maps = [make_target(disc, fov, max(0.45 * likely_radius, 4)), make_target(fovea, fov, 3.5)]
    is_right = example.is_right if mirror > 0 else 1 - example.is_right
    scalars = np.log(radius / STRIDE), is_right if is_upright else np.nan
    return *compute_inputs(colour, fov, SIZE), np.stack(maps), np.array(scalars)


def compute_loss(maps: Tensor, side: Tensor, target_maps: Tensor, scalars: Tensor) -> Tensor:
    log_probabilities = functional.pad(maps[:, :2].flatten(2), (0, 1)).log_softmax(2)
    is_labelled, heat = ~target_maps[..., 0, 0].isnan(), target_maps.flatten(2).nan_to_num()
    targets = torch.cat([heat, 1 - heat.sum(2, keepdim=True)], 2)
    point_loss = (-(targets * log_probabilities).sum(2) * is_labelled).sum()
    log_radius, is_right = scalars.T
    errors = (maps[:, 2].flatten(1) - log_radius.nan_to_num()[:, None]).abs()
    radius_loss = ((errors * heat[:, 0]).sum(1) * ~log_radius.isnan()).sum()
    side_loss = functional.binary_cross_entropy_with_logits(
        side[:, 0], is_right.nan_to_num(), weight=(~is_right.isnan()).float(), reduction="sum"
    )
    return (point_loss + 2 * radius_loss + side_loss) / len(maps)


def list_screening_cases() -> list[Case]:
    """Return DeepDRiD's training images, less the people on whom two fields are compared."""
    excluded = {case.path.stem.split("_")[0] for case in list_cases("DeepDRiD-pairs", "training")}
    return [c for c in list_cases("DeepDRiD", "training") if str(c.row["patient"]) not in excluded]


def train_network(options: argparse.Namespace) -> LandmarkNet:
    rng, model = np.random.default_rng(options.seed), LandmarkNet()
    initialise_model(model, options, 3, 3)
    cases = {name: list_cases(name, "training") for name in FRACTIONS}
    cases["DeepDRiD"] = list_screening_cases()
    foveas = transfer_foveas(cases["DeepDRiD"])
    groups = {
        name: [load_example(case, foveas) for case in cases[name]]
        for name in FRACTIONS
        if name not in options.without
    }

    def compute_step_loss(_: int) -> Tensor:
        examples = (draw_member(groups, FRACTIONS, rng)[1] for _ in range(BATCH_SIZE))
        colour, contrast, *targets = stack_batch([make_sample(e, rng) for e in examples])
        return compute_loss(*model(colour, contrast), *targets)

    fit_model(model, compute_step_loss, options, "landmarks", rate=3e-3)
    blend_with_start(model, options, 3, 3)
    return model


def export_network(model: LandmarkNet) -> None:
    graph = export_graph(model, INPUT_CHANNELS, ["maps", "side"], multiple=32, diameter=SIZE)
    write_bundled_graph("landmarks", graph)


if __name__ == "__main__":
    export_network(train_network(parse_options(__doc__, steps=6500)))
