"""A DICOM frame in any of the JPEG family's codecs, through imagecodecs.

pydicom's own decoders need plugins under the GPL for most of these, and trust the file's colour
tag where many cameras get it wrong.
"""

import imagecodecs
import numpy as np
from pydicom import uid

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.codecs.dicom_colour import (
    convert_to_rgb,
    has_component_transform,
    read_jpeg_colour_space,
)

SYNTAXES = (
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,  # with HTJ2K
)
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_END_MARKER = b"\xff\xd9"


def decode_frame(
    frame: bytes, syntax: str, photometric: str, shape: tuple[int, ...], bits: int
) -> Array:
    """Grey or RGB pixels of the given shape. ``photometric`` and ``bits`` are the file's tags."""
    if _END_MARKER not in frame.rstrip(b"\0")[-256:]:  # libjpeg would fill the rest with grey
        raise RetsegError("it is truncated")
    has_colour, colour_space = len(shape) == 3, None
    if syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(frame)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        pixels = imagecodecs.jpeg2k_decode(frame)
        colour_space = "RGB" if has_component_transform(frame) else None
    elif not has_colour:
        pixels = imagecodecs.jpeg_decode(frame)
    else:
        colour_space = read_jpeg_colour_space(frame) if syntax in _LOSSY_JPEG else None
        stored = "YCbCr" if colour_space == "YCbCr" else "RGB"  # "RGB" leaves samples as stored
        pixels = imagecodecs.jpeg_decode(frame, colorspace=stored, outcolorspace="RGB")
        colour_space = colour_space and "RGB"
    if pixels.shape != shape and pixels.shape == (3, *shape[:2]):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.shape != shape:
        raise RetsegError(f"its pixels have shape {pixels.shape}, but its header says {shape}")
    return convert_to_rgb(pixels, photometric, bits, colour_space) if has_colour else pixels
