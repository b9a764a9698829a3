"""The predicted parts of one image. Each is computed on first access."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_retseg.core.anatomy_types import Landmarks, Quality, VesselClasses
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.networks import AnatomyNetworks, get_networks
from napari_retseg.eye.vessel_classes import transfer_classes
from napari_retseg.learning.painted_classes import remove_not_vessel
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.method import Method
from napari_retseg.segmentation.pipeline import Result, build_result, resolve_method
from napari_retseg.segmentation.preparation import field_of_view, prepare_fundus

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import PixelClassifier
    from napari_retseg.morphometry.measurement import Report

STORED = (
    *("fov", "polarity", "scale", "mask", "landmarks", "quality"),
    *("reference_classes", "vessel_classes", "painted"),
)
"""The parts that a study keeps, so that no network need run again."""


class Predictions:
    """``parts`` are supplied, not computed. With no ``method`` they must include the mask."""

    def __init__(
        self,
        image: Array,
        method: Method | None,
        preparation: Preparation,
        classifier: PixelClassifier | None = None,
        networks: AnatomyNetworks | None = None,
        **parts: Any,
    ) -> None:
        self.image, self.method, self.preparation = image, method, preparation
        self.classifier, self.networks = classifier, networks or get_networks()
        self.origin: Any = None
        """Set by the study that the parts were loaded from."""
        self.valid_area: Mask | None = None
        """With no method: the field of view that stored parts were predicted in."""
        self.last_report: Report | None = None
        """The latest measurements of any Eye made from these, whose stages the next can reuse."""
        self._last_restriction: tuple[Mask, Predictions] | None = None
        self.supply_parts(**parts)

    def supply_parts(self, **parts: Any) -> None:
        vars(self).update({part: value for part, value in parts.items() if value is not None})
        if "vessel_classes" in parts:
            vars(self).setdefault("reference_classes", self.vessel_classes)

    def get_known_parts(self) -> dict[str, Any]:
        """The parts that have been supplied or computed so far."""
        parts = {part: vars(self)[part] for part in STORED if part in vars(self)}
        if parts.get("reference_classes") is parts.get("vessel_classes"):
            parts.pop("reference_classes", None)
        if self.classifier is None:
            parts.pop("painted", None)
        return parts

    def restrict_to_fov(self, fov: Mask) -> Predictions:
        """The predictions for another field of view. With no method, the computed parts stay."""
        last = self._last_restriction
        if last is None or not np.array_equal(last[0], fov):
            parts = (self.get_known_parts() if self.method is None else {}) | {"fov": fov}
            models = self.method, self.preparation, self.classifier, self.networks
            last = fov, Predictions(self.image, *models)
            last[1].supply_parts(**parts)
            last[1].valid_area = self.valid_area
            self._last_restriction = last
        return last[1]

    @cached_property
    def fundus(self) -> Fundus:
        preparation = self.preparation
        if "polarity" in vars(self):
            preparation = replace(preparation, vessels=self.polarity)
        fundus = prepare_fundus(self.image, preparation, vars(self).get("fov"))
        vars(self).setdefault("fov", fundus.full_fov)
        return fundus

    @cached_property
    def fov(self) -> Mask:
        return field_of_view(self.image)

    @cached_property
    def polarity(self) -> str:
        """Whether the vessels are "dark" or "bright"."""
        return self.fundus.vessels

    @cached_property
    def scale(self) -> float:
        return self.fundus.grid.scale

    def segment(self) -> Result:
        """Run the method. Only the mask is kept, since the score is four times its size."""
        if self.method is None:
            raise RetsegError("There is neither a mask nor a method to make one.")
        result = build_result(self.fundus, self.method.score(self.fundus), self.method.thresholds)
        vars(self).setdefault("mask", self.remove_not_vessel(result.mask))
        return result

    def remove_not_vessel(self, mask: Mask) -> Mask:
        """``mask`` without the pixels that the classifier puts in a "not vessel" class."""
        if not (self.classifier and self.classifier.not_vessel):
            return mask
        return remove_not_vessel(mask, self.painted, self.classifier.not_vessel)

    @cached_property
    def mask(self) -> Mask:
        self.segment()
        return vars(self)["mask"]

    @cached_property
    def landmarks(self) -> Landmarks:
        return self.networks.find_landmarks(self.fundus)

    @cached_property
    def quality(self) -> Quality:
        return self.networks.grade_quality(self.fundus, self.landmarks)

    @cached_property
    def reference_classes(self) -> VesselClasses:
        """The classes of the default method's mask, from which those of any mask are derived."""
        if self._uses_default_method:
            return self.classify(self.mask)
        default = resolve_method(preparation=self.preparation)
        return self.classify(
            build_result(self.fundus, default.score(self.fundus), default.thresholds).mask
        )

    @cached_property
    def vessel_classes(self) -> VesselClasses:
        if self._uses_default_method:
            return self.reference_classes
        return transfer_classes(self.reference_classes, self.mask, None, self.classify)

    @cached_property
    def _uses_default_method(self) -> bool:
        if self.classifier and self.classifier.not_vessel:
            return False
        return self.networks.is_reference_method(self.method)

    @cached_property
    def painted(self) -> Array:
        """uint8 (H, W): the classifier's labels."""
        if self.classifier is None:
            return np.zeros(self.image.shape[:2], np.uint8)
        return self.classifier.predict_labels(self.fundus, self.landmarks)

    def classify(self, mask: Mask) -> VesselClasses:
        return self.networks.classify_vessels(self.fundus, mask)
