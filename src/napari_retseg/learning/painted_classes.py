"""Names, table columns and measurements of the classes that a user paints."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from numbers import Integral

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.morphometry.summary_schema import make_empty_summary
from napari_retseg.segmentation.strokes import FIRST_CLASS_LABEL, MAX_LABEL

__all__ = [
    "CLASS_COLOURS",
    "FIRST_CLASS_LABEL",
    "MAX_LABEL",
    "get_column_prefix",
    "list_class_columns",
    "measure_classes",
    "measure_classes_by_region",
    "remove_not_vessel",
    "validate_class_names",
]

MAX_NAME_LENGTH = 60
CLASS_COLOURS = {
    3: "#00e5ff",
    4: "#76ff03",
    5: "#d500f9",
    6: "#ffffff",
    7: "#2979ff",
    8: "#1de9b6",
    9: "#8d9bb5",
    10: "#ff80ab",
}
"""The display colour of each label. None is orange, so that all contrast with a fundus."""
_FRAGMENT_FRACTION = 0.001  # of the vessel mask's area; about 30 pixels on DRIVE
_RESERVED_PREFIXES = ("vessel", "background", "artery", "vein", "disc", "cup", "fov", "painted")

type ClassValues = dict[str, float | int]


def get_column_prefix(class_name: str) -> str:
    """The name in lower case, with an underscore for each run of other characters than letters,
    combining marks and digits: "Hard exudate" gives ``hard_exudate``."""
    folded = unicodedata.normalize("NFKC", class_name).casefold()
    retained = "".join(c if unicodedata.category(c)[0] in "LMN" else "_" for c in folded)
    return re.sub("_+", "_", retained).strip("_")


def list_class_columns(class_names: Mapping[int, str]) -> list[str]:
    """``<class>_area`` and ``<class>_count`` for each class, in the order of the labels."""
    prefixes = [get_column_prefix(class_names[label]) for label in sorted(class_names)]
    return [f"{prefix}_{quantity}" for prefix in prefixes for quantity in ("area", "count")]


def validate_class_names(class_names: Mapping[int, str]) -> dict[int, str]:
    """Return the names sorted by label, with runs of white space collapsed.

    Raises
    ------
    RetsegError
        If there is no class, a label is not from 3 to 10, a name is too long or has no letter or
        digit, or a name's columns equal those of another class or of the summary.
    """
    if not isinstance(class_names, Mapping) or not class_names:
        raise RetsegError('class_names must map labels to names, such as {3: "exudate"}.')
    summary_keys = make_empty_summary(rings=True)
    validated: dict[int, str] = {}
    names_by_prefix: dict[str, str] = {}
    for label, text in class_names.items():
        if not isinstance(label, Integral) or not FIRST_CLASS_LABEL <= label <= MAX_LABEL:
            raise RetsegError(
                f"A class label must be an integer from {FIRST_CLASS_LABEL} to {MAX_LABEL}, got "
                f"{label!r}. Labels 1 and 2 are vessel and background."
            )
        if not isinstance(text, str) or not (prefix := get_column_prefix(text)):
            raise RetsegError(f"The name of class {label} needs a letter or a digit, got {text!r}.")
        name = " ".join(text.split())
        if len(name) > MAX_NAME_LENGTH or any(
            unicodedata.category(c) in ("Cc", "Cs") for c in name
        ):
            raise RetsegError(
                f"The name of class {label} must be at most {MAX_NAME_LENGTH} printable "
                f"characters, got {name[: MAX_NAME_LENGTH + 1]!r}."
            )
        if prefix in names_by_prefix:
            raise RetsegError(
                f"The classes {names_by_prefix[prefix]!r} and {name!r} would share the column "
                f"{prefix}_area. Rename one."
            )
        if prefix in _RESERVED_PREFIXES or summary_keys.keys() & list_class_columns({label: name}):
            raise RetsegError(
                f"The class name {name!r} is reserved for a built-in measurement. Choose another."
            )
        names_by_prefix[prefix] = validated[int(label)] = name
    return dict(sorted(validated.items()))


def measure_classes(
    labels: Array,
    class_names: Mapping[int, str],
    pixel_area: float = 1.0,
    region: Mask | None = None,
) -> ClassValues:
    """``<class>_area`` and ``<class>_count`` in one region. See ``measure_classes_by_region``."""
    return measure_classes_by_region(labels, class_names, pixel_area, {"": region})[""]


def measure_classes_by_region(
    labels: Array,
    class_names: Mapping[int, str],
    pixel_area: float,
    regions: Mapping[str, Mask | None],
) -> dict[str, ClassValues]:
    """The area and the number of 8-connected objects of each class, in each region.

    An object is counted at its pixel nearest to its centroid, so the counts of regions that
    partition the image add up to the total.

    Parameters
    ----------
    labels : (H, W) array
        0, or a key of ``class_names``.
    class_names
        The name of each label.
    pixel_area
        The area of one pixel, in the unit of the result.
    regions
        A bool (H, W) mask for each name. None is the whole image.

    Returns
    -------
    dict
        For each region, the values of ``list_class_columns(class_names)``.
    """
    values: dict[str, ClassValues] = {name: {} for name in regions}
    for label in sorted(class_names):
        area_column, count_column = list_class_columns({label: class_names[label]})
        pixels, centres = locate_objects(np.ascontiguousarray(labels == label))
        for name, region in regions.items():
            pixel_count, object_count = (
                len(index) if region is None else int(np.count_nonzero(region.take(index)))
                for index in (pixels, centres)
            )
            values[name] |= {area_column: pixel_count * pixel_area, count_column: object_count}
    return values


def locate_objects(mask: Mask) -> tuple[Array, Array]:
    """The flat indices of the pixels of ``mask``, and of each object's most central pixel."""
    pixels = np.flatnonzero(mask)
    if not len(pixels):
        return pixels, pixels
    objects = cv2.connectedComponents(mask.view(np.uint8))[1].take(pixels) - 1
    sizes = np.bincount(objects)
    squared_distance = sum(
        (coordinate - (np.bincount(objects, coordinate) / sizes)[objects]) ** 2
        for coordinate in np.divmod(pixels, mask.shape[1])
    )
    order = np.lexsort((squared_distance, objects))
    return pixels, pixels[order[np.cumsum(sizes) - sizes]]


def remove_not_vessel(mask: Mask, labels: Array, not_vessel: Collection[int]) -> Mask:
    """The vessel ``mask`` (H, W) without the pixels whose label is in ``not_vessel``.

    Small fragments that the removal disconnects are dropped too.
    """
    if not not_vessel or not (removed := mask & np.isin(labels, list(not_vessel))).any():
        return mask
    remaining = np.ascontiguousarray(mask & ~removed)
    _, components, stats, _ = cv2.connectedComponentsWithStats(remaining.view(np.uint8))
    is_fragment = np.zeros(len(stats), bool)
    is_fragment[components[cv2.dilate(removed.view(np.uint8), None).view(bool)]] = True
    is_fragment &= stats[:, cv2.CC_STAT_AREA] < _FRAGMENT_FRACTION * np.count_nonzero(mask)
    return remaining & ~is_fragment[components]
