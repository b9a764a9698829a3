"""The floors that the bundled methods must keep, on the public test splits."""

from collections import defaultdict

import numpy as np
import pytest

import napari_retseg as rs
from benchmarks.anatomy import compute_overlap
from benchmarks.repeatability import simulate_retakes
from napari_retseg.preprocessing.rim import erode_rim
from training.datasets import SETS, compute_dice, count_pieces, list_cases

pytestmark = pytest.mark.usefixtures("data")
FLOORS = {
    "network": (0.82, 0.82, 0.80, 0.79),
    "svm": (0.79, 0.76, 0.72, 0.74),
    "level-set": (0.78, 0.76, 0.70, 0.75),
}
TREE_LIMITS = {"DRIVE": (0.84, 10), "HRF": (0.83, 22)}


def test_the_second_observer_scores_as_published():
    scores = [
        rs.evaluate(rs.read_mask(case.find_label_file("labels2")), case.truth, case.fov)
        for case in list_cases("DRIVE", "test")
    ]
    assert round(np.mean([s.accuracy for s in scores]), 4) == 0.9473
    assert round(np.mean([s.dice for s in scores]), 3) == 0.788


@pytest.mark.parametrize("name", SETS)
def test_masks_and_field_of_view(name):
    dices, centreline_dices, piece_counts = [], [], []
    for case in list_cases(name, "test"):
        image = case.image
        results = [rs.segment(image, method) for method in FLOORS]
        dices.append([compute_dice(result.mask, case) for result in results])
        mask, fov = results[0].mask, results[0].fov
        assert compute_overlap(fov, case.fov) >= 0.97, case.path.name
        if name in TREE_LIMITS:
            centreline_dices.append(rs.evaluate(mask, case.truth, case.fov).centreline_dice)
            piece_counts.append(count_pieces(mask & case.fov))
    floors = [by_set[SETS.index(name)] for by_set in FLOORS.values()]
    assert (np.mean(dices, axis=0) >= floors).all()
    if name in TREE_LIMITS:
        min_centreline_dice, max_piece_count = TREE_LIMITS[name]
        assert np.mean(centreline_dices) >= min_centreline_dice
        assert np.mean(piece_counts) <= max_piece_count


def test_the_network_segments_real_infrared_scans():
    dices = [compute_dice(rs.segment(case.image).mask, case) for case in list_cases("SLO", "test")]
    assert np.mean(dices) >= 0.78


@pytest.fixture(scope="module")
def retake_shifts(data):
    """For each retake, the mean relative change of the density and of the mask's area."""
    ratios = defaultdict(list)
    for case in list_cases("HRF", "training")[::2]:
        eyes = {name: rs.analyse(*retake) for name, retake in simulate_retakes(case.image).items()}
        values = {n: [e.summary["vessel_density"], e.mask[e.fov].mean()] for n, e in eyes.items()}
        for name, value in values.items():
            ratios[name].append(np.divide(value, values["Original"]))
    return {name: np.abs(np.mean(each, axis=0) - 1) for name, each in ratios.items()}


@pytest.mark.xdist_group("retakes")
def test_density_holds_under_retakes(retake_shifts):
    for name in "Half", "700 px", "512 px", "Blur", "Dim":
        assert retake_shifts[name][0] <= 0.06


@pytest.mark.xdist_group("retakes")
@pytest.mark.xfail(reason="the mask's area falls about 8% in the halved and the dim retakes")
def test_the_mask_area_holds_under_retakes(retake_shifts):
    for name in "Half", "Blur", "Dim":
        assert retake_shifts[name][1] <= 0.07


@pytest.mark.parametrize(
    ("name", "floor"), [("haze.jpg", 0.7), ("no-green.jpg", 0.55), ("wide-vessels.png", 0.95)]
)
def test_vessels_that_are_hard_to_see(data, name, floor):
    path = data / "awkward" / "pictures" / name
    mask = rs.segment(rs.read_image(path)).mask
    assert rs.evaluate(mask, rs.read_mask(path.with_suffix(".truth.png"))).dice >= floor


@pytest.mark.parametrize(
    ("name", "vessels", "fraction_range"),
    [
        ("angiogram.jpg", "bright", (0.7, 0.85)),
        ("bright-bar.png", "dark", (0.35, 0.45)),
        ("infrared-no-border.png", "dark", (0.99, 1)),
        ("underexposed.png", "dark", (0.5, 0.6)),
    ],
)
def test_awkward_images(data, name, vessels, fraction_range):
    result = rs.segment(rs.read_image(data / "unlabelled" / name))
    rim = result.fov & ~erode_rim(result.fov, round(6 / result.scale))
    assert result.vessels == vessels
    assert fraction_range[0] <= result.fov.mean() <= fraction_range[1]
    assert 0.04 < result.mask[result.fov].mean() < 0.25
    assert result.mask[rim].mean() < result.mask[result.fov].mean()
