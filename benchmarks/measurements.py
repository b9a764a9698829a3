"""How accurate the measurements are, and how well they agree between masks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from skan import Skeleton, summarize
from skimage.morphology import skeletonize

import napari_retseg as rs
from benchmarks.drawing import (
    draw_eye,
    draw_tubes,
    make_arc,
    make_fork,
    make_line,
    make_sine,
    make_wheel,
    measure_arc_over_chord,
    render_photograph,
)
from benchmarks.pages import format_table, publish_tables
from benchmarks.timing import time_median
from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.central_equivalents import combine_knudtson
from napari_retseg.morphometry.summary_schema import Summary
from training.datasets import Case, list_cases

ROTATIONS = (0, 2, 5, 11, 18, 27, 36, 45, 58, 73, 87, 90, 133)
CURVES = {
    "Straight, 100 px": make_line(100),
    "Straight, 25 px": make_line(25),
    "Quarter circle, radius 80": make_arc(80, 90),
    "Half circle, radius 60": make_arc(60, 180),
    "Half circle, radius 25": make_arc(25, 180),
    "Sine, amplitude 10, period 80": make_sine(10, 80, 160),
    "Sine, amplitude 20, period 80": make_sine(20, 80, 160),
    "Sine, amplitude 8, period 40": make_sine(8, 40, 160),
}
AGREEMENT = {
    "vessel_density": "Density",
    "total_length": "Total length, px",
    "mean_width": "Width from the photograph, px",
    "mean_mask_width": "Width from the mask, px",
    "mean_tortuosity": "Arc over chord",
    "mean_tortuosity_density": "Tortuosity density, 1/px",
    "fractal_dimension": "Fractal dimension",
    "bifurcations": "Bifurcations",
    "crossings": "Crossings",
    "end_points": "End points",
    "branching_angle": "Branching angle, degrees",
}


def measure_rotations(curves: Array | list[Array], width: float) -> pd.DataFrame:
    """The summary of one drawing at each rotation."""
    coverages = (draw_tubes(curves, width, rotation) for rotation in ROTATIONS)
    return pd.DataFrame(
        rs.measure(coverage > 0.5, render_photograph(coverage)).summary for coverage in coverages
    )


def compute_max_error(values: pd.Series, expected: float) -> float:
    return np.abs(values.to_numpy() - expected).max()


def shapes() -> Iterator[str]:
    yield f"Each shape is drawn at {len(ROTATIONS)} rotations."
    widths = (3, 4, 5, 6.5, 7, 9, 12, 15, 19, 20)
    tubes = [(width, measure_rotations(make_line(100), width)) for width in widths]
    yield format_table(
        "Width of a tube: worst error, px",
        ["Width, px", *map(str, widths)],
        [
            [
                name,
                *(f"{compute_max_error(summaries[key], width):.2f}" for width, summaries in tubes),
            ]
            for name, key in (
                ("From the image", "mean_width"),
                ("From the mask", "mean_mask_width"),
            )
        ],
    )
    widths, rows = (3, 5, 9), []
    for name, curve in CURVES.items():
        exact = measure_arc_over_chord(curve)
        ratios = [100 * measure_rotations(curve, width).mean_tortuosity / exact for width in widths]
        cells = [f"{compute_max_error(ratio, 100):.2f} / {np.ptp(ratio):.2f}" for ratio in ratios]
        rows.append([name, f"{exact:.3f}", *cells])
    yield format_table(
        "Arc over chord: worst error / range over the rotations, %",
        ["Shape", "Exact", *(f"{width} px wide" for width in widths)],
        rows,
    )
    angles = (30, 45, 60, 90, 110)
    rows = []
    for width in (3, 5, 9, 15):
        measured = {a: measure_rotations(make_fork(a), width).branching_angle for a in angles}
        rows.append([width, *(f"{compute_max_error(measured[a], a):.1f}" for a in angles)])
    yield format_table(
        "Branching angle: worst error, degrees",
        ["Width, px", *(f"{angle}°" for angle in angles)],
        rows,
    )


def eyes() -> Iterator[str]:
    widths = np.array([(9, 6, 8, 5, 7, 6.5), (12, 8, 11, 6, 10, 7)])
    exact = {"crae": combine_knudtson(widths[0], 0.88), "crve": combine_knudtson(widths[1], 0.95)}
    rows = []
    for zoom, blur in (1, 0), (1, 1), (1, 2), (3, 1):
        plain, wider = (
            rs.measure(**draw_eye(*make_wheel(*widths * factor), blur=blur, zoom=zoom)).summary
            for factor in (1, 1.05)
        )
        errors = [plain[key] / zoom / value for key, value in exact.items()]
        gains = [wider[key] / plain[key] for key in ("major_width", *exact)]
        cells = [f"{100 * (value - 1):+.1f}" for value in errors + gains]
        rows.append([600 * zoom, blur * zoom, *cells])
    yield format_table(
        "A drawn eye, with vessels from 5 to 12 px wide at 600 px: error and response, %",
        [
            "Picture, px",
            "Blur, px",
            *(f"`{key}`: error" for key in exact),
            *(f"`{key}`: drawn 5% wider" for key in ("major_width", *exact)),
        ],
        rows,
    )


def time_against_skan(eye: rs.Eye) -> list[float]:
    """The times of the whole summary and of the mask's segments, over that of skan's summary."""
    parts = {name: getattr(eye, name) for name in ("arteries", "veins", "disc", "fovea")}
    skan = time_median(lambda: summarize(Skeleton(skeletonize(eye.mask.copy())), separator="_"))
    return [
        time_median(lambda: rs.measure(eye.mask, eye.image, eye.fov, **parts).summary) / skan,
        time_median(lambda: rs.measure(eye.mask).segments) / skan,
    ]


def speed() -> Iterator[str]:
    rows = []
    for dataset in ("DRIVE", "HRF"):
        ratios = time_against_skan(rs.analyse(list_cases(dataset, "test")[0].image))
        rows.append([dataset, *(f"{ratio:.1f}" for ratio in ratios)])
    yield format_table(
        "One photograph, warm, in times scikit-image's skeleton and skan's summary of it",
        ["", "The whole summary", "The mask's segments"],
        rows,
    )


def compute_icc(first: pd.Series, second: pd.Series) -> float:
    """ICC(2,1): two-way random effects, absolute agreement, single measurements."""
    subjects = np.var(first + second, ddof=1) / 2
    error = np.var(first - second, ddof=1) / 2
    raters = len(first) * np.mean(first - second) ** 2 / 2
    return (subjects - error) / (subjects + error + 2 * (raters - error) / len(first))


def summarise_masks(case: Case) -> list[Summary]:
    """The first observer's, ours and the second observer's, all in the data set's field of view."""
    image = case.image
    masks = case.truth, rs.segment(image).mask, rs.read_mask(case.find_label_file("labels2"))
    return [rs.measure(mask, image, case.fov).summary for mask in masks]


def agreement() -> Iterator[str]:
    for dataset in ("DRIVE", "CHASE_DB1"):
        by_mask = zip(*map(summarise_masks, list_cases(dataset, "test")), strict=True)
        first, *others = (pd.DataFrame(list(rows)) for rows in by_mask)
        rows = []
        for key, name in AGREEMENT.items():
            row = [name, f"{first[key].mean():.5g}"]
            for other in others:
                bias = (other[key] - first[key]).mean()
                row += [f"{bias:+.3g}", f"{compute_icc(first[key], other[key]):.2f}"]
            rows.append(row)
        yield format_table(
            f"{dataset} test, {len(first)} photographs: agreement with the first observer",
            ["Measure", "Their mean", "Our bias", "Our ICC", "Second's bias", "Second's ICC"],
            rows,
        )


if __name__ == "__main__":
    publish_tables("measurements", shapes, eyes, agreement, speed)
