"""Rebuild the quality network: ``python -m training.quality``.

It learns DeepDRiD's grades. Images of the other sets count as gradable unless the bundled network
finds them blurred (model-labelled), so that disease, myopia and pigment do not lower a grade. The
same images, with simulated defects, are ungradable examples from every camera.
"""

import argparse
import zlib

import cv2
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

from napari_retseg.anatomy.quality import find_visible_vessels
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.models.model_inputs import run_graph
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.preparation import prepare_fundus
from training import degrade
from training.datasets import Case, list_cases
from training.export import export_graph, write_bundled_graph
from training.fields import INPUT_CHANNELS, compute_inputs, draw_aperture
from training.fitting import fit_model, initialise_model, parse_options, stack_batch
from training.mobilenet import Encoder
from training.tiles import Source, draw_member, make_transform
from training.unet import make_conv_block

DIAMETER, BATCH_SIZE, MEMBER_COUNT, FOLD_COUNT = 288, 8, 2, 5
FRACTIONS = {"DeepDRiD": 0.58, "PALM": 0.18, "FIVES": 0.07, "IDRiD": 0.07, "PAPILA": 0.03}
FRACTIONS |= {"AVRDB": 0.02, "DRIVE": 0.02, "CHASE_DB1": 0.015, "HRF": 0.015}
IMAGE_COUNT = 1700  # the most that are loaded, shared between the sets by their fractions
DEFECT_FRACTION = 0.15
MIN_CLARITY_LOGIT = 1.2  # of "clarity above 4", in an image that is model-labelled as gradable
REJECTED_QUANTILE, USABLE_QUANTILE = 0.06, 0.35
"""The fractions of DeepDRiD's clear held-out images that score below each grade's threshold."""
DARK_VESSELS = Preparation(vessels="dark")
GRAPH_HEADER = {"multiple": 32, "diameter": DIAMETER}


class QualityNet(nn.Module):
    """Six logits: fit for diagnosis; clarity above 4, 6 and 8; few artefacts; a proper field."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder(4)
        self.mix = nn.Sequential(make_conv_block(80, 64, 3, 2), make_conv_block(64, 64))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(128, 6))

    def forward(self, colour: Tensor, contrast: Tensor) -> Tensor:
        features = self.mix(self.encoder(colour, contrast)[-1])
        # Pooled over the field of view alone, so that its shape and the padding do not count.
        inside = functional.avg_pool2d((colour[:, :1] > -2).float(), 32)
        mean = (features * inside).sum((2, 3)) / (inside.sum((2, 3)) + 0.01)
        return self.head(torch.cat([mean, (features * inside).amax((2, 3)) / 3], 1))


class Ensemble(nn.ModuleList):
    """The mean of networks that each hold out other people, since the grades are noisy."""

    def forward(self, colour: Tensor, contrast: Tensor) -> Tensor:
        return sum(member(colour, contrast) for member in self) / len(self)


def get_targets(case: Case) -> list[float] | None:
    """Return the six targets, with NaN for an unknown one, or None to leave the image out."""
    row = case.row
    if "good" in row:
        clarity = [row["clarity"] > level for level in (4, 6, 8)]
        return [row["good"], *clarity, row["artifact"] < 4, row["field_definition"] > 6]
    fundus = prepare_fundus(case.image, DARK_VESSELS)
    (logits,) = run_graph(load_bundled_graph("quality"), fundus, ["logits"])
    return [0.8, 1, 0.9, np.nan, 0.8, np.nan] if logits[1] > MIN_CLARITY_LOGIT else None


def add_defect(colour: Array, fov: Mask, rng: np.random.Generator) -> tuple[Array, list[float]]:
    """Return an ungradable image from 0 to 255, and its targets."""
    kind, unknown = rng.choice(["defocus", "haze", "shadow", "glare", "dark"]), [np.nan] * 3
    if kind == "defocus":
        colour = degrade.blur_image(colour, rng.uniform(1.8, 5))
    elif kind == "haze":
        veil = np.float32(cv2.mean(colour, fov.view(np.uint8))[:3]) + rng.uniform(0, 0.15)
        colour = degrade.blur_image(colour, rng.uniform(1, 2.5))
        colour = colour + (veil - colour) * rng.uniform(0.55, 0.85)
    elif kind == "dark":  # the sensor's few remaining grey levels hide the small vessels
        colour = degrade.blur_image(colour, rng.uniform(0.6, 1.5))
        return np.round(colour * rng.uniform(10, 24) / colour.max()) * 10, [0, 0, 0, *unknown]
    else:  # over 40 to 75% of the field
        field = degrade.draw_noise(rng, colour, rng.integers(2, 5))
        field -= np.quantile(field[fov], rng.uniform(0.25, 0.6))
        opacity = np.clip(0.8 + field * rng.uniform(1, 3) / field[fov].std(), 0, 0.97)[..., None]
        level = colour.max() * rng.uniform(0.6, 1.1, 3) * (kind == "glare")
        colour = np.round(255 * (colour + (level - colour) * opacity))
        return colour, [0, 0.2, 0.1, 0, 0, np.nan]
    return np.round(255 * colour), [0, 0, 0, 0, np.nan, np.nan]


def make_sample(
    source: Source, targets: list[float], rng: np.random.Generator
) -> tuple[Array, ...]:
    """Return the two inputs and the targets. Only a simulated defect changes the grade."""
    zoom, aperture = degrade.sample_log_uniform(rng, 0.93, 1.03), True
    if rng.random() < 0.15:
        zoom = degrade.sample_log_uniform(rng, 1, 1.4)
        aperture = draw_aperture(DIAMETER, DIAMETER, rng)
    centre = source.centre + rng.normal(0, 2, 2)
    angle, mirror = rng.normal(0, 10) + 180 * rng.integers(2), rng.choice([-1, 1])
    matrix = make_transform(centre, zoom * DIAMETER / source.diameter, DIAMETER, angle, mirror)
    colour, (fov,) = source.warp(matrix, DIAMETER)
    fov = (fov > 0.5) & aperture
    colour = degrade.change_colours(colour, rng, 0.13) if rng.random() < 0.6 else colour
    if rng.random() < 0.1:
        colour = cv2.merge([colour[..., 1]] * 3)
    if rng.random() < DEFECT_FRACTION:
        colour, targets = add_defect(colour, fov, rng)
    colour = (colour * (255 / colour[fov].max())).astype(np.float32)
    return *compute_inputs(colour, fov, DIAMETER), np.array(targets, float)


def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    weights = ~targets.isnan() * torch.tensor([2, 1.5, 1, 0.5, 0.7, 0.3])
    return functional.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weights)


def get_fold(case: Case) -> int:
    """Return the index of the ensemble member that holds ``case`` out, which may not exist."""
    return case.row.get("patient", zlib.crc32(case.path.stem.encode())) % FOLD_COUNT


def train_ensemble(options: argparse.Namespace) -> Ensemble:
    rng = np.random.default_rng(options.seed)
    ensemble = Ensemble(QualityNet() for _ in range(MEMBER_COUNT))
    initialise_model(ensemble, options, 3, 3)
    examples = {
        name: [
            (get_fold(case), Source.from_image(case.image, [], 400), targets)
            for case in rng.permutation(list_cases(name, "training"))[: int(IMAGE_COUNT * fraction)]
            if (targets := get_targets(case))
        ]
        for name, fraction in FRACTIONS.items()
        if name not in options.without
    }

    def train_member(index: int) -> None:
        groups = {
            name: [example for fold, *example in members if fold != index]
            for name, members in examples.items()
        }

        def compute_step_loss(_: int) -> Tensor:
            drawn = (draw_member(groups, FRACTIONS, rng)[1] for _ in range(BATCH_SIZE))
            colour, contrast, targets = stack_batch([make_sample(*each, rng) for each in drawn])
            return compute_loss(ensemble[index](colour, contrast), targets)

        fit_model(ensemble[index], compute_step_loss, options, f"quality-{index}", 1.5e-3)

    for index in range(MEMBER_COUNT):
        train_member(index)
    return ensemble


def compute_held_out_evidence(ensemble: Ensemble, dataset: str) -> tuple[list[Case], Array]:
    """Return the held-out images, and the score's inputs from the member that held each out."""
    graphs = [export_graph(m, INPUT_CHANNELS, ["logits"], **GRAPH_HEADER) for m in ensemble]
    cases = [case for case in list_cases(dataset, "training") if get_fold(case) < MEMBER_COUNT]
    cases, evidence = [case for case in cases if get_targets(case)], []
    for case in cases:
        fundus = prepare_fundus(case.image, DARK_VESSELS)
        (logits,) = run_graph(graphs[get_fold(case)], fundus, ["logits"])
        evidence.append([*logits, find_visible_vessels(fundus).gradable_fraction])
    return cases, np.array(evidence)


def export_network(ensemble: Ensemble) -> None:
    """Fit the score and the grades' thresholds on held-out images, myopic ones among them."""
    cases, evidence = compute_held_out_evidence(ensemble, "DeepDRiD")
    _, myopic = compute_held_out_evidence(ensemble, "PALM")
    good, clarity = (np.array([case.row[key] for case in cases]) for key in ("good", "clarity"))
    mean, deviation = evidence.mean(axis=0), evidence.std(axis=0)
    inputs = (np.concatenate([evidence, evidence, evidence, myopic]) - mean) / deviation
    targets = np.concatenate([good, good, clarity > 4, np.ones(len(myopic), int)])
    fitted = LogisticRegression(alpha=20).fit(inputs, targets)
    scores, weights = fitted.predict_proba(inputs[: len(cases)])[:, 1], fitted.coef_[0] / deviation
    clear_scores = scores[(good == 1) & (clarity > 6)]
    constants = {
        "weights": weights.tolist(),
        "bias": float(fitted.intercept_[0] - weights @ mean),
        "reject_below": float(np.quantile(clear_scores, REJECTED_QUANTILE)),
        "good_from": float(np.quantile(clear_scores, USABLE_QUANTILE)),
    }
    print(constants, "AUC", roc_auc_score(good, scores), roc_auc_score(clarity > 4, scores))
    graph = export_graph(ensemble, INPUT_CHANNELS, ["logits"], constants=constants, **GRAPH_HEADER)
    write_bundled_graph("quality", graph)


if __name__ == "__main__":
    export_network(train_ensemble(parse_options(__doc__, steps=1400)))
