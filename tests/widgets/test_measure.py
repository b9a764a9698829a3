"""The Measure widget, and ``measure_layer``."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

import napari_retseg as rs
from benchmarks.drawing import draw_tubes, make_line
from benchmarks.drawing import render_photograph as drawing
from napari_retseg.morphometry.summary_schema import HEADLINES, format_value
from napari_retseg.widgets import measure_layer, segment_layer


def get_total_length(vectors):
    return np.hypot(*vectors.data[:, 1].T).sum()


@pytest.mark.usefixtures("repainting")
def test_the_numbers_are_the_eye_s_and_follow_corrections(window, photograph, retina):
    vessels = segment_layer(window.viewer, photograph)
    panel, eye = window.open_panel("Measure"), rs.analyse(retina)
    window.click_button(panel.run)
    np.testing.assert_equal(panel.measurement.summary, eye.summary)
    displayed = panel.headlines.rows.frame
    assert list(displayed.iloc[0]) == ["Artery calibre (CRAE)", format_value("crae", eye.summary)]
    assert displayed.iloc[0, 1].endswith(" px")

    stretches = window.layers["eye vessels measured stretches"]
    assert get_total_length(stretches) > 2 * eye.summary["field_diameter"]
    panel.headlines.selectRow(list(HEADLINES).index("crve"))
    window.wait_until_idle()
    from_disc = np.hypot(*(stretches.data[:, 0] - (eye.disc.row, eye.disc.column)).T)
    nearest, middle, farthest = np.percentile(from_disc / eye.disc.radius, [0, 50, 100])
    assert 1.25 <= nearest < 2 < middle < farthest < 3.3  # short trunks are made up from 1.25 radii

    window.layers.selection.active, vessels.mode, vessels.brush_size = vessels, "erase", 60
    window.drag((150, 250), (400, 250))
    after = panel.measurement.summary
    np.testing.assert_equal(after, eye.corrected(mask=vessels.data).summary)
    assert after["total_length"] < 0.95 * eye.summary["total_length"]
    assert window.layers.selection.active is vessels
    assert panel.headlines.selected_row == list(HEADLINES).index("crve")

    window.click_button(panel.disc)
    window.drag((220, 50), (260, 90), (300, 130))
    assert panel.measurement.summary["disc_diameter"] == pytest.approx(80, abs=4)
    assert get_total_length(window.layers["eye vessels rings"]) == pytest.approx(
        800 * np.pi, rel=0.05
    )

    panel.tabs.setCurrentIndex(2)
    window.wait_until_idle()
    report = panel.measurement.report
    assert len(window.layers["eye vessels junctions"].data) == len(report.junctions)
    assert (stretches.visible, panel.histogram.counts.sum() > 0) == (False, True)
    panel.segments.rows.sort(list(report.segments).index("length"))
    panel.segments.selectRow(len(report.segments) - 1)
    layer = window.layers["eye vessels segments"]
    assert layer.visible and layer.show_selected_label
    assert layer.selected_label == report.segments.label[report.segments.length.idxmax()]

    panel.tabs.setCurrentIndex(3)
    window.wait_until_idle()
    regions = window.layers["eye vessels regions"]
    assert regions.visible
    assert np.array_equal(regions.data, report.get_region_labels("etdrs"))
    fovea = tuple(np.rint(eye.fovea).astype(int))
    assert regions.features["region"][regions.data[fovea]] == "etdrs_centre"
    assert list(panel.regions.rows.frame.index) == list(regions.features["region"][1:])
    panel.regions.selectRow(2)
    assert regions.visible and regions.show_selected_label
    assert regions.features["region"][regions.selected_label] == panel.regions.rows.frame.index[2]


def test_a_stack_is_exported_completely_and_a_reject_waits_to_be_accepted(window, retina, tmp_path):
    blurred = gaussian_filter(retina, (7, 7, 0))
    stack = np.stack([retina, blurred, retina[:, ::-1]])
    segment_layer(window.viewer, window.viewer.add_image(stack, name="eyes"))
    panel = window.open_panel("Measure")
    window.scroll_to(1)
    window.click_button(panel.run)
    assert panel.measurement.report is None
    assert "Rejected" in panel.status.value

    panel.export(tmp_path)
    window.scroll_to(2)  # which does not stop the export
    table = pd.read_csv(panel.exported[0])
    mirrored = rs.analyse(stack[2])
    assert list(table.vessel_density.notna()) == [True, False, True]
    assert table.reason[1].startswith("Rejected")
    assert table.disc_column[2] == pytest.approx(mirrored.disc.column)
    assert table.ring_2_3_total_length[2] == pytest.approx(
        mirrored.summary["ring_2_3_total_length"]
    )
    assert np.allclose(pd.read_csv(panel.exported[-2]).length, mirrored.segments.length)

    window.scroll_to(1)
    window.click_button(panel.accept)
    assert panel.measurement.summary["area"] > 0
    assert not panel.accept.visible

    window.layers["eyes"].data = stack.copy()  # as when Review displays its next image
    window.click_button(panel.run)
    assert panel.measurement.report is None


def test_measure_layer_adds_the_requested_layers_and_can_withhold_a_reject(model, retina):
    vessels = segment_layer(model, model.add_image(retina, name="eye"))
    report = measure_layer(model, vessels, colour_by=None, stretches="crae")
    stretches, rings = model.layers[-2:]
    assert (stretches.name, rings.name) == ("eye vessels measured stretches", "eye vessels rings")
    assert len(model.layers) == 6
    length = sum(np.hypot(*np.diff(line, axis=0).T).sum() for line in report.stretches("crae"))
    assert get_total_length(stretches) == pytest.approx(length, rel=0.05)
    with pytest.raises(rs.RetsegError, match=r"stretches must be one of .* got 'width'"):
        measure_layer(model, vessels, stretches="width")

    vessels = segment_layer(model, model.add_image(gaussian_filter(retina, (7, 7, 0))))
    with pytest.raises(rs.RetsegError, match="Rejected"):
        measure_layer(model, vessels, measure_rejects=False)


def test_a_region_restricts_the_numbers(model, retina):
    vessels = segment_layer(model, model.add_image(np.array(retina)))
    shapes = model.add_shapes([[[100, 100], [300, 400]]], shape_type="rectangle")
    density = measure_layer(model, vessels, region=shapes).summary["mask_area_fraction"]
    assert density == pytest.approx(vessels.data[100:301, 100:401].mean(), rel=0.02)


def test_a_plane_of_a_directory_measures_as_its_own_file(model, folder):
    (image,) = model.open(folder, plugin="napari-retseg")
    vessels = segment_layer(model, image)
    model.dims.set_current_step(0, 1)
    expected = rs.analyse(rs.read_image(folder / "eye 2.png"))
    np.testing.assert_equal(measure_layer(model, vessels).summary, expected.summary)


def test_a_drawing_is_measured_in_its_layer_s_units_and_with_a_given_disc(model):
    cover = draw_tubes(make_line(150), 9, 20, size=200)
    geometry = {"scale": (0.02, 0.02), "units": ("mm", "mm")}
    image = model.add_image(drawing(cover), **geometry)
    mask = model.add_labels((cover > 0.5).astype(np.uint8), **geometry)
    disc = model.add_shapes([[[100, 100], [20, 20]]], shape_type="ellipse", **geometry)
    summary = measure_layer(model, mask, image, disc=disc).summary
    assert (summary["unit"], summary["width_source"]) == ("um", "photograph")
    assert summary["mean_width"] == pytest.approx(180, abs=3)
    assert summary["disc_diameter"] == pytest.approx(800, rel=0.01)


def test_an_empty_mask_can_be_measured(model):
    assert measure_layer(model, model.add_labels(np.zeros((80, 80), np.uint8))).segments.empty
