import numpy as np
import pytest

import napari_retseg as rs
from napari_retseg.models.model_file import get_bundled_path
from napari_retseg.segmentation.stroke_propagation import apply_strokes
from napari_retseg.segmentation.strokes import dilate_mask
from napari_retseg.widgets import add_strokes, segment_layer, train_from_layers


def find_vessel_points(result):
    """Three points down the middle of the most confident stretch of vessel."""
    y, x = np.unravel_index(result.score.argmax(), result.score.shape)
    near = np.argwhere(result.score[y - 9 : y + 9, x - 9 : x + 9] > 0.7 * result.score.max())
    return near[[0, len(near) // 2, -1]] + (y - 9, x - 9)


def compute_expected_mask(image, model, strokes, fov=None):
    return apply_strokes(rs.segment(image, model, fov=fov), strokes).mask


@pytest.fixture
def panel(window, photograph):
    panel = window.open_panel("Train")
    window.click_button(panel.start)
    return panel


def test_painting_starts_with_a_prediction_and_keys_select_the_brush(window, panel, network_result):
    assert np.array_equal(window.layers["eye vessels"].data, network_result.mask)
    assert window.layers.selection.active.name == "eye strokes"
    strokes = window.layers["eye strokes"]
    assert strokes.mode == "paint"
    for key, mode, label in ("b", "paint", 2), ("v", "paint", 1), ("e", "erase", 1):
        window.press_key(key)
        assert (strokes.mode, strokes.selected_label) == (mode, label)


def test_each_stroke_undo_and_redo_updates_the_prediction(window, panel, network_result, retina):
    strokes, vessels = window.layers["eye strokes"], window.layers["eye vessels"]
    window.click_button(panel.brushes["Background"])
    window.drag(*find_vessel_points(network_result))
    assert set(np.unique(strokes.data)) == {0, 2}
    trained = vessels.data.copy()
    assert not np.array_equal(trained, network_result.mask)
    assert not trained[strokes.data == 2].any()
    assert "unchanged" in panel.status.value and panel.model.name == "network"
    model = rs.train([retina], [strokes.data])
    assert np.array_equal(trained, compute_expected_mask(retina, model, strokes.data))
    strokes.undo()
    window.wait_until_idle()
    assert np.array_equal(vessels.data, network_result.mask)
    strokes.redo()
    window.wait_until_idle()
    assert np.array_equal(vessels.data, trained)
    assert window.layers.selection.active is strokes


def test_from_scratch_it_asks_for_the_missing_class(window, panel, network_result, retina):
    panel.base.value = ""
    window.wait_until_idle()
    assert "Paint some vessel and some background" in panel.status.value
    window.drag(*find_vessel_points(network_result))
    assert "background too" in panel.status.value
    window.click_button(panel.brushes["Background"])
    window.drag((280, 260), (280, 300))
    strokes = window.layers["eye strokes"].data
    model = rs.train([retina], [strokes], base=None)
    assert np.array_equal(
        window.layers["eye vessels"].data, compute_expected_mask(retina, model, strokes)
    )


def test_the_last_of_many_rapid_strokes_wins(window, panel, retina):
    for row in 150, 200, 250, 300:
        window.drag((row, 200), (row, 260), wait=False)
    window.wait_until_idle()
    model = train_from_layers(window.layers["eye"], window.layers["eye strokes"])
    strokes = window.layers["eye strokes"].data
    assert strokes[300].any()
    assert np.array_equal(
        window.layers["eye vessels"].data, compute_expected_mask(retina, model, strokes)
    )


def test_a_suggestion_is_removed_once_it_is_painted(window, panel):
    rings = window.layers["eye suggestions"]
    assert 1 <= len(rings.data) <= 5
    first = rings.data[0].copy()
    window.drag(first, first + 1)
    assert np.hypot(*(rings.data - first).T).min() > 8
    panel.suggest.value = False
    window.wait_until_idle()
    assert not rings.visible


def test_models_and_strokes_are_saved_and_opened(window, panel, photograph, tmp_path):
    window.drag((280, 260), (280, 300))
    mask, painted = (window.layers[name].data.copy() for name in ("eye vessels", "eye strokes"))
    panel.save_model(tmp_path / "camera")
    panel.save_strokes(tmp_path / "strokes")
    window.wait_until_idle()
    assert np.array_equal(
        compute_expected_mask(photograph.data, tmp_path / "camera.retseg", painted), mask
    )
    assert np.array_equal(rs.read_strokes(tmp_path / "strokes/eye.png"), painted)

    panel.load_model(get_bundled_path("svm"))
    window.wait_until_idle()
    window.drag((200, 260), (200, 300))
    expected = compute_expected_mask(photograph.data, "svm", window.layers["eye strokes"].data)
    assert np.array_equal(window.layers["eye vessels"].data, expected)

    for name in "eye strokes", "eye vessels":
        window.layers.remove(name)
    panel.open_strokes(tmp_path / "strokes")
    window.wait_until_idle()
    assert np.array_equal(window.layers["eye strokes"].data, painted)
    assert np.array_equal(window.layers["eye vessels"].data, mask)

    window.layers.remove(photograph)
    panel.save_strokes(tmp_path / "later")
    window.wait_until_idle()
    assert np.array_equal(rs.read_strokes(tmp_path / "later/eye.png"), painted)


def test_the_users_own_field_of_view_is_kept(window, photograph, retina, network_result):
    custom_fov = network_result.fov.copy()
    custom_fov[:, :200] = False
    segment_layer(
        window.viewer, photograph, fov=window.viewer.add_labels(custom_fov.astype(np.uint8))
    )
    window.click_button(window.open_panel("Train").start)
    window.drag((280, 260), (280, 300))
    assert np.array_equal(window.layers["eye field of view"].data, custom_fov)
    expected = compute_expected_mask(
        retina, "network", window.layers["eye strokes"].data, custom_fov
    )
    assert np.array_equal(window.layers["eye vessels"].data, expected)


def test_a_corrected_field_of_view_is_used_and_undoing_that_restores_all(window, panel):
    field, vessels = window.layers["eye field of view"], window.layers["eye vessels"]
    before = vessels.data.copy()
    field.brush_size = 150
    field.paint((280, 60), 0)
    window.wait_until_idle()
    assert before[field.data == 0].any()
    assert not vessels.data[field.data == 0].any()
    field.undo()
    window.click_button(panel.update_now)
    assert np.array_equal(vessels.data, before)


def test_a_corrected_mask_persists_after_the_next_stroke(window, panel):
    vessels = window.layers["eye vessels"]
    vessels.data[300:310, 300:310] = 1
    corrected = vessels.data.copy()
    window.drag((200, 260), (200, 300))
    assert np.array_equal(vessels.data, corrected)
    assert "eye vessels [1]" in window.layers


def test_strokes_on_several_planes_train_one_model(window, folder):
    (image,) = window.viewer.open(folder, plugin="napari-retseg")
    panel = window.open_panel("Train")
    window.click_button(panel.start)
    for plane in 0, 2:
        window.scroll_to(plane)
        window.drag((240, 260), (240, 300))
    strokes = window.layers["cohort strokes"].data
    assert strokes.list_edited_planes() == [(0,), (2,)]
    assert "2 images" in panel.status.value
    model = rs.train([image.data[0], image.data[2]], [strokes[0], strokes[2]])
    assert set(window.layers["cohort suggestions"].data[:, 0]) == {2}
    for plane in 2, 1, 0:
        expected = compute_expected_mask(image.data[plane], model, strokes[plane])
        assert np.array_equal(window.layers["cohort vessels"].data[plane], expected)


def test_strokes_on_several_photographs_train_one_model(window, panel, retina):
    window.drag((280, 260), (280, 300))
    other = window.viewer.add_image(retina[::-1], name="other")
    panel.image.value = other
    window.click_button(panel.brushes["Background"])
    window.drag((100, 260), (100, 300))
    strokes = [window.layers[name].data for name in ("other strokes", "eye strokes")]
    assert "2 images" in panel.status.value
    model = rs.train([retina, other.data], strokes[::-1])
    expected = compute_expected_mask(other.data, model, strokes[0])
    assert np.array_equal(window.layers["other vessels"].data, expected)


def test_whole_masks_can_be_learnt_from(window, photograph, network_result):
    truth = window.viewer.add_labels(network_result.mask.astype(np.uint8))
    panel = window.open_panel("Train")
    panel.base.value, panel.source.value = "", truth
    window.wait_until_idle()
    assert rs.evaluate(window.layers["eye vessels"].data, truth.data).dice > 0.8


def test_strokes_on_a_huge_stack_take_memory_only_where_painted(model, retina):
    image = model.add_image(np.broadcast_to(retina, (1000, *retina.shape)), rgb=True)
    strokes = add_strokes(model, image)
    model.dims.set_current_step(0, 640)
    strokes.paint((640, 280, 280), 2)
    assert strokes.data.list_edited_planes() == [(640,)]
    vessels = segment_layer(model, image, train_from_layers(image, strokes))
    assert vessels.data.shape == (1000, *retina.shape[:2])


def test_a_studys_masks_teach_with_no_photograph_open(window, folder, tmp_path):
    rs.segment_files([folder / "eye 2.png"], tmp_path / "results")
    study = rs.open_study(tmp_path / "results")
    study.save_mask(1, dilate_mask(study.eye(1).mask, 1))
    panel = window.open_panel("Train")
    panel.learn_from_study(study.folder)
    window.wait_until_idle()
    assert "Dice rose" in panel.status.value
    panel.save_model(tmp_path / "camera")
    window.wait_until_idle()
    assert rs.load_model(tmp_path / "camera.retseg").weights.digest == panel.model.weights.digest
