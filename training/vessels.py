"""Rebuild the vessel network: ``python -m training.vessels``.

Each labelled set has its own last layer, since each draws vessels its own way. The last stage
fits one blend of those layers to all the sets of large images, and that blend is bundled for
them. Small images keep the weights from before FIVES.
"""

import argparse
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_retseg.anatomy.landmarks import find_landmarks
from napari_retseg.core.array_types import Array
from napari_retseg.core.settings import Thresholds
from napari_retseg.models.model_file import get_bundled_path
from napari_retseg.models.model_inputs import INPUTS
from napari_retseg.preprocessing.contrast import compute_colour_contrast
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.preprocessing.settings import FINE_DIAMETER
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.preparation import prepare_fundus
from training.datasets import Case, list_calibration_cases, list_cases
from training.export import export_graph, join_branches
from training.fitting import fit_model, parse_options, predict_with_rotation, stack_batch
from training.quantise import quantise_graph
from training.tiles import Source
from training.unet import UNet, make_conv_block
from training.vessel_tiles import (
    COARSE_BLEND,
    FINE_BLEND,
    STYLES,
    UNLABELLED_FRACTIONS,
    Groups,
    draw_patches,
    get_style,
    make_pair,
    make_tile,
)

SINGLE_COUNT, PAIR_COUNT, POOL_SIZE = (
    8,
    2,
    300,
)  # patches and pairs of them in a batch, and tiles held of each
LOGITS_PER_SCORE = 2  # a score of 1, the SVM's margin, is then a probability of 0.88
# These were chosen on the training splits, for Dice and centreline Dice together.
SMALL_OFFSETS, LARGE_OFFSET = (-0.15, 0.21), -0.15  # added to the blends' scores
SMALL_WIDENING, SMALL_SHARPENING = (0.3, 0.55), 1.2  # from a fine_share of 0 to one of 1
LARGE_WIDENING, LARGE_SHARPENING, WIDENED_OFFSET = 0.62, 0.8, -0.125
OFFSET_PER_OCTAVE = -0.2  # beyond a twofold enlargement, where a widened line is too wide
STRONG_SCORE = 1.8  # a crest that is not widened
LARGE_FROM = 0.5  # the fine_share from which the large images' weights run
JOINING = {"faintest": -0.5, "shortest": 0.03}
THRESHOLDS = Thresholds(low=0, high=0.35)


class VesselNet(nn.Module):
    """Maps contrast (N, 3, h, w) and a blend (N, styles) to logits (N, 1, h, w)."""

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet(3, (32, 48, 64, 80, 80), (1, 3, 3, 1, 1))
        self.last = make_conv_block(32, 16, 1)
        self.head = nn.Conv2d(16, 4 * len(STYLES), 3, padding=1)
        nn.init.constant_(self.head.bias, -2)

    def forward(self, contrast: Tensor, blend: Tensor) -> Tensor:
        styles = functional.pixel_shuffle(self.head(self.last(self.body(contrast))), 2)
        return (styles * blend[:, :, None, None]).sum(1, keepdim=True)


def compute_loss(logits: Tensor, targets: Tensor, centreline_weight: float) -> Tensor:
    """Return cross-entropy, soft Dice loss and centreline recall, which rewards thin vessels.

    ``centreline_weight`` scales a cross-entropy on the centrelines, largest on the faintest.
    """
    vessel, centrelines, fov = targets.split(1, dim=1)
    entropy = functional.binary_cross_entropy_with_logits(logits, vessel, weight=fov)
    predicted = torch.sigmoid(logits) * fov
    dice = 2 * (predicted * vessel).sum() / (predicted.sum() + vessel.sum() + 1)
    recall = (predicted * centrelines).sum() / (centrelines.sum() + 1)
    missed = (functional.softplus(-logits) * centrelines).sum() / (centrelines.sum() + 1)
    return entropy + 0.5 * (1 - dice) + 0.12 * (1 - recall) + centreline_weight * missed


def compute_area_loss(originals: Tensor, retakes: Tensor, fov: Tensor) -> Tensor:
    """Return the difference in vessel area between retakes and originals, in patch areas.

    Pixel losses alone drop uncertain vessels, and so shrink the mask of a poor image.
    """
    gaps = torch.sigmoid(2 * retakes) - torch.sigmoid(2 * originals.detach())
    return (gaps * fov).mean((1, 2, 3)).abs().sum()


def label_by_model(model: VesselNet, case: Case) -> Source | None:
    """Return an image with its predicted vessels less the short pieces, or None if they are few."""
    diameter, blend = get_style(case.dataset)
    source = Source.from_image(case.image, [], FINE_DIAMETER).resize(diameter)
    fov, blends = source.planes[..., 0] > 127, torch.tensor(blend[None], dtype=torch.float32)
    contrast = compute_colour_contrast(source.colour.astype(np.float32), erode_rim(fov), diameter)
    logits = predict_with_rotation(lambda planes: model(planes, blends), contrast)
    vessel = torch.sigmoid(logits).numpy() * fov
    _, pieces, stats, _ = cv2.connectedComponentsWithStats((vessel > 0.15).view(np.uint8))
    is_long = stats[:, 2:4].max(axis=1) > diameter / 8
    is_long[0] = False
    vessel *= is_long[pieces]
    if vessel[fov].mean() < 0.06:
        return None
    return source.add_planes((255 * vessel).astype(np.uint8))


def load_source(case: Case) -> Source:
    """Return an image with its vessels, and its model-labelled disc for the infrared tiles."""
    image = case.image
    disc = find_landmarks(prepare_fundus(image)).disc
    return Source.from_image(
        image, [case.truth, disc.mask if disc else np.zeros_like(case.truth)], 1500
    )


class Stage(NamedTuple):
    """One run of the optimiser. The fractions of tiles are as ``make_tile`` takes them."""

    name: str
    step_fraction: float
    rate: float
    plain_fraction: float
    centreline_weight: float
    infrared_fraction: float = 0.0
    is_blended: bool = False
    """Whether all the sets of large images train ``FINE_BLEND`` instead of their own styles."""


def run_stage(
    stage: Stage,
    model: VesselNet,
    groups: Groups,
    options: argparse.Namespace,
    rng: np.random.Generator,
) -> None:
    fractions = stage.plain_fraction, stage.infrared_fraction
    tiles = [make_tile(groups, rng, *fractions) for _ in range(POOL_SIZE)]
    pairs = [make_pair(groups, rng) for _ in range(POOL_SIZE)]

    def compute_step_loss(step: int) -> Tensor:
        tiles[rng.integers(POOL_SIZE)] = make_tile(groups, rng, *fractions)
        if step % 3 == 0:
            pairs[rng.integers(POOL_SIZE)] = make_pair(groups, rng)
        pools = [tiles] * SINGLE_COUNT + [pairs] * PAIR_COUNT
        patches = [patch for pool in pools for patch in draw_patches(pool, rng)]
        contrast, targets, blend = stack_batch(patches)
        if stage.is_blended:
            blend = torch.where(blend[:, :1] > 0.5, blend, torch.from_numpy(FINE_BLEND).float())
        logits = model(contrast, blend)
        originals, retakes = np.s_[SINGLE_COUNT::2], np.s_[SINGLE_COUNT + 1 :: 2]
        area_loss = compute_area_loss(logits[originals], logits[retakes], targets[originals, 2:])
        loss = compute_loss(logits, targets, stage.centreline_weight)
        return loss + 0.6 * area_loss / len(logits)

    name = f"vessels-{stage.name}"
    fit_model(model, compute_step_loss, options, name, stage.rate, 0.1, stage.step_fraction)


def train_networks(options: argparse.Namespace) -> tuple[VesselNet, VesselNet]:
    """Return the weights for small images and those for large ones."""
    rng, model = np.random.default_rng(options.seed), VesselNet()
    groups: Groups = {
        name: [load_source(case) for case in list_cases(name, "training")]
        for name in STYLES
        if name not in (*options.without, "FIVES")
    } | {"drawn": [None]}
    # First mostly degraded tiles, then more clean ones and more weight on faint vessels.
    run_stage(Stage("degraded", 2 / 3, 4e-3, 0.35, 0), model, groups, options, rng)
    for name in UNLABELLED_FRACTIONS:
        subset = rng.permutation(list_cases(name, "training"))[:90]
        groups[name] = [source for case in subset if (source := label_by_model(model, case))]
    run_stage(Stage("small", 1, 2e-3, 0.55, 0.025), model, groups, options, rng)
    small = deepcopy(model)
    # Large images get FIVES and infrared scans too, which cost the small ones their thin vessels.
    if "FIVES" not in options.without:
        groups["FIVES"] = [load_source(case) for case in list_cases("FIVES", "training")]
    run_stage(Stage("large", 1 / 20, 6e-4, 0.55, 0.04, 0.16), model, groups, options, rng)
    run_stage(Stage("blend", 1 / 40, 4e-4, 0.7, 0.04, 0.11, True), model, groups, options, rng)
    return small, model


def widen_faint_lines(
    score: Tensor, widening: Tensor | float, sharpening: Tensor | float
) -> Tensor:
    """Raise each pixel towards its highest neighbour, less beside a strong vessel, and sharpen.

    A faint line is otherwise so thin that it breaks, and misses its own centreline.
    """
    across = functional.max_pool2d(score, (1, 3), 1, (0, 1))
    crest = torch.maximum(across, functional.max_pool2d(score, (3, 1), 1, (1, 0)))
    score = score + widening * (1 - crest / STRONG_SCORE).clamp(0, 1) * (crest - score)
    gaussian = torch.tensor([0.24, 0.52, 0.24])
    blurred = functional.conv2d(score, gaussian.outer(gaussian)[None, None], padding=1)
    return score + sharpening * (score - blurred)


def blend_head(model: VesselNet, blends: list[Array], offsets: Sequence[float]) -> nn.Conv2d:
    """Return a last layer that gives four sub-pixel scores for each blend of the styles."""
    head = nn.Conv2d(16, 4 * len(blends), 3, padding=1)
    mixing = torch.tensor(np.kron(blends, np.eye(4)) / LOGITS_PER_SCORE, dtype=torch.float32)
    head.weight.data = torch.tensordot(mixing, model.head.weight.data, 1)
    head.bias.data = mixing @ model.head.bias.data + torch.tensor(offsets).repeat_interleave(4)
    return head


class SmallImageNet(nn.Module):
    """DRIVE's style, which turns towards the large images' as ``fine_share`` rises."""

    def __init__(self, model: VesselNet) -> None:
        super().__init__()
        self.body, self.last = model.body, model.last
        self.head = blend_head(model, [COARSE_BLEND, FINE_BLEND], SMALL_OFFSETS)

    def forward(self, contrast: Tensor, fine_share: Tensor) -> tuple[Tensor, Tensor]:
        features = self.last(self.body(contrast))
        coarse, fine = self.head(features).split(4, 1)
        score = functional.pixel_shuffle(coarse + fine_share * (fine - coarse), 2)
        widening = SMALL_WIDENING[0] + fine_share * (SMALL_WIDENING[1] - SMALL_WIDENING[0])
        return widen_faint_lines(score, widening, fine_share * SMALL_SHARPENING), features


class LargeImageNet(nn.Module):
    """One style, whose faint lines are widened if the score will be enlarged, fully at twofold."""

    def __init__(self, model: VesselNet) -> None:
        super().__init__()
        self.body, self.last = model.body, model.last
        self.head = blend_head(model, [FINE_BLEND], [LARGE_OFFSET])

    def forward(self, contrast: Tensor, log_scale: Tensor) -> tuple[Tensor, Tensor]:
        features = self.last(self.body(contrast))
        score = functional.pixel_shuffle(self.head(features), 2)
        widened = widen_faint_lines(score + WIDENED_OFFSET, LARGE_WIDENING, LARGE_SHARPENING)
        octaves = 0.5 - log_scale
        offset = OFFSET_PER_OCTAVE * (octaves - 1).clamp(min=0)
        return score + octaves.clamp(0, 1) * (widened - score) + offset, features


def export_networks(small: VesselNet, large: VesselNet) -> None:
    """Bundle both sets of weights in one graph, which runs one of them."""
    levels = [
        prepare_fundus(case.image).pyramid.get_working_level() for case in list_calibration_cases()
    ]
    contrasts = [INPUTS["colour_contrast"](level) for level in levels]
    branches = []
    for module, scalar in (SmallImageNet(small), "fine_share"), (LargeImageNet(large), "log_scale"):
        graph = export_graph(
            module,
            {"colour_contrast": 3, scalar: 0},
            ["score", "features"],
            multiple=32,
            margin=2,
            constants={"features": 16, "joining": JOINING},
        )
        samples = ({"colour_contrast": contrast, scalar: 0} for contrast in contrasts)
        branches.append(quantise_graph(graph, samples))
    graph = join_branches(*branches, "fine_share", LARGE_FROM)
    Network(graph=graph, thresholds=THRESHOLDS).save(get_bundled_path("network"))


if __name__ == "__main__":
    export_networks(*train_networks(parse_options(__doc__, steps=42_000, can_fine_tune=False)))
