"""The methods' times against the baselines', taken in one run, and their peak memory."""

from collections.abc import Callable, Iterator
from functools import partial

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from benchmarks.strokes import simulate_random_strokes
from benchmarks.teaching import make_live_update
from benchmarks.timing import format_ms, measure_peak_megabytes, time_baselines, time_median
from napari_retseg.core.settings import METHOD_NAMES
from training.datasets import Case, list_cases


def list_tasks(case: Case) -> dict[tuple[str, str], Callable[[], object]]:
    """Return the functions to time on one image, by their name and their baseline's."""
    image, strokes = case.image, simulate_random_strokes(case.truth, case.fov, 0)
    refit = "forest: fit, prediction"
    return {
        ("`analyse`, with its summary", "Sato"): lambda: rs.analyse(image).summary,
        ('`"network"`', "Sato"): partial(rs.segment, image),
        ('`"svm"`', "forest: features, prediction"): partial(rs.segment, image, "svm"),
        ('`"level-set"`', "Chan-Vese"): partial(rs.segment, image, "level-set"),
        ("A stroke, on the network", refit): make_live_update(image, strokes, "network"),
        ("A stroke, from scratch", refit): make_live_update(image, strokes, None),
    }


def ratios() -> Iterator[str]:
    small, large = list_cases("DRIVE", "test")[0], list_cases("HRF", "test")[0]
    baseline_times, large_tasks, rows = time_baselines(small), list_tasks(large), []
    for (name, baseline), task in list_tasks(small).items():
        small_time, large_time = time_median(task, 15), time_median(large_tasks[name, baseline], 5)
        baseline_time = baseline_times[baseline]
        rows.append(
            [
                name,
                format_ms(small_time),
                f"{baseline}, {format_ms(baseline_time)}",
                f"**{baseline_time / small_time:.1f}x**",
                format_ms(large_time),
                f"{large_time / small_time:.1f}x",
            ]
        )
    yield format_table("", ["", "DRIVE", "Yardstick", "Faster by", "HRF", "HRF over DRIVE"], rows)


def memory() -> Iterator[str]:
    path = list_cases("HRF", "test")[0].path
    segment = "rs.segment(rs.read_image(sys.argv[1]), sys.argv[2])"
    peaks = [
        measure_peak_megabytes("rs.analyse(rs.read_image(sys.argv[1])).summary", path),
        *(measure_peak_megabytes(segment, path, name) for name in METHOD_NAMES),
    ]
    row = ["Peak memory on HRF, whole process", *(f"{peak} MB" for peak in peaks)]
    yield format_table("", ["", "`analyse`", *METHOD_NAMES], [row])


if __name__ == "__main__":
    publish_tables("speed", ratios, memory)
