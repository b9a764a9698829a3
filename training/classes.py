"""Rebuild the artery and vein network: ``python -m training.classes``.

It learns to classify the bundled vessel network's masks. Sets without class labels get the bundled
class network's, averaged over flips and voted along each vessel (model-labelled).
"""

import argparse

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional

import napari_retseg as rs
from napari_retseg.anatomy.voting import vote_by_segment
from napari_retseg.core.array_types import Array
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.preprocessing.contrast import compute_log_contrast
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.segmentation.preparation import prepare_fundus
from training import degrade
from training.datasets import Case, list_calibration_cases, list_cases
from training.export import export_graph, write_bundled_graph
from training.fitting import (
    blend_with_start,
    fit_model,
    initialise_model,
    parse_options,
    stack_batch,
)
from training.quantise import Inputs, quantise_graph
from training.tiles import Source, draw_member, draw_transform
from training.unet import UNet

DIAMETER, BATCH_SIZE, TILE_SIZE, POOL_SIZE = 640, 2, 352, 200
FRACTIONS = {"DRIVE": 0.2, "HRF": 0.17, "CHASE_DB1": 0.07, "AVRDB": 0.16}  # of tiles
UNLABELLED_FRACTIONS = {"FIVES": 0.2, "IDRiD": 0.08, "DeepDRiD": 0.05, "PAPILA": 0.04, "PALM": 0.03}
UNLABELLED_COUNT = 400  # of images, shared between those sets by their fractions
EXACT_DATASETS = ("DRIVE", "HRF")  # whose labels have the vessels' true shape, and true crossings
MIN_VESSEL_FRACTION = 0.07  # of the field, in an image that is clear enough to be model-labelled


class ClassNet(nn.Module):
    """Maps contrast and vessel coverage to two logits: artery rather than vein, and crossing."""

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet(4, (32, 48, 64, 96, 96), (1, 1, 2, 2, 2))
        self.head = nn.Conv2d(32, 8, 1)

    def forward(self, contrast: Tensor, vessels: Tensor) -> Tensor:
        features = self.body(torch.cat([contrast, 3 * vessels], 1))
        return functional.pixel_shuffle(self.head(features), 2)


def load_source(case: Case) -> Source:
    """Return the planes: our mask, another mask, arteries, veins, crossings, and their validity."""
    image, classes = case.image, case.classes
    mask, is_exact = rs.segment(image).mask, case.dataset in EXACT_DATASETS
    crossings = (classes == 3) & is_exact
    other = classes > 0 if is_exact else rs.segment(image, "svm").mask
    planes = [mask, other, classes == 1, classes == 2, crossings, np.full_like(mask, is_exact)]
    return Source.from_image(image, planes, 800)


def label_by_model(case: Case) -> Source | None:
    """Return the same planes as ``load_source``, or None if the image shows too few vessels."""
    image = case.image
    source = Source.from_image(image, [rs.segment(image).mask], DIAMETER).resize(DIAMETER)
    fov, mask = source.planes[..., 0] > 127, source.planes[..., 1]
    if mask[fov].mean() < MIN_VESSEL_FRACTION * 255:
        return None
    contrast = compute_log_contrast(source.colour.astype(np.float32), erode_rim(fov), DIAMETER)
    inputs = {"log_contrast": contrast, "vessels": mask[None] / np.float32(255)}
    logits = np.zeros((2, *mask.shape), np.float32)
    for axes in (), (1,), (2,), (1, 2):
        flipped = {name: np.flip(planes, axes) for name, planes in inputs.items()}
        logits += np.flip(load_bundled_graph("classes").run(flipped, ["logits"])[0], axes) / 4
    artery = logits[0] + np.clip(vote_by_segment(mask > 64, logits[0]), -6, 6) / 2
    is_crossing = logits[1] > 0
    classes = [mask * (sign * artery > 1.5) * ~is_crossing for sign in (1, -1)]
    crossings = (mask * expit(logits[1])).astype(np.uint8)
    return source.add_planes(mask, *classes, crossings, np.full_like(mask, 128))


def augment_colour(colour: Array, rng: np.random.Generator) -> Array:
    """Degrade less than for the vessel network, since small colour differences give the class."""
    is_grey = rng.random() < 0.1
    if rng.random() < 0.2:
        colour = degrade.add_lesions(colour, rng)
    if rng.random() < 0.1:
        colour = degrade.add_choroid(colour, rng)
    if rng.random() < 0.15:
        colour = degrade.add_veil(colour, rng)
    colour = degrade.add_shade(degrade.change_colours(colour, rng, 0.2), rng)
    if is_grey:
        colour = degrade.convert_to_grey(colour, rng)
    colour = degrade.change_focus(colour, rng, 1.5)
    return degrade.simulate_sensor(colour, rng, is_grey, min_peak=80, max_noise=2.5)


def make_tile(groups: dict[str, list[Source]], rng: np.random.Generator) -> Array:
    """Return (8, size, size): the four inputs, then the target and weight of each output."""
    _, source = draw_member(groups, FRACTIONS | UNLABELLED_FRACTIONS, rng)
    zoom = degrade.sample_log_uniform(rng, 0.8, 1.3)
    centre = (np.array(source.draw_point(rng)) * 2 + source.centre) / 3
    matrix = draw_transform(centre, zoom * DIAMETER / source.diameter, TILE_SIZE, rng)
    colour, (fov, mask, other, arteries, veins, crossings, valid) = source.warp(matrix, TILE_SIZE)
    vessels = other if rng.random() < 0.25 else mask
    colour = colour * 255 if rng.random() < 0.25 else augment_colour(colour, rng)
    contrast = compute_log_contrast(colour, erode_rim(fov > 0.5), DIAMETER * zoom**0.5)
    contrast *= np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.1, (3, 1, 1))).astype(np.float32)
    if rng.random() < 0.15:  # a wider mask
        vessels = np.clip(2 * degrade.blur_image(vessels, 0.8), 0, 1)
    # The labels are blurred, because they do not coincide with the predicted mask.
    arteries, veins = (degrade.blur_image(plane, 0.6) for plane in (arteries, veins))
    total = arteries + veins
    weight = vessels * np.minimum(3 * total, 1) * (1 - crossings)
    targets = arteries / (total + 1e-4), weight, crossings, vessels * valid
    return np.stack([*contrast, vessels, *targets])


def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, targets[:, ::2], reduction="none")
    weights = targets[:, 1::2]
    classes, crossings = (losses * weights).sum((0, 2, 3)) / (weights.sum((0, 2, 3)) + 500)
    return classes + 0.5 * crossings


def load_groups(excluded: list[str], rng: np.random.Generator) -> dict[str, list[Source]]:
    """Return the sources of each data set that is not ``excluded``."""
    groups = {}
    for name, fraction in (FRACTIONS | UNLABELLED_FRACTIONS).items():
        cases = [] if name in excluded else list_cases(name, "training")
        if name in FRACTIONS:
            groups[name] = [load_source(case) for case in cases]
        else:
            count = round(UNLABELLED_COUNT * fraction / sum(UNLABELLED_FRACTIONS.values()))
            groups[name] = [s for c in rng.permutation(cases)[:count] if (s := label_by_model(c))]
    return groups


def train_network(options: argparse.Namespace) -> ClassNet:
    rng, model = np.random.default_rng(options.seed), ClassNet()
    initialise_model(model, options, 3, 1)
    groups = load_groups(options.without, rng)
    pool = [make_tile(groups, rng) for _ in range(POOL_SIZE)]

    def compute_step_loss(_: int) -> Tensor:
        pool[rng.integers(POOL_SIZE)] = make_tile(groups, rng)
        tiles = (pool[index] for index in rng.integers(POOL_SIZE, size=BATCH_SIZE))
        samples = [np.split(np.rot90(tile, rng.integers(4), (1, 2)), [3, 4]) for tile in tiles]
        contrast, vessels, targets = stack_batch(samples)
        return compute_loss(model(contrast, vessels), targets)

    fit_model(model, compute_step_loss, options, "classes", decay=0.15)
    blend_with_start(model, options, 3, 1)
    return model


def make_calibration_inputs(case: Case) -> Inputs:
    image = case.image
    level = prepare_fundus(image).pyramid.get_level(DIAMETER)
    return {
        "log_contrast": compute_log_contrast(level.colour, level.core, level.diameter),
        "vessels": level.grid.compute_coverage(rs.segment(image).mask)[None],
    }


def export_network(model: ClassNet) -> None:
    inputs = {"log_contrast": 3, "vessels": 1}
    graph = export_graph(model, inputs, ["logits"], multiple=32, diameter=DIAMETER)
    samples = map(make_calibration_inputs, list_calibration_cases())
    write_bundled_graph("classes", quantise_graph(graph, samples))


if __name__ == "__main__":
    export_network(train_network(parse_options(__doc__, steps=36_000)))
