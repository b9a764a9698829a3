"""The change to an Eye for each of a grader's gestures."""

from dataclasses import replace
from itertools import chain
from typing import Any

import cv2
import numpy as np

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye, Verdict
from napari_retseg.eye.vessel_classes import ARTERY, CROSSING, VEIN, as_labels
from napari_retseg.morphometry.hit_test import Vessel
from napari_retseg.morphometry.measurement import Report
from napari_retseg.morphometry.trunk_types import TrunkAction, TrunkChoice

Point = tuple[float, float]
UNCLASSED = 4
"""The label of a vessel that is neither artery (1), vein (2) nor a crossing of them (3)."""
_TRACED_PARTS = {"fov", "mask", "disc", "painted"}
_VOTING_PIXEL_COUNT = 25
_PROBE_DISTANCE = 0.008  # of the image's shorter side: about one width of a large vessel
_TRUNK_SNAP_RADII = 0.2  # disc radii from a click to a measured stretch


def get_labels(eye: Eye) -> Array:
    """Return the mask and the classes as one label image, to show and to paint on."""
    labels = eye.classes
    labels[eye.mask & (labels == 0)] = UNCLASSED
    return labels


def get_report(eye: Eye) -> Report:
    """Return the Eye's measurements. A reject's are those that it would have if accepted."""
    if eye.withheld:
        _ = eye.segments  # which caches the measurements for the Eyes derived from this one
    report = eye.report or eye.corrected(verdict=Verdict(True)).report
    assert report
    return report


def prepare_hit_test(eye: Eye) -> None:
    """Build the Eye's index of vessel pixels, which the first click would otherwise wait for."""
    get_report(eye).vessel_at(0, 0)


def paint_vessels(eye: Eye, indices: Array, labels: Array) -> Eye:
    """Return the Eye with ``labels``, as in ``get_labels``, at the flat ``indices``."""
    mask, classes = eye.mask.copy(), eye.classes
    mask.put(indices, labels != 0)
    classes.put(indices, np.where(labels <= CROSSING, labels, 0))
    return eye.corrected(mask=mask, classes=classes)


def remove_vessel(eye: Eye, point: Point) -> Eye:
    """Remove the vessel at ``point``. Its branches stay, since they may be true vessels."""
    vessel = _require_vessel(eye, point, branches=False)
    mask, arteries, veins = vessel.removed(eye.mask, eye.arteries, eye.veins)
    return eye.corrected(mask=mask, classes=as_labels(arteries, veins))


def paint_classes(eye: Eye, indices: Array, labels: Array) -> Eye:
    """Return the Eye with the classifier's ``labels`` at the flat ``indices``."""
    if unknown := set(np.unique(labels).tolist()) - {0, *eye.class_names}:
        raise RetsegError(f"Label {min(unknown)} is not one of this study's painted classes.")
    painted = eye.painted.copy()
    painted.put(indices, labels)
    return eye.corrected(painted=painted)


def toggle_trunk(eye: Eye, point: Point) -> Eye:
    """Leave out the trunk at ``point`` if it is used, and otherwise bring its vessel in."""
    report = get_report(eye)
    if (trunk := _find_trunk(eye, report, point)) is None:
        return _add_trunk_choice(eye, "include", point)
    anchor, is_used = (trunk["row"], trunk["column"]), trunk["used"]
    # A second click withdraws the first, so that the image does not count as corrected.
    remaining = [
        choice
        for choice in eye.trunk_choices
        if choice.action == "move"
        or _find_trunk(eye, report, (choice.row, choice.column), anchor) is None
    ]
    if len(remaining) < len(eye.trunk_choices):
        withdrawn = eye.corrected(trunks=remaining)
        restored = _find_trunk(eye, get_report(withdrawn), anchor)
        if bool(restored and restored["used"]) != is_used:
            return withdrawn
    choice = TrunkChoice("exclude" if is_used else "include", *anchor, trunk["kind"])
    return eye.corrected(trunks=(*remaining, choice))


def move_trunk(eye: Eye, point: Point) -> Eye:
    """Centre the measured stretch of the vessel at ``point`` on that point."""
    return _add_trunk_choice(eye, "move", point)


def _add_trunk_choice(eye: Eye, action: TrunkAction, point: Point) -> Eye:
    if eye.disc is None:
        raise RetsegError("Trunks are measured around the optic disc. Mark the disc first.")
    if _require_vessel(eye, point, branches=False).kind is None:
        raise RetsegError("That vessel is neither an artery nor a vein. Give it a class first.")
    return eye.corrected(trunks=(*eye.trunk_choices, TrunkChoice(action, *point)))


def _find_trunk(
    eye: Eye, report: Report, point: Point, anchor: Point | None = None
) -> dict[Any, Any] | None:
    """Return the trunk whose stretch is at ``point``. With ``anchor``, only if it is that one."""
    trunks = report.trunks.to_dict("records")
    distances = [np.linalg.norm(trunk["stretch"] - point, axis=1).min() for trunk in trunks]
    if not trunks or eye.disc is None or min(distances) > _TRUNK_SNAP_RADII * eye.disc.radius:
        return None
    trunk = trunks[int(np.argmin(distances))]
    return trunk if anchor in (None, (trunk["row"], trunk["column"])) else None


def get_mean_pixel_size(eye: Eye) -> float:
    """Return the length of a pixel in the unit of the Eye's calibres."""
    return 1.0 if eye.pixel_size is None else float(np.mean(eye.pixel_size))


def make_red_free(rgb: Array) -> Array:
    """Return the green channel of a uint8 RGB image, with its local contrast equalised."""
    return cv2.createCLAHE(3.0, (8, 8)).apply(np.ascontiguousarray(rgb[..., 1]))


def set_outline(eye: Eye, part: str, outline: Array | None) -> Eye:
    """Set the "disc" or the "cup"."""
    return eye.corrected(**{part: None if outline is None else Disc(outline, eye.shape)})


def set_fovea(eye: Eye, point: Point | None) -> Eye:
    return eye.corrected(fovea=point)


def reset_to_prediction(eye: Eye) -> Eye:
    """Remove every correction and the verdict. Training strokes change no number, and stay."""
    return eye.with_corrections(
        eye.reverted().corrections.updated({"strokes": eye.corrections.packed.get("strokes")})
    )


class VesselPicker:
    """Swaps vessels as they are traced with the predicted classes.

    A swap then changes no vessel's extent, so a second click on it restores the same pixels.
    """

    def __init__(self) -> None:
        self._unswapped: Eye | None = None

    def prepare(self, eye: Eye) -> None:
        """Precompute what the next ``swap_vessel`` needs."""
        prepare_hit_test(self._get_unswapped(eye))

    def swap_vessel(self, eye: Eye, point: Point, branches: bool = True) -> Eye:
        """Make the artery at ``point`` a vein, or the vein an artery."""
        unswapped = self._get_unswapped(eye)
        vessel = _require_vessel(unswapped, point, branches)
        label = _find_class_near(eye, vessel, point)
        if {label, _find_class_near(unswapped, vessel, point)} == {ARTERY, VEIN}:
            classes, predicted = eye.classes, unswapped.classes
            classes[vessel.pixels] = predicted[vessel.pixels]
            if np.array_equal(classes, predicted):
                return eye.reverted("classes")
            return eye.corrected(classes=classes)
        vessel = replace(vessel, kind="artery" if label == ARTERY else "vein")
        return eye.corrected(classes=as_labels(*vessel.turned(eye.arteries, eye.veins)))

    def _get_unswapped(self, eye: Eye) -> Eye:
        cached = self._unswapped
        if (
            cached is None
            or cached.predictions is not eye.predictions
            or cached.corrections.list_differences(eye.corrections) & _TRACED_PARTS
        ):
            cached = self._unswapped = eye.reverted("classes")
        return cached


def _find_class_near(eye: Eye, vessel: Vessel, point: Point) -> int:
    """Return the commonest label of the vessel's own pixels nearest to ``point``."""
    rows, columns = vessel.pixels
    labels = as_labels(eye.arteries[rows, columns], eye.veins[rows, columns])
    order = np.argsort(np.hypot(rows - point[0], columns - point[1]), kind="stable")
    votes = labels[order][(vessel.crossed[order] < 0) & (labels[order] != CROSSING)]
    return int(np.bincount(votes[:_VOTING_PIXEL_COUNT], minlength=1).argmax())


def _require_vessel(eye: Eye, point: Point, branches: bool) -> Vessel:
    """Return the vessel at ``point``, preferring one that includes the clicked pixel.

    At a junction, the nearest centreline can be a twig's, though the pixel is its parent's.
    """
    report = get_report(eye)
    if (nearest := report.vessel_at(*point, branches=branches)) is None:
        raise RetsegError("There is no vessel there. To add one, paint it.")
    row, column = np.minimum(np.rint(point).astype(int), np.subtract(eye.shape, 1))
    if not eye.mask[row, column]:
        return nearest
    offsets = _PROBE_DISTANCE * min(eye.shape) * np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    others = (report.vessel_at(*probe, branches=branches) for probe in offsets + point)
    for vessel in filter(None, chain([nearest], others)):
        if ((vessel.pixels[0] == row) & (vessel.pixels[1] == column)).any():
            return vessel
    return nearest
