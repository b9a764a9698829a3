"""The Review widget in a drawn window, with real mouse and key events. Needs a display."""

import atexit
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import psutil
from numpy.typing import ArrayLike
from qtpy.QtCore import Qt

import napari_retseg as rs
from benchmarks.pages import format_table, publish_tables
from benchmarks.timing import format_ms, time_once
from benchmarks.window import Window
from napari_retseg.widgets.contributions.launcher import open_viewer
from napari_retseg.widgets.panels.review.worklist import Worklist
from training.datasets import list_cases

IMAGE_SIZE = 2450, 1633  # 4.0 megapixels
IMAGE_COUNT = 6  # more than Review caches
VISIT_COUNT, ROW_COUNT = 100, 100_000


@cache
def create_study() -> Path:
    """Return the directory of a measured study of HRF test images."""
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    os.environ["RETSEG_UNSAVED"] = str(directory / "unsaved")  # which holds the grader's name
    (directory / "images").mkdir()
    for index, case in enumerate(list_cases("HRF", "test")[:IMAGE_COUNT]):
        image = cv2.resize(case.image, IMAGE_SIZE, interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(directory / f"images/{index}.jpg"), image[..., ::-1])
    settings = rs.BatchSettings(measure=True, workers=1)
    rs.segment_files(directory / "images", directory / "results", settings=settings)
    return directory / "results"


def copy_study(name: str) -> Path:
    return shutil.copytree(create_study(), create_study().with_name(name))


def add_rows(study: rs.Study, row_count: int) -> None:
    """Extend ``study`` to ``row_count`` rows with copies, whose images are never opened."""
    rows = [study.row(number) for number in study.table["number"]]
    with study.store.begin_write() as stored:
        for number in range(len(rows) + 1, row_count + 1):
            stored.set_row(number, rows[number % len(rows)] | {"number": number})


class ReviewWindow(Window):
    """The window of ``retseg view directory``."""

    def __init__(self, directory: Path) -> None:
        super().__init__(open_viewer([directory], "AB"))
        (self.widget,) = self.panels
        self.wait_until_idle()
        self.reviewer = self.widget.reviewer

    def time_until_drawn(self, action: Callable[[], object]) -> float:
        """Return the seconds from ``action`` until the next view is drawn on the canvas."""
        start, view, frames = time.perf_counter(), self.reviewer.view, []
        self.run_action(action)
        self.wait_until(lambda: self.reviewer.view is not view)
        connection = self.canvas.frameSwapped.connect(lambda: frames.append(time.perf_counter()))
        self.canvas.update()
        self.wait_until(lambda: frames)
        self.canvas.frameSwapped.disconnect(connection)
        return frames[0] - start

    def time_key(self, key: Qt.Key) -> float:
        return self.time_until_drawn(partial(self.press_key, key))

    def time_jump(self, number: int) -> float:
        return self.time_until_drawn(partial(self.reviewer.go_to_image, int(number)))

    def time_correction(self, tool: str, *points: ArrayLike) -> float:
        """Return the seconds from the end of a drag until the new numbers are drawn."""
        numbers = self.widget.controls.numbers
        self.reviewer.mouse.select_tool(tool)
        self.press_mouse(*points)
        self.wait(0.08)
        summary, corrections = numbers.summary, self.reviewer.eye.corrections
        start = time.perf_counter()
        self.release_mouse()
        self.wait_until(
            lambda: numbers.summary is not summary and self.reviewer.eye.corrections != corrections
        )
        self.process_events()  # which draws them
        return time.perf_counter() - start

    def list_corrections(self) -> Iterator[tuple[str, str, list[ArrayLike]]]:
        """Yield a title, a tool and the points of a drag, for each kind of correction."""
        eye = self.reviewer.eye
        trunk = eye.trunks.query("used").iloc[0]
        yield "Leave out a trunk", "Trunk", [(trunk["row"], trunk["column"])]
        line = max(eye.report.stretches("major_width"), key=len)
        point, centre = line[len(line) // 2], np.array([eye.disc.row, eye.disc.column])
        yield "Swap a vessel", "Swap", [point]
        yield "Draw the cup", "Cup", [centre, centre + 0.35 * eye.disc.radius]
        yield "Drag the disc", "Swap", [centre, centre + 30]
        yield "Paint a stroke", "Artery", [point - 40, point + 40]
        yield "Remove a vessel", "Remove", [line[len(line) // 4]]


@contextmanager
def open_window(directory: Path) -> Iterator[ReviewWindow]:
    window = ReviewWindow(directory)
    yield window
    window.viewer.close()


def review() -> Iterator[str]:
    times: dict[str, list[float]] = defaultdict(list)
    with open_window(copy_study("review")) as window:

        def record(title: str, seconds: float) -> None:
            times[title].append(1000 * seconds)
            window.wait_until_idle()

        opening_stall, window.longest_stall = window.longest_stall, 0
        for _ in range(IMAGE_COUNT - 1):
            record("Accept, until the next image is drawn", window.time_key(Qt.Key.Key_A))
            for title, tool, points in window.list_corrections():
                record(f"{title}, until the numbers follow", window.time_correction(tool, *points))
        for number in window.reviewer.worklist.numbers[[1, 4, 0, 3, 5, 2]]:
            record("Jump to another image, until it is drawn", window.time_jump(number))
        for _ in range(4):
            record("Switch the red-free view, until it is drawn", window.time_key(Qt.Key.Key_G))
    lines = [[title, f"{np.median(v):.0f}", f"{max(v):.0f}"] for title, v in times.items()]
    yield format_table("", ["4 megapixels", "Median, ms", "Worst, ms"], lines)
    yield (
        f"The GUI thread's longest stall is {format_ms(opening_stall)} of CPU time as the study "
        f"opens, and {format_ms(window.longest_stall)} in these actions."
    )


def rows() -> Iterator[str]:
    study = rs.open_study(copy_study("rows"))
    add_rows(study, ROW_COUNT)
    study.set_ui_state("review list", {"order": "By number"})  # so the real images come first
    read_seconds, times = time_once(partial(Worklist, study)), []
    with open_window(study.folder) as window:
        for _ in range(IMAGE_COUNT - 1):
            times.append(window.time_key(Qt.Key.Key_A))
            window.wait(0.5)  # results.csv is being written
        image_list = window.widget.image_list
        sort_seconds = time_once(partial(window.press_key, Qt.Key.Key_Up, image_list.order))
        search_seconds = time_once(partial(image_list.search.setText, "unusually"))
    yield (
        f"A list of {ROW_COUNT:,} rows is read and ranked in {read_seconds:.1f} s, in the "
        f"background. It is sorted in {format_ms(sort_seconds)} and searched in "
        f"{format_ms(search_seconds)}. From a verdict to the next image then takes "
        f"{format_ms(np.median(times))} (at worst {format_ms(max(times))})."
    )


def memory() -> Iterator[str]:
    megabytes = []
    with open_window(copy_study("memory")) as window:
        numbers = window.reviewer.worklist.numbers
        for visit in range(1, VISIT_COUNT + 1):
            window.time_jump(numbers[visit % len(numbers)])
            if visit % 25 == 1:
                window.wait_until_idle()
                window.reviewer.correct(lambda eye: eye.corrected(mask=np.roll(eye.mask, 1)))
                window.wait_until_idle()
            megabytes.append(psutil.Process().memory_info().rss / 2**20)
    medians = ", ".join(f"{np.median(part):,.0f}" for part in np.split(np.array(megabytes), 4))
    yield (
        f"Over {VISIT_COUNT} images in a row ({IMAGE_COUNT} in rotation, each loaded again, with a "
        f"correction to every 25th), the median memory in each quarter is {medians} MB."
    )


if __name__ == "__main__":
    publish_tables("review", memory, review, rows)  # memory first, while the process is small
