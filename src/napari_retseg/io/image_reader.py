"""Reading an image from a file in any supported format, detected by content and not by name."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

import numpy as np

from napari_retseg.core.array_types import Array, drop_alpha
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_info import PathLike, PlaneInfo

SIGNATURE_LENGTH = 132
"""How many of a file's first bytes tell its format."""
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# With no preamble, a DICOM file starts at its prefix, or at an early tag of group 2 or 8.
_BARE_DICOM = re.compile(rb"(DICM)?[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|[\0-\x80]\0\0\0)")
_PILLOW_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|P[1-6]\s+(#|\d+\s+\d)"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51",  # JPEG 2000, boxed and bare
    re.DOTALL,
)


def read_image(path: PathLike, page: int | None = None) -> Array:
    """Read a photograph as (H, W) or (H, W, 3), upright and with the bit depth it was stored in.

    Parameters
    ----------
    path
        A JPEG, PNG, TIFF, PPM, BMP, GIF, WebP, JPEG 2000 or DICOM file.
    page
        Which image of a file with several, from 0. By default, the first is read, with a warning
        if there are more. ``read_stack`` gives them all.

    Returns
    -------
    (H, W) or (H, W, 3) array

    Raises
    ------
    RetsegError
        If the file is missing, truncated, past the size limit, or holds NaN.
    """
    pixels = read_pixels(path, page)
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        visible = drop_alpha(pixels)
        pixels = visible if pixels.shape[2] == 4 else visible[..., 0]
    return np.ascontiguousarray(pixels)


def read_pixels(path: PathLike, page: int | None = None) -> Array:
    """As ``read_image``, but any alpha channel is kept, as the last of two or four."""
    with _open_with_codec(Path(path)) as (file, codec):
        count = len(codec.read_headers(file, Path(path))) if page is None else 1
        file.seek(0)
        try:
            pixels = codec.decode_page(file, page or 0)
        except IndexError:
            raise RetsegError(f"page {(page or 0) + 1} is missing or damaged") from None
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise RetsegError("it holds NaN or infinite values")
    if count > 1:
        warnings.warn(f"Read the first of {count} pages in {path}.", stacklevel=3)
    return pixels


def read_headers(path: Path) -> list[PlaneInfo]:
    """Describe each image in a file without decoding it. A bad file gives one, with ``error``."""
    try:
        return describe_file(path)
    except RetsegError as error:
        return [PlaneInfo(path, error=str(error))]


def describe_file(path: Path) -> list[PlaneInfo]:
    """As ``read_headers``, but a bad file raises RetsegError."""
    with _open_with_codec(path) as (file, codec):
        return codec.read_headers(file, path)


def select_codec(start: bytes) -> str | None:
    """Return the name of the codec module for a file's first ``SIGNATURE_LENGTH`` bytes."""
    if start[128:132] == b"DICM" or _BARE_DICOM.match(start):
        return "dicom"
    if start.startswith(_TIFF):
        return "tiff"
    return "pillow" if _PILLOW_SIGNATURE.match(start) else None


@contextmanager
def _open_with_codec(path: Path) -> Iterator[tuple[BinaryIO, ModuleType]]:
    """The open file and the module that decodes it. Any failure inside becomes a RetsegError."""
    try:
        with path.open("rb") as file:
            start = file.read(SIGNATURE_LENGTH)
            if not start:
                raise RetsegError("it is empty")
            file.seek(0)
            yield file, import_module(f"napari_retseg.io.codecs.{select_codec(start) or 'pillow'}")
    except RetsegError as error:
        raise type(error)(f"Cannot read {path}: {error}.") from error
    except Exception as error:  # decoders raise a dozen types on damaged files
        detail = " ".join(str(error).split()) or type(error).__name__
        cause = getattr(error, "strerror", None) or f"it is damaged or unsupported ({detail})"
        raise RetsegError(f"Cannot read {path}: {cause}.") from error
