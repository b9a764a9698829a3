"""Teach painted classes in the Train widget, with the mouse."""

import numpy as np
import pytest
from drawn_lesions import compute_dice, draw_lesions
from scipy import ndimage

import napari_retseg as rs


@pytest.fixture(scope="module")
def cases(retina):
    return [draw_lesions(view, seed) for seed, view in enumerate([retina, retina[:, ::-1]])]


def add_class(window, panel, name):
    panel.classes.name.value = name
    window.click_button(panel.classes.add)


def paint_lesions(window, truth, label, count=3):
    """Drag across the middle of ``count`` lesions."""
    distance = ndimage.distance_transform_edt(truth == label)
    components, _ = ndimage.label(truth == label)
    for centre in ndimage.maximum_position(distance, components, range(1, count + 1)):
        window.drag(np.subtract(centre, (0, 1)), np.add(centre, (0, 1)), wait=False)
    window.wait_until_idle()


def test_a_class_is_taught_adjusted_saved_and_restored(window, cases, tmp_path):
    image, truth = cases[0]
    window.viewer.add_image(image, name="eye")
    panel = window.open_panel("Train")
    assert "does not change the model" in panel.hint.value
    add_class(window, panel, "<b>exudate</b>")
    strokes = window.layers["eye strokes"]
    assert (strokes.mode, strokes.selected_label) == ("paint", 3)
    assert "Nothing is learnt" in panel.status.value and panel.classifier is None
    assert "teaches “<b>exudate</b>” for every image" in panel.hint.value

    strokes.brush_size = 5
    paint_lesions(window, truth, 3)
    labels, score = window.layers["eye painted classes"], window.layers["eye <b>exudate</b> score"]
    expected = rs.train_classifier([image], [strokes.data], {3: "<b>exudate</b>"})
    assert np.array_equal(labels.data, rs.classify_pixels(image, expected))
    assert compute_dice(labels.data, truth, 3) > 0.5
    assert "needs labels on a second image" in panel.status.value
    assert window.layers.selection.active is strokes

    area = np.count_nonzero(labels.data)
    panel.classes.thresholds.low.value = 0.5
    window.wait_until_idle()
    assert 0 < np.count_nonzero(labels.data) < area
    assert np.array_equal(labels.data > 0, score.data > panel.classifier.thresholds[3].low)

    add_class(window, panel, "B Exudate B")
    assert "share the column" in panel.status.value
    window.press_key("b")
    assert "none of your classes" in panel.hint.value
    window.press_key("c")
    assert strokes.selected_label == 3

    displayed = labels.data.copy()
    panel.save_model(tmp_path / "lesions")
    panel.save_strokes(tmp_path / "strokes")
    window.wait_until_idle()
    assert np.array_equal(rs.classify_pixels(image, tmp_path / "lesions.retseg"), displayed)

    window.click_button(panel.classes.remove)
    assert not strokes.data.any() and "eye painted classes" not in window.layers
    panel.load_model(tmp_path / "lesions.retseg")
    window.wait_until_idle()
    assert np.array_equal(window.layers["eye painted classes"].data, displayed)
    assert "train nothing" in panel.hint.value
    panel.classes.not_vessel.value = True
    window.wait_until_idle()
    assert panel.classifier.not_vessel == {3}

    window.layers.clear()
    window.viewer.add_image(image, name="eye")
    panel.open_strokes(tmp_path / "strokes")
    window.wait_until_idle()
    assert panel.classifier.class_names == {3: "<b>exudate</b>"}
    assert np.array_equal(window.layers["eye painted classes"].data, displayed)


@pytest.mark.usefixtures("repainting")
def test_a_stack_shares_one_classifier_and_suggest_changes_the_plane(window, cases):
    images, truths = (np.stack(arrays) for arrays in zip(*cases, strict=True))
    window.viewer.add_image(images, name="eyes")
    window.scroll_to(0)
    panel = window.open_panel("Train")
    add_class(window, panel, "exudate")
    add_class(window, panel, "drusen")
    strokes = window.layers["eyes strokes"]
    strokes.data[0] = np.where(truths[0] == 3, 3, 2)  # leaves nothing to suggest in this plane
    window.click_button(panel.update_now)
    assert "Not painted yet: drusen" in panel.status.value
    assert compute_dice(window.layers["eyes painted classes"].data[1], truths[1], 3) > 0.7

    window.click_button(panel.go_to_suggestion)
    assert window.viewer.dims.current_step[0] == 1
    rings = window.layers["eyes suggestions"]
    (ring,) = rings.data[rings.border_color[:, 0] < 0.5]  # the blue one
    assert np.allclose(window.viewer.scene.camera.center[-2:], ring[-2:]) and ring[0] == 1

    panel.paint(3)
    paint_lesions(window, truths[1], 3)
    dice = panel.classifier.held_out_dice[3]
    assert dice > 0.5 and f"held-out images: exudate {dice:.2f}" in panel.status.value
