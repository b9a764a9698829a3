"""An Eye: everything known about one photograph, and the one way from there to its numbers.

::

                    +-> mask -> arteries and veins --+
    photograph -> fov                                +-> numbers, unless rejected or excluded
                    +-> disc, fovea, side, quality --+

Each part is a user's correction if there is one, and otherwise the prediction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.anatomy.widefield import get_posterior_pole
from napari_retseg.core.anatomy_types import Disc, Quality, VesselClasses
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.eye import findings
from napari_retseg.eye.corrections import ERASED, PARTS, Corrections, apply_changes
from napari_retseg.eye.predictions import Predictions
from napari_retseg.eye.serialisation import Verdict as Verdict
from napari_retseg.eye.vessel_classes import as_labels, transfer_classes
from napari_retseg.learning.painted_classes import (
    ClassValues,
    list_class_columns,
    measure_classes_by_region,
)
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.summary_schema import Summary, make_empty_summary
from napari_retseg.morphometry.trunk_types import TrunkChoice

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_retseg.morphometry.measurement import Report

_DEPENDS_ON = {
    "fov": {"fov"},
    "mask": {"fov", "mask"},
    "vessel_classes": {"fov", "mask", "classes"},
    "painted": {"fov", "painted"},
    "disc": {"fov", "disc"},
    "cup": {"fov", "cup"},
    "_measured": {"fov", "mask", "classes", "disc", "cup", "fovea", "trunks"},
}
"""The costly results, and the corrections after which each must be computed again."""


@dataclass(frozen=True, eq=False, repr=False)
class Eye:
    """One photograph in named parts, as ``analyse`` and ``Study.eye`` give it.

    An Eye never changes: ``corrected`` returns a new one, which shares the unaffected results.
    Masks are read-only bool (H, W), and positions are (row, column).
    """

    _uncorrected: Predictions
    corrections: Corrections = field(default_factory=Corrections)
    pixel_size: float | Sequence[float] | None = None
    laterality: str | None = None
    """The side that the file states."""
    measuring: Measuring = field(default_factory=Measuring)
    measure_rejects: bool = False

    @cached_property
    def predictions(self) -> Predictions:
        """What the models give for this field of view, before any correction."""
        corrected = "fov" in self.corrections
        return self._uncorrected.restrict_to_fov(self.fov) if corrected else self._uncorrected

    @cached_property
    def fov(self) -> Mask:
        """bool (H, W): the field of view."""
        return _as_read_only(self._get_part("fov", self._uncorrected))

    @cached_property
    def mask(self) -> Mask:
        """bool (H, W): the vessels."""
        return _as_read_only(self._get_part("mask", self.predictions))

    @cached_property
    def vessel_classes(self) -> VesselClasses:
        """``arteries``, ``veins`` and ``confidence`` together, or why they are not told apart."""
        predictions = self.predictions
        if "mask" not in self.corrections and "classes" not in self.corrections:
            return predictions.vessel_classes
        painted = self.corrections.get("classes")
        return transfer_classes(
            predictions.reference_classes, self.mask, painted, predictions.classify
        )

    @cached_property
    def painted(self) -> Array:
        """uint8 (H, W): 0, or the label of one of the classifier's classes."""
        labels = self.predictions.painted
        if (edits := self.corrections.get("painted")) is not None:
            labels = np.where(edits == 0, labels, edits * (edits != ERASED))
        return _as_read_only(labels)

    @property
    def class_names(self) -> dict[int, str]:
        """The name of each label of ``painted``. Empty without a classifier."""
        classifier = self._uncorrected.classifier
        return dict(classifier.class_names) if classifier else {}

    @property
    def strokes(self) -> Array:
        """uint8 (H, W): training strokes, with 0 where there are none. They change no number."""
        strokes = self.corrections.get("strokes")
        return np.zeros(self.shape, np.uint8) if strokes is None else strokes

    @property
    def trunk_choices(self) -> tuple[TrunkChoice, ...]:
        """A grader's decisions about the trunks of CRAE and CRVE, in order."""
        return self.corrections.get("trunks", ())

    @cached_property
    def disc(self) -> Disc | None:
        """The optic disc. None if none was found, or a grader removed it."""
        return self._get_part("disc", self.predictions.landmarks)

    @cached_property
    def cup(self) -> Disc | None:
        """The optic cup. None if none was found, or a grader removed it."""
        return self._get_part("cup", self.predictions.landmarks)

    @property
    def fovea(self) -> tuple[float, float] | None:
        """The (row, column) of the fovea, or None."""
        return self._get_part("fovea", self.predictions.landmarks)

    @property
    def side(self) -> str | None:
        """Which eye it is, "left" or "right": as corrected, as the file states, or as it looks."""
        return self.corrections.get("side", self.laterality or findings.infer_image_side(self))

    @property
    def quality(self) -> Quality:
        """The photograph's score and grade, the reasons for them, and its gradable area."""
        return self.predictions.quality

    @property
    def verdict(self) -> Verdict | None:
        """A grader's decision to accept or exclude the photograph, or None."""
        return self.corrections.get("verdict")

    @cached_property
    def posterior_pole(self) -> Mask | None:
        """bool (H, W): the region that a widefield image's numbers cover. None for any other."""
        pole = get_posterior_pole(self.fov, self.disc, self.fovea)
        return None if pole is None else _as_read_only(pole)

    @property
    def measured_region(self) -> str:
        """Which region the numbers cover: "field of view" or "posterior pole"."""
        return "field of view" if self.posterior_pole is None else "posterior pole"

    @cached_property
    def _measured(self) -> Report:
        report = self.measure_region(None)
        self._uncorrected.last_report = report
        return report

    def measure_region(self, region: ArrayLike | None) -> Report:
        """Measure the vessels within an area, even if the Eye's numbers are ``withheld``.

        Parameters
        ----------
        region : (H, W) array or None
            Every value but 0 is inside. None is the whole ``measured_region``.

        Returns
        -------
        Report

        Raises
        ------
        RetsegError
            If ``region`` does not have the photograph's shape.
        """
        from napari_retseg.morphometry.measurement import measure  # loads pandas

        # Accepting a rejected photograph overrides its gradable area too.
        gradable = None if self.quality.grade == "reject" else self.quality.gradable
        return measure(
            self.mask,
            self.image,
            self.fov if self.posterior_pole is None else self.posterior_pole,
            self.pixel_size,
            arteries=self.arteries,
            veins=self.veins,
            disc=self.disc,
            fovea=self.fovea,
            cup=self.cup,
            confidence=self.confidence,
            trunk_choices=self.trunk_choices,
            gradable=gradable,
            reuse=self._uncorrected.last_report,
            vessels=self.predictions.polarity,
            region=region,
            settings=self.measuring,
            check=False,  # a mask from outside is checked as it comes in
        )

    def corrected(self, **parts: Any) -> Eye:
        """Return this Eye with some parts replaced. Only what depends on them is recomputed.

        Parameters
        ----------
        fov, mask : (H, W) array
        classes, or arteries and veins : (H, W) array
            As the attributes. The pixels that differ keep their class through later mask edits.
        painted, strokes : (H, W) array
            As the attributes.
        trunks : sequence of TrunkChoice
            All the choices, in order. Extend ``trunk_choices`` to add one.
        disc, cup : Disc, (row, column, radius), mask or None
        fovea : (row, column) or None
        side : "left", "right" or None
        verdict : Verdict or None

        Returns
        -------
        Eye

        Raises
        ------
        RetsegError
            If a keyword is not one of these, or its value has the wrong type or shape.
        """
        return apply_changes(self, parts)

    def reverted(self, *parts: str) -> Eye:
        """Return this Eye with some parts back at their predictions.

        Parameters
        ----------
        *parts : str
            Keywords of ``corrected``. With none, every correction is removed.

        Returns
        -------
        Eye
        """
        return self.with_corrections(self.corrections.without(*(parts or PARTS)))

    def with_corrections(self, corrections: Corrections) -> Eye:
        """Return this Eye with exactly the given corrections, as to undo a mistake.

        Parameters
        ----------
        corrections : Corrections
            The ``corrections`` of an Eye of the same photograph.

        Returns
        -------
        Eye
        """
        eye, changed = (
            replace(self, corrections=corrections),
            corrections.list_differences(self.corrections),
        )
        for name, parts in _DEPENDS_ON.items():
            if name in vars(self) and not parts & changed:
                vars(eye)[name] = vars(self)[name]
        return eye

    def _get_part(self, part: str, predicted: object) -> Any:
        return self.corrections[part] if part in self.corrections else getattr(predicted, part)

    # The rest are views of the parts above.

    @property
    def image(self) -> Array:
        """The photograph's pixels, (H, W) or (H, W, 3)."""
        return self._uncorrected.image

    @property
    def origin(self) -> Any:
        """The handle of the study that loaded this Eye. None for any other Eye."""
        return self._uncorrected.origin

    @property
    def shape(self) -> tuple[int, int]:
        """The photograph's (H, W)."""
        return self.image.shape[0], self.image.shape[1]

    @property
    def arteries(self) -> Mask:
        """bool (H, W): the arteries. A crossing is in both ``arteries`` and ``veins``."""
        return _as_read_only(self.vessel_classes.arteries)

    @property
    def veins(self) -> Mask:
        """bool (H, W): the veins."""
        return _as_read_only(self.vessel_classes.veins)

    @property
    def classes(self) -> Array:
        """uint8 (H, W): 0 none, 1 artery, 2 vein, 3 both. Each call gives a new array."""
        return as_labels(self.arteries, self.veins)

    @property
    def confidence(self) -> Array:
        """uint8 (H, W): in percent, the confidence of each pixel's class. 100 if corrected."""
        return _as_read_only(self.vessel_classes.confidence)

    @property
    def doubts(self) -> tuple[str, ...]:
        """Warnings about the anatomy, the classes and the calibres, as text."""
        return findings.list_doubts(self)

    @property
    def withheld(self) -> str | None:
        """Why there are no numbers. None if there are."""
        return findings.get_withheld_reason(self)

    @property
    def report(self) -> Report | None:
        """As ``measure`` gives it. None if the numbers are ``withheld``."""
        return None if self.withheld else self._measured

    @property
    def summary(self) -> Summary:
        """Has every key even if the numbers are ``withheld``."""
        if self.withheld:
            return make_empty_summary() | dict.fromkeys(list_class_columns(self.class_names))
        area = self.fov if self.posterior_pole is None else self.posterior_pole
        return self._measured.summary | self._measure_classes({"": area}).get("", {})

    def _measure_classes(self, regions: dict[str, Mask]) -> dict[str, ClassValues]:
        """The area and count of each painted class, by region. Empty without a classifier."""
        if not self.class_names:
            return {}
        pixel_area = np.prod(
            np.broadcast_to(1.0 if self.pixel_size is None else self.pixel_size, 2)
        )
        return measure_classes_by_region(self.painted, self.class_names, float(pixel_area), regions)

    @property
    def segments(self) -> DataFrame:
        """A row for each piece of vessel. Has none if the numbers are ``withheld``."""
        segments = self._measured.segments
        return segments.iloc[:0] if self.withheld else segments.copy()

    @property
    def trunks(self) -> DataFrame:
        """A row for each vessel considered for CRAE and CRVE. Has none if ``withheld``."""
        trunks = self._measured.trunks
        return trunks.iloc[:0] if self.withheld else trunks.copy()

    @property
    def regions(self) -> DataFrame:
        """The measurements of each region, indexed by its name. They are NaN if ``withheld``."""
        regions = self._measured.regions.copy()
        if self.class_names:
            visible = regions.index[regions["visible_fraction"] > 0]
            values = self._measure_classes({n: self._measured.get_region_mask(n) for n in visible})
            for column in list_class_columns(self.class_names):
                regions[column] = [values.get(n, {}).get(column, np.nan) for n in regions.index]
        return regions * np.nan if self.withheld else regions

    def __repr__(self) -> str:
        corrected = f", corrected: {', '.join(self.corrections)}" if self.corrections else ""
        return f"<Eye {self.shape[1]} x {self.shape[0]}{corrected}>"


def _as_read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
