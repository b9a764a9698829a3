"""The Change widget and its script functions, on a photograph and a rotated copy."""

import cv2
import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import Qt
from widgets.helpers import list_visible_names

import napari_retseg as rs
from napari_retseg.widgets.layers.change_layers import add_change_layers, add_study_change_layers
from napari_retseg.widgets.panels.change import open_change
from napari_retseg.widgets.panels.review import open_review


@pytest.fixture(scope="module")
def rotated(retina):
    return cv2.warpAffine(retina, cv2.getRotationMatrix2D((270, 290), 12, 1), retina.shape[:2])


def test_two_photographs_are_aligned_flickered_plotted_and_follow_a_correction(
    window, photograph, rotated
):
    viewer, layers = window.viewer, window.layers
    later = viewer.add_image(rotated, name="later")
    viewer.add_labels(np.zeros((2, 8, 8), np.uint8), visible=False)  # so that the viewer is 3D
    panel = window.open_panel("Change")
    window.click_button(panel.run)
    assert list_visible_names(viewer) == ["eye follow-up", "eye calibre change"]
    before, after = (
        layers[f"eye {role}"].data[200:400, 100:400] for role in ("baseline", "follow-up")
    )
    assert (
        np.corrcoef(np.diff(before[..., 1] * 1.0).flat, np.diff(after[..., 1] * 1.0).flat)[0, 1]
        > 0.9
    )
    assert "vessels matched" in panel.status.value
    assert abs(panel.view.series.summary["avr_change"]["follow-up"]) < 0.02

    window.press_key(Qt.Key.Key_F)
    assert list_visible_names(viewer) == ["eye baseline", "eye calibre change"]
    assert viewer.canvas.overlays.text.text == "Baseline"
    window.click_button(panel.flicker)
    assert layers["eye follow-up"].visible

    (change,) = panel.view.series.changes["follow-up"].values()
    vessel = change.vessels.loc[change.vessels["length"].idxmax()]
    window.drag((vessel["row"], vessel["column"]))
    assert panel.course.row["vessel"] == vessel["vessel"]
    assert list(panel.plot.curves) == ["baseline", "follow-up"]
    assert not panel.plot.grab().isNull()

    mask = layers["later vessels"]
    mask.brush_size = 300
    mask.paint((150, 200), 0)
    window.wait_until_idle()
    count = panel.view.series.summary["matched_vessel_count"]["follow-up"]
    assert count < 0.9 * change.summary["matched_vessel_count"]

    later.data = np.ascontiguousarray(rotated[::-1])
    layers.remove(mask)
    window.click_button(panel.run)
    assert "different eyes" in panel.status.value
    assert list_visible_names(viewer) == ["eye", "later", "later vessels"]


def test_the_script_function_takes_a_stack_of_visits(model, retina, rotated):
    stack = model.add_image(np.stack([retina, rotated]), name="eye", scale=(1, 2, 2))
    series = add_change_layers(model, stack)
    assert list(series.summary.index) == ["plane 2"]
    assert list_visible_names(model) == ["eye follow-up", "eye calibre change"]
    assert model.layers["eye baseline"].translate == pytest.approx(
        np.multiply(series.canvas.origin, 2)
    )
    with pytest.raises(rs.RetsegError, match="must be an Image layer"):
        add_change_layers(model, stack, retina)


def test_review_s_button_opens_a_study_s_eye_from_any_of_its_images(
    window, retina, rotated, tmp_path
):
    for name, pixels in (("a", retina), ("b", rotated)):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    settings = rs.BatchSettings(measure=True, workers=1)
    rs.segment_files(sorted(tmp_path.glob("*.png")), tmp_path / "results", settings=settings)
    study = rs.open_study(tmp_path / "results")
    with pytest.raises(rs.RetsegError, match="person and visit"):
        open_change(window.viewer, study, 1)
    (tmp_path / "table.csv").write_text("file,person,visit\na.png,P,12\nb.png,P,0\n")
    study.set_metadata(tmp_path / "table.csv")
    review = open_review(window.viewer, study.folder)
    window.wait_until_idle()
    window.click_button(review.toolbar.change_button)
    window.wait_until_idle()
    panel = window.panels[-1]
    assert list_visible_names(window.viewer) == ["aligned follow-up", "aligned calibre change"]
    assert panel.visit.value == "visit 12"
    expected = study.eye_table["avr_change"][1]
    assert panel.view.series.summary["avr_change"]["visit 12"] == pytest.approx(expected)
    layer_count, lines = len(window.layers), window.layers["aligned calibre change"].data
    add_study_change_layers(window.viewer, study, 1, visit="12")
    assert len(window.layers) == layer_count
    assert np.array_equal(window.layers["aligned calibre change"].data, lines)
    window.select_tab("Review")
    assert review.reviewer.canvas.image.visible
    assert "aligned follow-up" not in list_visible_names(window.viewer)
