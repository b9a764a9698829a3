import gc

import dask.array as da
import npe2
import numpy as np
import pytest
from widgets.helpers import wait_for_worker

import napari_retseg as rs
from napari_retseg.widgets import level_set_layer, load_edits, save_edits, segment_layer

NAMES = ["Segment", "Level set", "Features", "Train", "Postprocess", "Compare", "Measure", "Batch"]


def test_every_widget_is_in_the_manifest_and_in_a_menu():
    contributions = npe2.PluginManifest.from_distribution("napari-retseg").contributions
    assert [widget.display_name for widget in contributions.widgets] == [*NAMES, "Review", "Change"]
    in_menus = {item.command for items in contributions.menus.values() for item in items}
    assert in_menus == {widget.command for widget in contributions.widgets}


def test_with_no_layers_every_widget_says_what_is_missing(window):
    for name in NAMES:
        panel = window.open_panel(name)
        window.click_button(panel.start if name == "Train" else panel.run)
        assert "first" in panel.status.value or "Choose a folder" in panel.status.value
        assert panel.native.minimumSizeHint().width() < 420


def test_sample_is_segmented(window):
    window.viewer.open_sample("napari-retseg", "retina")
    window.click_button(window.open_panel("Segment").run)
    expected = rs.segment(window.layers["retina"].data)
    assert np.array_equal(window.layers["retina vessels"].data, expected.mask)
    assert np.array_equal(window.layers["retina score"].data, expected.score)
    assert np.array_equal(window.layers["retina field of view"].data, expected.fov)


def test_results_align_with_a_moved_photograph(model, retina):
    location = {"scale": (7, 5), "translate": (30, -9), "rotate": 20, "units": ("um", "um")}
    image = model.add_image(retina, **location)
    segment_layer(model, image)
    assert len(model.layers) == 4
    for layer in model.layers:
        assert np.allclose(layer.data_to_world((100, 37)), image.data_to_world((100, 37)))
        assert layer.units == image.units


def test_a_second_run_updates_but_keeps_edits(window, photograph, network_result):
    panel = window.open_panel("Segment")
    panel.anatomy.value = False
    window.click_button(panel.run)
    panel.method.method.value = "level-set"
    window.click_button(panel.run)
    vessels = window.layers["eye vessels"]
    assert len(window.layers) == 4
    assert np.array_equal(vessels.data, rs.segment(photograph.data, "level-set").mask)

    window.layers.selection.active, vessels.mode = vessels, "paint"
    window.drag((280, 260), (280, 300))
    edited = vessels.data.copy()
    assert edited[280, 262:298].all()
    panel.method.method.value = "network"
    window.click_button(panel.run)
    assert np.array_equal(vessels.data, edited)
    assert np.array_equal(window.layers["eye vessels [1]"].data, network_result.mask)


def test_a_blank_image_gets_a_message(window):
    window.viewer.add_image(np.zeros((100, 100), np.uint8))
    panel = window.open_panel("Segment")
    window.click_button(panel.run)
    assert "blank" in panel.status.value
    assert len(window.layers) == 1


@pytest.mark.parametrize("interruption", ["remove", "rename", "close"])
def test_an_interruption_during_a_run_breaks_nothing(window, photograph, interruption):
    panel = window.open_panel("Segment")
    window.click_button(panel.run, wait=False)
    if interruption == "remove":
        window.layers.remove(photograph)
    elif interruption == "rename":
        photograph.name = "other"
    else:
        window.viewer.window.remove_dock_widget(panel.native)
        wait_for_worker(window, panel)
    window.wait_until_idle()
    assert len(window.layers) == {"remove": 0, "rename": 9, "close": 1}[interruption]


def test_a_long_stack_reads_few_planes_and_each_once(model, retina, network_result):
    reads = []

    def plane(block_id):
        reads.append(block_id[0])
        return retina[None]

    chunks = ((1,) * 500, *retina.shape)
    stack = da.map_blocks(plane, chunks=chunks, dtype="uint8", meta=np.empty((0,) * 4, "uint8"))
    image = model.add_image(stack, rgb=True, contrast_limits=(0, 255), visible=False)
    model.dims.set_current_step(0, 100)
    reads.clear()
    vessels = segment_layer(model, image)
    model.layers[-2].visible = True
    assert np.array_equal(vessels.data[100], network_result.mask)
    assert reads.count(100) == 1
    assert set(reads) <= set(range(99, 103))


def test_a_corrected_plane_survives_a_rerun_and_a_save(window, folder, tmp_path):
    (image,) = window.viewer.open(folder, plugin="napari-retseg")
    vessels = segment_layer(window.viewer, image)
    window.scroll_to(1)
    window.layers.selection.active, vessels.mode = vessels, "paint"
    window.drag((200, 180), (200, 220))
    corrected = vessels.data[1]
    assert corrected[200, 182:218].all()
    assert segment_layer(window.viewer, image, "level-set") is vessels
    assert np.array_equal(vessels.data[1], corrected)

    (saved,) = save_edits(vessels, tmp_path / "edits")
    assert saved.name == "eye 2.png"
    assert rs.read_mask(saved).shape == rs.read_image(folder / "eye 2.png").shape[:2]
    window.layers.remove(vessels)
    vessels = segment_layer(window.viewer, image)
    assert load_edits(vessels, saved.parent) == 1
    assert np.array_equal(vessels.data[1], corrected)


def test_the_contour_is_drawn_as_it_evolves(window, photograph):
    panel, contour_areas = window.open_panel("Level set"), []
    window.layers.events.inserted.connect(
        lambda added: added.value.events.data.connect(
            lambda event: contour_areas.append(event.value.sum())
        )
    )
    panel.extras["posterior"].value = True
    window.click_button(panel.run)
    assert len(set(contour_areas)) >= 3
    assert not window.layers["eye contour"].visible
    assert panel.status.value.startswith("Stationary")
    mask = rs.segment(photograph.data, "level-set").mask
    assert np.array_equal(window.layers["eye vessels"].data, mask)
    assert rs.evaluate(window.layers["eye posterior"].data > 0.5, mask).dice > 0.85


def test_the_level_set_on_a_stack_gives_every_plane_its_own_result(window, folder):
    (image,) = window.viewer.open(folder, plugin="napari-retseg")
    panel = window.open_panel("Level set")
    panel.extras["phi"].value = True
    window.click_button(panel.run)
    for plane in range(3):
        expected = rs.segment(image.data[plane], "level-set").mask
        assert np.array_equal(window.layers["cohort vessels"].data[plane], expected)


def test_cancel_leaves_no_result(window, photograph):
    panel = window.open_panel("Level set")
    window.click_button(panel.run, wait=False)
    window.wait_until(lambda: "eye contour" in window.layers)
    window.click_button(panel.cancel)
    wait_for_worker(window, panel)
    assert [layer.name for layer in window.layers if layer.visible] == ["eye"]


def test_the_level_set_refines_a_layer(model, retina, network_result):
    start = model.add_labels(network_result.mask.astype(np.uint8))
    refined = level_set_layer(model, model.add_image(retina), start=start)
    expected = rs.segment(retina, "level-set", start=network_result.mask)
    assert np.array_equal(refined.data, expected.mask)
    assert np.array_equal(start.data, network_result.mask)


def test_batch(window, folder, tmp_path):
    panel = window.open_panel("Batch")
    panel.inputs.value, panel.output.value = folder, tmp_path / "out"
    window.click_button(panel.run)
    assert panel.status.value.startswith("3 ok")
    expected = rs.segment(rs.read_image(folder / "eye 2.png")).mask
    assert np.array_equal(rs.read_mask(tmp_path / "out/masks/eye 2.png"), expected)

    panel.classifier.value = tmp_path / "missing.retseg"
    window.click_button(panel.run)
    assert "missing.retseg" in panel.status.value


def test_the_heap_is_frozen_only_until_an_earlier_layer_is_removed(window, photograph):
    window.viewer.add_image(np.eye(8))
    vessels = segment_layer(window.viewer, photograph)
    window.layers.remove(vessels)
    assert gc.get_freeze_count() > 100_000
    window.layers.remove(photograph)
    assert gc.get_freeze_count() == 0
