"""How far each number can be trusted: under retakes, in repeats, in two fields, against experts.

Everything goes through ``rs.analyse``, so the figures are those of the bundled networks.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from io import BytesIO

import cv2
import numpy as np
import pandas as pd
from PIL import Image

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.summary_schema import HEADLINES, REGIONS, Summary
from napari_retseg.report.statistics import estimate_repeatability
from training.datasets import list_cases

EQUIVALENTS = "crae", "crve", "avr"
TEMPORAL = "temporal_artery_calibre", "temporal_vein_calibre", "temporal_avr"
SHAPES = (
    "artery_temporal_angle",
    "vein_temporal_angle",
    "length_diameter_ratio",
    "artery_length_diameter_ratio",
    "vein_length_diameter_ratio",
    "disc_ovality",
    "vertical_cup_disc_ratio",
)
MASK_KEYS = "mask_area_fraction", "mean_width", "mean_curvature", "total_length", "bifurcations"
KEYS = tuple(dict.fromkeys((*HEADLINES, *TEMPORAL, *SHAPES, *MASK_KEYS)))
REGION_KEYS = "vessel_density", "mean_width", "fractal_dimension"
PIXEL_SIZE = 6.0  # micrometres, roughly. Only its ratio between the retakes matters.


def simulate_retakes(photograph: Array) -> dict[str, tuple[Array, float]]:
    """The original and its retakes, each with its true pixel size."""
    original = cv2.resize(photograph, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)

    def downsample(factor: float) -> tuple[Array, float]:
        pixels = cv2.resize(original, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        return pixels, PIXEL_SIZE / factor

    noise = np.random.default_rng(0).standard_normal(original.shape, np.float32)
    dim = (np.float32(0.45) * original + 1.5 * noise).round().clip(0, 255).astype(np.uint8)
    jpeg = BytesIO()
    Image.fromarray(dim).save(jpeg, "JPEG", quality=85)
    return {
        "Original": (original, PIXEL_SIZE),
        "Half": downsample(0.5),
        **{f"{width} px": downsample(width / original.shape[1]) for width in (700, 512)},
        "Blur": (cv2.GaussianBlur(original, (0, 0), 2), PIXEL_SIZE),
        "Dim": (np.asarray(Image.open(jpeg)), PIXEL_SIZE),
    }


def tabulate_summaries(summaries: Iterable[Summary]) -> pd.DataFrame:
    return pd.DataFrame(list(summaries))[list(KEYS)].astype(float)


@cache
def measure_repeats(dataset: str) -> pd.DataFrame:
    """A row for each photograph: its eye, whether it has a doubt, its numbers and its regions'."""
    rows = []
    for case in list_cases(dataset, "training"):
        eye = rs.analyse(case.image)
        regions = eye.regions[list(REGION_KEYS)].stack()
        row = {"eye": case.path.stem.split("_")[dataset == "RIDB"], "has_doubt": bool(eye.doubts)}
        row |= tabulate_summaries([eye.summary]).iloc[0].to_dict()
        rows.append(row | {f"{region} {key}": value for (region, key), value in regions.items()})
    return pd.DataFrame(rows)


def format_repeatability(shots: pd.DataFrame, key: str) -> list[str]:
    """The ICC, and the within-eye coefficient of variation in percent."""
    cohort = pd.DataFrame({"person": shots.eye, "side": "one", "visit": "", "outcome": "measured"})
    result = estimate_repeatability(shots, cohort, key) if key in shots else None
    if result is None:
        return ["", ""]
    return [f"{result.icc:.2f}", f"{100 * result.variation:.1f}"]


def select_pairs(shots: pd.DataFrame, selected: pd.Series) -> pd.DataFrame:
    """The photographs of the eyes whose two fields are both ``selected``."""
    return shots[selected.groupby(shots.eye).transform("sum") == 2]


def retakes() -> Iterator[str]:
    eyes = [
        {name: rs.analyse(*retake).summary for name, retake in simulate_retakes(case.image).items()}
        for case in list_cases("HRF", "test")
    ]
    original, *others = (tabulate_summaries(eye[name] for eye in eyes) for name in eyes[0])
    changes = [100 * (other / original - 1) for other in others]
    yield format_table(
        f"HRF test, {len(eyes)} photographs: the mean change in %, ± its standard deviation",
        ["Key", *list(eyes[0])[1:], "Spread between eyes, %"],
        [
            [
                f"`{key}`",
                *(f"{change[key].mean():+.1f} ± {change[key].std():.1f}" for change in changes),
                f"{100 * original[key].std() / original[key].mean():.1f}",
            ]
            for key in KEYS
        ],
    )


def repeats() -> Iterator[str]:
    shots = measure_repeats("RIDB")
    yield format_table(
        f"RIDB, {shots.eye.nunique()} eyes in {len(shots)} photographs",
        ["Key", "ICC", "Spread within an eye, %", "Photographs with the number"],
        [[f"`{key}`", *format_repeatability(shots, key), shots[key].count()] for key in KEYS],
    )
    yield format_table(
        "The same photographs by region: ICC / spread within an eye, %",
        ["Region", *(f"`{key}`" for key in REGION_KEYS)],
        [
            [
                f"`{region}`",
                *(
                    " / ".join(filter(None, format_repeatability(shots, f"{region} {key}")))
                    for key in REGION_KEYS
                ),
            ]
            for region in REGIONS
        ],
    )


def fields() -> Iterator[str]:
    shots = measure_repeats("DeepDRiD-pairs")
    has_avr = shots.avr.notna()
    groups = {
        "`crae`, `crve`, `avr`": (has_avr, EQUIVALENTS),
        "The same, with no doubt in either field": (has_avr & ~shots.has_doubt, EQUIVALENTS),
        "The three `temporal_` numbers": (shots.temporal_avr.notna(), TEMPORAL),
    }
    rows = []
    for name, (selected, keys) in groups.items():
        pairs = select_pairs(shots, selected)
        ratios = pairs[keys[2]].groupby(pairs.eye)
        variances = np.log(pairs[list(keys)]).groupby(pairs.eye).var().mean()
        rows.append(
            [
                name,
                len(pairs) // 2,
                *(f"{100 * np.sqrt(variance):.1f}" for variance in variances),
                int((ratios.max() / ratios.min() > 1.1).sum()),
            ]
        )
    measured = select_pairs(shots, shots.vessel_density.notna())
    yield format_table(
        f"DeepDRiD, {shots.eye.nunique()} eyes, of which {len(measured) // 2} have neither field "
        "rejected: spread within an eye, %",
        ["Numbers", "Eyes with both", "Artery", "Vein", "Ratio", "Ratios over 10% apart"],
        rows,
    )
    yield format_table(
        "The other numbers, in the same eyes",
        ["Key", "ICC", "Spread within an eye, %"],
        [
            [f"`{key}`", *format_repeatability(measured, key)]
            for key in KEYS
            if key not in (*EQUIVALENTS, *TEMPORAL, *MASK_KEYS)
        ],
    )


def experts() -> Iterator[str]:
    ours, with_photograph, labels_alone = [], [], []
    for case in list_cases("HRF", "test"):
        eye, classes = rs.analyse(case.image), case.classes
        labels = {"arteries": np.isin(classes, (1, 3)), "veins": np.isin(classes, (2, 3))}
        inputs = {"fov": case.fov, "disc": eye.disc, "fovea": eye.fovea, **labels}
        ours.append(eye.summary)
        with_photograph.append(rs.measure(case.truth, eye.image, **inputs).summary)
        labels_alone.append(rs.measure(case.truth, **inputs).summary)
    predicted, *references = map(tabulate_summaries, (ours, with_photograph, labels_alone))
    yield format_table(
        f"HRF test, {len(ours)} photographs: correlation with the experts' labels, and our bias",
        ["Key", "Their labels on the photograph", "Bias, %", "Their labels alone", "Bias, %"],
        [
            [
                f"`{key}`",
                *(
                    cell
                    for reference in references
                    for cell in (
                        f"{predicted[key].corr(reference[key]):.2f}",
                        f"{100 * (predicted[key] / reference[key] - 1).mean():+.1f}",
                    )
                ),
            ]
            for key in KEYS
            if "disc_" not in key
        ],
    )


if __name__ == "__main__":
    publish_tables("publishing", fields, repeats, retakes, experts)
