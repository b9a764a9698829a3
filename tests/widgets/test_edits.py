"""Corrections are saved completely, and are restored only to their own image."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from napari.components import ViewerModel
from PIL import Image
from widgets.helpers import count_drafts, open_layer, paint_spot, wait_for_autosave

import napari_retseg as rs
from napari_retseg import widgets
from napari_retseg.widgets.layers.edit_files import save_all_corrections
from napari_retseg.widgets.layers.layer_data import list_edited_planes
from napari_retseg.widgets.layers.markers import get_markers

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def study(folder, tmp_path):
    """The second of four files fails, so the masks' order is not the photographs'."""
    (folder / "eye 1b.png").write_bytes((folder / "eye 2.png").read_bytes()[:5000])
    rs.segment_files(folder, tmp_path / "results", settings=rs.BatchSettings(workers=1))
    return tmp_path / "results"


@pytest.fixture
def same_name_files(retina, tmp_path):
    files = [tmp_path / person / "left.png" for person in ("p1", "p2")]
    for file, pixels in zip(files, (retina, retina[::-1]), strict=True):
        file.parent.mkdir()
        Image.fromarray(pixels).save(file)
    return files


def test_released_edits_and_strokes_open_completely(model, folder):
    image = open_layer(model, folder)
    vessels = widgets.segment_layer(model, image)
    assert widgets.load_edits(vessels, STORED / "v1/viewer/edits") == 2
    assert list_edited_planes(vessels) == [(1,), (2,)]
    assert [np.count_nonzero(vessels.data[i]) for i in (1, 2)] == [29_903, 37_314]
    strokes = widgets.add_strokes(model, image)
    assert widgets.load_edits(strokes, STORED / "v1/viewer/strokes") == 2
    assert np.bincount(strokes.data[2].ravel()).tolist()[1:] == [120, 120]


def test_a_corrected_mask_is_the_one_saved_after_a_second_run(model, retina, tmp_path):
    image = model.add_image(retina, name="eye")
    corrected = paint_spot(widgets.segment_layer(model, image))
    assert not list_edited_planes(widgets.segment_layer(model, image))
    assert widgets.save_corrections(model, image, tmp_path) == {"vessels": 1}
    assert np.array_equal(rs.read_mask(tmp_path / "eye.png"), corrected)


def test_an_uncorrected_mask_is_not_saved_as_a_correction(model, retina, tmp_path):
    image = model.add_image(retina)
    vessels = widgets.segment_layer(model, image)
    paint_spot(vessels)
    vessels.undo()
    with pytest.raises(rs.RetsegError, match="Nothing is corrected"):
        widgets.save_corrections(model, image, tmp_path)


def test_edits_to_masks_from_a_directory_are_saved_too(model, folder, tmp_path):
    for file in folder.iterdir():
        rs.write_mask(tmp_path / f"masks/{file.stem}.png", rs.read_image(file)[..., 1] > 130)
    image, masks = open_layer(model, folder), open_layer(model, tmp_path / "masks")
    corrected = paint_spot(masks, (1,), point=(5, 5))
    assert widgets.save_corrections(model, image, tmp_path / "out") == {"vessels": 1}
    assert np.array_equal(rs.read_mask(tmp_path / "out/eye 2.png"), corrected[:480, :480])


@pytest.mark.parametrize("label", [2, 40, 255])
def test_any_label_on_a_mask_is_vessel(model, retina, tmp_path, label):
    image = model.add_image(retina, name="eye")
    corrected = paint_spot(vessels := widgets.segment_layer(model, image), label=label)
    (saved,) = widgets.save_edits(vessels, tmp_path)
    assert np.array_equal(np.array(Image.open(saved)), (corrected != 0) * 255)
    fresh = widgets.segment_layer(model, image)
    widgets.load_edits(fresh, tmp_path)
    assert np.array_equal(fresh.data, corrected != 0)


def test_strokes_are_saved_after_their_photograph_is_removed(model, retina, tmp_path):
    image = model.add_image(retina, name="eye")
    painted = paint_spot(strokes := widgets.add_strokes(model, image), label=2)
    model.layers.remove(image)
    widgets.save_edits(strokes, tmp_path)
    assert np.array_equal(rs.read_strokes(tmp_path / "eye.png"), painted)


def test_save_edits_takes_masks_that_have_no_photograph_on_display(model, retina, tmp_path):
    image = model.add_image(retina, name="eye")
    corrected = paint_spot(widgets.segment_layer(model, image))
    model.layers.remove(image)
    rs.write_mask(tmp_path / "lone.png", np.eye(300))
    unpaired = paint_spot(open_layer(model, tmp_path / "lone.png"), point=(20, 200))
    assert save_all_corrections(model, tmp_path / "out") == {"vessels": 2}
    assert np.array_equal(rs.read_mask(tmp_path / "out/eye.png"), corrected)
    assert np.array_equal(rs.read_mask(tmp_path / "out/lone.png"), unpaired)


def test_same_name_files_keep_their_own_edits(model, same_name_files, tmp_path):
    painted = []
    for number, file in enumerate(same_name_files):
        strokes = widgets.add_strokes(model, open_layer(model, file))
        painted.append(paint_spot(strokes, point=(100 + 100 * number, 200)))
        widgets.save_edits(strokes, tmp_path / "strokes")
        if number == 0:
            with pytest.raises(rs.RetsegError, match="another photograph"):
                other = widgets.add_strokes(model, open_layer(model, same_name_files[1]))
                widgets.load_edits(other, tmp_path / "strokes")
    for file, expected in zip(same_name_files, painted, strict=True):
        strokes = widgets.add_strokes(model, open_layer(model, file))
        widgets.load_edits(strokes, tmp_path / "strokes")
        assert np.array_equal(strokes.data, expected)


def test_an_edit_saved_into_a_study_goes_to_its_own_photograph(model, same_name_files, tmp_path):
    rs.segment_files(same_name_files, tmp_path / "results", settings=rs.BatchSettings(workers=1))
    corrected = paint_spot(
        vessels := widgets.segment_layer(model, open_layer(model, same_name_files[1]))
    )
    widgets.save_edits(vessels, tmp_path / "results/masks")
    study = rs.open_study(tmp_path / "results")
    assert study.table.status.tolist() == ["ok", "edited"]
    assert np.array_equal(study.eye(study.table.number[1]).mask, corrected)


@pytest.mark.parametrize("masks_first", [False, True])
def test_a_study_s_masks_align_with_their_images(model, folder, study, masks_first):
    (folder / "eye 2.png").rename(folder / "a renamed one.png")
    paths = [study / "masks", folder] if masks_first else [folder, study / "masks"]
    for path in paths:
        open_layer(model, path)
    masks = model.layers["masks"]
    assert model.layers[-1] is masks
    for plane, name in (0, "eye 2"), (1, "eye 1"), (3, "eye 10"):
        expected = rs.read_mask(study / f"masks/{name}.png")
        assert np.array_equal(masks.data[plane][: len(expected), : expected.shape[1]], expected)
    assert not masks.data[2].any()


def test_a_copied_study_keeps_each_stroke_as_it_is_made(model, folder, study, draft_directory):
    copy = Path(shutil.copytree(study, study.with_name("copy")))
    open_layer(model, folder)
    masks = open_layer(model, copy / "masks")
    elsewhere = rs.read_mask(copy / "masks/eye 2.png")
    assert masks.data[2].any()
    elsewhere[:9, :9] = True  # as Review might, after the layer has read the file
    rs.write_mask(copy / "masks/eye 2.png", elsewhere)
    corrected = paint_spot(masks, (2,))[:480, :480]
    wait_for_autosave(masks)
    assert np.array_equal(rs.read_mask(copy / "masks/eye 2.png"), corrected | elsewhere)
    assert (copy / "results.csv").read_text().count("edited") == 1
    assert "edited" not in (study / "results.csv").read_text()
    assert count_drafts() == 0


def test_undoing_takes_a_correction_out_of_the_study(model, study):
    masks = open_layer(model, study / "masks/eye 2.png")
    for action, count in (lambda: paint_spot(masks), 1), (masks.undo, 0):
        action()
        wait_for_autosave(masks)
        assert len(rs.open_study(study).edited_masks()) == count


def test_only_a_study_s_corrected_masks_open_as_edits(model, folder, study):
    image = open_layer(model, folder)
    vessels = widgets.segment_layer(model, image)
    with pytest.raises(rs.RetsegError, match="no corrected mask"):
        widgets.load_edits(vessels, study / "masks")
    rs.write_mask(study / "masks/eye 2.png", np.triu(rs.read_mask(study / "masks/eye 2.png")))
    assert widgets.load_edits(vessels, study / "masks") == 1
    assert list_edited_planes(vessels) == [(2,)]


def test_every_part_s_correction_is_saved_and_opened(model, retina, tmp_path):
    image = model.add_image(retina, name="eye")
    widgets.analyse_layer(model, image)
    model.layers["eye vessels"].data[400:] = 0
    classes = model.layers["eye arteries and veins"]
    classes.data[:280][classes.data[:280] > 0] = 2
    model.layers["eye optic disc"].add_ellipses([[(260, 90), (40, 40)]])
    model.layers["eye fovea"].data = [(300, 310)]
    before = widgets.analyse_layer(model, image, mask=model.layers["eye vessels"])
    assert set(before.corrections) == {"mask", "classes", "disc", "fovea"}
    assert len(widgets.save_corrections(model, image, tmp_path)) == 4

    later = ViewerModel()
    image = later.add_image(retina, name="eye")
    widgets.analyse_layer(later, image)
    assert len(widgets.open_corrections(later, image, tmp_path)) == 4
    after = widgets.analyse_layer(later, image, mask=later.layers["eye vessels"])
    assert np.array_equal(after.classes, before.classes)
    assert after.fovea == (300, 310)
    assert after.disc.radius == pytest.approx(40, rel=0.01)


def test_edits_opened_before_a_run_are_its_correction(model, retina, tmp_path):
    corrected = paint_spot(
        vessels := widgets.segment_layer(model, model.add_image(retina, name="eye"))
    )
    widgets.save_edits(vessels, tmp_path)
    model.layers.clear()
    image = model.add_image(retina, name="eye")
    widgets.open_corrections(model, image, tmp_path)
    assert np.array_equal(widgets.segment_layer(model, image).data, corrected)
    assert len(model.layers) == 4


def test_stored_markers_open(model):
    image = model.add_image(np.arange(64 * 80).reshape(64, 80).astype(np.uint8), name="ramp")
    counts = widgets.open_corrections(model, image, STORED / "markers-1")
    assert counts == {"optic disc": 1, "fovea": 1}
    assert get_markers(model.layers["ramp fovea"])[()].tolist() == [[30, 50]]
    assert len(get_markers(model.layers["ramp optic disc"])[()]) == 4
