"""A classifier of painted classes: its prediction, and its file. See docs/painted-classes.md."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.anatomy.widefield import find_anatomy
from napari_retseg.core.anatomy_types import Landmarks
from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import SCORE_LIMIT, Thresholds
from napari_retseg.core.thread_pool import parallel_map, split_into_bands
from napari_retseg.features.class_features import (
    FEATURE_NAMES,
    ClassFeatures,
    compute_class_features,
)
from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.learning.class_definitions import DEFAULT_THRESHOLDS
from napari_retseg.learning.not_vessel import regularise_along_vessels
from napari_retseg.learning.painted_classes import validate_class_names
from napari_retseg.models.model_file import UnsupportedFileError, encode_file
from napari_retseg.models.onnx_model import Graph
from napari_retseg.models.weights import Weights
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.preprocessing.working_grid import Grid
from napari_retseg.segmentation.model_loader import CLASSIFIER_METHOD, load_checked
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.postprocess import reconstruct_plane
from napari_retseg.segmentation.preparation import prepare_fundus
from napari_retseg.segmentation.svm import build_kernel_rows, compute_rbf_kernel

CLASSIFIER_VERSION = 1
"""The version of the header's ``classes``, of the arrays and of the features."""
_COARSE_STRIDE = 3
_REFINEMENT_SCORE = -0.6
_TILE_SIZE = 2048  # pixels at a time, so that their kernel values stay in the processor's cache


@dataclass(frozen=True, eq=False, kw_only=True)
class PixelClassifier:
    """One SVM for each painted class, as ``train_classifier`` returns it. Immutable.

    It holds the vessel network that it was trained with, so a release with another network gives
    it the same vessel features.

    Attributes
    ----------
    class_names : dict
        The name of each label, from 3 to 10.
    not_vessel : frozenset of int
        The labels that ``analyse`` removes from the vessel mask.
    thresholds : dict
        Each label's ``Thresholds``, which turn its score into a mask.
    held_out_dice : dict
        Each label's Dice on labelled pixels of images left out of the fit. None if the label was
        painted on one image only.
    """

    class_names: Mapping[int, str]
    not_vessel: frozenset[int] = frozenset()
    thresholds: Mapping[int, Thresholds] = field(default_factory=dict)
    held_out_dice: Mapping[int, float | None] = field(default_factory=dict)
    weights: Weights = field(repr=False)
    network: Network = field(repr=False)

    def __post_init__(self) -> None:
        names = validate_class_names(self.class_names)
        check_labels_are_named([*self.not_vessel, *self.thresholds], names)
        vars(self).update(
            class_names=names,
            not_vessel=frozenset(map(int, self.not_vessel)),
            thresholds={label: self.thresholds.get(label, DEFAULT_THRESHOLDS) for label in names},
            held_out_dice={label: self.held_out_dice.get(label) for label in names},
        )

    def with_thresholds(self, thresholds: Mapping[int, Thresholds]) -> PixelClassifier:
        """Return a copy with other thresholds.

        Parameters
        ----------
        thresholds
            The new ``Thresholds`` of some labels. The other labels keep theirs.

        Returns
        -------
        PixelClassifier

        Raises
        ------
        RetsegError
            If a label is not in ``class_names``.
        """
        return replace(self, thresholds={**self.thresholds, **thresholds})

    def predict_labels(self, fundus: Fundus, landmarks: Landmarks | None = None) -> Array:
        """Label one prepared image. ``classify_pixels`` takes the image itself.

        Parameters
        ----------
        fundus
            The image, prepared for any vessel method.
        landmarks
            Its disc and fovea. By default they are predicted.

        Returns
        -------
        (H, W) uint8 array
            0, or a key of ``class_names``.
        """
        features = extract_features(fundus, self.network, landmarks)
        return self.label_scores(self.predict_scores(features))

    def predict_scores(self, features: ClassFeatures) -> list[Floats]:
        """Return each class's score, float32 (H, W), which is -10 outside the field of view."""
        return [
            features.grid.restore(score, features.full_fov, -SCORE_LIMIT)
            for score in self.predict_working_scores(features)
        ]

    def predict_working_scores(
        self, features: ClassFeatures, refinement_score: float = _REFINEMENT_SCORE
    ) -> Floats:
        """Return the scores as float32 (classes, h, w), on the grid of ``features``.

        Every third pixel of every third row is scored first. Where those scores are all below
        ``refinement_score``, the pixels between them are interpolated.
        """
        stride, (height, width) = _COARSE_STRIDE, features.fov.shape
        rows, columns = (
            np.minimum(np.arange(0, side, stride) + stride // 2, side - 1)
            for side in (height, width)
        )
        needed = cv2.dilate(features.fov[np.ix_(rows, columns)].view(np.uint8), None).view(bool)
        coarse = np.full((len(self.class_names), *needed.shape), -1, np.float32)
        coarse[:, needed] = self._evaluate(features, np.add.outer(rows * width, columns)[needed])

        def upsample_plane(plane: Array, interpolation: int) -> Array:
            return cv2.resize(plane, None, None, stride, stride, interpolation)[:height, :width]

        scores = np.stack([upsample_plane(plane, cv2.INTER_LINEAR) for plane in coarse])
        candidates = cv2.dilate((coarse.max(axis=0) > refinement_score).view(np.uint8), None)
        index = np.flatnonzero(upsample_plane(candidates, cv2.INTER_NEAREST).view(bool))
        scores.reshape(len(scores), -1)[:, index] = self._evaluate(features, index)
        for label, score in zip(self.class_names, scores, strict=True):
            if label in self.not_vessel:
                regularise_along_vessels(score, features)
        return scores

    def _evaluate(self, features: ClassFeatures, index: Array) -> Floats:
        """(classes, n): the decision values at these flat indices."""
        weights, scores = self.weights, np.empty((len(self.class_names), len(index)), np.float32)
        rows = build_kernel_rows(weights["centres"], float(weights["gamma"]))

        def evaluate_band(band: tuple[int, int]) -> None:
            for start, stop in split_into_bands(band[1] - band[0], _TILE_SIZE):
                tile = slice(band[0] + start, band[0] + stop)
                pixels = features.get_pixels(index[tile]) - weights["mean"][:, None]
                pixels *= weights["gain"][:, None]
                scores[:, tile] = weights["coefficients"] @ compute_rbf_kernel(rows, pixels)
                scores[:, tile] += weights["linear"] @ pixels

        parallel_map(evaluate_band, split_into_bands(len(index), 8 * _TILE_SIZE))
        return scores + weights["bias"][:, None]

    def label_scores(self, scores: Sequence[Floats]) -> Array:
        """Return uint8 (H, W) labels, by morphological reconstruction of each of ``scores``.

        A pixel in several classes takes the one whose score is furthest above its low threshold.
        """
        labels = np.zeros(scores[0].shape, np.uint8)
        best_margin = np.zeros(labels.size, np.float32)
        for (label, thresholds), score in zip(self.thresholds.items(), scores, strict=True):
            index = np.flatnonzero(reconstruct_plane(score, thresholds))
            index = index[score.take(index) > -SCORE_LIMIT]
            margin = score.take(index) - thresholds.low
            is_best = margin >= best_margin[index]
            best_margin[index[is_best]] = margin[is_best]
            labels.put(index[is_best], label)
        return labels

    def describe(self) -> dict[str, Any]:
        """Return everything that decides the labels and their columns, as a JSON value."""
        classes = [
            {
                "label": label,
                "name": name,
                "not_vessel": label in self.not_vessel,
                "thresholds": asdict(self.thresholds[label]),
            }
            for label, name in self.class_names.items()
        ]
        return self.network.describe() | {
            "method": CLASSIFIER_METHOD,
            "classifier_version": CLASSIFIER_VERSION,
            "classes": classes,
            "weights": self.weights.digest,
        }

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of ``describe()``, in hexadecimal."""
        return hashlib.sha256(json.dumps(self.describe(), sort_keys=True).encode()).hexdigest()

    def to_bytes(self) -> bytes:
        """Return the content of the classifier's file."""
        header = self.describe() | {"held_out_dice": list(self.held_out_dice.values())}
        return encode_file(header, self.network.get_file_members() | self.weights.encode_members())

    @staticmethod
    def from_bytes(content: bytes) -> PixelClassifier:
        """Decode a classifier.

        Parameters
        ----------
        content
            From ``to_bytes``, or from a classifier's file.

        Returns
        -------
        PixelClassifier

        Raises
        ------
        RetsegError
            As for ``load_classifier``.
        """
        return load_checked(bytes(content), _build_classifier)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one self-contained file atomically, for ``load_classifier``.

        Parameters
        ----------
        path
            By convention it ends in ``.retseg``. An existing file is replaced.
        """
        with write_atomically(Path(path)) as file:
            file.write(self.to_bytes())


type ClassifierLike = PixelClassifier | str | PathLike[str]


def load_classifier(path: str | PathLike[str]) -> PixelClassifier:
    """Read a classifier of painted classes. Nothing in the file is run as code.

    Parameters
    ----------
    path
        A file from ``PixelClassifier.save``, ``retseg train`` or the Train widget.

    Returns
    -------
    PixelClassifier

    Raises
    ------
    RetsegError
        If the file is missing or damaged, holds a vessel model, or has a newer format.
    """
    return load_checked(Path(path), _build_classifier)


def is_classifier_file(path: Path) -> bool:
    """Whether ``path`` is a readable model file that holds painted classes."""
    try:
        return load_checked(path, lambda header, *_: header["method"] == CLASSIFIER_METHOD)
    except RetsegError:
        return False


def resolve_classifier(classifier: ClassifierLike) -> PixelClassifier:
    """The classifier itself, or the one in the file at this path."""
    if isinstance(classifier, PixelClassifier):
        return classifier
    if not isinstance(classifier, str | PathLike):
        raise RetsegError(
            "classifier must be a PixelClassifier or the path of one, got "
            f"{type(classifier).__name__}."
        )
    return load_classifier(classifier)


def check_labels_are_named(labels: Sequence[int], class_names: Mapping[int, str]) -> None:
    """Raise ``RetsegError`` if any of ``labels`` is not a key of ``class_names``."""
    if unnamed := [label for label in labels if label not in class_names]:
        raise RetsegError(
            f"Label {unnamed[0]} is not in class_names, which has "
            f"{', '.join(map(str, class_names))}."
        )


def extract_features(
    fundus: Fundus, network: Network, landmarks: Landmarks | None = None
) -> ClassFeatures:
    """The class features of an image that was prepared for any vessel method."""
    grid = Grid.from_fov(fundus.full_fov, network.preparation)
    if grid != fundus.grid:
        fundus = replace(fundus, grid=grid)
    landmarks = landmarks or find_anatomy(fundus)
    return compute_class_features(fundus, network.score(fundus), landmarks)


def extract_image_features(
    image: ArrayLike, network: Network, fov: ArrayLike | None = None
) -> ClassFeatures:
    """The class features of one image, (H, W) or (H, W, 3)."""
    return extract_features(prepare_fundus(image, network.preparation, fov), network)


def _build_classifier(
    header: dict[str, Any], weights: Weights, graph: Graph | None
) -> PixelClassifier:
    if header["method"] != CLASSIFIER_METHOD:
        raise UnsupportedFileError(
            "is a vessel model, not a classifier of painted classes. Open it with load_model, or "
            "pass it as --model"
        )
    if header["classifier_version"] > CLASSIFIER_VERSION:
        raise UnsupportedFileError(
            f"has classifier version {header['classifier_version']}, which is newer than this "
            f"release reads ({CLASSIFIER_VERSION}). Upgrade napari-retseg"
        )
    classes = {entry["label"]: entry for entry in header["classes"]}
    feature_count, centre_count = len(FEATURE_NAMES), len(weights["centres"])
    expected_shapes = {
        "mean": (feature_count,),
        "gain": (feature_count,),
        "centres": (centre_count, feature_count),
        "gamma": (),
        "coefficients": (len(classes), centre_count),
        "linear": (len(classes), feature_count),
        "bias": (len(classes),),
    }
    if not graph or {key: array.shape for key, array in weights.items()} != expected_shapes:
        raise ValueError("its arrays do not match its classes and features")
    network = Network(
        graph=graph,
        preparation=Preparation(**header["preparation"]),
        thresholds=Thresholds(**header["thresholds"]),
    )
    network.check()
    return PixelClassifier(
        class_names={label: entry["name"] for label, entry in classes.items()},
        not_vessel=frozenset(label for label, entry in classes.items() if entry["not_vessel"]),
        thresholds={label: Thresholds(**entry["thresholds"]) for label, entry in classes.items()},
        held_out_dice={
            label: None if dice is None else float(dice)
            for label, dice in zip(classes, header["held_out_dice"], strict=True)
        },
        weights=weights,
        network=network,
    )
