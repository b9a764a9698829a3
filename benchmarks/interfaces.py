"""Every feature through Python, its widget and the shell. Needs a display."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import napari
import numpy as np

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from benchmarks.strokes import simulate_random_strokes
from benchmarks.timing import format_ms, time_median, time_once
from benchmarks.window import Window
from napari_retseg.core.array_types import Array
from napari_retseg.core.settings import METHOD_NAMES
from napari_retseg.io.mask_io import encode_labels
from training.datasets import Case, list_cases

RETSEG = Path(sys.executable).with_name("retseg")
CASES = (("DRIVE", 7), ("HRF", 8))

type Tasks = dict[str, Callable[[], object]]


class WidgetTiming(NamedTuple):
    seconds: float
    """From the action until its result is drawn, when its layers exist."""
    stall: float
    """The GUI thread's longest CPU time in one event-loop iteration, the first result included."""


def rotate_image(image: Array) -> Array:
    """Return a simulated second visit."""
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 5, 1)
    return cv2.warpAffine(image, matrix, (width, height))


def simulate_strokes(case: Case) -> tuple[Array, Array]:
    """Return vessel strokes, and the same with those on vessels as a painted class."""
    strokes = simulate_random_strokes(case.truth, case.fov, 0)
    return strokes, np.where(strokes == 1, np.uint8(3), strokes)


def list_python_tasks(case: Case) -> Tasks:
    image, (strokes, class_strokes) = case.image, simulate_strokes(case)
    result, eyes = rs.segment(image), [rs.analyse(image), rs.analyse(rotate_image(image))]
    return {f"Segment, {name}": partial(rs.segment, image, name) for name in METHOD_NAMES} | {
        "Analyse": lambda: rs.analyse(image).summary,
        "Measure": partial(rs.measure, result.mask, image),
        "Change": lambda: rs.measure_change(*eyes).summary,
        "Train vessels": partial(rs.train, [image], [strokes]),
        "Train classes": partial(rs.train_classifier, [image], [class_strokes], {3: "spot"}),
        "Features": partial(rs.compute_features, image),
        "Postprocess": partial(rs.reconstruct, result.score, -0.2, 0.5),
        "Compare": partial(rs.evaluate, result.mask, case.truth, result.fov, result.score),
    }


def list_shell_tasks(case: Case, directory: Path) -> Tasks:
    truth, fov = map(case.find_label_file, ("labels", "fov"))
    strokes, class_strokes = paths = [directory / f"{case.dataset} {n}.png" for n in (1, 2)]
    for path, labels in zip(paths, simulate_strokes(case), strict=True):
        path.write_bytes(encode_labels(labels))
    commands = {f"Segment, {m}": ["segment", case.path, "--method", m] for m in METHOD_NAMES} | {
        "Analyse": ["segment", case.path, "--measure"],
        "Measure": ["measure", truth, "--images", case.path],
        "Train vessels": ["train", case.path, "--strokes", strokes],
        "Train classes": ["train", case.path, "--strokes", class_strokes, "--class", "3=spot"],
        "Compare": ["evaluate", truth, "--truth", truth, "--fov", fov],
    }
    return {
        name: partial(run_command, *arguments, "--output", directory / f"{case.dataset} {name}")
        for name, arguments in commands.items()
    }


def run_command(*arguments: str | Path) -> None:
    subprocess.run([RETSEG, *arguments], check=True, capture_output=True)


def time_widgets(case: Case) -> dict[str, WidgetTiming]:
    """Use each panel in turn in one drawn window, so that its layers accumulate."""
    window, timings = Window(napari.Viewer()), {}

    def open_file(path: Path) -> napari.layers.Layer:
        (layer,) = window.viewer.open(path, plugin="napari-retseg")
        window.wait_until_idle()
        return layer

    def time_action(name: str, action: Callable[[], object]) -> None:
        window.wait_until_idle()
        window.longest_stall = 0
        for _ in range(2):
            start = time.perf_counter()
            window.run_action(action)
            window.wait_until_idle()
            window.process_events()
        timings[name] = WidgetTiming(time.perf_counter() - start, window.longest_stall)

    image, panel = open_file(case.path), window.open_panel("Segment")
    panel.anatomy.value = False
    for name in METHOD_NAMES[::-1]:
        panel.method.method.value = name
        time_action(f"Segment, {name}", panel.segment)
    panel.anatomy.value, vessels = True, window.layers[f"{image.name} vessels"]
    time_action("Analyse", panel.segment)
    time_action("Postprocess", window.open_panel("Postprocess").refresh)
    truth, panel = open_file(case.find_label_file("labels")), window.open_panel("Compare")
    panel.mask.value, panel.reference.value = vessels, truth
    time_action("Compare", panel.compare)
    panel = window.open_panel("Measure")
    panel.mask.value = truth
    time_action("Measure", panel.measure)
    for tab, name in (2, "Measure, segments"), (3, "Measure, regions"):
        time_action(name, lambda p=panel, tab=tab: (p.tabs.setCurrentIndex(tab), p.measure()))
    window.viewer.window.remove_dock_widget(panel.native)
    time_action("Level set, animated", window.open_panel("Level set").evolve)
    panel, points = window.open_panel("Train"), iter(np.argwhere(case.truth)[::5000])

    def paint_stroke(brush: str | int) -> None:
        panel.paint(brush)
        strokes = window.layers.selection.active
        strokes.paint(next(points), strokes.selected_label)

    time_action("Train vessels", partial(paint_stroke, "Background"))
    time_action("Train classes", partial(paint_stroke, 3))
    window.viewer.window.remove_dock_widget(panel.native)
    follow_up, panel = (
        window.viewer.add_image(rotate_image(case.image)),
        window.open_panel("Change"),
    )
    panel.baseline.value, panel.follow_up.value = image, follow_up
    time_action("Change", panel.compare)
    time_action("Features", window.open_panel("Features").show_features)
    window.viewer.close()
    return timings


def format_pair(seconds: list[float | None], scale: int = 1000, digits: int = 0) -> str:
    return " / ".join(f"{scale * value:,.{digits}f}" for value in seconds if value is not None)


def interfaces() -> Iterator[str]:
    cases = [list_cases(dataset, "test")[index] for dataset, index in CASES]
    with tempfile.TemporaryDirectory() as directory:
        os.environ["RETSEG_UNSAVED"] = directory  # so that these strokes are not offered to a user
        python = [
            {n: time_median(task, 1) for n, task in list_python_tasks(c).items()} for c in cases
        ]
        widgets = list(map(time_widgets, cases))
        shell = [
            {
                name: time_once(task)
                for name, task in list_shell_tasks(case, Path(directory)).items()
            }
            for case in cases
        ]
    rows = [
        [
            name,
            format_pair([times.get(name) for times in python]),
            format_pair([timings[name].seconds for timings in widgets]),
            format_pair([timings[name].stall for timings in widgets]),
            format_pair([times.get(name) for times in shell], 1, 1),
        ]
        for name in widgets[0]
    ]
    header = ["DRIVE / HRF", "Python, ms", "Widget, ms", "Longest stall, ms", "Shell, s"]
    yield format_table("", header, rows)
    yield f"`retseg --help` takes {format_ms(time_median(partial(run_command, '--help'), 3))}."


if __name__ == "__main__":
    publish_tables("speed", interfaces)
