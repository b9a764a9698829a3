"""Masks of real vessels in the forms that people save them in, and masks that do not fit."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import napari_retseg as rs
from napari_retseg.io.mask_io import encode_labels, looks_like_mask, read_labels
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.segmentation.polarity import infer_mask_polarity


@pytest.fixture
def mask(network_result):
    return network_result.mask


def classes(mask, *levels, dtype=np.uint8):
    """The mask with another value in each band of columns."""
    bands = np.arange(mask.shape[1]) * len(levels) // mask.shape[1]
    return (mask * np.array(levels)[bands]).astype(dtype)


FORMS = {
    "two greys.png": lambda m: classes(m, 127, 255),
    "added as 1.png": lambda m: classes(m, 255, 255, 255, 1),
    "label 40.png": lambda m: classes(m, 1, 40, dtype=np.uint16),
    "many labels.png": lambda m: classes(m, 1, 9, 30, 70, 120, 200),
    "one and two.png": lambda m: 2 - m.astype(np.uint8),
    "two and one.png": lambda m: 1 + m.astype(np.uint8),
    "dim colours.png": lambda m: np.dstack([classes(m, *c) for c in [(255, 0), (0, 0), (0, 90)]]),
    "boolean.tif": lambda m: m,
    "halves.tif": lambda m: classes(m, 0.5, 1, dtype=np.float32),
}


@pytest.mark.parametrize("name", FORMS)
def test_no_class_is_lost(tmp_path, mask, name):
    path, pixels = tmp_path / name, FORMS[name](mask)
    tifffile.imwrite(path, pixels) if name.endswith("tif") else Image.fromarray(pixels).save(path)
    assert np.array_equal(rs.read_mask(path), mask)
    assert looks_like_mask(rs.read_image(path))


@pytest.mark.parametrize("quality", [60, 95])
@pytest.mark.parametrize("levels", [(255,), (127, 255)])
def test_a_jpeg_keeps_its_classes_and_gains_no_ringing(tmp_path, mask, levels, quality):
    Image.fromarray(classes(mask, *levels)).save(tmp_path / "a.jpg", quality=quality)
    assert (rs.read_mask(tmp_path / "a.jpg") != mask).sum() < 0.02 * mask.sum()


def test_soft_edges_are_cut_at_half(tmp_path, mask):
    soft = cv2.GaussianBlur(mask * np.uint8(255), (0, 0), 0.8)
    Image.fromarray(soft).save(tmp_path / "a.png")
    assert np.array_equal(rs.read_mask(tmp_path / "a.png"), soft > 127)


def test_tiffs_whose_zero_is_white(tmp_path, mask, network_result):
    forms = {
        "white vessels": (~mask, {"metadata": None}),
        "black vessels": (mask, {"metadata": None}),
        "ImageJ": (mask * np.uint8(255), {"description": "ImageJ=1.54f\n", "metadata": None}),
    }
    for name, (pixels, options) in forms.items():
        tifffile.imwrite(tmp_path / name, pixels, photometric="miniswhite", **options)
        assert np.array_equal(rs.read_mask(tmp_path / name), mask), name
    tifffile.imwrite(tmp_path / "fov", network_result.fov)
    assert np.array_equal(rs.read_mask(tmp_path / "fov"), network_result.fov)


def test_saved_label_numbers_come_back(tmp_path, mask):
    (tmp_path / "a.png").write_bytes(encode_labels(classes(mask, 1, 40)))
    assert np.array_equal(read_labels(tmp_path / "a.png"), classes(mask, 1, 40))


def test_black_on_white_is_refused_as_it_is_read(tmp_path, mask):
    rs.write_mask(tmp_path / "a.png", ~mask)
    with pytest.raises(rs.RetsegError, match=r"a\.png looks inverted"):
        rs.read_mask(tmp_path / "a.png")


MISFITS = {
    "inverted": lambda r, _: ~r.mask,
    "looks inverted": lambda r, _: r.fov & ~r.mask,
    "field of view": lambda r, _: r.fov,
    "no background": lambda r, _: 1 + r.mask,
    "left to right": lambda r, _: r.mask[:, ::-1],
    "180 degrees": lambda r, _: r.mask[::-1, ::-1],
    "quarter clockwise.*EXIF": lambda r, _: np.rot90(r.mask, -1),
    "another eye": lambda r, _: np.roll(r.mask[::-1], (20, 30), (0, 1)),
    "a photograph": lambda _, image: image[..., 1],
    "shape": lambda r, _: r.mask[1:],
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_misfit_is_refused_with_its_cause(retina, network_result, cause):
    with pytest.raises(rs.RetsegError, match=cause):
        check_mask(MISFITS[cause](network_result, retina), retina)


@given(st.integers(0, 565), st.integers(1, 7), st.integers(-2, 2), st.integers(0, 12))
def test_partial_thick_or_scribbled_masks_fit(retina, network_result, cut, thick, shift, lines):
    drawn = cv2.dilate(network_result.mask.astype(np.uint8), np.ones((thick, thick), np.uint8))
    drawn = np.roll(drawn, shift, 0)
    drawn[:, :cut] = 0
    for start in np.random.default_rng(cut).integers(100, 400, (lines, 2)).tolist():
        cv2.line(drawn, start, (start[0] + 90, start[1] + 50), 1, 3)
    assert check_mask(drawn, retina) is None


def test_drawn_shapes_fit_anything(retina):
    rows, columns = np.indices(retina.shape[:2])
    grid, ring = (rows % 30 < 4) | (columns % 30 < 4), abs(np.hypot(rows - 280, columns - 280) - 99)
    carpet = np.ones((243, 243), bool)
    for size in 1, 3, 9, 27, 81:
        carpet &= ~((np.indices(carpet.shape) // size % 3 == 1).all(axis=0))
    noise = np.random.default_rng(0).integers(0, 256, grid.shape, np.uint8)
    for shape, image in [
        (ring < 4, retina),
        (grid, np.full(grid.shape, 90, np.uint8)),
        (grid, noise),
        (grid, 200 - 90 * grid),
        (rows >= 0, None),
        (rows < 0, retina),
        (carpet, None),
    ]:
        assert check_mask(shape, image) is None


def test_the_polarity_under_a_mask(retina, mask):
    green = retina[..., 1]
    assert (infer_mask_polarity(mask, green), infer_mask_polarity(mask, 255 - green)) == (
        "dark",
        "bright",
    )
    tube = np.pad(np.ones((60, 300), bool), [(50, 50), (0, 0)])
    assert infer_mask_polarity(tube, tube * np.uint8(200)) == "bright"
    assert infer_mask_polarity(tube, ~tube * np.uint8(200)) == "dark"
