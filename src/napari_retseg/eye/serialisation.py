"""Parts as compact bytes. Studies store these, so a change here needs a new store version.

A part of a few values is JSON. Any other is a series of ``.npy`` arrays, compressed with zlib.
"""

import json
import zlib
from dataclasses import asdict, astuple, dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.anatomy_types import Disc, Landmarks, Quality, VesselClasses
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.trunk_types import TrunkChoice

type _EncodedDisc = tuple[list[list[float]], list[int]]


@dataclass(frozen=True)
class Verdict:
    """A grader's decision about an image.

    Attributes
    ----------
    accepted : bool
        True gives the image numbers whatever its quality. False excludes it.
    reason : str
    """

    accepted: bool
    reason: str = ""


def pack_part(part: str, value: Any) -> bytes:
    match part:
        case "fov" | "mask":
            return pack_arrays(value.shape, np.packbits(value))
        case "classes" | "strokes" | "painted":  # sparse label images
            indices = np.flatnonzero(value != 0)
            return pack_arrays(value.shape, np.diff(indices, prepend=0), value.take(indices))
        case "vessel_classes" | "reference_classes":
            classified_indices = np.flatnonzero(value.arteries | value.veins)
            masks = np.packbits(value.arteries), np.packbits(value.veins)
            shape = value.arteries.shape
            return pack_arrays(
                shape, *masks, value.confidence.take(classified_indices), value.reason or ""
            )
        case "quality":
            text = json.dumps([float(value.score), value.grade, value.reasons])
            return pack_arrays(value.shape, text, value.gradable_cells)
        case "landmarks":
            value = _encode_disc(value.disc), value.fovea, value.side, _encode_disc(value.cup)
        case "disc" | "cup":
            value = _encode_disc(value)
        case "trunks":
            value = [asdict(choice) for choice in value]
        case "verdict":
            value = astuple(value)
    return json.dumps(value, default=float).encode()


def unpack_part(part: str, data: bytes) -> Any:
    match part:
        case "fov" | "mask":
            return _unpack_bits(*unpack_arrays(data))
        case "classes" | "strokes" | "painted":
            shape, steps, labels = unpack_arrays(data)
            image = np.zeros(shape, np.uint8)
            image.put(np.cumsum(steps), labels)
            return image
        case "vessel_classes" | "reference_classes":
            shape, *bits, percents, reason = unpack_arrays(data)
            arteries, veins = (_unpack_bits(shape, packed) for packed in bits)
            confidence = np.zeros(shape, np.uint8)
            confidence.put(np.flatnonzero(arteries | veins), percents)
            return VesselClasses(arteries, veins, confidence, str(reason) or None)
        case "quality":
            shape, text, cells = unpack_arrays(data)
            score, grade, reasons = json.loads(str(text))
            return Quality(score, grade, tuple(reasons), cells, tuple(shape.tolist()))
    value = json.loads(data)
    match part:
        case "landmarks":
            disc, fovea, side, cup = (*value, None)[:4]  # store format 1 has no cup
            return Landmarks(_decode_disc(disc), fovea and tuple(fovea), side, _decode_disc(cup))
        case "disc" | "cup":
            return _decode_disc(value)
        case "trunks":
            return tuple(TrunkChoice(**choice) for choice in value)
        case "verdict":
            return Verdict(*value)
    return tuple(value) if isinstance(value, list) else value


def pack_arrays(*arrays: ArrayLike) -> bytes:
    content = BytesIO()
    for array in arrays:
        np.save(content, array, allow_pickle=False)
    return zlib.compress(content.getvalue(), 1)


def unpack_arrays(data: bytes) -> list[Array]:
    content = zlib.decompress(data)
    file, arrays = BytesIO(content), []
    while file.tell() < len(content):
        arrays.append(np.load(file, allow_pickle=False))
    return arrays


def _unpack_bits(shape: Array, bits: Array) -> Mask:
    return np.unpackbits(bits, count=int(shape.prod())).reshape(shape).view(bool)


def _encode_disc(disc: Disc | None) -> _EncodedDisc | None:
    return (disc.outline.tolist(), [int(side) for side in disc.shape]) if disc else None


def _decode_disc(stored: _EncodedDisc | None) -> Disc | None:
    return Disc(np.array(stored[0]), (stored[1][0], stored[1][1])) if stored else None
