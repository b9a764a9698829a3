"""The reference retina: a healthy image whose vessels no trained model may remove."""

from dataclasses import dataclass
from threading import Lock

import cv2
import numpy as np
from cachetools import LRUCache, cached

from napari_retseg.core.array_types import Floats
from napari_retseg.features.compute import compute_plane_features
from napari_retseg.features.families import SCALE_NAME
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.learning.pixel_samples import draw_subset, extract_pixels, predict_network_mask
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.preparation import prepare_fundus

_PIXEL_COUNT = 4000
_SIDES = (565, 780, 1030)


@dataclass(frozen=True)
class ReferenceFormat:
    """The size and colour type at which the reference matches a user's image."""

    side: int
    is_grey: bool

    @classmethod
    def from_fundus(cls, fundus: Fundus) -> ReferenceFormat:
        working_side, sample = max(fundus.grid.shape), fundus.pixels[::8, ::8]
        grey = sample.ndim == 2 or bool(np.ptp(sample, axis=2).mean() < 2)
        return cls(min(_SIDES, key=lambda side: abs(side - working_side)), grey)


def get_reference_vessels(
    network: Network, settings: FeatureSettings, image_format: ReferenceFormat, painted: Floats
) -> Floats:
    """Return (F, n) standardised vessel pixels, with the scale feature of ``painted`` (F, k)."""
    names, pixels = _compute_reference_vessels(network, settings, image_format)
    pixels = pixels.copy()
    if SCALE_NAME in names:
        row = names.index(SCALE_NAME)
        pixels[row] = np.median(painted[row])
    return pixels


@cached(
    LRUCache(4),
    key=lambda network, *rest: (network.graph.digest, network.thresholds, *rest),
    lock=Lock(),
)
def _compute_reference_vessels(
    network: Network, settings: FeatureSettings, image_format: ReferenceFormat
) -> tuple[list[str], Floats]:
    from skimage.data import retina  # CC0, and part of scikit-image's wheel

    image = cv2.resize(retina(), (image_format.side,) * 2, interpolation=cv2.INTER_AREA)
    features = compute_plane_features(
        prepare_fundus(image[..., 1] if image_format.is_grey else image), settings, network
    )
    index = draw_subset(
        np.flatnonzero(predict_network_mask(features, network.thresholds)), _PIXEL_COUNT, 0
    )
    return features.names, extract_pixels(features, index, 1).pixels
