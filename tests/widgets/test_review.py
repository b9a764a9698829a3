"""Reviewing a study in a real window, with the mouse and the keys."""

import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from study_fixture import BLURRED, BROKEN, NAMES, results  # noqa: F401
from widgets.helpers import paint_spot

import napari_retseg as rs
from napari_retseg import widgets
from napari_retseg.study.study import Study
from napari_retseg.widgets.panels.review import open_review
from napari_retseg.widgets.panels.review.changes import VesselPicker
from napari_retseg.widgets.panels.review.worklist import Worklist

# ruff: noqa: F811

Key, LEFT, CONTROL = Qt.Key, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def review(window, results):
    widget = open_review(window.viewer, results)
    window.wait_until_idle()
    return widget


def read_results(results):
    return pd.read_csv(results / "results.csv", index_col="number").astype(object).fillna("")


def select_image(window, review, number):
    table = review.image_list.table
    index = table.model().index(review.reviewer.worklist.get_row_index(number), 1)
    QTest.mouseClick(table.viewport(), LEFT, pos=table.visualRect(index).center())
    window.wait_until_idle()
    assert review.reviewer.view.number == number
    return review.reviewer.eye


def press_undo(window):
    QTest.keyClick(window.canvas, Key.Key_Z, CONTROL)
    window.wait_until_idle()


def find_trunk_point(eye, key):
    line = max(eye.report.stretches(key), key=len)
    return tuple(np.rint(line[len(line) // 2]).astype(int))


@pytest.mark.usefixtures("repainting")
def test_corrections_change_the_numbers_reach_the_table_and_can_be_undone(window, review, results):
    eye, before = select_image(window, review, 1), read_results(results).loc[1]
    vein = find_trunk_point(eye, "crve")
    window.drag(vein)
    after = read_results(results).loc[1]
    assert review.reviewer.canvas.vessels.data[vein] == 1
    assert (after["corrected"], after["avr"] > before["avr"]) == ("classes", True)
    displayed = review.controls.numbers.text()
    assert f"AVR {after['avr']:#.4g}" in displayed
    assert f"was {before['avr']:#.4g}" in displayed
    press_undo(window)
    assert read_results(results).loc[1].equals(before)

    window.press_key(Key.Key_R)
    window.drag(vein)
    centre, zoom = (eye.disc.row, eye.disc.column), window.viewer.scene.camera.zoom
    view = window.viewer.scene.camera.center
    window.drag(centre, np.add(centre, 5), np.add(centre, 12))
    window.drag(eye.fovea, np.add(eye.fovea, 20))
    assert (window.viewer.scene.camera.center, window.viewer.scene.camera.zoom) == (view, zoom)
    window.press_key(Key.Key_W)
    window.drag((300, 400), (300, 440))
    stored = rs.open_study(results).eye(1)
    assert not stored.mask[vein]
    assert stored.veins[300, 402:438].all()
    assert (stored.disc.row, stored.disc.column) == pytest.approx(np.add(centre, 12), abs=1.5)
    assert stored.fovea == pytest.approx(np.add(eye.fovea, 20), abs=1.5)
    assert review.controls.numbers.summary["vessel_density"] == stored.summary["vessel_density"]

    QTest.mouseClick(review.controls.buttons["Reset"], LEFT)
    window.wait_until_idle()
    assert read_results(results).loc[1].equals(before)
    press_undo(window)
    assert rs.open_study(results).eye(1).corrections == stored.corrections

    # A double click zooms, and holding H hides the marks. Neither changes anything.
    window.press_key(Key.Key_S)
    artery = window.get_screen_position(find_trunk_point(eye, "crae")).toPoint()
    QTest.mouseClick(window.canvas, LEFT, pos=artery)
    QTest.mouseDClick(window.canvas, LEFT, pos=artery)
    window.wait_until_idle()
    assert window.viewer.scene.camera.zoom > zoom
    assert rs.open_study(results).eye(1).corrections == stored.corrections
    QTest.keyPress(review.image_list.table, Key.Key_H)
    assert [layer.name for layer in window.layers if layer.visible] == ["photograph"]
    QTest.keyRelease(review.image_list.table, Key.Key_H)
    assert all(layer.visible for layer in window.layers)


def test_verdicts_go_only_to_the_photograph_on_display(window, review, results):
    reviewer = review.reviewer
    order = list(reviewer.worklist.numbers)
    assert order[:2] == [BROKEN, BLURRED]
    assert reviewer.view.number == BLURRED
    assert "Poor quality" in review.controls.concerns.text()
    assert "only if accepted" in review.controls.numbers.text()
    assert read_results(results).loc[BLURRED, "vessel_density"] == ""

    for _ in range(3):  # faster than the next photograph can appear
        window.press_key(Key.Key_A)
    window.wait_until_idle()
    assert list(read_results(results)["verdict"]) == ["", "", "", "accepted", ""]
    assert read_results(results).loc[BLURRED, "vessel_density"] != ""
    assert reviewer.view.number == order[2]

    review.controls.reason.setEditText("=lash")
    QTest.keyPress(window.canvas, Key.Key_X)
    window.wait_until_idle()
    repeat_event = QKeyEvent(
        QEvent.Type.KeyPress, Key.Key_X, Qt.KeyboardModifier.NoModifier, "x", True
    )
    QApplication.sendEvent(window.canvas, repeat_event)
    QTest.keyRelease(window.canvas, Key.Key_X)
    window.wait_until_idle()
    excluded = read_results(results).query("verdict == 'excluded'")
    assert (list(excluded.index), excluded["avr"].item()) == ([order[2]], "")
    assert excluded["verdict_reason"].item() == "'=lash"

    press_undo(window)
    assert reviewer.view.number == order[2]
    assert read_results(results).loc[order[2], "avr"] != ""
    select_image(window, review, BROKEN)
    window.press_key(Key.Key_X)
    window.wait_until_idle()
    assert read_results(results).loc[BROKEN, "verdict"] == "excluded"
    press_undo(window)
    assert list(read_results(results)["verdict"]) == ["", "", "", "accepted", ""]

    select_image(window, review, 3)  # its retina lies to one side
    assert window.viewer.scene.camera.center[-2:] == pytest.approx((282, 482), abs=8)


def test_a_stroke_stays_on_its_photograph_during_navigation_and_errors(
    window, review, results, monkeypatch
):
    reviewer, study, canvas = review.reviewer, rs.open_study(results), window.canvas
    select_image(window, review, 1)
    views, barrier, row = [], threading.Event(), Study.row
    reviewer.session.view_ready.connect(views.append)
    monkeypatch.setattr(Study, "row", lambda *arguments: barrier.wait(60) and row(*arguments))

    window.press_key(Key.Key_Q)
    reviewer.go_to_image(2)  # which is slow to come
    QTest.mousePress(canvas, LEFT, pos=window.get_screen_position((300, 400)).toPoint())
    barrier.set()
    window.wait_until(lambda: bool(views))
    for key in Key.Key_A, Key.Key_Right:
        window.press_key(key)
    assert reviewer.view.number == 1
    QTest.mouseRelease(canvas, LEFT, pos=window.get_screen_position((300, 400)).toPoint())
    window.wait_until_idle()
    assert reviewer.view.number == 2
    assert study.eye(1).arteries[300, 400]
    reviewer.canvas.vessels.undo()  # napari's own history has gone with the last photograph
    assert np.array_equal(reviewer.canvas.vessels.data != 0, study.eye(2).mask)

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Study, "commit", raise_disk_full)
        window.press_key(Key.Key_Q)
        window.drag((300, 150), (300, 170))
    assert "Not saved" in review.status.value
    assert np.array_equal(reviewer.canvas.vessels.data != 0, study.eye(2).mask)
    assert list(read_results(results)["corrected"]) == ["mask, classes", "", "", "", ""]
    assert not any(read_results(results)["verdict"])

    QTest.mousePress(canvas, LEFT, pos=window.get_screen_position((300, 160)).toPoint())
    window.viewer.window.remove_dock_widget(review.native)
    reviewer.session.wait_until_saved()
    assert study.eye(2).arteries[300, 160]
    assert read_results(results).loc[2, "corrected"] == "mask, classes"
    assert len(window.layers) == 0
    redrawn = []  # signals that come late must not touch a widget that Qt may have deleted
    monkeypatch.setattr(review.image_list, "redraw", lambda: redrawn.append(True))
    reviewer.session.changed.emit(2, {})
    assert not redrawn


def test_it_resumes_after_a_kill_and_follows_a_batch(window, review, results, monkeypatch, retina):
    eye, order = select_image(window, review, 2), list(review.reviewer.worklist.numbers)
    before = read_results(results).loc[2, "avr"]
    with monkeypatch.context() as patch:  # as if killed straight after the commit
        patch.setattr(Study, "finish", lambda study, number, eye: {})
        patch.setattr(Study, "write_table", lambda study: None)
        window.drag(find_trunk_point(eye, "crve"))
    assert read_results(results).loc[2, "avr"] == before
    review.open(results)
    window.wait_until_idle()
    assert (review.reviewer.view.number, list(review.reviewer.worklist.numbers)) == (2, order)
    assert read_results(results).loc[2, "avr"] > before

    cohort = results.parent / "cohort"
    Image.fromarray(retina[20:]).save(cohort / "6.png")
    rs.segment_files(cohort, results, settings=rs.BatchSettings(measure=True, workers=1))
    review.poll_study()
    window.wait_until_idle()
    assert review.image_list.table.model().rowCount() == 6
    assert review.reviewer.view.number == 2
    assert "classes" in review.reviewer.eye.corrections

    shutil.move(cohort, results.parent / "moved")
    review.open(results)
    window.wait_until_idle()
    assert review.toolbar.find_button.isVisible()
    review.find_photographs(results.parent / "moved")
    window.wait_until_idle()
    assert "classes" in review.reviewer.eye.corrections

    monkeypatch.setattr("qtpy.QtGui.QDesktopServices.openUrl", lambda url: True)
    QTest.mouseClick(review.toolbar.report_button, LEFT)
    window.wait_until_idle()
    assert "1 was corrected" in review.report_page.read_text("utf-8")


def test_the_list_filters_sorts_and_reveals_no_group(results, tmp_path):
    study = rs.open_study(results)
    worklist = Worklist(study)
    assert worklist.get_title(1) == "1. 1_case.png"
    worklist.arrange("All", "By number", "CASE")
    assert list(worklist.numbers) == [1, 2]
    worklist.update(2, {"verdict": "accepted"})
    worklist.arrange("To review", "Vessel density, high first", "")
    densities = study.table.set_index("number")["vessel_density"]
    assert list(worklist.numbers) == [*densities[[1, 3]].sort_values().index[::-1], 4, 5]

    rows = (f"{name},{name[2:-4]}\n" for name in NAMES)
    (tmp_path / "people.csv").write_text("file,group\n" + "".join(rows))
    study.set_metadata(tmp_path / "people.csv")
    worklist = Worklist(study)
    assert worklist.get_title(1) == "No. 1"
    assert "control" not in worklist.redact_file_name(BROKEN, worklist.get_cell(BROKEN, "why"))
    worklist.arrange("All", "By number", "case")
    assert len(worklist.numbers) == 0


def test_swapping_a_vessel_twice_leaves_no_correction(results):
    eye, picker = rs.open_study(results).eye(1), VesselPicker()
    points = np.argwhere((eye.classes == 1) | (eye.classes == 2))[200::900]
    assert len(points) > 15
    other = picker.swap_vessel(eye, tuple(points[0]), branches=False)
    for point in map(tuple, points):
        swapped = picker.swap_vessel(eye, point)
        assert "classes" in swapped.corrections
        assert not picker.swap_vessel(swapped, point).corrections
    twice = picker.swap_vessel(picker.swap_vessel(other, tuple(points[-1])), tuple(points[-1]))
    assert np.array_equal(twice.classes, other.classes)


def test_other_panels_and_windows_share_the_reviewed_eye(window, review, results):
    eye, measure = select_image(window, review, 1), window.open_panel("Measure")
    window.click_button(measure.run)
    np.testing.assert_equal(measure.measurement.summary, eye.summary)
    assert {"photograph", "arteries and veins"} <= {x.name for x in window.layers if x.visible}

    other = rs.open_study(results, "CD")
    stale = other.eye(1)
    review.reviewer.correct(lambda eye: eye.corrected(fovea=(250, 250)))
    window.wait_until_idle()
    assert measure.measurement.eye.fovea == (250, 250)
    other.save(1, stale.corrected(fovea=(300, 300)))
    review.poll_study()
    window.wait_until(lambda: review.reviewer.eye.fovea == (300, 300))
    assert "fovea of no. 1 was replaced by one by CD" in review.status.value
    window.wait_until_idle()
    other.save(1, other.eye(1).corrected(disc=(260, 90, 40)))
    review.reviewer.correct(lambda eye: eye.corrected(disc=(250, 90, 40)))
    window.wait_until_idle()
    assert "optic disc of no. 1 replaced one by CD" in review.status.value

    painted = paint_spot(widgets.add_strokes(window.viewer, window.layers["photograph"]))
    window.select_tab("Review")
    select_image(window, review, 2)
    assert "photograph strokes" not in window.layers
    assert np.array_equal(other.eye(1).strokes, painted)
    assert not other.eye(2).strokes.any()
