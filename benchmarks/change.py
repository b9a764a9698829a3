"""Registration and change: on real pairs, simulated views and drawn vessels, and at scale.

The constants in ``registration/`` were set on RIDB's eyes 1 to 7 and DeepDRiD's first 35 eyes.
"""

import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd
from natsort import natsorted
from skimage.data import retina

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from benchmarks.trees import build_eye, grow_tree
from benchmarks.views import View, add_defocus, add_haze, add_lesions, crop_square, render_view
from napari_retseg.core.array_types import Array
from napari_retseg.eye.predictions import Predictions
from napari_retseg.study import comparison_job
from napari_retseg.study.archive import Archive
from napari_retseg.study.executors import Cores
from napari_retseg.study.eye_outputs import compare_persons, write_eye_outputs
from training.datasets import list_cases

KEYS = ("artery_calibre_change", "vein_calibre_change", "avr_change", "tortuosity_change")
TUNED_EYES = {"RIDB": 7, "DeepDRiD-pairs": 35}
FIRE_SIZE = 2912
ERASED_VESSEL_COUNT = 5

type Summary = dict[str, float]
type Edit = Callable[[Array], Array]


def analyse_timed(image: Array) -> tuple[rs.Eye, float]:
    """A measured Eye, and the CPU seconds of ``analyse`` alone."""
    start = time.process_time()
    eye = rs.analyse(image)
    seconds = time.process_time() - start
    _ = eye.summary
    return eye, seconds


def compare_pair(baseline: rs.Eye, follow_up: rs.Eye) -> Summary | None:
    """The summary, with ``seconds``. None if the Eyes are refused."""
    start = time.process_time()
    with suppress(rs.RetsegError):
        change = rs.measure_change(baseline, follow_up)
        _ = change.vessels
        return change.summary | {"seconds": time.process_time() - start}
    return None


def count_detected_losses(baseline: rs.Eye, follow_up: rs.Eye) -> Summary:
    """Paint some long vessels of every calibre out of the follow-up, and count those found lost."""
    change = rs.measure_change(baseline, follow_up)
    vessels = change.vessels.assign(line=change.centrelines)
    vessels = vessels[vessels["length"] > 0.085 * change.registration.baseline_frame.diameter]
    positions = np.linspace(0, len(vessels), ERASED_VESSEL_COUNT, endpoint=False).astype(int)
    vessels = vessels.sort_values("baseline_calibre").iloc[np.unique(positions)]
    erased = np.zeros(follow_up.shape, np.uint8)
    for line, calibre in zip(vessels["line"], vessels["baseline_calibre"], strict=True):
        points = np.rint(change.registration.invert_points(line)[:, ::-1]).astype(np.int32)
        cv2.polylines(erased, [points], False, 1, int(1.5 * calibre + 6))
    image = follow_up.image.copy()
    image[..., 1] = cv2.inpaint(image[..., 1].copy(), erased, 3, cv2.INPAINT_NS)
    parts = follow_up.predictions.get_known_parts()
    edited = rs.Eye(Predictions(image, None, rs.Preparation(), **parts))
    edited = edited.corrected(mask=follow_up.mask & (erased == 0))
    lost = rs.measure_change(baseline, edited).unmatched_vessels.query("status == 'lost'")
    return {"erased": len(vessels), "detected": vessels["vessel"].isin(lost["vessel"]).sum()}


def compare_real_pairs(dataset: str) -> tuple[pd.DataFrame, list[bool]]:
    """A row for each gradable pair of one eye, and whether each pair of two eyes was accepted."""
    groups = {}
    for case in list_cases(dataset, "training"):
        groups.setdefault(case.path.stem.split("_")[dataset == "RIDB"], []).append(case)
    rows, accepted, earlier = [], [], []
    for index, name in enumerate(natsorted(groups)):
        analysed = [analyse_timed(case.image) for case in groups[name]]
        eyes = [eye for eye, _ in analysed if not eye.withheld]
        labels = {"eye": name, "is_held_out": index >= TUNED_EYES[dataset]}
        labels["analyse_seconds"] = np.median([seconds for _, seconds in analysed])
        rows += [labels | (compare_pair(*pair) or {}) for pair in combinations(eyes, 2)]
        if len(eyes) > 1 and "overlap" in rows[-1]:
            rows[-1] |= count_detected_losses(*eyes[-2:])
        if eyes:
            accepted += [compare_pair(other, eyes[-1]) is not None for other in earlier]
            earlier = eyes[:2] if dataset == "RIDB" else eyes[:1]
    return pd.DataFrame(rows), accepted


def format_percentages(values: Iterable[float], digits: int = 1) -> str:
    return ", ".join(f"{100 * value:.{digits}f}" for value in values)


def format_real_pairs(results: dict[str, tuple[pd.DataFrame, list[bool]]]) -> str:
    columns = {}
    for dataset, (rows, accepted) in results.items():
        changes, held_out = rows[list(KEYS)], rows[rows["is_held_out"]]
        covered = [((rows[f"{k}_low"] <= 0) & (rows[f"{k}_high"] >= 0)).sum() for k in KEYS]
        columns[dataset] = {
            "Gradable pairs of one eye registered": f"{rows['overlap'].count()} of {len(rows)}",
            "Pairs of different eyes accepted": f"{sum(accepted)} of {len(accepted)}",
            "Median residual, px": f"{rows['residual'].median():.2f}",
            "RMS change, %": format_percentages((changes**2).mean() ** 0.5),
            "The same, in eyes held out from tuning": (
                f"{format_percentages((held_out[list(KEYS)] ** 2).mean() ** 0.5)} "
                f"({held_out['eye'].nunique()} eyes)"
            ),
            "Intervals that hold 0, %": format_percentages(covered / changes.count(), 0),
            "Median smallest detectable change, %": format_percentages(
                rows[f"{key}_detectable"].median() for key in KEYS
            ),
            "False new or lost vessels per pair": (
                f"{(rows['new_vessel_count'] + rows['lost_vessel_count']).mean():.1f}"
            ),
            "Vessels painted out that are found lost": (
                f"{rows['detected'].sum():.0f} of {rows['erased'].sum():.0f}"
            ),
            # The first pair of each eye, since later ones reuse its keypoints.
            "CPU time of a pair, in times one `analyse`": "{:.2f}".format(
                rows.drop_duplicates("eye").eval("seconds / analyse_seconds").median()
            ),
        }
    return format_table(
        "Unchanged eyes. Four figures are artery calibre, vein calibre, their ratio and tortuosity",
        ["", "Repeat shots (RIDB)", "Two fields (DeepDRiD)"],
        pd.DataFrame(columns).reset_index().to_numpy(),
    )


def pairs() -> Iterator[str]:
    yield format_real_pairs({dataset: compare_real_pairs(dataset) for dataset in TUNED_EYES})


def compare_views(image: Array, views: tuple[View, View], baseline: rs.Eye, edit: Edit) -> Summary:
    """The mean error at a grid of points, in pixels of FIRE's size, the overlap and the change."""
    try:
        follow_up = rs.analyse(edit(render_view(image, views[1])), measure_rejects=True)
        change = rs.measure_change(baseline, follow_up)
    except rs.RetsegError:
        return {}
    points = np.argwhere(follow_up.mask)[::200].astype(float)  # control points lie on vessels
    expected = views[0].to_pixels(views[1].to_retina(points))
    inside = ((expected >= 0) & (expected <= views[0].size - 1)).all(axis=1)
    inside[inside] = baseline.fov[*np.rint(expected[inside]).astype(int).T]
    errors = np.hypot(*(change.registration.map_points(points) - expected)[inside].T)
    return change.summary | {"error": errors.mean() * FIRE_SIZE / views[0].size}


def views() -> Iterator[str]:
    generator = np.random.default_rng(0)
    whole, left = View(1400), View(1400, 28, yaw=13)
    simulations = {
        "Magnified by 25%": (whole, View(1400, 36.7), np.asarray),
        "Turned by 140°, at half the resolution": (whole, View(700, roll=140), np.asarray),
        "Grey, in another field": (whole, View(1000, 35, -10), lambda p: p[..., 1].copy()),
        "Lesions added": (whole, View(1000, 45, 5), lambda p: add_lesions(p, generator)),
        "Defocused by a disc of 0.7% of the field": (whole, View(1000, roll=5), add_defocus),
        "Half the contrast, from haze": (whole, View(1000, roll=5), add_haze),
        "Small overlap, through another part of the pupil": (
            left,
            View(1400, 28, -13, roll=10, pupil_offset=0.08, distortion=0.04),
            np.asarray,
        ),
    }
    by_diagnosis = {}
    for case in list_cases("FIVES", "test"):
        if case.path.stem[-1] not in by_diagnosis and not rs.analyse(case.image).withheld:
            by_diagnosis[case.path.stem[-1]] = case
    results = {name: [] for name in simulations}
    for case in by_diagnosis.values():
        image = crop_square(case.image, rs.field_of_view(case.image))
        baselines = {
            view: rs.analyse(render_view(image, view), measure_rejects=True)
            for view in (whole, left)
        }
        for name, (first, second, edit) in simulations.items():
            results[name].append(compare_views(image, (first, second), baselines[first], edit))
    rows = []
    for name, summaries in results.items():
        changes = pd.DataFrame(summaries, columns=["overlap", "error", *KEYS[:3]], dtype=float)
        rows.append(
            [
                name,
                f"{changes['error'].count()} of {len(changes)}",
                f"{100 * changes['overlap'].mean():.0f}",
                f"{changes['error'].mean():.1f}, {changes['error'].max():.1f}",
                format_percentages((changes[list(KEYS[:3])] ** 2).mean() ** 0.5),
            ]
        )
    yield format_table(
        "Simulated second views of the first gradable FIVES test photograph of each diagnosis",
        [
            *("", "Registered", "Overlap, %", f"Error in {FIRE_SIZE:,} px: mean, worst"),
            "RMS change, %: artery, vein, ratio",
        ],
        rows,
    )


def drawn() -> Iterator[str]:
    rows = []
    trees = [grow_tree(seed) for seed in range(100, 106)]
    baselines = [build_eye(tree, 600) for tree in trees]
    for kind in ("artery", "vein"):
        changes = pd.DataFrame(
            rs.measure_change(baseline, build_eye(tree, 600, seed=1, **{kind: 1.05})).summary
            for tree, baseline in zip(trees, baselines, strict=True)
        )
        ranges = (100 * changes[key].agg(["min", "max"]) for key in KEYS[:2])
        rows.append([f"Each {kind} 5% wider", *(f"{a:+.1f} to {b:+.1f}" for a, b in ranges)])
    yield format_table("Six drawn trees: change, %", ["", "Artery calibre", "Vein calibre"], rows)


def clone_study(original: rs.Study, directory: Path, eye_count: int) -> rs.Study:
    """A study with ``eye_count`` persons, each with the two analysed images of ``original``."""
    study = rs.open_study(shutil.copytree(original.folder, directory))
    with study.store.begin_write() as stored:
        stored.set_entry("metadata columns", ["person", "visit"])
        templates = [(r, stored.get_row(r.number)) for r in stored.list_records()]
        for number in range(1, 2 * eye_count + 1):
            person, visit = divmod(number - 1, 2)
            record, row = templates[visit]
            metadata = {"person": f"P{person}", "visit": visit}
            stored.set_record(replace(record, number=number, metadata=metadata))
            stored.set_row(number, row | metadata | {"number": number})
            stored.set_parts(number, "predicted", stored.get_parts(record.number, "predicted"))
    return study


def scaling() -> Iterator[str]:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        root, image = Path(name), cv2.resize(retina(), (600, 600), interpolation=cv2.INTER_AREA)
        (root / "images").mkdir()
        for visit in (0, 1):
            pixels = render_view(image, View(600, roll=5 * visit))
            cv2.imwrite(str(root / f"images/{visit}.png"), pixels[..., ::-1])
        rs.segment_files(root / "images", root / "first", settings=rs.BatchSettings(measure=True))
        original = rs.open_study(root / "first")
        comparison, vessels = comparison_job.compare_eyes(original.eye(1), original.eye(2), "")

        def repeat_result(baseline: object, follow_up: object, digest: str) -> tuple[object, bytes]:
            return replace(comparison, digest=digest), vessels

        for eye_count in (100, 1000):
            study = clone_study(original, root / str(eye_count), eye_count)
            archive, start = Archive(study.folder), time.process_time()
            with (
                patch.multiple(comparison_job, compare_eyes=repeat_result, load_eye=id),
                closing(Cores(1)) as executor,
            ):
                compare_persons(study.store, archive, executor, lambda *_: None, print)
            compared = time.process_time()
            write_eye_outputs(study.store, archive)
            written = time.process_time()
            with study.store.begin_write() as stored:
                stored.set_row(1, stored.get_row(1) | {"avr": 0.5})
            write_eye_outputs(study.store, archive)
            updated = time.process_time()
            tracemalloc.start()
            assert study.eye_table["avr_change"].count() == eye_count
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            seconds = compared - start, written - compared, updated - written
            rows.append([f"{eye_count:,}", *(f"{s:.1f}" for s in seconds), f"{peak / 1e6:.0f}"])
    yield format_table(
        "Studies with two visits of each eye. One pair's result stands in for every comparison",
        [
            "Eyes",
            "Planning and storing, CPU s",
            "Writing the tables, CPU s",
            "Updating them after a correction, CPU s",
            "`eye_table`, peak MB",
        ],
        rows,
    )


if __name__ == "__main__":
    publish_tables("change", pairs, views, drawn, scaling)
