"""Auditing calibres, painted classes and blind readings in a real Review window."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from study_fixture import results  # noqa: F401
from widgets.test_review import press_undo, read_results, review, select_image  # noqa: F401

import napari_retseg as rs
from napari_retseg import widgets
from napari_retseg.widgets.layers.eye_binding import get_binding
from napari_retseg.widgets.layers.grader_name import read_grader_name
from napari_retseg.widgets.layers.segmentation_layers import filter_not_vessel
from napari_retseg.widgets.panels.review import open_review
from napari_retseg.widgets.panels.review.worklist import Worklist
from napari_retseg.widgets.qt.task_runner import run_to_completion

# ruff: noqa: F811
Key, LEFT, RIGHT = Qt.Key, Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton


def get_widest_vein(review):
    return review.trunks.trunks.query("kind == 'vein' and used").iloc[0]


def test_trunks_are_listed_and_clicks_change_the_calibres(window, review, results):
    eye, before = select_image(window, review, 1), read_results(results).loc[1]
    assert sorted(review.trunks.trunks["calibre"].dropna()) == sorted(
        eye.trunks["calibre"].dropna()
    )
    window.press_key(Key.Key_Z)
    window.press_key(Key.Key_T)
    vein = get_widest_vein(review)
    window.drag((vein["row"], vein["column"]))
    after = read_results(results).loc[1]
    assert (after["corrected"], after["crve"] < before["crve"]) == ("trunks", True)
    assert review.controls.numbers.summary["crve"] == pytest.approx(after["crve"], rel=1e-4)

    position = list(review.trunks.trunks["label"]).index(vein["label"])
    assert review.trunks.item(position, 0).checkState() == Qt.CheckState.Unchecked
    review.trunks.item(position, 0).setCheckState(Qt.CheckState.Checked)
    window.wait_until_idle()
    assert read_results(results).loc[1].equals(before)

    end = vein["stretch"][-1]
    QTest.mouseClick(window.canvas, RIGHT, pos=window.get_screen_position(end).toPoint())
    window.wait_until_idle()
    centres = rs.open_study(results).eye(1).trunks[["row", "column"]].to_numpy(float)
    old_distance = np.hypot(*(end - (vein["row"], vein["column"])))
    assert np.hypot(*(centres - end).T).min() < old_distance / 2
    for doubt in review.reviewer.eye.report.doubts:
        if doubt.row is not None:
            assert [doubt.row, doubt.column] in review.reviewer.canvas.trunks.labels.data.tolist()


@pytest.mark.usefixtures("repainting")
def test_the_view_persists_and_outlines_are_reshaped(window, review, results):
    camera = window.viewer.scene.camera
    select_image(window, review, 1)
    fitted_zoom = camera.zoom
    window.press_key(Key.Key_Z)
    window.press_key(Key.Key_G)
    disc = select_image(window, review, 2).disc
    assert camera.center[-2:] == pytest.approx((disc.row, disc.column))
    assert camera.zoom > 1.5 * fitted_zoom
    red_free, green = window.layers["red-free"], review.reviewer.eye.image[200:400, 200:400, 1]
    assert red_free.visible and red_free.data[200:400, 200:400].std() > green.std()

    top = disc.outline[disc.outline[:, 0].argmin()]
    window.drag(top, top - (4, 0), top - (8, 0))
    outline = review.reviewer.eye.disc.outline
    assert outline[:, 0].min() == pytest.approx(top[0] - 8, abs=1.5)
    assert outline[:, 0].max() == pytest.approx(disc.outline[:, 0].max(), abs=0.5)
    window.press_key(Key.Key_C)
    QTest.mouseClick(window.canvas, RIGHT, pos=window.get_screen_position(top).toPoint())
    window.wait_until_idle()
    centre = np.array([disc.row, disc.column])
    window.drag(centre, np.add(centre, (6, 0)), np.add(centre, (15, 0)))
    assert rs.open_study(results).eye(2).cup.radius == pytest.approx(15, abs=1)
    ratio = read_results(results).loc[2, "vertical_cup_disc_ratio"]
    assert ratio == pytest.approx(30 / np.ptp(outline[:, 0]), abs=0.03)

    assert review.native.height() >= review.native.minimumSizeHint().height()
    assert window.main_window.height() <= 768
    window.press_key(Key.Key_0)
    window.press_key(Key.Key_G)
    window.wait_until_idle()
    assert not red_free.visible and camera.zoom < 1.2 * fitted_zoom


def test_a_measurement_is_never_offered_as_the_reason_for_exclusion(results):
    study = rs.open_study(results)
    worklist = Worklist(study)
    worklist.update(1, study.row(1) | {"avr": 1.6})
    assert "nusually high AVR" in worklist.get_cell(1, "why")
    assert [worklist.suggest_exclusion_reason(n) for n in (1, 4)] == ["", "Poor quality"]


@pytest.mark.usefixtures("repainting")
def test_a_second_grader_reads_blind_and_a_reading_is_chosen(window, review, results, tmp_path):
    def enter_name(name):
        prompt.name.setText(name)
        QTest.keyClick(prompt.name, Key.Key_Return)

    prompt = review.toolbar.name_prompt
    assert prompt.isVisible()
    enter_name("AB")
    assert (prompt.isVisible(), read_grader_name()) == (False, "AB")
    select_image(window, review, 1)
    vein = get_widest_vein(review)
    window.drag((vein["row"], vein["column"]))
    first = read_results(results).loc[1]
    assert first["grader"] == "AB"

    prompt.ask()
    enter_name("CD")
    review.toolbar.start_reading()
    window.wait_until_idle()
    assert not select_image(window, review, 1).corrections
    assert not review.toolbar.report_button.isVisible()
    assert not review.tabs.isTabVisible(review.tabs.indexOf(review.readings))
    window.press_key(Key.Key_A)
    window.wait_until_idle()

    review.open(results)
    window.wait_until_idle()
    assert not prompt.isVisible()
    assert review.reviewer.worklist.disagreements == {1}
    select_image(window, review, 1)
    review.tabs.setCurrentWidget(review.readings)
    window.wait_until_idle()
    assert window.layers["readings"].visible and list(review.readings.buttons) == [1, 2]
    window.click_button(review.readings.buttons[2])
    selected = read_results(results).loc[1]
    assert (selected["grader"], selected["verdict"], selected["corrected"]) == (
        "CD",
        "accepted",
        "",
    )
    review.export_labels(tmp_path / "labels")
    window.wait_until_idle()
    assert review.status.value.endswith("labels: 1.")
    assert len(list((tmp_path / "labels/vessels").iterdir())) == 1
    press_undo(window)
    assert read_results(results).loc[1, "avr"] == first["avr"]


def test_painted_classes_are_shown_and_corrected(window, retina, tmp_path):
    image, labels = retina.copy(), np.full(retina.shape[:2], 2, np.uint8)
    for centre in (330, 180), (400, 330):
        cv2.circle(image, centre, 8, (255, 255, 120), -1)
        cv2.circle(labels, centre, 8, 3, -1)
    classifier = rs.train_classifier([image], [labels], class_names={3: "exudate"})
    Image.fromarray(image).save(file := tmp_path / "eye.png")
    settings = rs.BatchSettings(measure=True, workers=1)
    rs.segment_files(
        file, results := tmp_path / "results", classifier=classifier, settings=settings
    )
    review = open_review(window.viewer, results)
    window.wait_until_idle()
    assert review.controls.painted_class.currentText() == "exudate (2)"
    window.press_key(Key.Key_P)
    window.drag((420, 250), (420, 280))
    assert read_results(results).loc[1, ["corrected", "exudate_count"]].tolist() == ["painted", 3]
    assert rs.open_study(results).eye(1).painted[420, 265] == 3
    press_undo(window)
    assert window.layers["painted classes"].data[420, 265] == 0

    eye = widgets.analyse_layer(
        window.viewer, window.viewer.add_image(image, name="eye"), classifier=classifier
    )
    assert eye.summary["exudate_count"] == 2
    assert np.array_equal(window.layers["eye painted classes"].data, eye.painted)

    source, vessels, labels[100:200] = window.layers["eye"], window.layers["eye vessels"], 3
    for not_vessel in {3}, set():
        changed = replace(classifier, not_vessel=frozenset(not_vessel))
        get_binding(window.viewer, source).classifier = changed
        run_to_completion(filter_not_vessel(window.viewer, source, labels))
        assert vessels.data[100:200].any() == (not not_vessel)
    assert np.array_equal(vessels.data, eye.mask)

    classifier = replace(classifier, not_vessel=frozenset({3}))
    get_binding(window.viewer, source).classifier = classifier
    flooded = widgets.postprocess_layer(
        window.viewer, window.layers["eye score"], rs.Thresholds(-9, 0)
    )
    assert flooded.data[eye.fov].mean() > 0.9
    assert flooded.data[rs.classify_pixels(image, classifier) == 3].max() == 0
