"""JPEG, PNG, PPM, BMP, GIF, WebP and JPEG 2000, through Pillow but for colour past 8 bits."""

import struct
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_info import (
    PlaneInfo,
    apply_orientation,
    list_page_numbers,
    validate_shape,
)

_PLUGINS = {
    "JPEG": "Jpeg",
    "PNG": "Png",
    "PPM": "Ppm",
    "GIF": "Gif",
    "BMP": "Bmp",
    "WEBP": "WebP",
    "JPEG2000": "Jpeg2K",
}
_GREY = ("1", "L", "LA", "I", "I;16", "F")


def read_headers(file: BinaryIO, path: Path) -> list[PlaneInfo]:
    image = open_image(file)
    is_colour = image.mode not in _GREY
    is_high_bit_depth = _is_high_bit_depth(image, file)
    shape = validate_shape(image.height, image.width, is_colour, _get_orientation(image))
    dtype = "float32" if image.mode == "F" else "uint16" if is_high_bit_depth else "uint8"
    # A JPEG's further frames are previews.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    return [PlaneInfo(path, page, shape, dtype) for page in list_page_numbers(count)]


def decode_page(file: BinaryIO, page: int) -> Array:
    image = open_image(file)
    orientation = _get_orientation(image)
    if image.mode in ("RGB", "RGBA") and _is_high_bit_depth(image, file):
        return apply_orientation(_decode_high_bit_depth(file, image.format), orientation)
    is_grey = image.mode in _GREY
    if page:
        image.seek(page)
    if image.mode in ("I", "I;16"):
        return apply_orientation(np.array(image, np.uint16), orientation)
    mode = "F" if image.mode == "F" else "L" if is_grey else "RGB"
    if image.mode in ("LA", "RGBA") or (image.mode == "P" and image.has_transparency_data):
        mode += "A"
    return apply_orientation(
        np.array(image if image.mode == mode else image.convert(mode)), orientation
    )


def read_palette_indices(file: BinaryIO) -> Array | None:
    """The numbers stored in a palette image, in place of their colours."""
    image = open_image(file)
    return (
        apply_orientation(np.array(image), _get_orientation(image)) if image.mode == "P" else None
    )


def open_image(file: BinaryIO) -> ImageFile.ImageFile:
    """Parse an image's header with Pillow, under this package's size limit.

    ``Image.open`` warns of a decompression bomb from 89 megapixels, and the only ways to prevent
    that change the whole process. So the format's own class is called.

    Raises
    ------
    RetsegError
        If the format is unsupported, the header is damaged, or the image is too large.
    """
    file.seek(0)
    prefix = file.read(16)
    for name, module in _PLUGINS.items():
        import_module(f"PIL.{module}ImagePlugin")
        factory, accept = Image.OPEN[name]
        if accept and accept(prefix) is True:
            file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                image = factory(file, "")
                validate_shape(image.height, image.width, colour=False)
                return image
    raise RetsegError("it is damaged, or not an image in a supported format")


def _get_orientation(image: Image.Image) -> int:
    # Asked for EXIF that is not in the header, Pillow decodes a whole PNG to look behind it.
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def _is_high_bit_depth(image: ImageFile.ImageFile, file: BinaryIO) -> bool:
    """Whether samples have more than 8 bits. For colour, Pillow's mode does not say."""
    if image.format == "PNG":
        return ";16" in str(image.tile[0].args)
    if image.format == "PPM" and image.mode == "RGB":
        decoder = image.tile[0].args
        return isinstance(decoder, tuple) and decoder[1] > 255
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"):
        file.seek(0)
        start = file.read(4096)
        # The depth less one is in the header box or, in a bare codestream, the size marker.
        position = 42 if start.startswith(b"\xff\x4f") else start.index(b"ihdr") + 14
        return start[position] & 0x7F >= 8
    return image.mode in ("I", "I;16")


def _decode_high_bit_depth(file: BinaryIO, format: str | None) -> Array:
    """Pillow would keep the top 8 bits alone, which is 4 bits of a 12-bit photograph."""
    file.seek(0)
    if format == "JPEG2000":
        import imagecodecs

        return imagecodecs.jpeg2k_decode(file.read()).astype(np.uint16, copy=False)
    import cv2

    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise RetsegError("it is truncated or damaged")
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
