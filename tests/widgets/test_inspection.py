"""The Features, Postprocess and Compare widgets."""

import numpy as np
import pytest
from widgets.helpers import paint_spot

import napari_retseg as rs
from napari_retseg.widgets import add_features, add_line_sets, postprocess_layer, segment_layer
from napari_retseg.widgets.panels.postprocess import describe_mask


@pytest.fixture
def vessels(window, photograph):
    return segment_layer(window.viewer, photograph)


def test_features_form_a_stack_that_covers_the_photograph(window, retina):
    image = window.viewer.add_image(retina.repeat(2, 0).repeat(2, 1), name="eye", scale=(3, 3))
    window.click_button(window.open_panel("Features").run)
    stack, expected = window.layers["eye features"], rs.compute_features(image.data)
    assert expected.scale < 1
    assert np.array_equal(stack.data, expected.values)
    assert np.allclose(stack.data_to_world((0, -0.5, -0.5))[1:], -1.5)
    assert np.allclose(stack.data_to_world(np.array(stack.data.shape) - 0.5)[1:], 3 * 1129.5)
    assert window.viewer.canvas.overlays.text.text == "enhanced"
    window.scroll_to(16)
    assert window.viewer.canvas.overlays.text.text == "mean 3"


def test_features_as_named_layers(window, photograph):
    panel = window.open_panel("Features")
    panel.settings["families"].value, panel.separate.value = ["intensity"], True
    window.click_button(panel.run)
    assert [layer.name for layer in window.layers[1:3]] == ["eye mean 3", "eye mean 5"]
    assert len(window.layers) == 7


def test_features_of_a_stack_are_lazy(model, retina):
    image = model.add_image(np.broadcast_to(retina, (300, *retina.shape)), rgb=True)
    (layer,) = add_features(model, image, rs.PAPER_FEATURES)
    assert layer.data.shape[:2] == (23, 300)
    expected = rs.compute_features(retina, rs.PAPER_FEATURES).values
    assert np.array_equal(layer.data[4, 7].compute(), expected[4])


def test_a_click_draws_the_line_sets(window, photograph):
    window.open_panel("Features")
    window.drag((280, 300))
    lines = window.layers["eye line sets"].data
    assert lines.shape == (48, 2, 2)
    horizontal = lines[0]
    assert horizontal[0, 0] == pytest.approx(280, abs=2)
    assert horizontal[0, 1] - 2 <= 300 <= horizontal[:, 1].sum() + 2


def test_sliders_rebuild_the_mask(window, vessels, network_result):
    panel = window.open_panel("Postprocess")
    panel.low.value, panel.high.value, panel.size["min_size"].value = -0.5, 1.5, 40
    window.wait_until_idle()
    expected = rs.reconstruct(network_result.score, panel.low.value, panel.high.value, 40)
    assert panel.low.value == pytest.approx(-0.5, abs=0.01)
    assert np.array_equal(vessels.data, expected)
    assert not np.array_equal(expected, network_result.mask)
    assert f"covers {expected.mean():.1%}" in panel.status.value
    panel.size["min_size"].value = 500_000
    window.wait_until_idle()
    assert "empty: every piece is smaller than 500000 px" in panel.status.value


def test_an_empty_mask_is_explained():
    score, thresholds = np.array([[0.0, 1.25]]), rs.Thresholds(1, 2)
    assert "highest score, 1.25" in describe_mask(score > 2, score, thresholds)


def test_postprocess_layer_keeps_only_the_regions_with_a_high_score(model):
    score = np.zeros((40, 40), np.float32)
    score[5, 5:15], score[5, 9], score[20, 5:15] = 0.5, 2, 0.5
    mask = postprocess_layer(model, model.add_image(score), rs.Thresholds(0.2, 1))
    assert np.argwhere(mask.data).tolist() == [[5, column] for column in range(5, 15)]


def test_add_line_sets_draws_the_short_set_within_the_long(model, retina):
    image = model.add_image(retina)
    lines = add_line_sets(model, image, (280, 300)).data
    long, short = np.linalg.norm(lines[:, 1], axis=1).reshape(2, 24)
    assert (short <= long).all() and short.max() > 5 and short.sum() < long.sum()
    with pytest.raises(rs.RetsegError, match="inside the field of view"):
        add_line_sets(model, image, (0, 0))


def test_sliders_take_each_method_s_own_thresholds(window, photograph, vessels):
    panel = window.open_panel("Postprocess")
    segment_layer(window.viewer, photograph, "level-set")
    assert panel.high.value == pytest.approx(rs.LevelSet().thresholds.high, abs=0.02)


def test_compare_scores_the_masks_as_they_are_now(window, vessels, network_result):
    reference = np.roll(network_result.mask, 1, axis=0)
    layer = window.viewer.add_labels(reference.astype(np.uint8), name="truth")
    panel = window.open_panel("Compare")
    panel.mask.value, panel.reference.value = vessels, layer
    window.click_button(panel.run)
    mask, fov = network_result.mask, network_result.fov
    assert panel.scores == rs.evaluate(mask, reference, fov, network_result.score)
    kinds = window.layers["eye vessels compared"].data
    assert np.array_equal(kinds == 2, reference & ~mask & fov)
    assert np.array_equal(kinds == 3, mask & ~reference)

    paint_spot(layer)
    window.wait_until_idle()
    assert panel.scores == rs.evaluate(mask, layer.data, fov, network_result.score)
    window.open_panel("Postprocess")
    layer.undo()
    paint_spot(vessels)
    window.wait_until_idle()
    assert panel.scores is None and "Dice" not in panel.status.value
    window.select_tab("Compare")
    assert panel.scores == rs.evaluate(vessels.data, reference, fov, network_result.score)
