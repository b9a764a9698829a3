"""This checkout's times as fractions of an earlier release's, taken alternately in one run.

RETSEG_BASELINE names the ``src`` directory of that release, as from ``git worktree add``.
RETSEG_BATCH_SIZE shortens ``release_batch``, for a trial.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import napari_retseg as rs
from benchmarks.cohorts import time_segment_command
from benchmarks.pages import format_table, publish_tables
from training.datasets import list_cases

ROUND_COUNT = 3
BATCH_SIZE = int(os.environ.get("RETSEG_BATCH_SIZE", "200"))
BATCH_SETS = ("DRIVE", "STARE", "CHASE_DB1", "HRF", "FIVES", "PAPILA", "IDRiD")
BATCH_ROWS = (("Time", "s"), ("CPU time", "s"), ("Peak memory", "MB"))
# Both versions run this, so it uses public names, and the store only to enlarge a study.
TASKS = """
import json, statistics, sys, time
from pathlib import Path
import napari_retseg as rs

def time_median(function, count):
    function()
    times = []
    for _ in range(count):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

def time_images(small, large):
    for name, path, count in ("DRIVE", small, 9), ("HRF", large, 3):
        image = rs.read_image(path)
        yield f"`analyse` with its summary, {name}", time_median(
            lambda: rs.analyse(image).summary, count)
        eye = rs.analyse(image)
        parts = {key: getattr(eye, key) for key in ("arteries", "veins", "disc", "fovea")}
        yield f"`measure`, {name}", time_median(
            lambda: rs.measure(eye.mask, image, eye.fov, **parts).summary, count)
        line = eye.report.stretches("crve")[0]
        vessel = eye.report.vessel_at(*line[len(line) // 2])
        arteries, veins = vessel.turned(eye.arteries, eye.veins)
        def correct():
            nonlocal eye, arteries, veins
            before, eye = eye, eye.corrected(arteries=arteries, veins=veins)
            arteries, veins = before.arteries, before.veins
            return eye.summary
        yield f"From a swapped vessel to its numbers, {name}", time_median(correct, count)

def time_studies(directory):
    from benchmarks import cohorts
    MEASURE, grown = cohorts.MEASURE, getattr(cohorts, "grow_study", None) or cohorts.grown
    large = grown(Path(directory, "large"), 100_000, with_files=False).folder
    yield "Opening 100,000 rows", time_median(lambda: rs.open_study(large).table, 3)
    study = grown(Path(directory, "resumed"), 10_000, with_files=True).folder
    time.sleep(2)
    yield "Resuming 10,000", time_median(
        lambda: rs.segment_files(study.with_name("cohort"), study, settings=MEASURE), 3)

print(json.dumps(dict(globals()[sys.argv[1]](*sys.argv[2:]))))
"""


def get_sources() -> tuple[Path, Path]:
    """Return the ``src`` directories of the earlier release and of this one."""
    return Path(os.environ["RETSEG_BASELINE"]).resolve(), Path(rs.__file__).parents[1]


def compare_versions(
    task: str, get_arguments: Callable[[Path], list[Path]], round_count: int
) -> str:
    """A table of the best time of each version, for each row that ``task`` yields."""
    sources = get_sources()
    runs: list[list[dict[str, float]]] = [[], []]
    for _ in range(round_count):
        for source, results in zip(sources, runs, strict=True):
            with tempfile.TemporaryDirectory() as directory:
                command = [sys.executable, "-c", TASKS, task, *get_arguments(Path(directory))]
                environment = os.environ | {"PYTHONPATH": str(source)}
                output = subprocess.check_output(command, env=environment, cwd=source.parent)
            results.append(json.loads(output))
    rows = []
    for name in runs[0][0]:
        old, new = (np.min([result[name] for result in results]) for results in runs)
        rows.append([name, f"{old:.3f} s", f"{new:.3f} s", f"**{new / old:.2f}**"])
    return format_table("", ["", "Earlier release", "This one", "Fraction"], rows)


def release_images() -> Iterator[str]:
    paths = [list_cases(name, "test")[5].path for name in ("DRIVE", "HRF")]
    yield compare_versions("time_images", lambda _: paths, ROUND_COUNT)


def release_batch() -> Iterator[str]:
    """Time the whole command, on a mix of sizes. It is run once before, to fill the file cache."""
    cases = [case for name in BATCH_SETS for case in list_cases(name, "test")]
    cases = [cases[index] for index in np.linspace(0, len(cases) - 1, BATCH_SIZE, dtype=int)]
    costs = []
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        (images := root / "images").mkdir()
        for number, case in enumerate(cases):
            (images / f"{number}{case.path.suffix}").symlink_to(case.path.absolute())
        for index, source in enumerate(get_sources()):
            time_segment_command(cases[0].path, root / f"warm-up {index}", source=source)
            costs.append(time_segment_command(images, root / f"results {index}", source=source))
    rows = [
        [name, f"{old:.0f} {unit}", f"{new:.0f} {unit}", f"**{new / old:.2f}**"]
        for (name, unit), old, new in zip(BATCH_ROWS, *costs, strict=True)
    ]
    title = f"`retseg segment --measure` on {BATCH_SIZE} images"
    yield format_table("", [title, "Earlier release", "This one", "Fraction"], rows)


def release_studies() -> Iterator[str]:
    yield compare_versions("time_studies", lambda directory: [directory], 1)


if __name__ == "__main__":
    publish_tables("speed", release_images, release_batch, release_studies)
