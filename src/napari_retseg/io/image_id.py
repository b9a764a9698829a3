"""The identity of an image, which is independent of its file, name and tags."""

import hashlib
from typing import NewType

import numpy as np

from napari_retseg.core.array_types import Array

ImageId = NewType("ImageId", str)


def compute_image_id(pixels: Array) -> ImageId:
    """Hash the pixels of one image, as ``read_image`` returns them. Studies store the result."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return ImageId(digest.hexdigest()[:32])
