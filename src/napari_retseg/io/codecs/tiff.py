"""TIFF, through tifffile: any compression, one page or many, and the axes of OME and ImageJ."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from cachetools import LRUCache, cached
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_info import (
    PlaneInfo,
    apply_orientation,
    convert_spacing,
    list_page_numbers,
    validate_shape,
)

_SUPPORTED_PHOTOMETRICS = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_DESCRIPTION, _SUBIFDS = 270, 330
# Size, depth, compression, colours, orientation, samples and their type, and any description.
_LAYOUT_TAGS = (256, 257, 32997, 258, 259, 262, 274, 277, 284, 339, _DESCRIPTION)
_MAX_THUMBNAIL_SIDE = 256  # for an unmarked preview, beside a page of at least twice its size
_MICROMETRES = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ["um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron", "microns"], 1.0
)

type _Header = tuple[int | None, tuple[int, ...], str, tuple[float, float] | None]


@dataclass(frozen=True)
class _StoredImage:
    """Where one image is stored: in ``page``, or in ``frames`` of a series that ``page`` begins.

    Three frames are its red, green and blue.
    """

    page: Any
    series: Any = None
    frames: tuple[int, ...] = ()
    spacing: tuple[float, float] | None = None


def read_headers(file: BinaryIO, path: Path) -> list[PlaneInfo]:
    """tifffile takes seconds over a large cohort, so it reads one file of each layout."""
    layout = _read_layout(file)
    file.seek(0)
    planes = _read_cached_headers(layout, file) if layout else _parse_headers(file)
    return [PlaneInfo(path, *plane) for plane in planes]


def _read_layout(file: BinaryIO) -> tuple[Hashable, ...]:
    """The tags that decide what a classic TIFF of one page holds. For any other, nothing."""
    start = file.read(8)
    if start[:4] not in (b"II*\0", b"MM\0*"):
        return ()
    tags = ImageFileDirectory_v2(start)  # Pillow's decodes only the values that are asked for
    file.seek(tags.next)
    tags.load(file)
    if tags.next or _SUBIFDS in tags:
        return ()
    calibration = (282, 283) if _DESCRIPTION in tags else ()
    return start[:4], *((tag, tags[tag]) for tag in (*_LAYOUT_TAGS, *calibration) if tag in tags)


@cached(LRUCache(64), key=lambda layout, file: layout, lock=Lock())
def _read_cached_headers(layout: tuple[Hashable, ...], file: BinaryIO) -> list[_Header]:
    return _parse_headers(file)


def _parse_headers(file: BinaryIO) -> list[_Header]:
    """Each image's page number, shape, type and spacing."""
    with TiffFile(file) as tiff:
        images = _list_images(tiff)
        # tifffile stops without an error where the chain of pages is cut off.
        file.seek(tiff.pages.next_page_offset or 0)
        if file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise RetsegError("it is truncated: some of its pages are missing")
        return [
            (number, _get_shape(image), _get_dtype(image.page), _get_spacing(image))
            for number, image in zip(list_page_numbers(len(images)), images, strict=True)
        ]


def decode_page(file: BinaryIO, page: int) -> Array:
    with TiffFile(file) as tiff:
        image = _list_images(tiff)[page]
        _get_shape(image)
        if len(image.frames) == 3:
            pixels = np.dstack([_read_samples(tiff, image, frame) for frame in image.frames])
        else:
            pixels = _convert_colours(tiff, image.page, _read_samples(tiff, image, *image.frames))
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        return apply_orientation(pixels, _get_orientation(image.page))


def _list_images(tiff: TiffFile) -> list[_StoredImage]:
    """The file's images, without its thumbnails, pyramid levels and transparency masks."""
    first = tiff.pages.first
    # Finding series doubles the time to open a file, so it is left to those that describe some.
    if first.description and (tiff.is_ome or tiff.is_imagej or tiff.is_shaped):
        images = [
            p
            for number, s in enumerate(tiff.series)
            for p in _iterate_series_images(tiff, s, number)
        ]
    else:
        pages = [page.aspage() for page in tiff.pages]
        images = [_StoredImage(p) for page in pages for p in (page, *(page.pages or ()))]
    if len(images) == 1:
        return images
    largest = max(max(p.page.imagelength, p.page.imagewidth) for p in images)
    has_grey_levels = any(p.page.bitspersample > 1 for p in images)

    def is_extra(page: Any) -> bool:
        small = max(page.imagelength, page.imagewidth) <= min(_MAX_THUMBNAIL_SIDE, largest / 2)
        return (
            page.is_reduced
            or page.is_mask
            or small
            or (has_grey_levels and page.bitspersample == 1)
        )

    return [image for image in images if not is_extra(image.page)] or images


def _iterate_series_images(tiff: TiffFile, series: Any, number: int) -> Iterator[_StoredImage]:
    page = series.keyframe
    count = series.size // max(page.size, 1)
    list_page_numbers(count)
    frames = np.arange(count)[:, None]
    axes, sizes = (value[: -len(page.axes)] for value in (series.axes, series.shape))
    channel = max(axes.find("C"), axes.find("S"))
    if channel >= 0 and sizes[channel] == 3 and page.samplesperpixel == 1:
        frames = np.moveaxis(frames.reshape(sizes), channel, -1).reshape(-1, 3)
    spacing = None
    if series.kind == "ome":
        described = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
        spacing = _parse_ome_spacing(described[number].attrib)
        names = [c.get("Name", "").lower()[:1] for c in described[number].findall("{*}Channel")]
        if frames.shape[1] == 3 and sorted(names) == ["b", "g", "r"]:
            frames = frames[:, [names.index(colour) for colour in "rgb"]]
    elif series.kind == "imagej":
        unit = _MICROMETRES.get(str((tiff.imagej_metadata or {}).get("unit")).lower())
        columns, rows = page.resolution
        if unit and rows and columns:
            spacing = convert_spacing(1 / rows, 1 / columns, unit)
    return (_StoredImage(page, series, tuple(group), spacing) for group in frames.tolist())


def _parse_ome_spacing(pixels: dict[str, str]) -> tuple[float, float] | None:
    units = {_MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XY"}
    unit = units.pop()
    if units or not unit:
        return None
    return convert_spacing(pixels.get("PhysicalSizeY"), pixels.get("PhysicalSizeX"), unit)


def _read_samples(tiff: TiffFile, image: _StoredImage, frame: int = 0) -> Array:
    """One frame's stored values, as (H, W, samples)."""
    page, series, handle = image.page, image.series, tiff.filehandle
    if series is not None and series.is_truncated:  # frames follow each other, with no headers
        start = series.dataoffset + frame * page.nbytes
        if start + page.nbytes > handle.size:
            raise RetsegError("it is truncated")
        pixels = handle.read_array(tiff.byteorder + page.dtype.char, page.size, start)
    else:
        stored = page if series is None else series[frame]
        if stored is None:
            raise IndexError(frame)
        ends = map(sum, zip(stored.dataoffsets, stored.databytecounts, strict=True))
        if stored.parent is tiff and max(ends) > handle.size:
            raise RetsegError("it is truncated")
        pixels = stored.asarray(maxworkers=1)
    pixels = pixels.reshape(page.shaped)  # (planar samples, depth, H, W, interleaved samples)
    return np.moveaxis(pixels[:, 0], 0, -1).reshape(*pixels.shape[2:4], -1)


def _convert_colours(tiff: TiffFile, page: Any, pixels: Array) -> Array:
    """Stored values as grey or RGB, followed by alpha only where the file says it is alpha."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = page.colormap.T
        colours = colours >> 8 if colours.max() > 255 else colours
        return colours[pixels[..., 0].astype(np.uint16)].astype(np.uint8)
    colours = 3 if pixels.shape[2] > 2 else 1
    extras = page.extrasamples if pixels.shape[2] > colours else ()
    has_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in extras[:1])
    pixels = pixels[..., : colours + 1 if has_alpha else colours]
    if page.photometric == PHOTOMETRIC.MINISWHITE and not _is_binary_mask(tiff, pixels):
        white = pixels.max() if pixels.dtype.kind == "f" else 2**page.bitspersample - 1
        pixels[..., :colours] = white - pixels[..., :colours]
    return pixels


def _is_binary_mask(tiff: TiffFile, pixels: Array) -> bool:
    """Whether an image whose 0 is shown as white is a mask, with 0 as its background.

    tifffile stores every boolean array so, and ImageJ its binary images.
    """
    if pixels.dtype == bool:
        return tiff.is_shaped or bool(pixels[[0, -1]][:, [0, -1]].mean() < 0.5)
    return tiff.is_imagej and bool(((pixels == 0) | (pixels == 255)).all())


def _get_orientation(page: Any) -> int:
    return int(page.tags.valueof(274, 1))


def _get_spacing(image: _StoredImage) -> tuple[float, float] | None:
    if image.spacing and _get_orientation(image.page) > 4:  # rows become columns
        return image.spacing[::-1]
    return image.spacing


def _get_dtype(page: Any) -> str:
    eight_bit = page.bitspersample == 1 or page.photometric == PHOTOMETRIC.PALETTE
    return "uint8" if eight_bit else page.dtype.name


def _get_shape(image: _StoredImage) -> tuple[int, ...]:
    page = image.page
    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG
    if not (page.photometric in _SUPPORTED_PHOTOMETRICS or decoded_to_rgb):
        raise RetsegError(f"its colours are {PHOTOMETRIC(page.photometric).name}, not grey or RGB")
    has_excess_samples = page.samplesperpixel > 4 and page.photometric != PHOTOMETRIC.RGB
    if has_excess_samples or page.imagedepth > 1 or page.dtype.kind not in "buif":
        raise RetsegError(f"it holds {page.dtype} of shape {page.shape}, not a photograph")
    channels = max(page.samplesperpixel, len(image.frames))
    colour = channels > 2 or page.photometric == PHOTOMETRIC.PALETTE
    return validate_shape(page.imagelength, page.imagewidth, colour, _get_orientation(page))
