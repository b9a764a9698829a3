"""The interface between an Eye's predictions and the anatomy networks, and its injection point."""

from collections.abc import Iterator
from contextlib import contextmanager

from napari_retseg.anatomy.artery_vein import classify_vessels
from napari_retseg.anatomy.quality import grade_quality
from napari_retseg.anatomy.widefield import crop_to_posterior_pole, find_anatomy
from napari_retseg.core.anatomy_types import Landmarks, Quality, VesselClasses
from napari_retseg.core.array_types import Mask
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.segmentation.method import Method
from napari_retseg.segmentation.pipeline import resolve_method


class AnatomyNetworks:
    """The bundled networks. A subclass replaces them, and must be picklable to run in a batch."""

    def find_landmarks(self, fundus: Fundus) -> Landmarks:
        """Return the disc, cup, fovea and side."""
        return find_anatomy(fundus)

    def grade_quality(self, fundus: Fundus, landmarks: Landmarks) -> Quality:
        """Return the quality of the image, or of its posterior pole if it is widefield."""
        return grade_quality(crop_to_posterior_pole(fundus, landmarks), landmarks)

    def classify_vessels(self, fundus: Fundus, mask: Mask) -> VesselClasses:
        """Return the arteries and veins of ``mask``, bool (H, W)."""
        return classify_vessels(fundus, mask)

    def is_reference_method(self, method: Method | None) -> bool:
        """Return whether ``method``'s own mask is classified, and not the default method's."""
        if method is None:
            return False
        return method.describe() == resolve_method(preparation=method.preparation).describe()

    def get_digests(self) -> dict[str, str]:
        """Return a digest for each of "landmarks", "classes" and "quality", as cache keys."""
        from napari_retseg.models.model_file import get_bundled_digest

        return {stage: get_bundled_digest(stage) for stage in ("landmarks", "classes", "quality")}


_active_networks = AnatomyNetworks()


def get_networks() -> AnatomyNetworks:
    """Return the networks that new predictions and batch jobs use."""
    return _active_networks


@contextmanager
def use_networks[T: AnatomyNetworks](networks: T) -> Iterator[T]:
    """Make ``get_networks`` return ``networks`` in every thread, until the context exits."""
    global _active_networks
    previous, _active_networks = _active_networks, networks
    try:
        yield networks
    finally:
        _active_networks = previous
