"""Every part of an eye as a layer, and what a newcomer sees first."""

import subprocess
import sys

import numpy as np
import pytest
from dicom_files import write_dicom
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QTabBar
from widgets.helpers import list_visible_names, open_layer, paint_spot

import napari_retseg as rs
from napari_retseg import widgets
from napari_retseg.morphometry.summary_schema import format_value
from napari_retseg.widgets.contributions.launcher import open_viewer
from napari_retseg.widgets.layers.markers import get_markers

PARTS = [
    "eye",
    "eye vessels",
    "eye arteries and veins",
    "eye optic disc",
    "eye optic cup",
    "eye fovea",
]
CLOSED_DURING_A_BATCH = """
import sys, time, napari
from qtpy.QtWidgets import QApplication

viewer = napari.Viewer(show=False)
panel = viewer.window.add_plugin_dock_widget("napari-retseg", "Batch")[1]

def endless(task):
    while True:
        task.post(panel.set_status, "working")
        task.check_cancelled(0.001)

panel.runner.start(endless, print)
while panel.status.value != "working":
    QApplication.processEvents()
viewer.close()
"""


@pytest.fixture(scope="module")
def eye(retina):
    return rs.analyse(retina)


def test_each_part_is_a_layer_that_aligns(model, retina, eye):
    image = model.add_image(retina, name="eye", scale=(7, 5), translate=(30, -9), rotate=20)
    assert widgets.analyse_layer(model, image).summary == eye.summary
    for layer in model.layers:
        assert np.allclose(layer.data_to_world((100, 37)), image.data_to_world((100, 37)))
    assert np.array_equal(model.layers["eye arteries and veins"].data, eye.classes)
    assert np.array_equal(model.layers["eye gradable area"].data, eye.quality.gradable & eye.fov)
    assert np.allclose(model.layers["eye fovea"].data, [eye.fovea])
    (outline,) = model.layers["eye optic disc"].data
    assert type(eye.disc)(outline, eye.shape).radius == pytest.approx(eye.disc.radius, rel=0.01)
    assert model.canvas.overlays.text.text.startswith(f"Left eye. Quality: {eye.quality.grade}")


def test_a_stack_s_parts_are_drawn_as_its_planes_are_reached(model, folder):
    image = open_layer(model, folder)
    model.dims.set_current_step(0, 0)
    widgets.analyse_layer(model, image)
    foveas = model.layers["cohort fovea"]
    assert list(get_markers(foveas)) == [(0,)]
    model.dims.set_current_step(0, 1)
    expected = rs.analyse(rs.read_image(folder / "eye 2.png"))
    assert np.allclose(get_markers(foveas)[(1,)], [expected.fovea])
    assert np.array_equal(
        model.layers["cohort arteries and veins"].data[1, :480, :480], expected.classes
    )
    assert model.canvas.overlays.text.text.startswith("eye 2.png\nRight eye")


def test_a_stack_s_classes_follow_its_mask_and_keep_their_corrections(model, retina):
    image = model.add_image(np.stack([retina, retina]), name="eye")
    model.dims.set_current_step(0, 0)
    widgets.analyse_layer(model, image)
    vessels, classes = model.layers["eye vessels"], model.layers["eye arteries and veins"]
    vessels.data[0, :200] = 0
    widgets.analyse_layer(model, image, mask=vessels)
    assert not classes.data[0, :200].any()
    classes.data[0, 300:] = 2
    eye = widgets.analyse_layer(model, image, "level-set")
    assert np.array_equal(eye.classes, classes.data[0])
    assert np.array_equal(classes.data[0, 300:], 2 * vessels.data[0, 300:])
    assert not classes.data[1][vessels.data[1] == 0].any()


def test_corrected_classes_persist_after_a_mask_edit_and_a_second_run(model, retina):
    image = model.add_image(retina, name="eye")
    widgets.analyse_layer(model, image)
    vessels, classes = model.layers["eye vessels"], model.layers["eye arteries and veins"]
    turned = classes.data == 1
    classes.data[turned] = 2
    vessels.data[:200] = 0
    eye = widgets.analyse_layer(model, image, mask=vessels)
    assert not classes.data[:200].any()
    assert np.array_equal(eye.classes, classes.data)
    assert widgets.analyse_layer(model, image).veins[200:][turned[200:]].all()
    assert "eye arteries and veins [1]" not in model.layers


@pytest.mark.parametrize("plane", [(), (1,)])
def test_segmenting_again_obeys_the_strokes(model, retina, network_result, plane):
    image = model.add_image(np.stack([retina] * 2) if plane else retina)
    painted = paint_spot(widgets.add_strokes(model, image), plane)
    mask = widgets.segment_layer(model, image).data[plane]
    assert np.array_equal(mask, rs.apply_strokes(network_result, painted).mask)
    assert not np.array_equal(mask, network_result.mask)


def test_a_corrected_field_of_view_is_the_one_used(model, retina):
    image = model.add_image(retina, name="eye")
    widgets.segment_layer(model, image)
    model.layers["eye field of view"].data[:200] = 0
    assert not widgets.segment_layer(model, image).data[:200].any()
    assert not widgets.level_set_layer(model, image).data[:200].any()
    assert len(model.layers) == 4


@pytest.mark.parametrize("form", ["one channel", "channels first"])
def test_other_layouts_are_one_photograph(model, retina, form):
    if form == "one channel":
        plain, image = retina[..., 1], model.add_image(retina[..., 1:2], scale=(2, 3, 1))
    else:
        plain, image = retina, model.add_image(np.moveaxis(retina, 2, 0), scale=(1, 2, 3))
    vessels = widgets.segment_layer(model, image)
    assert np.array_equal(vessels.data, rs.segment(plain).mask)
    assert list(vessels.scale) == list(image.scale[-2:]) == [2, 3]


def test_a_refused_stack_raises(model):
    image = model.add_image(np.zeros((9, 100, 100), np.uint8))
    with pytest.raises(rs.RetsegError, match="blank"):
        widgets.segment_layer(model, image)
    assert len(model.layers) == 1


@pytest.mark.parametrize(
    "names", [["eye.dcm", "eye.png"], ["eye.png", "eye.dcm"], ["eye.dcm", "m.png"]]
)
def test_a_png_mask_aligns_with_its_dicom(model, retina, network_result, tmp_path, names):
    write_dicom(tmp_path / "eye.dcm", retina, "RGB")
    for name in "eye.png", "m.png":
        rs.write_mask(tmp_path / name, network_result.mask)
    for layer in [open_layer(model, tmp_path / name) for name in names]:
        assert list(layer.scale) == [12.5, 12.5]
        assert str(layer.units[0]) == "micrometer"


def test_stacks_are_shown_while_a_dask_client_is_active(model, folder, network_result):
    from distributed import Client

    with Client(processes=False, n_workers=1, dashboard_address=None):
        image = open_layer(model, folder)
        widgets.segment_layer(model, image)
        score = model.layers["cohort score"]
        score.visible = True
        model.dims.set_current_step(0, 0)
        assert np.array_equal(np.asarray(score.data[0]), network_result.score)
        assert (score.data[0] > 0).sum().compute() == (network_result.score > 0).sum()


def test_closing_the_viewer_from_a_script_stops_its_work():
    subprocess.run([sys.executable, "-c", CLOSED_DURING_A_BATCH], check=True, timeout=400)


@pytest.mark.usefixtures("repainting")
def test_the_launcher_analyses_the_sample_and_follows_a_stroke(window, retina, eye, monkeypatch):
    monkeypatch.setattr("napari.Viewer", lambda **_: window.viewer)
    monkeypatch.setattr(
        "napari_retseg.widgets.contributions.launcher.load_sample",
        lambda: [(retina, {"name": "eye"}, "image")],
    )
    open_viewer([])
    window.wait_until_idle()
    panel, vessels = window.panels[0], window.layers["eye vessels"]
    assert list_visible_names(window.viewer) == PARTS
    assert panel.eye_summary.values["avr"].value == format_value("avr", eye.summary) != ""
    for tabs in window.main_window.findChildren(
        QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly
    ):
        assert tabs.elideMode() == Qt.TextElideMode.ElideNone

    assert window.layers.selection.active is vessels
    vessels.mode, vessels.brush_size = "erase", 60
    window.drag((150, 150), (400, 150))
    assert panel.eye.summary == eye.corrected(mask=vessels.data).summary != eye.summary
    assert not window.layers["eye arteries and veins"].data[vessels.data == 0].any()


@pytest.mark.usefixtures("repainting")
def test_each_task_shows_its_own_layers_alone(window, photograph, network_result):
    segment = window.open_panel("Segment")
    window.click_button(segment.run)
    window.click_button(window.open_panel("Features").run)
    assert list_visible_names(window.viewer) == ["eye", "eye features"]
    window.click_button(window.open_panel("Level set").run)
    assert list_visible_names(window.viewer) == ["eye", "eye vessels"]
    assert "eye features" not in window.layers
    window.select_tab("Segment")
    assert list_visible_names(window.viewer) == PARTS
    assert "eye contour" not in window.layers
    assert segment.method.method.value == "level-set"
    assert np.array_equal(segment.eye.mask, window.layers["eye vessels"].data)


def test_segment_names_a_taught_model_and_can_use_it(window, photograph):
    panel = window.open_panel("Segment")
    paint_spot(strokes := widgets.add_strokes(window.viewer, photograph))
    trained = widgets.train_from_layers(photograph, strokes)
    vessels = widgets.segment_layer(window.viewer, photograph, trained)
    window.wait_until_idle()
    assert panel.method.method.value == "taught model"
    assert panel.method.make_loader()().describe() == vessels.metadata["method"]


def test_a_decimal_comma_is_a_decimal_point(qtbot):
    from napari_retseg.study.settings import BatchSettings
    from napari_retseg.widgets.qt.settings_form import Form, accept_decimal_commas

    size, numbers = Form(BatchSettings(), "pixel_size"), Form(rs.TrainingSettings(), "c")
    accept_decimal_commas(numbers.native)
    assert size.read().pixel_size is None
    for control in size["pixel_size"], numbers["c"]:
        control.native.selectAll()
        qtbot.keyClicks(control.native, "12,5")
        qtbot.keyClick(control.native, Qt.Key.Key_Enter)
    assert size.read().pixel_size == numbers.read().c == 12.5
    size["pixel_size"].value = "0.0125"
    with pytest.raises(rs.RetsegError, match="millimetres"):
        size.read()
