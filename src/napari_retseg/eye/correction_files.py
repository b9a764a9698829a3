"""Export of corrections to a directory of PNG and JSON files, and their import.

Masks are in the directory itself, and each other part is in a subdirectory. Format 2 identifies an
image by its ImageId, and stores with the classes the mask that they were drawn on.
"""

import base64
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.units import check_disc_radius
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.image_planes import ImagePlanes
from napari_retseg.eye.serialisation import pack_part, unpack_part
from napari_retseg.io.file_scan import read_info
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.label_directories import (
    IDENTIFIERS_KEY,
    LabelFile,
    list_candidate_paths,
    read_identifiers,
    read_matching_labels,
    read_png_text,
    replace_file,
    write_label_directory,
)
from napari_retseg.io.name_match import match_by_name
from napari_retseg.io.output_names import assign_output_names
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.stacks.plane_stack import Index, get_plane_number

FORMAT = 2
DIRECTORY_NAMES = {
    "fov": "field of view",
    "mask": "vessels",
    "classes": "arteries and veins",
    "disc": "optic disc",
    "cup": "optic cup",
    "fovea": "fovea",
    "strokes": "strokes",
}
"""The subdirectory of each part but the mask, in dependency order. Layers have the same names."""
MARKER_PARTS = ("disc", "cup", "fovea")
CLASS_DEFINITIONS_FILE = "classes.json"

type ClassDefinitions = dict[str, dict[str, Any]]
"""The name and settings of each painted class, by its label as text."""

_MASK_KEY = "retseg mask"


@dataclass(frozen=True)
class SavedPart:
    """One part of one image, as a file or a layer holds it."""

    values: Array
    """Labels (H, W), or points (n, 2), which are empty if the image has no such landmark."""
    mask: Mask | None = None
    """For classes: the vessel mask that they were drawn on, if it is known."""


def set_part(eye: Eye, part: str, packed: bytes | None) -> Eye:
    """Replace one correction, without computing the prediction to compare it with."""
    return eye.with_corrections(eye.corrections.updated({part: packed}))


def apply_saved_part(eye: Eye, part: str, saved: SavedPart) -> Eye:
    """Return ``eye`` with one part as saved. Only "classes" needs the Eye's predictions."""
    values = saved.values
    if part == "strokes":
        return eye.corrected(strokes=values)
    if part == "classes":
        # Outside the mask that they were drawn on, the saved zeros say nothing about any vessel.
        mask = saved.mask if saved.mask is not None else eye.mask if eye.mask.any() else values != 0
        drawn = set_part(eye, "mask", pack_part("mask", mask)).corrected(classes=values)
        return set_part(eye, part, drawn.corrections.packed.get(part))
    if part not in MARKER_PARTS:
        if part == "fov" and not values.any():
            raise RetsegError("The field of view is empty: fov has no pixel set.")
        return set_part(eye, part, pack_part(part, values != 0))
    if not len(values):
        return set_part(eye, part, pack_part(part, None))
    if part == "fovea":
        return set_part(eye, part, pack_part(part, tuple(values[0].tolist())))
    outline = Disc(values, eye.shape)
    if part == "disc":
        check_disc_radius(outline.radius, max(eye.shape))
    return set_part(eye, part, pack_part(part, outline))


def get_points(landmark: Disc | tuple[float, float] | None) -> Array:
    """Return an outline or a point as (n, 2) rows and columns."""
    if landmark is None:
        return np.empty((0, 2))
    return landmark.outline if isinstance(landmark, Disc) else np.array([landmark], float)


def get_part_directory(directory: Path, part: str) -> Path:
    return directory if part == "mask" else directory / DIRECTORY_NAMES[part]


def describe_label_file(
    planes: ImagePlanes | None, index: Index, read_labels: Callable[[], Array], **texts: str
) -> LabelFile:
    """Describe a PNG that records which plane of ``planes`` it belongs to."""
    if planes is None or planes.get_info(index).error:
        return LabelFile(read_labels)
    identifiers = {IDENTIFIERS_KEY: " ".join(sorted(planes.get_identifiers(index)))}
    return LabelFile(read_labels, identifiers | texts, partial(planes.matches, index))


def export_part(directory: Path, planes: ImagePlanes, index: Index, part: str, eye: Eye) -> None:
    """Write one part of the Eye of plane ``index`` under ``directory``."""
    directory, number = get_part_directory(directory, part), get_plane_number(index, planes.leading)
    if part in MARKER_PARTS:
        _write_marker(directory, planes, index, get_points(eye.corrections[part]))
        return
    texts = {}
    if part == "classes":
        texts[_MASK_KEY] = base64.b64encode(pack_part("mask", eye.mask)).decode()
    file = describe_label_file(planes, index, lambda: getattr(eye, part), **texts)
    write_label_directory(directory, planes.infos, {number: file})


def read_parts(directory: Path, planes: ImagePlanes) -> dict[str, dict[Index, SavedPart]]:
    """Read every part in ``directory`` that belongs to one of ``planes``.

    Raises
    ------
    RetsegError
        If a file is damaged, has the wrong size, or belongs to another image of the same name.
    """
    parts = {}
    for part in DIRECTORY_NAMES:
        source = get_part_directory(directory, part)
        if not (source.is_dir() and any(map(_is_data_file, source.iterdir()))):
            continue
        if part in MARKER_PARTS:
            parts[part] = _read_markers(source, planes)
        else:
            parts[part] = read_label_directory(source, planes, is_mask=part == "mask")
    return {part: saved for part, saved in parts.items() if saved}


def read_label_directory(
    directory: Path, planes: ImagePlanes, *, is_mask: bool, verify: bool = True
) -> dict[Index, SavedPart]:
    """Read the label files named for ``planes``. ``verify`` checks them against the pixels."""
    saved, files = {}, match_by_name(planes.infos, read_info(directory))
    for index, info, file in zip(np.ndindex(planes.leading), planes.infos, files, strict=True):
        if file is None:
            continue
        labels, identifiers = read_matching_labels(file, info), read_identifiers(file.file)
        if verify and identifiers and not planes.matches(index, identifiers):
            raise RetsegError(f"{file.name} was painted on another photograph of the same name.")
        if verify and is_mask and not identifiers:
            check_mask(labels != 0, planes.read_pixels(index), name=file.name)
        saved[index] = SavedPart(labels, _read_drawn_mask(file.file))
    return saved


def write_class_definitions(directory: Path, definitions: ClassDefinitions) -> None:
    """Write the names of the painted classes beside the strokes in ``directory``."""
    if definitions:
        replace_file(directory / CLASS_DEFINITIONS_FILE, json.dumps(definitions, indent=1).encode())


def read_class_definitions(directory: Path) -> ClassDefinitions:
    path = directory / CLASS_DEFINITIONS_FILE
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise RetsegError(f"{path} is damaged: {error}") from error


def _is_data_file(path: Path) -> bool:
    return path.is_file() and path.name[0] != "." and path.name != CLASS_DEFINITIONS_FILE


def _read_drawn_mask(path: Path) -> Mask | None:
    text = read_png_text(path, _MASK_KEY)
    try:
        return unpack_part("mask", base64.b64decode(text)) if text else None
    except (ValueError, zlib.error) as error:
        raise RetsegError(f"{path} is damaged: {error}") from error


def _write_marker(directory: Path, planes: ImagePlanes, index: Index, points: Array) -> None:
    def is_writable(path: Path) -> bool:
        try:
            return planes.matches(index, _read_marker(path)[0])
        except RetsegError, OSError:
            return True

    name = assign_output_names(planes.infos)[get_plane_number(index, planes.leading)]
    paths = list_candidate_paths(directory, planes.get_info(index), name, ".json")
    record = {"format": FORMAT, "photograph": sorted(planes.get_identifiers(index))}
    content = json.dumps(record | {"points": points.tolist()}).encode()
    replace_file(next(filter(is_writable, paths), paths[-1]), content)


def _read_markers(directory: Path, planes: ImagePlanes) -> dict[Index, SavedPart]:
    saved = {}
    files = match_by_name(planes.infos, [PlaneInfo(path) for path in directory.glob("*.json")])
    for index, file in zip(np.ndindex(planes.leading), files, strict=True):
        if file is not None:
            identifiers, points = _read_marker(file.file)
            if not planes.matches(index, identifiers):
                raise RetsegError(f"{file.name} was drawn on another photograph of the same name.")
            saved[index] = SavedPart(points)
    return saved


def _read_marker(path: Path) -> tuple[set[str], Array]:
    try:
        record = json.loads(path.read_bytes())
        is_newer, identifiers = record["format"] > FORMAT, set(record["photograph"])
        points = np.array(record["points"], float).reshape(-1, 2)
    except (ValueError, KeyError, TypeError) as error:
        raise RetsegError(f"{path} is damaged: {error}") from error
    if is_newer:
        raise RetsegError(f"{path} has format {record['format']}. Upgrade to open it.")
    return identifiers, points
