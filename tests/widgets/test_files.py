import npe2
import numpy as np
import pytest
import zarr
from dicom_files import PATIENT, write_dicom
from PIL import Image
from widgets.helpers import open_layer

import napari_retseg as rs
from napari_retseg.io.file_scan import SUFFIXES
from napari_retseg.widgets import segment_layer


def test_photographs_and_masks_open_as_what_they_are(model, folder, network_result):
    Image.fromarray(network_result.mask * np.uint8(255)).save(folder / "manual.gif")
    for name in "eye 1.TIF", "eye 10.JPG":
        (layer,) = model.open(folder / name, plugin="napari-retseg")
        assert layer.rgb
        assert np.array_equal(layer.data, rs.read_image(folder / name))
    (layer,) = model.open(folder / "manual.gif", plugin="napari-retseg")
    assert type(layer).__name__ == "Labels"
    assert np.array_equal(layer.data, network_result.mask)


def test_dicom_spacing_reaches_the_layers_and_no_patient_tag_does(model, retina, tmp_path):
    write_dicom(tmp_path / "eye.dcm", retina, "RGB")
    (image,) = model.open(tmp_path / "eye.dcm", plugin="napari-retseg")
    for layer in image, segment_layer(model, image):
        assert list(layer.scale) == [12.5, 12.5]
        assert str(layer.units[0]) == "micrometer"
        assert PATIENT not in str(layer.metadata)


def test_a_directory_names_its_files_and_survives_a_corrupt_one(model, folder):
    (folder / "eye 3.png").write_bytes((folder / "eye 2.png").read_bytes()[:5000])
    image = open_layer(model, folder)
    vessels = segment_layer(model, image)
    for plane, name in enumerate(["eye 1.TIF", "eye 2.png", "eye 3.png", "eye 10.JPG"]):
        model.dims.set_current_step(0, plane)
        assert model.canvas.overlays.text.text == name
        assert vessels.data[plane].any() == (name != "eye 3.png")


def test_masks_are_saved_at_their_photographs_sizes(model, folder, tmp_path):
    (image,) = model.open(folder, plugin="napari-retseg")
    vessels = segment_layer(model, image)
    vessels.save(str(tmp_path / "masks.png"), plugin="napari-retseg")
    for file in folder.iterdir():
        expected = rs.segment(rs.read_image(file)).mask
        assert np.array_equal(rs.read_mask(tmp_path / f"masks/{file.stem}.png"), expected)
    vessels.save(str(tmp_path / "masks.zarr"), plugin="napari-retseg")
    assert np.array_equal(zarr.open(tmp_path / "masks.zarr")[:], vessels.data[:])


def test_a_mask_never_replaces_a_photograph(model, folder):
    before = (folder / "eye 2.png").read_bytes()
    (image,) = model.open(folder / "eye 2.png", plugin="napari-retseg")
    with pytest.raises(OSError, match="is a photograph"):
        segment_layer(model, image).save(str(folder / "eye 2.png"), plugin="napari-retseg")
    assert (folder / "eye 2.png").read_bytes() == before


def test_the_reader_takes_every_kind_of_image_file(model, folder):
    (reader,) = npe2.PluginManifest.from_distribution("napari-retseg").contributions.readers
    assert {f"*{suffix}" for suffix in SUFFIXES} <= set(reader.filename_patterns)
    file = (folder / "eye 10.JPG").rename(folder / "IM0002")
    (layer,) = model.open(file, plugin="napari-retseg")
    assert np.array_equal(layer.data, rs.read_image(file))


def test_a_directory_of_results_opens_review(window, folder, tmp_path):
    rs.segment_files(folder / "eye 2.png", tmp_path / "results")
    assert window.viewer.open(tmp_path / "results", plugin="napari-retseg") == []
    assert [type(panel).__name__ for panel in window.panels] == ["ReviewWidget"]
    window.wait_until(lambda: len(window.layers) > 1)
