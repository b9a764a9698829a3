"""DICOM photographs, through pydicom. Only pixels, spacing and laterality leave this module."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import get_frame
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.codecs.dicom_colour import convert_to_rgb
from napari_retseg.io.codecs.dicom_jpeg import SYNTAXES, decode_frame
from napari_retseg.io.image_info import (
    NoPhotographError,
    PlaneInfo,
    convert_spacing,
    list_page_numbers,
    validate_shape,
)

_PHOTOGRAPH_CLASSES = re.compile("Photograph|En Face")  # in the names of storage classes
_GENERIC_IMAGE_CLASSES = re.compile(
    r"Secondary Capture|^VL |^[\d.]*$"
)  # or a maker's own class, or none
_OTHER_MODALITIES = {
    *("CT", "MR", "US", "IVUS", "PT", "NM", "CR", "DX", "MG", "XA", "RF", "SM", "ECG"),
    *("OCT", "OPT", "OPTBSV", "OPM", "OPV", "OAM", "DOC", "SR", "SEG"),
}
_PIXEL_DATA_HEADER = 12  # bytes from the tag of compressed pixels to their value


def read_headers(file: BinaryIO, path: Path) -> list[PlaneInfo]:
    tags = dcmread(_add_missing_preamble(file), stop_before_pixels=True, force=True)
    shape, dtype = _get_shape(tags), _get_dtype(tags)
    return [
        PlaneInfo(
            path,
            page,
            shape,
            dtype,
            _get_spacing(tags, page),
            laterality=_get_laterality(tags, page),
        )
        for page in list_page_numbers(_count_frames(tags))
    ]


def decode_page(file: BinaryIO, page: int) -> Array:
    file = _add_missing_preamble(file)
    tags = dcmread(file, stop_before_pixels=True, force=True)
    _get_shape(tags)
    if page >= _count_frames(tags):
        raise IndexError(page)
    pixels = _read_frame(file, tags, page)
    if _has_palette(tags):
        return apply_color_lut(pixels, tags)
    if pixels.dtype.kind == "i":
        pixels = pixels.astype(np.int64) - min(int(pixels.min()), 0)
    pixels = pixels.astype(_get_dtype(tags), copy=False)
    if tags.PhotometricInterpretation == "MONOCHROME1":
        pixels = 2**tags.BitsStored - 1 - pixels
    return pixels


def _add_missing_preamble(file: BinaryIO) -> BinaryIO:
    """pydicom reads a file that lacks both preamble and prefix, but not one that lacks only one."""
    start = file.read(132)
    file.seek(0)
    lacks_preamble = start[:4] == b"DICM" and start[128:] != b"DICM"
    return BytesIO(bytes(128) + file.read()) if lacks_preamble else file


def _read_frame(file: BinaryIO, tags: Dataset, page: int) -> Array:
    """One frame, with YBR turned into RGB. ``file`` stands at the pixel data."""
    syntax = tags.file_meta.get("TransferSyntaxUID")
    if syntax in SYNTAXES:
        file.seek(_PIXEL_DATA_HEADER, 1)
        frame = get_frame(file, page, number_of_frames=_count_frames(tags))
        shape = (tags.Rows, tags.Columns, 3)[: 3 if tags.SamplesPerPixel == 3 else 2]
        return decode_frame(frame, syntax, tags.PhotometricInterpretation, shape, tags.BitsStored)
    pixels = _decode_with_pydicom(file, tags, page)
    if tags.SamplesPerPixel != 3:
        return pixels
    return convert_to_rgb(pixels, tags.PhotometricInterpretation, tags.BitsStored, None)


def _decode_with_pydicom(file: BinaryIO, tags: Dataset, page: int) -> Array:
    """Return one uncompressed, deflated or RLE frame, with no colour conversion."""
    syntax = tags.file_meta.get("TransferSyntaxUID")
    file.seek(0)
    if getattr(tags, "preamble", None) and syntax and not syntax.is_deflated:
        return pixel_array(file, index=page, raw=True)  # reads that frame alone
    dataset = dcmread(file, force=True)
    if not syntax:
        implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return pixel_array(dataset, index=page, raw=True)


def _count_frames(tags: Dataset) -> int:
    return int(tags.get("NumberOfFrames") or 1)


def _has_palette(tags: Dataset) -> bool:
    return tags.PhotometricInterpretation == "PALETTE COLOR"


def _get_dtype(tags: Dataset) -> str:
    palette = _has_palette(tags)
    bits = tags.RedPaletteColorLookupTableDescriptor[2] if palette else tags.BitsAllocated
    return next(f"uint{size}" for size in (8, 16, 32, 64) if bits <= size)


def _get_shape(tags: Dataset) -> tuple[int, ...]:
    _check_is_photograph(tags)
    if "Rows" not in tags:
        raise RetsegError("it is a DICOM file with no image in it")
    return validate_shape(tags.Rows, tags.Columns, tags.SamplesPerPixel == 3 or _has_palette(tags))


def _check_is_photograph(tags: Dataset) -> None:
    """Scans, reports and indexes are exported beside photographs, and are not failures."""
    storage = tags.get("SOPClassUID") or tags.file_meta.get("MediaStorageSOPClassUID") or ""
    name, modality = uid.UID(storage).name, str(tags.get("Modality", "")).upper()
    if _PHOTOGRAPH_CLASSES.search(name) or (modality in ("OP", "XC") and "Rows" in tags):
        return
    if not _GENERIC_IMAGE_CLASSES.search(name):
        kind = name.removesuffix(" Storage")
    elif modality in _OTHER_MODALITIES:
        kind = f"modality {modality}"
    elif storage and "Rows" not in tags and uid.UID(storage).is_private:
        kind = "a maker's own data"
    else:
        return
    raise NoPhotographError(f"it is a DICOM object of another kind ({kind}), not a photograph")


def _get_frame_value(tags: Dataset, page: int | None, group: str, keyword: str) -> Any:
    """A frame's value: from its own tags, those that all frames share, or the file's.

    None if it is absent or malformed, since a photograph is of use without it.
    """
    try:
        per_frame = (tags.get("PerFrameFunctionalGroupsSequence") or [])[page or 0 :][:1]
        for groups in (*per_frame, *(tags.get("SharedFunctionalGroupsSequence") or [])):
            for item in groups.get(group) or []:
                if item.get(keyword):
                    return item.get(keyword)
        return tags.get(keyword)
    except TypeError, ValueError, OverflowError:
        return None


def _get_spacing(tags: Dataset, page: int | None) -> tuple[float, float] | None:
    values = _get_frame_value(tags, page, "PixelMeasuresSequence", "PixelSpacing")
    if isinstance(values, str | bytes) or np.shape(values) != (2,):
        return None
    return convert_spacing(values[0], values[1], unit=1000)


def _get_laterality(tags: Dataset, page: int | None) -> str | None:
    per_frame = _get_frame_value(tags, page, "FrameAnatomySequence", "FrameLaterality")
    letter = per_frame or tags.get("ImageLaterality") or tags.get("Laterality")
    return {"L": "left", "OS": "left", "R": "right", "OD": "right"}.get(str(letter).upper())
