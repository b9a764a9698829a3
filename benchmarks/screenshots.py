"""Retake the screenshots in docs/images from the sample image. Needs a 1366 x 768 display."""

import os
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage.data import retina

import napari_retseg as rs
from benchmarks.interfaces import rotate_image
from benchmarks.pages import DOCS
from benchmarks.window import Window
from napari_retseg.widgets.contributions.launcher import open_viewer


def save_screenshot(window: Window, name: str) -> None:
    window.wait_until_idle()
    window.wait(0.2)  # napari resizes lines after a zoom
    window.main_window.grab().save(str(DOCS / f"images/{name}.jpg"), quality=82)


def save_panel_screenshots() -> None:
    window = Window(open_viewer([]))
    save_screenshot(window, "segment")
    segment, train, measure, _ = window.panels
    eye = segment.eye
    window.select_tab("Measure")
    window.click_button(measure.run)
    measure.headlines.selectRow(2)
    save_screenshot(window, "measure")

    window.select_tab("Train")
    train.classes.name.value = "macula"
    window.click_button(train.classes.add)
    window.layers.selection.active.brush_size = 14
    window.drag(*np.add(eye.fovea, [(-35, -35), (0, 0), (30, 40)]))
    window.click_button(train.brushes["Background"])
    window.drag(*np.add(eye.fovea, [(-200, 200), (0, 260), (200, 200)]))
    save_screenshot(window, "train")
    window.viewer.close()


def save_study_screenshots(directory: Path) -> None:
    baseline = retina()
    is_widened = rs.analyse(baseline).veins & (np.arange(len(baseline)) < 650)[:, None]
    area = cv2.dilate(is_widened.view(np.uint8), np.ones((9, 9), np.uint8))[..., None] != 0
    widened = np.where(area, cv2.erode(baseline, np.ones((2, 2), np.uint8)), baseline)
    files = [directory / "retina.png", directory / "follow-up.png"]
    for file, image in zip(files, (baseline, rotate_image(widened)), strict=True):
        Image.fromarray(image).save(file)
    metadata = directory / "people.csv"
    metadata.write_text("file,person,visit\nretina.png,007,0\nfollow-up.png,007,12\n")
    settings = rs.BatchSettings(measure=True, workers=1)
    rs.segment_files(files, directory / "results", metadata=metadata, settings=settings)

    window = Window(open_viewer([directory / "results"], "AB"))
    window.wait_until_idle()
    (review,) = window.panels
    table = review.study.table
    review.reviewer.go_to_image(int(table["number"][table["visit"].astype(int) == 0].item()))
    review.tabs.setCurrentWidget(review.trunks)
    save_screenshot(window, "review")
    window.click_button(review.toolbar.change_button)
    window.wait_until_idle()
    change = window.panels[-1]
    (result,) = change.view.series.changes[change.view.visit].values()
    vessel = result.vessels.loc[result.vessels.eval("length * calibre_change").idxmax()]
    change.select_vessel(vessel["row"], vessel["column"])
    save_screenshot(window, "change")
    window.viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["RETSEG_UNSAVED"] = temporary_directory
        save_panel_screenshots()
        save_study_screenshots(Path(temporary_directory))
