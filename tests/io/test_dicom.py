from functools import partial
from io import BytesIO

import cv2
import imagecodecs as codecs
import numpy as np
import pytest
from dicom_files import compress, make_photograph_tags
from PIL import Image
from pydicom import Dataset, uid

import napari_retseg as rs
from napari_retseg.io.file_scan import list_images


@pytest.fixture
def small(retina):
    return np.ascontiguousarray(retina[40:-40:4, ::4])


def save(tags, path):
    tags.save_as(path, enforce_file_format=True)
    return path


def baseline(pixels, strip=False, adobe=False, **options):
    content = BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=98, **{"subsampling": 0} | options)
    jpeg = content.getvalue()
    marker = b"\xff\xee\x00\x0eAdobe\x00d\0\0\0\0\x01" if adobe else b""
    return jpeg[:2] + marker + jpeg[20 if strip else 2 :]


def as_ycbcr(pixels):
    return np.ascontiguousarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]])


lossless = partial(codecs.jpeg8_encode, lossless=True, colorspace="RGB", outcolorspace="RGB")
twelve_bit = partial(codecs.jpeg8_encode, level=98, bitspersample=12, subsampling="444")
j2k = partial(codecs.jpeg2k_encode, codecformat="j2k", reversible=True)
CODECS = {
    "lossless": (uid.JPEGLosslessSV1, "RGB", 8, lossless),
    "lossless YBR": (uid.JPEGLosslessSV1, "YBR_FULL", 8, lambda a: lossless(as_ycbcr(a))),
    "lossless grey": (
        uid.JPEGLossless,
        "MONOCHROME2",
        16,
        partial(codecs.jpeg8_encode, lossless=True, bitspersample=16),
    ),
    "LS": (uid.JPEGLSLossless, "RGB", 8, codecs.jpegls_encode),
    "LS deep": (uid.JPEGLSLossless, "MONOCHROME2", 12, codecs.jpegls_encode),
    "12-bit": (uid.JPEGExtended12Bit, "YBR_FULL", 12, twelve_bit),
    "12-bit grey": (uid.JPEGExtended12Bit, "MONOCHROME2", 12, twelve_bit),
    "2000 deep": (uid.JPEG2000Lossless, "YBR_RCT", 16, j2k),
    "2000 YBR": (uid.JPEG2000Lossless, "YBR_FULL", 8, lambda a: j2k(as_ycbcr(a), mct=False)),
    "HTJ2K": (uid.HTJ2KLossless, "YBR_RCT", 8, lambda a: codecs.htj2k_encode(a, reversible=True)),
    "Adobe": (uid.JPEGBaseline8Bit, "YBR_FULL_422", 8, partial(baseline, adobe=True)),
    "called RGB": (uid.JPEGBaseline8Bit, "RGB", 8, baseline),
    "called RGB, no markers": (uid.JPEGBaseline8Bit, "RGB", 8, partial(baseline, strip=True)),
    "2000 transformed, called YBR": (uid.JPEG2000Lossless, "YBR_FULL_422", 8, j2k),
    "2000 RGB called YBR": (uid.JPEG2000Lossless, "YBR_FULL", 8, partial(j2k, mct=False)),
    "lossless RGB called YBR": (uid.JPEGLosslessSV1, "YBR_FULL", 8, lossless),
    "LS YBR called RGB": (
        uid.JPEGLSLossless,
        "RGB",
        8,
        lambda a: codecs.jpegls_encode(as_ycbcr(a)),
    ),
    "really RGB": (uid.JPEGBaseline8Bit, "RGB", 8, partial(baseline, keep_rgb=True)),
    "RGB called YBR": (uid.JPEGBaseline8Bit, "YBR_FULL", 8, partial(baseline, keep_rgb=True)),
}


@pytest.mark.parametrize("name", CODECS)
def test_each_codec_gives_the_clean_picture_and_is_refused_when_cut(tmp_path, small, name):
    syntax, photometric, bits, encode = CODECS[name]
    if name == "HTJ2K" and not hasattr(codecs, "htj2k_encode"):
        pytest.skip("this version of imagecodecs reads HTJ2K but cannot write it")
    gain = 2 ** (bits - 8)
    pixels = small[..., 1].copy() if photometric == "MONOCHROME2" else small
    pixels = pixels if bits == 8 else pixels.astype(np.uint16) * gain
    tags = compress(
        make_photograph_tags(pixels, bits), [bytes(encode(pixels))], syntax, photometric
    )
    path = save(tags, tmp_path / "eye")
    read, (info,) = rs.read_image(path), rs.read_info(tmp_path)
    assert (info.shape, info.dtype) == (read.shape, read.dtype.name) == (pixels.shape, pixels.dtype)
    assert np.abs(read - pixels.astype(int)).mean() < 1.5 * gain
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(rs.RetsegError, match="eye"):
        rs.read_image(path)


TINTS = {"red": (1, 1, 1), "green": (0.4, 1.3, 0), "grey": None, "pale": (0.6, 1.3, 1.6)}


@pytest.mark.parametrize("tint", TINTS)
@pytest.mark.parametrize("options", [{}, {"strip": True}, {"subsampling": 2}, {"keep_rgb": True}])
@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL_422"])
def test_jpeg_colours_depend_on_neither_tag_nor_hue(tmp_path, retina, tint, options, photometric):
    crop = retina[150:-150, 150:-150]
    pixels = (crop * TINTS[tint] if TINTS[tint] else crop[..., [1, 1, 1]]).clip(0, 255)
    pixels = np.ascontiguousarray(pixels, np.uint8)
    frames = [baseline(pixels, **options)]
    tags = compress(make_photograph_tags(pixels), frames, uid.JPEGBaseline8Bit, photometric)
    assert np.abs(rs.read_image(save(tags, tmp_path / "a.dcm")) - pixels.astype(int)).mean() < 1.5


@pytest.mark.parametrize("encode", [np.copy, as_ycbcr])
@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
def test_uncompressed_colours_survive_a_stale_tag(tmp_path, small, encode, photometric):
    tags = make_photograph_tags(encode(small), PhotometricInterpretation=photometric)
    assert np.abs(rs.read_image(save(tags, tmp_path / "a.dcm")) - small.astype(int)).mean() < 1


@pytest.mark.parametrize("form", ["no preamble", "no prefix either", "implicit", "explicit"])
def test_a_file_with_no_preamble_is_found_and_read(tmp_path, small, form):
    tags, path = make_photograph_tags(small), tmp_path / "IM0002"
    if form.startswith("no"):
        path.write_bytes(save(tags, path).read_bytes()[128 if form == "no preamble" else 132 :])
    else:
        del tags.file_meta
        tags.save_as(path, implicit_vr=form == "implicit", little_endian=True)
    assert np.array_equal(rs.read_stack(tmp_path)[0].compute(), small)


def group(**sequences):
    groups = Dataset()
    for keyword, values in sequences.items():
        setattr(groups, keyword, [Dataset()])
        getattr(groups, keyword)[0].update(values)
    return groups


def test_each_frame_has_its_own_pixels_spacing_and_side(tmp_path, small):
    frames = np.stack([small, small[:, ::-1]])
    tags = make_photograph_tags(frames)
    compress(tags, [lossless(frame) for frame in frames], uid.JPEGLosslessSV1, "RGB")
    tags.PerFrameFunctionalGroupsSequence = [
        group(
            PixelMeasuresSequence={"PixelSpacing": [size, size]},
            FrameAnatomySequence={"FrameLaterality": side},
        )
        for size, side in [(0.01, "L"), (0.02, "R")]
    ]
    planes = rs.read_info(save(tags, tmp_path / "a.dcm"))
    assert [(p.pixel_size, p.laterality) for p in planes] == [(10, "left"), (20, "right")]
    assert np.array_equal(rs.read_stack(tmp_path).compute(), frames)


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("text", [b"abc\\def", b"0,01\\0,", b"0.01234", b"0.0\\0.0", b"1.0\\1.0"])
def test_a_malformed_spacing_costs_only_the_spacing(tmp_path, small, text):
    path = save(
        make_photograph_tags(small, PixelSpacing=[7.7, 7.7], Laterality="R"), tmp_path / "a.dcm"
    )
    path.write_bytes(path.read_bytes().replace(b"7.7\\7.7", text))
    (plane,) = rs.read_info(path)
    assert (plane.error, plane.spacing, plane.laterality) == (None, None, "right")
    assert np.array_equal(rs.read_image(path), small)


def test_other_objects_are_named_as_skipped_and_refused_alone(tmp_path, small):
    others = {
        "ct.dcm": (uid.CTImageStorage, "CT"),
        "oct": (uid.OphthalmicTomographyImageStorage, "OPT"),
        "report": (uid.EncapsulatedPDFStorage, "DOC"),
        "ultrasound": (uid.SecondaryCaptureImageStorage, "US"),
    }
    retained = {"capture": (uid.SecondaryCaptureImageStorage, "OT"), "private": ("1.2.3.4", "OP")}
    for name, (storage, modality) in (others | retained).items():
        save(make_photograph_tags(small, SOPClassUID=storage, Modality=modality), tmp_path / name)
    listing = list_images(tmp_path)
    assert [(p.name, p.error) for p in listing.planes] == [(name, None) for name in retained]
    assert [skipped.file.name for skipped in listing.skipped] == list(others)
    for read in rs.read_image, rs.read_info:
        with pytest.raises(rs.RetsegError, match=r"CT Image.*not a photograph"):
            read(tmp_path / "ct.dcm")


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.DeflatedExplicitVRLittleEndian])
def test_what_pydicom_decodes_itself(tmp_path, small, syntax):
    tags = make_photograph_tags(small)
    if syntax == uid.RLELossless:
        tags.compress(syntax)
    tags.file_meta.TransferSyntaxUID = syntax
    assert np.array_equal(rs.read_image(save(tags, tmp_path / "a.dcm")), small)
