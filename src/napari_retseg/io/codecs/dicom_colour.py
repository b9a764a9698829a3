"""Decide whether decoded DICOM samples are RGB or YCbCr, and convert them to RGB.

Converters often recompress or decompress a frame and leave PhotometricInterpretation as it was.
So the codestream decides where it states its colour space. Elsewhere the tag holds unless the
samples contradict it.
"""

import struct

import numpy as np

from napari_retseg.core.array_types import Array

_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
_GAMUT_MARGIN = 0.06  # of the full range, for the ringing of lossy compression
_MAX_OUT_OF_GAMUT_FRACTION = 0.02
_MAX_CHROMA_SLOPE = 0.2
_ADOBE_MARKER, _SCAN_MARKER, _FRAME_MARKERS = 0xEE, 0xDA, (0xC0, 0xC1, 0xC2)


def read_jpeg_colour_space(frame: bytes) -> str | None:
    """Return "RGB" or "YCbCr" if a lossy JPEG's header segments state it, and otherwise None.

    A JFIF segment does not count: some encoders write one before RGB samples too.
    """
    offset, colour_space = 2, None
    while offset + 4 <= len(frame) and frame[offset] == 0xFF and frame[offset + 1] != _SCAN_MARKER:
        marker, length = struct.unpack_from(">BH", frame, offset + 1)
        segment = frame[offset + 4 : offset + 2 + length]
        if marker == _ADOBE_MARKER and segment.startswith(b"Adobe") and len(segment) >= 12:
            return "YCbCr" if segment[11] else "RGB"
        if marker in _FRAME_MARKERS:
            identifiers, sampling_factors = segment[6::3], segment[7::3]
            if identifiers == b"RGB":
                colour_space = "RGB"
            elif len(set(sampling_factors)) > 1:  # only chroma is subsampled
                colour_space = "YCbCr"
        offset += 2 + length
    return colour_space


def has_component_transform(frame: bytes) -> bool:
    """Whether a JPEG 2000 codestream has a colour transform, which its decoder inverts to RGB."""
    offset = frame.find(b"\xff\x4f\xff\x51") + 2
    while offset + 9 <= len(frame) and frame[offset] == 0xFF:
        marker, length = struct.unpack_from(">BH", frame, offset + 1)
        if marker == 0x52:  # COD, the coding style
            return bool(frame[offset + 8])
        offset += 2 + length
    return False


def convert_to_rgb(pixels: Array, photometric: str, bits: int, colour_space: str | None) -> Array:
    """Return (H, W, 3) samples as RGB.

    Parameters
    ----------
    pixels
        As they were decoded.
    photometric, bits
        The tags PhotometricInterpretation and BitsStored.
    colour_space
        "RGB" or "YCbCr" if the codestream states it.
    """
    if colour_space is None:
        step = 1 + len(pixels) // 128
        sample = pixels[::step, ::step].astype(np.float32)
        is_ycbcr = _is_in_gamut(sample, bits) and (
            photometric.startswith("YBR_FULL") or _has_chroma_channel(sample)
        )
        colour_space = "YCbCr" if is_ycbcr else "RGB"
    if colour_space == "RGB":
        return pixels
    return np.rint(_transform_ycbcr(pixels, bits)).clip(0, 2**bits - 1).astype(pixels.dtype)


def _transform_ycbcr(pixels: Array, bits: int) -> Array:
    middle = 2 ** (bits - 1)
    return (pixels - np.array([0, middle, middle], np.float32)) @ _YCBCR_TO_RGB


def _is_in_gamut(sample: Array, bits: int) -> bool:
    """Whether the samples are valid as YCbCr. RGB black and a retina's red are not."""
    excess = np.abs(_transform_ycbcr(sample, bits) / 2**bits - 0.5).max(axis=2) - 0.5
    return bool(np.mean(excess > _GAMUT_MARGIN) < _MAX_OUT_OF_GAMUT_FRACTION)


def _has_chroma_channel(sample: Array) -> bool:
    """Whether channel 1 fails to follow channel 0's detail, as Cb does and green does not."""
    first, second = np.diff(sample[..., :2], axis=1).reshape(-1, 2).T
    return bool(first @ second < _MAX_CHROMA_SLOPE * (first @ first))
