"""Unsaved edits persist after their window closes, and are offered with the same image."""

import shutil
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QMessageBox, QPushButton
from widgets.helpers import count_drafts, open_layer, paint_spot, wait_for_autosave

import napari_retseg as rs
from napari_retseg import widgets
from napari_retseg.eye.autosave_store import DraftDatabase
from napari_retseg.widgets.layers.segmentation_layers import show_mask
from napari_retseg.widgets.qt.recovery_bar import TITLE

STORED = Path(__file__).parents[1] / "stored"
KILLED = """
import os, sys, time
from napari_retseg.eye.autosave_store import DraftDatabase
from napari.components import ViewerModel
from napari.layers import Layer
from napari_retseg.widgets.layers.editable_stack import EmptyStack
from napari_retseg.widgets.contributions.reader import read_layers
from napari_retseg.widgets.layers.segmentation_layers import show_mask

viewer = ViewerModel()
image = viewer.add_layer(Layer.create(*read_layers(sys.argv[1])[0]))
show_mask(viewer, image, EmptyStack(image.data.shape[:3])).paint((1, 200, 200), 1)
while not DraftDatabase().list_drafts():
    time.sleep(0.02)
os._exit(0)
"""


def test_work_persists_after_a_kill_and_is_offered_with_a_renamed_copy(
    window, folder, tmp_path, draft_directory
):
    subprocess.run([sys.executable, "-c", KILLED, folder], check=True, timeout=300)
    assert b"eye" not in DraftDatabase().path.read_bytes()
    window.viewer.open(
        shutil.copy(folder / "eye 2.png", tmp_path / "x.png"), plugin="napari-retseg"
    )
    docks = window.viewer.window.dock_widgets
    window.wait_until(lambda: TITLE in docks)
    assert "the vessels of 1 photograph" in docks[TITLE].text.text()
    window.click_button(docks[TITLE].later)
    window.viewer.open(folder / "eye 2.png", plugin="napari-retseg")[0].name = "y"
    window.wait_until(lambda: TITLE in docks)
    window.click_button(docks[TITLE].restore)
    window.wait_until(lambda: TITLE not in docks)
    assert window.layers["y vessels"].data.shape == (480, 480)
    assert window.layers["y vessels"].data[200, 200] == 1
    assert TITLE not in docks
    assert count_drafts() == 1


def test_a_single_photograph_s_strokes_are_restored_in_a_directory(model, folder):
    painted = paint_spot(
        widgets.add_strokes(model, open_layer(model, folder / "eye 10.JPG")), label=2
    )
    model.layers.clear()
    assert widgets.restore_unsaved(model, open_layer(model, folder / "eye 2.png")) == {}
    assert widgets.restore_unsaved(model, open_layer(model, folder)) == {"strokes": 1}
    assert np.array_equal(model.layers["cohort strokes"].data[2][: len(painted)], painted)


@pytest.mark.parametrize("action", ["undo", "save edits", "save layer"])
def test_work_that_is_saved_or_undone_leaves_no_draft(
    model, retina, draft_directory, tmp_path, action
):
    strokes = widgets.add_strokes(model, model.add_image(retina))
    paint_spot(strokes)
    wait_for_autosave(strokes)
    assert count_drafts() == 1
    if action == "undo":
        strokes.undo()
    elif action == "save edits":
        widgets.save_edits(strokes, tmp_path)
    else:
        strokes.save(str(tmp_path / "strokes.png"), plugin="napari-retseg")
    wait_for_autosave(strokes)
    assert count_drafts() == 0


def test_a_moved_fovea_is_restored_and_a_prediction_leaves_no_draft(model, retina, draft_directory):
    widgets.analyse_layer(model, model.add_image(retina, name="eye"))
    model.layers["eye fovea"].data = [(300, 310)]
    model.layers.clear()
    assert count_drafts() == 1
    image = model.add_image(retina)
    assert widgets.restore_unsaved(model, image) == {"fovea": 1}
    assert widgets.analyse_layer(model, image).fovea == (300, 310)


@pytest.mark.parametrize("opened", [["eye 2.png", "masks/eye 2.png"], ["masks/eye 2.png"]])
def test_work_on_an_opened_mask_is_restored(model, folder, opened):
    rs.write_mask(folder / "masks/eye 2.png", np.eye(480))
    painted = paint_spot([open_layer(model, folder / name) for name in opened][-1], point=(20, 200))
    model.layers.clear()
    assert sum(widgets.restore_unsaved(model, open_layer(model, folder / opened[0])).values()) == 1
    assert np.array_equal(model.layers[-1].data, painted)


def test_painting_on_napari_s_own_new_layer_is_offered_for_restoring(
    window, folder, draft_directory
):
    window.viewer.open(folder / "eye 2.png", plugin="napari-retseg")
    buttons = window.main_window.findChildren(QPushButton)
    window.click_button(next(b for b in buttons if b.property("mode") == "new_labels"))
    window.layers[-1].mode = "paint"
    window.drag((200, 100), (200, 200), (250, 300))
    painted = window.layers[-1].data.copy()
    assert painted.any()
    docks = window.viewer.window.dock_widgets

    def reopen():
        window.layers.clear()
        window.viewer.open(folder / "eye 2.png", plugin="napari-retseg")
        window.wait_until(lambda: TITLE in docks)
        return docks[TITLE]

    recovery_bar = reopen()
    assert "the labels of 1 photograph" in recovery_bar.text.text()
    window.click_button(recovery_bar.restore)
    window.wait_until(lambda: TITLE not in docks)
    assert np.array_equal(window.layers["eye 2 restored labels"].data, painted)

    recovery_bar = reopen()
    for answer, draft_count in (
        (QMessageBox.StandardButton.No, 1),
        (QMessageBox.StandardButton.Yes, 0),
    ):
        with patch.object(QMessageBox, "question", return_value=answer):
            window.click_button(recovery_bar.discard)
        assert count_drafts() == draft_count


@pytest.mark.parametrize("size", [(480, 480), (300, 300), (512, 400)])
def test_own_labels_of_any_size_are_restored_on_the_photograph_on_display(model, folder, size):
    image = open_layer(model, folder / "eye 2.png")
    model.add_image(image.data[::-1], visible=False)
    painted = paint_spot(
        model.add_labels(np.zeros(size, np.uint16)), label=300, point=(size[0] - 1, 200)
    )
    model.layers.clear()
    assert not widgets.restore_unsaved(model, model.add_image(image.data[::-1]))
    assert widgets.restore_unsaved(model, model.add_image(image.data))
    assert np.array_equal(np.argwhere(model.layers[-1].data == 300), np.argwhere(painted))


def test_only_the_painted_planes_of_own_labels_are_kept(model, folder, draft_directory):
    labels = np.zeros(open_layer(model, folder).data.shape[:3], np.uint8)
    labels[0, :9] = 1  # as a script made it
    layer = model.add_labels(labels)
    paint_spot(layer, (2,))
    layer.undo()
    painted = paint_spot(layer, (1,))
    model.layers.clear()
    assert count_drafts() == 1
    widgets.restore_unsaved(model, open_layer(model, folder))
    assert np.array_equal(model.layers[-1].data[1], painted)


@pytest.mark.parametrize("name", ["eye 2.png", ""])
def test_painting_on_a_duplicate_is_restored(model, folder, name):
    image = open_layer(model, folder / name)
    mask = show_mask(model, image, np.zeros(image.data.shape[:-1], bool))
    data, *rest = mask.as_layer_data_tuple()
    model.add_layer(Layer.create(deepcopy(data), *rest))  # as napari's Duplicate does
    plane = () if name else (1,)
    painted = paint_spot(model.layers[-1], plane)
    model.layers.clear()
    assert sum(widgets.restore_unsaved(model, open_layer(model, folder / name)).values()) == 1
    assert np.array_equal(model.layers[-1].data[plane], painted)


def test_a_stored_draft_opens_and_a_damaged_one_is_left(model, draft_directory):
    shutil.copytree(STORED / "unsaved-1", draft_directory, dirs_exist_ok=True)
    (draft_directory / "damaged.npz").write_bytes(
        next(draft_directory.iterdir()).read_bytes()[:300]
    )
    image = model.add_image(np.arange(64 * 80).reshape(64, 80).astype(np.uint8), name="ramp")
    assert widgets.restore_unsaved(model, image) == {"strokes": 1}
    assert np.bincount(model.layers["ramp strokes"].data.ravel()).tolist()[1:] == [30, 12]
    assert (draft_directory / "damaged.npz").exists()


def test_a_directory_that_cannot_be_written_is_reported(model, retina, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RETSEG_UNSAVED", str(tmp_path / "file/unsaved"))
    monkeypatch.setattr(
        "napari_retseg.widgets.layers.autosave.show_warning", (warnings := []).append
    )
    paint_spot(widgets.add_strokes(model, model.add_image(retina)))
    model.layers.clear()
    assert len(warnings) == 1
    assert "not being autosaved" in warnings[0]


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 1), st.booleans()), min_size=2, max_size=4))
def test_no_sequence_of_sessions_loses_or_misassigns_an_edit(draft_directory, sessions):
    """Each session corrects one of two images, with or without restoring the earlier edits."""
    for old in draft_directory.iterdir():
        old.unlink()
    images, painted = np.random.default_rng(0).integers(0, 255, (2, 40, 40), np.uint8), {}
    for session, (number, should_restore) in enumerate(sessions):
        viewer = ViewerModel()
        image = viewer.add_image(images[number])
        mask = show_mask(viewer, image, np.zeros((40, 40), bool))
        if should_restore:
            widgets.restore_unsaved(viewer, image)
        mask.data[session, 0] = 1
        painted.setdefault(number, []).append(session)
        viewer.layers.clear()
    for number, expected in painted.items():
        widgets.restore_unsaved(viewer, viewer.add_image(images[number]))
        masks = [layer.data for layer in viewer.layers if isinstance(layer, Labels)]
        assert np.flatnonzero(np.any(masks, axis=0)[:, 0]).tolist() == expected
        viewer.layers.clear()
