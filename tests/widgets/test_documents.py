"""Layer edits reach the document, files and studies as exactly the pixels that were changed."""

import npe2
import numpy as np
import pytest
from napari.components import ViewerModel
from PIL import Image
from widgets.helpers import open_layer, paint_spot

import napari_retseg as rs
from napari_retseg import widgets
from napari_retseg.segmentation.pipeline import resolve_method
from napari_retseg.widgets.layers.eye_binding import get_binding


def test_an_edit_saved_into_a_study_changes_only_its_own_pixels(model, folder, tmp_path):
    file, results = folder / "eye 2.png", tmp_path / "results"
    settings, thresholds = rs.BatchSettings(measure=True, workers=1), rs.Thresholds(-0.6, 0.2)
    rs.segment_files(file, results, resolve_method(thresholds=thresholds), settings=settings)
    before, image = rs.open_study(results).eye(1), open_layer(model, file)
    displayed = widgets.analyse_layer(model, image)
    assert np.count_nonzero(before.mask != displayed.mask) > 1000
    arteries = np.argwhere((displayed.classes == 1) & (before.classes == 1))
    swapped, erased = map(tuple, arteries[[len(arteries) // 3, len(arteries) // 2]])
    model.layers["eye 2 arteries and veins"].data[swapped] = 2
    model.layers["eye 2 vessels"].data[erased] = 0
    widgets.save_corrections(model, image, results)
    after = rs.open_study(results).eye(1)
    assert list(map(tuple, np.argwhere(after.mask != before.mask))) == [erased]
    assert set(map(tuple, np.argwhere(after.classes != before.classes))) == {swapped, erased}


def test_classes_opened_on_another_mask_declass_no_vessel(model, retina, tmp_path):
    image = model.add_image(retina, name="eye")
    pixel = tuple(np.argwhere(widgets.analyse_layer(model, image).classes == 1)[500])
    model.layers["eye arteries and veins"].data[pixel] = 2
    widgets.save_corrections(model, image, tmp_path)
    model.layers.clear()
    image = model.add_image(retina, name="eye")
    before = widgets.analyse_layer(
        model, image, resolve_method(thresholds=rs.Thresholds(-0.6, 0.2))
    )
    widgets.open_corrections(model, image, tmp_path)
    after = widgets.analyse_layer(model, image, mask=model.layers["eye vessels"])
    assert after.classes[pixel] == 2
    assert np.array_equal(after.classes != 0, before.classes != 0)


@pytest.mark.parametrize("analysed_first", [False, True])
def test_opened_edits_give_the_numbers_that_were_saved(model, retina, tmp_path, analysed_first):
    image = model.add_image(retina, name="eye")
    vessels = widgets.segment_layer(model, image)
    vessels.data[380:420] = 0
    vessels.data[200:204, 250:330] = 1
    saved = widgets.analyse_layer(model, image, mask=vessels)
    widgets.save_corrections(model, image, tmp_path)
    later = ViewerModel()
    image = later.add_image(retina, name="eye")
    if analysed_first:
        widgets.analyse_layer(later, image)
    widgets.open_corrections(later, image, tmp_path)
    opened = widgets.analyse_layer(later, image, mask=later.layers["eye vessels"])
    np.testing.assert_equal(opened.summary, saved.summary)
    np.testing.assert_equal(opened.summary, rs.analyse(retina, mask=vessels.data).summary)


def test_strokes_are_saved_as_edits_and_persist_after_the_level_set(model, retina, tmp_path):
    image = model.add_image(retina, name="eye")
    painted = paint_spot(widgets.add_strokes(model, image), point=(280, 280))
    definitions = get_binding(model, image).class_definitions = {"3": {"name": "exudate"}}
    vessels = widgets.segment_layer(model, image)
    mask = vessels.data.copy()
    assert widgets.save_corrections(model, image, tmp_path) == {"vessels": 1, "strokes": 1}
    assert np.array_equal(rs.read_mask(tmp_path / "eye.png"), mask)

    assert widgets.level_set_layer(model, image).data[painted == 1].all()
    assert vessels in model.layers
    assert np.array_equal(vessels.data, mask)

    model.layers.clear()
    image = model.add_image(retina, name="eye")
    widgets.open_corrections(model, image, tmp_path)
    assert np.array_equal(model.layers["eye strokes"].data, painted)
    assert get_binding(model, image).class_definitions == definitions


def test_deleting_a_newer_mask_goes_back_to_the_corrected_one(model, retina, network_result):
    image = model.add_image(retina, name="eye")
    corrected = paint_spot(first := widgets.segment_layer(model, image), point=(280, 280))
    second = widgets.segment_layer(model, image)
    eye = widgets.analyse_layer(model, image, mask=second)
    assert (list(eye.corrections), np.array_equal(eye.mask, network_result.mask)) == ([], True)
    model.layers.remove(second)
    eye = widgets.analyse_layer(model, image, mask=first)
    assert (list(eye.corrections), np.array_equal(eye.mask, corrected)) == (["mask"], True)


@pytest.mark.parametrize("command", ["napari.write_labels", "napari-retseg.write"])
def test_either_writer_saves_a_mask_as_png(model, retina, network_result, tmp_path, command):
    widgets.segment_layer(model, model.add_image(retina))
    writers = npe2.PluginManager.instance().iter_compatible_writers(["labels"])
    writer = next(writer for writer in writers if writer.command == command)
    # As napari's Save dialog does, with the writer of its selected filter.
    model.layers.save(str(tmp_path / "x.png"), selected=True, _writer=writer)
    assert np.array_equal(np.array(Image.open(tmp_path / "x.png")), network_result.mask * 255)
    if command == "napari.write_labels":
        model.layers.save(str(tmp_path / "x.tif"), selected=True, _writer=writer)
        assert np.array_equal(rs.read_mask(tmp_path / "x.tif"), network_result.mask)


def test_compare_layers_gives_the_scores_of_evaluate(model, network_result):
    mask, reference = network_result.mask, np.roll(network_result.mask, 1, axis=0)
    layers = [model.add_labels(labels.astype(np.uint8)) for labels in (mask, reference)]
    assert widgets.compare_layers(model, *layers).dice == rs.evaluate(mask, reference).dice < 1
    assert np.array_equal(model.layers[-1].data == 2, reference & ~mask)


def test_every_part_is_saved_under_a_renamed_layers_name(model, retina, tmp_path):
    image = model.add_image(retina, name="eye")
    paint_spot(widgets.add_strokes(model, image))
    image.name = "visit 2"
    widgets.save_corrections(model, image, tmp_path)
    assert [path.name for path in (tmp_path / "strokes").iterdir()] == ["visit 2.png"]
