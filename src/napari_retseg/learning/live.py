"""Retrain as labels change, reusing each image's features and each unchanged sample."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.prefetch_cache import PrefetchCache
from napari_retseg.features.class_features import ClassFeatures
from napari_retseg.features.compute import Features
from napari_retseg.learning.class_definitions import ClassDefinition, ClassDefinitions
from napari_retseg.learning.class_fit import ClassFit
from napari_retseg.learning.class_samples import ClassSample
from napari_retseg.learning.class_trainer import (
    ClassTrainer,
    list_not_vessel,
    list_painted_classes,
)
from napari_retseg.learning.pixel_classifier import PixelClassifier, extract_image_features
from napari_retseg.learning.trainer import ImageSample, Progress, Trainer, map_with_progress
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.segmentation.method import Model
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.pipeline import Result, build_result
from napari_retseg.segmentation.svm import SvmModel, get_base_score
from napari_retseg.stacks.plane_stack import Index, format_plane_name, read_plane

CACHE_BYTES = 800 * 2**20
"""The vessel features of about eight DRIVE images, or of two large ones."""
CACHED_IMAGE_COUNT = 16
"""Of class features, which take up to 50 MB for each image."""


@dataclass(frozen=True, eq=False)
class Plane:
    """One plane of an image or stack, and the user's own field of view for it, if any.

    Images are compared by identity. A plane keeps its image alive, so no identity is reused.
    """

    image: Any
    index: Index = ()
    fov: Array | None = None

    @cached_property
    def _key(self) -> Hashable:
        return id(self.image), self.index, None if self.fov is None else compute_checksum(self.fov)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plane) and self._key == other._key

    def read(self) -> Array:
        """Read the plane's pixels."""
        return read_plane(self.image, self.index)


class Example(NamedTuple):
    plane: Plane
    labels: Any
    """Shaped like the plane's whole image."""


class _SampleCache[Sample]:
    """The training sample of each labelled plane, until its labels change."""

    def __init__(self) -> None:
        self._samples: dict[Hashable, Sample] = {}

    def collect(
        self,
        examples: Sequence[Example],
        variant: Hashable,
        draw_sample: Callable[[Plane, Array], Sample],
        progress: Progress | None,
    ) -> dict[Hashable, Sample]:
        """Each example's sample, by a key that changes with its labels and with ``variant``."""

        def collect_one(position: int) -> tuple[Hashable, Sample]:
            plane, source = examples[position]
            labels = np.array(read_plane(source, plane.index))  # copied, since painting may go on
            key = plane, variant, compute_checksum(labels)
            if key not in self._samples:
                self._samples[key] = draw_sample(plane, labels)
            return key, self._samples[key]

        names = [format_plane_name(plane.index) if plane.index else "" for plane, _ in examples]
        self._samples = dict(map_with_progress(names, collect_one, progress))
        return self._samples.copy()


class LiveTrainer:
    """Trains vessel models. For one thread."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self._features: LRUCache[Plane, Features] = LRUCache(
            CACHE_BYTES, lambda features: min(features.values.nbytes, CACHE_BYTES)
        )
        self._samples = _SampleCache[ImageSample]()
        self._fitted: tuple[Sequence[Hashable], SvmModel] | None = None
        self._predicted: tuple[Hashable, Result] | None = None

    def get_features(self, plane: Plane) -> Features:
        """Return the features of ``plane``, from the cache if it has them."""
        if plane not in self._features:
            self._features[plane] = self.trainer.get_features(plane.read(), plane.fov)
        return self._features[plane]

    def train(
        self,
        examples: Sequence[Example],
        whole_masks: bool = False,
        progress: Progress | None = None,
    ) -> SvmModel:
        """Return the model that ``rs.train`` gives, or the cached one for unchanged labels."""
        if not examples:
            raise RetsegError("Nothing is painted yet. Paint some strokes.")
        mask_count = len(examples) if whole_masks else 0

        def draw_sample(plane: Plane, labels: Array) -> ImageSample:
            features = self.get_features(plane)
            if not whole_masks:
                return self.trainer.sample_strokes(features, labels)
            check_mask(labels, features.fundus.pixels)
            return self.trainer.sample_mask(features, labels, mask_count)

        samples = self._samples.collect(examples, mask_count, draw_sample, progress)
        if not self._fitted or self._fitted[0] != list(samples):
            self._fitted = list(samples), self.trainer.fit(list(samples.values()))
        return self._fitted[1]

    def predict(self, model: Model, plane: Plane) -> Result:
        """Return one plane's result under the trainer's network, or under a model trained here."""
        trained = model if isinstance(model, SvmModel) else None
        key = plane, trained and trained.weights.digest
        if not self._predicted or self._predicted[0] != key:
            features = self.get_features(plane)
            score = trained.predict_score(features) if trained else get_base_score(features)
            self._predicted = key, build_result(features.fundus, score, model.thresholds)
        return self._predicted[1]


class LiveClassTrainer:
    """Trains classifiers of painted classes on one thread. Any thread may predict.

    Attributes
    ----------
    fit : ClassFit or None
        That of the last classifier from ``train``.
    """

    def __init__(self) -> None:
        self.fit: ClassFit | None = None
        self._fit_key: Hashable = None
        self._samples = _SampleCache[ClassSample]()
        self._features = PrefetchCache(_extract_features, CACHED_IMAGE_COUNT)
        self._predicted: tuple[Hashable, list[Floats]] | None = None

    def get_features(self, plane: Plane, network: Network) -> ClassFeatures:
        return self._features.get((plane, network))

    def list_cached_planes(self) -> list[Plane]:
        return [plane for plane, _ in self._features.get_loaded()]

    def train(
        self,
        trainer: ClassTrainer,
        examples: Sequence[Example],
        definitions: ClassDefinitions,
        whole_masks: bool = False,
        progress: Progress | None = None,
    ) -> PixelClassifier | None:
        """The classifier of the classes that are painted, or None if none is.

        A label without a definition is called "class N".
        """

        def draw_sample(plane: Plane, labels: Array) -> ClassSample:
            return trainer.sample(self.get_features(plane, trainer.network), labels, whole_masks)

        variant = whole_masks, trainer.settings.seed
        samples = self._samples.collect(examples, variant, draw_sample, progress)
        painted = {
            label: definitions.get(label, ClassDefinition(f"class {label}"))
            for label in list_painted_classes(list(samples.values()))
        }
        if not painted:
            return None
        key = tuple(samples), tuple(list_not_vessel(painted)), trainer
        if self.fit is None or key != self._fit_key:
            self.fit, self._fit_key = trainer.solve(list(samples.values()), painted), key
        return trainer.build_classifier(self.fit, painted)

    def predict_scores(self, classifier: PixelClassifier, plane: Plane) -> list[Floats]:
        """Each class's score, (H, W). The last result is reused when only thresholds differ."""
        key, predicted = (plane, classifier.weights.digest, classifier.not_vessel), self._predicted
        if not predicted or predicted[0] != key:
            scores = classifier.predict_scores(self.get_features(plane, classifier.network))
            self._predicted = predicted = key, scores
        return predicted[1]


def _extract_features(key: tuple[Plane, Network]) -> ClassFeatures:
    plane, network = key
    return extract_image_features(plane.read(), network, plane.fov)


def compute_checksum(array: Array) -> int:
    """Return the CRC-32 of the bytes of ``array``."""
    return zlib.crc32(np.ascontiguousarray(array).data)
