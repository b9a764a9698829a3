"""The images of one array or stack, each at its own size, and how saved work refers to them."""

import hashlib
import zlib
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.io.image_id import ImageId, compute_image_id
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.image_reader import read_image
from napari_retseg.stacks.plane_stack import Index, get_plane_number, read_plane


class ImagePlanes:
    """Reads and identifies planes on any thread.

    Parameters
    ----------
    data
        An array or lazy stack of ``shape``, with or without a last axis of colours.
    infos
        One for each plane.
    shape
        (..., H, W).
    is_padded
        Whether smaller files were padded to (H, W).
    is_labels
        Whether ``data`` holds labels, which stand in for an image that is not open.
    """

    def __init__(
        self,
        data: Any,
        infos: Sequence[PlaneInfo],
        shape: tuple[int, ...],
        *,
        is_padded: bool = False,
        is_labels: bool = False,
    ) -> None:
        self.data, self.infos, self.shape, self.leading = data, infos, shape, shape[:-2]
        self._is_padded, self._is_labels = is_padded, is_labels
        self._image_ids: dict[Index, ImageId] = {}

    def get_info(self, index: Index) -> PlaneInfo:
        return self.infos[get_plane_number(index, self.leading)]

    def crop(self, plane: Array, index: Index) -> Array:
        """Remove the padding that the smaller files of a directory have in a stack."""
        info = self.get_info(index)
        is_padded = self._is_padded and not info.error
        return plane[: info.shape[0], : info.shape[1]] if is_padded else plane

    def read_pixels(self, index: Index) -> Array:
        """Return the pixels that the plane's file would have if it were opened alone."""
        pixels, info = self.crop(read_plane(self.data, index), index), self.get_info(index)
        is_converted = (pixels.shape, pixels.dtype.name) != (info.shape, info.dtype)
        if self._is_padded and is_converted and not self._is_labels:
            return read_image(info.file, info.page or 0)
        return pixels

    def get_image_id(self, index: Index) -> ImageId:
        if index not in self._image_ids:
            self._image_ids[index] = compute_image_id(self.read_pixels(index))
        return self._image_ids[index]

    def get_identifiers(self, index: Index) -> set[str]:
        """Return the ImageId and the file's fingerprint, since two readers' pixels may differ."""
        info = self.get_info(index)
        fingerprint = compute_file_fingerprint(info.file)
        by_file = [f"{fingerprint}-{info.page or 0}"] if fingerprint else []
        return {self.get_image_id(index), *by_file}

    def matches(self, index: Index, identifiers: Set[str]) -> bool:
        """Whether work that was saved with ``identifiers`` belongs to this plane."""
        if identifiers & self.get_identifiers(index):
            return True
        return self.compute_format_1_digest(index) in identifiers

    def compute_format_1_digest(self, index: Index) -> str:
        """Compute the digest that edits and drafts of format 1 hold in place of an ImageId."""
        pixels = np.ascontiguousarray(self.read_pixels(index))
        digest = hashlib.sha256(f"{pixels.shape} {pixels.dtype.name}".encode())
        digest.update(pixels.data)
        return digest.hexdigest()[:32]


def compute_file_fingerprint(file: Path) -> str:
    """Sample a file, to find it in a large directory without decoding. Empty if unreadable."""
    try:
        if not file.is_absolute():  # a name made from a layer's
            return ""
        with file.open("rb") as stream:
            size = stream.seek(0, 2)
            stream.seek(size // 2)
            return f"{size}-{zlib.crc32(stream.read(4096)):08x}"
    except OSError:
        return ""
