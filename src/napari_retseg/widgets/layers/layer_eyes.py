"""The Eyes of an image layer, whose predicted mask is whatever its vessels layer was given."""

import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from napari_retseg.core.array_types import Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.autosave_store import AutosaveStore
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.predictions import STORED, Predictions
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.method import Method
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.layer_data import read_label_plane

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import PixelClassifier

_REUSED_PLANE_COUNT = 4
_MASK_INDEPENDENT = {*STORED, "fundus"} - {"mask", "vessel_classes"}


class PredictionSource(NamedTuple):
    """The data under an image's part layers. Each may be lazy, or None if there is none."""

    classifier: PixelClassifier | None = None
    masks: Any = None
    custom_fovs: Any = None
    method: Method | None = None
    is_method_output: bool = False

    def is_same(self, other: PredictionSource) -> bool:
        return all(first is second for first, second in zip(self, other, strict=True))


class LayerEyeLoader:
    """Loads Eyes for a document. Nothing is segmented until ``supply_mask`` is called."""

    def __init__(self, store: AutosaveStore) -> None:
        self.source = PredictionSource()
        self._store = store
        # So that a new mask, as from a threshold slider, runs no anatomy network again.
        self._recent: LRUCache[Index, Predictions] = LRUCache(_REUSED_PLANE_COUNT)
        self._lock = threading.Lock()

    def load_eye(self, index: Index) -> Eye:
        source, planes = self.source, self._store.planes
        corrections, info = self._store.load_corrections(index), planes.get_info(index)
        pixels = np.array(planes.read_pixels(index), order="C")
        pixels.flags.writeable = False
        preparation = source.method.preparation if source.method else Preparation()
        has_automatic_fov = source.custom_fovs is None and "fov" not in corrections
        method = source.method if source.is_method_output and has_automatic_fov else None
        predictions = Predictions(pixels, method, preparation, source.classifier)
        if source.custom_fovs is not None:
            fov = planes.crop(read_label_plane(source.custom_fovs, index), index)
            predictions.supply_parts(fov=fov != 0)
        if has_automatic_fov:
            with self._lock:
                recent, self._recent[index] = self._recent.get(index), predictions
            if (
                recent
                and recent.preparation == preparation
                and np.array_equal(recent.image, pixels)
            ):
                copy_anatomy(recent, predictions)
        return Eye(predictions, corrections, info.spacing, info.laterality)

    def supply_mask(self, eye: Eye, index: Index) -> None:
        """Give ``eye`` its predicted mask. Raises RetsegError if the plane was refused."""
        missing = [
            p for p in (eye.reverted().predictions, eye.predictions) if "mask" not in vars(p)
        ]
        if not missing:
            return
        mask = np.zeros(eye.shape, bool)
        try:
            if (masks := self.source.masks) is not None:
                mask = self._store.planes.crop(read_plane(masks, index), index) != 0
        except RetsegError:
            if "mask" not in eye.corrections:
                raise
        for predictions in missing:
            predictions.supply_parts(mask=mask)


def copy_anatomy(source: Predictions, target: Predictions) -> None:
    """Copy the computed parts that do not depend on the vessel mask."""
    computed = vars(source).copy()
    if source.classifier is not target.classifier:
        computed.pop("painted", None)
    target.supply_parts(**{name: computed[name] for name in _MASK_INDEPENDENT & computed.keys()})


def replace_predicted_mask(predictions: Predictions, mask: Mask) -> Predictions:
    replaced = Predictions(
        predictions.image, None, predictions.preparation, predictions.classifier, mask=mask
    )
    copy_anatomy(predictions, replaced)
    return replaced
