import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from dicom_files import write_dicom
from PIL import Image

import napari_retseg as rs
from napari_retseg.io.file_scan import list_images

RGB = np.random.default_rng(0).integers(0, 256, (30, 41, 3), np.uint8)
GREY, DEEP = RGB[..., 1], RGB.astype(np.uint16) * 16
MASK = np.pad(np.ones((16, 16), bool), [(8, 8), (16, 8)])


def pillow(pixels, mode=None, **options):
    image = Image.fromarray(pixels)
    return lambda path: (image.convert(mode) if mode else image).save(path, **options)


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return {"exif": exif}


FORMS = {
    "plain.png": (pillow(RGB), RGB),
    "глаз 眼 1.BMP": (pillow(RGB), RGB),
    "a.ppm": (pillow(RGB), RGB),
    "grey.gif": (pillow(GREY), GREY),
    "alpha.png": (pillow(RGB, "RGBA"), RGB),
    "palette.png": (pillow(RGB, "P"), np.array(Image.fromarray(RGB).convert("P").convert("RGB"))),
    "really a png.jpg": (pillow(RGB, format="PNG"), RGB),
    "exif 6.png": (pillow(np.rot90(RGB), **turned(6)), RGB),
    "exif 3.tif": (pillow(RGB[::-1, ::-1], **turned(3)), RGB),
    "deep.png": (lambda path: path.write_bytes(imagecodecs.png_encode(DEEP)), DEEP),
    "deep.jp2": (lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(DEEP)), DEEP),
    "deep.j2k": (
        lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(DEEP, codecformat="j2k")),
        DEEP,
    ),
    "plain.jp2": (pillow(RGB), RGB),
    "no suffix": (pillow(RGB, format="PNG"), RGB),
    "unused alpha.png": (pillow(np.dstack([RGB, 0 * GREY])), RGB),
    "lzw.TIF": (tiff(RGB, compression="lzw"), RGB),
    "planar.tif": (tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB),
    "deep.tif": (tiff(DEEP, byteorder=">"), DEEP),
    "float.tif": (tiff(GREY / np.float32(255)), GREY / np.float32(255)),
    "negative.tif": (tiff(255 - GREY, photometric="miniswhite"), GREY),
    "rgb.dcm": (lambda path: write_dicom(path, RGB, "RGB"), RGB),
    "IM0001": (lambda path: write_dicom(path, 255 - GREY, "MONOCHROME1"), GREY),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_picture(tmp_path, name):
    write, clean = FORMS[name]
    write(tmp_path / name)
    read, (info,) = rs.read_image(tmp_path / name), rs.read_info(tmp_path)
    assert (info.shape, info.dtype) == (read.shape, read.dtype.name)
    assert (np.atleast_3d(read) == np.atleast_3d(clean)).all()
    assert np.array_equal(rs.read_stack(tmp_path)[0].compute(), read)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_refused_when_truncated(tmp_path, name):
    path = tmp_path / name
    FORMS[name][0](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(rs.RetsegError, match=name):
        rs.read_image(path)


def test_a_turned_jpeg_comes_upright(tmp_path, retina):
    pillow(np.rot90(retina[:400], -1), quality=98, **turned(8))(tmp_path / "eye.JPG")
    assert np.abs(rs.read_image(tmp_path / "eye.JPG") - retina[:400].astype(int)).mean() < 2


def test_jpeg_dicom_gives_rgb_and_its_spacing(tmp_path, retina):
    write_dicom(tmp_path / "eye.dcm", retina, "YBR_FULL_422")
    assert np.abs(rs.read_image(tmp_path / "eye.dcm") - retina.astype(int)).mean() < 2
    assert rs.read_info(tmp_path)[0].pixel_size == pytest.approx(12.5)


def test_tiffs_that_look_alike_keep_their_own_shapes_and_types(tmp_path):
    images = [RGB, DEEP, DEEP.astype(np.int16), RGB[1:], GREY, RGB[::-1]]
    for number, pixels in enumerate(images):
        tiff(pixels, photometric="rgb" if pixels.ndim == 3 else None)(tmp_path / f"{number}.tif")
    found = [(plane.shape, plane.dtype) for plane in rs.read_info(tmp_path)]
    assert found == [(pixels.shape, pixels.dtype.name) for pixels in images]


def test_pages_become_planes(tmp_path):
    tiff(np.stack([RGB, RGB[::-1]]), photometric="rgb")(tmp_path / "pages.tif")
    assert np.array_equal(rs.read_stack(tmp_path / "pages.tif").compute(), [RGB, RGB[::-1]])


def test_nan_and_huge_pictures_are_refused(tmp_path):
    tiff(np.where(MASK, np.nan, 1).astype(np.float32))(tmp_path / "nan.tif")
    with pytest.raises(rs.RetsegError, match="NaN"):
        rs.read_image(tmp_path / "nan.tif")
    pillow(GREY)(tmp_path / "huge.png")
    content = bytearray((tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(rs.RetsegError, match="100 megapixels"):
        rs.read_image(tmp_path / "huge.png")


@pytest.mark.filterwarnings("error")
def test_pillow_s_own_size_limit_does_not_apply(tmp_path, monkeypatch):
    Image.new("L", (50, 30), 7).save(tmp_path / "large.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert rs.read_image(tmp_path / "large.png").shape == (30, 50)
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_a_folder_is_in_natural_order_without_its_litter(folder):
    for name in "Thumbs.db", ".DS_Store", "._eye 2.png", "notes.txt":
        (folder / name).write_text("litter")
    assert [p.name for p in rs.read_info(folder)] == ["eye 1.TIF", "eye 2.png", "eye 10.JPG"]


def test_every_file_is_a_picture_or_is_named_as_skipped(tmp_path):
    images = ["a.jfif", "b.JPE", "c", "d.001", "e.tif.bak"]
    for name in images:
        pillow(RGB, format="TIFF" if "tif" in name else "JPEG")(tmp_path / name)
    (tmp_path / "broken.png").write_text("no picture")
    for name in "notes.txt", "BMI.csv", "P1 notes", ".hidden.png", "Thumbs.db":
        (tmp_path / name).write_text(name)
    (tmp_path / "more").mkdir()
    listing = list_images(tmp_path)
    assert [plane.name for plane in listing.planes if not plane.error] == images
    assert [plane.name for plane in listing.planes if plane.error] == ["broken.png"]
    found = [item.file for item in (*listing.planes, *listing.skipped)]
    assert sorted(found) == sorted(tmp_path.iterdir())
    assert all(skipped.reason for skipped in listing.skipped)


WHITE = MASK * np.uint8(255)
MASKS = {
    "01.png": pillow(MASK.astype(np.uint8)),
    "255.gif": pillow(WHITE),
    "bit.tif": pillow(MASK),
    "palette.png": pillow(WHITE, "P"),
    "red.png": pillow(np.dstack([WHITE, 0 * WHITE, 0 * WHITE])),
    "transparent.png": pillow(np.dstack([0 * WHITE] * 3 + [WHITE])),
    "lossy.jpg": pillow(WHITE, "RGB", quality=60),
    "float.tif": tiff(MASK.astype(np.float32)),
}


@pytest.mark.parametrize("name", MASKS)
def test_each_form_of_mask(tmp_path, name):
    MASKS[name](tmp_path / name)
    assert np.array_equal(rs.read_mask(tmp_path / name), MASK)


def test_masks_are_saved_as_0_and_255_and_a_photograph_is_no_mask(tmp_path, folder):
    rs.write_mask(tmp_path / "mask.png", MASK)
    assert np.array_equal(Image.open(tmp_path / "mask.png"), WHITE)
    with pytest.raises(rs.RetsegError, match="photograph"):
        rs.read_mask(folder / "eye 2.png")
