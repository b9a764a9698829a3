"""The corrected parts of an Eye, and the validation of new values for them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.units import check_disc_radius
from napari_retseg.eye.serialisation import Verdict, pack_part, unpack_part
from napari_retseg.eye.vessel_classes import CROSSING, NEITHER, as_labels, mark_untouched
from napari_retseg.learning.painted_classes import remove_not_vessel
from napari_retseg.morphometry.trunk_types import TrunkChoice
from napari_retseg.preprocessing.prepared_image import as_mask
from napari_retseg.segmentation.strokes import MAX_LABEL

if TYPE_CHECKING:
    from napari_retseg.eye.eye import Eye

PARTS = (
    *("fov", "painted", "mask", "classes", "disc", "cup", "fovea", "side"),
    *("trunks", "strokes", "verdict"),
)
"""The parts that can be corrected. Each depends only on those before it."""
ANNOTATION_PARTS = ("strokes", "verdict")
"""The parts that change no measurement."""
ERASED = 255
"""In the correction of ``painted``: the pixel has no class, whatever is predicted."""
_AS_PREDICTED = object()


class Corrections(Mapping[str, Any]):
    """Corrected values by part. They are held packed, so that an undo stack needs little memory.

    ``revision`` is that of the store when they were loaded, and is ignored in comparisons.
    """

    def __init__(self, packed: Mapping[str, bytes | None] | None = None, revision: int = 0) -> None:
        self.packed = {part: data for part in PARTS if packed and (data := packed.get(part))}
        self.revision = revision

    def __getitem__(self, part: str) -> Any:
        return unpack_part(part, self.packed[part])

    def __contains__(self, part: object) -> bool:
        return part in self.packed

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Corrections):
            return self.packed == other.packed
        return super().__eq__(other)

    def __repr__(self) -> str:
        return f"Corrections({', '.join(self)})"

    def updated(self, packed: Mapping[str, bytes | None]) -> Corrections:
        """A copy with the ``packed`` parts replaced. None removes a part."""
        return Corrections({**self.packed, **packed}, self.revision)

    def without(self, *parts: str) -> Corrections:
        _check_part_names(parts)
        return self.updated(dict.fromkeys(parts))

    def list_differences(self, other: Corrections) -> set[str]:
        return {part for part in PARTS if self.packed.get(part) != other.packed.get(part)}


def apply_changes(eye: Eye, changes: Mapping[str, Any]) -> Eye:
    """Apply ``changes`` in dependency order. A part equal to its prediction is not stored."""
    changes = dict(changes)
    if "arteries" in changes or "veins" in changes:
        both = [changes.pop(name, getattr(eye, name)) for name in ("arteries", "veins")]
        arteries, veins = (as_mask(one, eye.shape, "mask of a class") for one in both)
        changes["classes"] = as_labels(arteries, veins)
    _check_part_names(changes)
    original, classifier = eye, eye.predictions.classifier
    if "painted" in changes and classifier and classifier.not_vessel:
        labels = _as_label_image(changes["painted"], eye.shape, "painted", MAX_LABEL)
        mask = as_mask(changes.get("mask", eye.mask), eye.shape, "mask")
        added = labels * (labels != eye.painted)
        changes["mask"] = remove_not_vessel(mask, added, classifier.not_vessel)
    for part in filter(changes.__contains__, PARTS):
        if part == "classes":
            eye = _apply_classes(eye, original, changes[part])
        elif part == "mask" and "fov" in changes and eye.predictions.method is None:
            # The prediction for the new field of view is unknown, so it may differ from this mask.
            eye = _set_part(eye, part, as_mask(changes[part], eye.shape, "mask"))
        else:
            eye = _set_part(eye, part, _compute_correction(eye, part, changes[part]))
    return eye


def check_verdict(verdict: object) -> None:
    """Raise RetsegError unless ``verdict`` is a Verdict or None."""
    if not isinstance(verdict, Verdict | None):
        raise RetsegError(f"verdict must be rs.Verdict(accepted, reason) or None, got {verdict!r}.")


def _set_part(eye: Eye, part: str, value: Any) -> Eye:
    data = None if value is _AS_PREDICTED else pack_part(part, value)
    return eye.with_corrections(eye.corrections.updated({part: data}))


def _compute_correction(eye: Eye, part: str, value: Any) -> Any:
    """Validate ``value`` and return its stored form, or ``_AS_PREDICTED``."""
    match part:
        case "fov" | "mask":
            mask = as_mask(value, eye.shape, "field of view" if part == "fov" else "mask")
            if part == "fov" and not mask.any():
                raise RetsegError("The field of view is empty: fov has no pixel set.")
            return (
                _AS_PREDICTED if np.array_equal(mask, getattr(eye.reverted(part), part)) else mask
            )
        case "strokes" | "painted":
            labels = _as_label_image(value, eye.shape, part, MAX_LABEL)
            if part == "painted":
                changed = labels != eye.predictions.painted
                labels = np.where(labels == 0, np.uint8(ERASED), labels) * changed
            return labels if labels.any() else _AS_PREDICTED
        case "trunks":
            choices = tuple(value or ())
            if not all(isinstance(choice, TrunkChoice) for choice in choices):
                raise RetsegError(f"trunks must be a sequence of rs.TrunkChoice, got {value!r}.")
            return choices or _AS_PREDICTED
        case "verdict":
            check_verdict(value)
            return _AS_PREDICTED if value is None else value
        case "side" if value not in ("left", "right", None):
            raise RetsegError(f'side must be "left", "right" or None, got {value!r}.')
        case "disc" | "cup" if value is not None:
            value = _as_outline(value, eye.shape, part)
        case "fovea" if value is not None:
            value = _as_floats(value, 2, "fovea must be (row, column)")
    predicted = getattr(eye.reverted(part), part)
    return _AS_PREDICTED if pack_part(part, value) == pack_part(part, predicted) else value


def _apply_classes(eye: Eye, original: Eye, value: Any) -> Eye:
    """Correct the vessel pixels of ``eye`` at which ``value`` differs from ``original.classes``."""
    meaning = ": 0 (none), 1 (artery), 2 (vein) and 3 (both)"
    requested = _as_label_image(value, eye.shape, "classes", CROSSING, meaning)
    changed = _find_class_differences(original, requested, eye.mask)
    if not changed.size:
        return eye
    corrected = _paint_classes(eye, requested, changed, drop_predicted=True)
    # A pixel set to its predicted class is not stored, and may then inherit a corrected one.
    moved = _find_class_differences(corrected, requested, eye.mask)
    moved = moved[np.isin(moved, changed, assume_unique=True) | (requested.take(moved) != 0)]
    return _paint_classes(corrected, requested, moved, False) if moved.size else corrected


def _find_class_differences(eye: Eye, requested: Array, mask: Mask) -> Array:
    """Return the flat indices within ``mask`` at which ``requested`` is not ``eye.classes``."""
    labels = eye.classes
    indices = np.flatnonzero(np.not_equal(labels, requested, out=labels.view(bool)))
    return indices[mask.take(indices)]


def _paint_classes(eye: Eye, requested: Array, indices: Array, drop_predicted: bool) -> Eye:
    painted = eye.corrections.get("classes", np.zeros(eye.shape, np.uint8))
    labels = requested.take(indices)
    stored = np.where(labels == 0, NEITHER, labels)
    if drop_predicted:
        predicted = eye.reverted("classes").vessel_classes
        stored[
            labels == as_labels(predicted.arteries.take(indices), predicted.veins.take(indices))
        ] = 0
    painted.put(indices, stored)
    mark_untouched(painted, eye.mask)
    return _set_part(eye, "classes", painted if painted.any() else _AS_PREDICTED)


def _as_label_image(
    value: Any, shape: tuple[int, int], part: str, max_label: int, meaning: str = ""
) -> Array:
    labels = np.asarray(value)
    is_valid = labels.shape == shape and labels.dtype.kind in "buif"
    if not (is_valid and labels.min() >= 0 and labels.max() <= max_label):
        raise RetsegError(
            f"{part} must have shape {shape} and hold labels from 0 to {max_label}{meaning}."
        )
    return labels.astype(np.uint8, copy=False)


def _as_outline(value: Any, shape: tuple[int, int], part: str) -> Disc:
    if isinstance(value, Disc):
        disc = Disc(value.outline, shape)
    elif np.ndim(value) == 2:
        disc = Disc.from_mask(as_mask(value, shape, f"{part}'s mask"))
    else:
        row, column, radius = _as_floats(
            value, 3, f"{part} must be (row, column, radius) or a mask"
        )
        if part == "disc":
            check_disc_radius(radius, max(shape))
        elif radius <= 0:
            raise RetsegError(f"The radius of cup must be positive, got {radius:g}.")
        return Disc.circle(row, column, radius, shape)
    if part == "disc":
        check_disc_radius(disc.radius, max(shape))
    return disc


def _as_floats(value: Any, count: int, requirement: str) -> tuple[float, ...]:
    try:
        numbers = np.asarray(value, float)
    except TypeError, ValueError:
        numbers = np.array([])
    if numbers.shape != (count,) or not np.isfinite(numbers).all():
        raise RetsegError(f"{requirement}, got {value!r}.")
    return tuple(numbers.tolist())


def _check_part_names(parts: Iterable[str]) -> None:
    if unknown := [part for part in parts if part not in PARTS]:
        raise RetsegError(f"{unknown[0]!r} is not one of an Eye's parts: {', '.join(PARTS)}.")
