"""Train a classifier of painted classes from strokes or whole masks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Thresholds
from napari_retseg.core.thread_pool import limit_to_one_thread
from napari_retseg.features.class_features import ClassFeatures
from napari_retseg.learning.class_definitions import (
    DEFAULT_THRESHOLDS,
    ClassDefinition,
    ClassDefinitions,
)
from napari_retseg.learning.class_fit import ClassFit
from napari_retseg.learning.class_samples import ClassSample, sample_mask, sample_strokes
from napari_retseg.learning.painted_classes import FIRST_CLASS_LABEL, validate_class_names
from napari_retseg.learning.pixel_classifier import (
    PixelClassifier,
    check_labels_are_named,
    extract_image_features,
)
from napari_retseg.learning.trainer import Progress, check_training_inputs, map_with_progress
from napari_retseg.segmentation.model_loader import load_bundled_model
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.settings import TrainingSettings


def _get_bundled_network() -> Network:
    network = load_bundled_model("network")
    assert isinstance(network, Network)
    return network


@dataclass(frozen=True)
class ClassTrainer:
    """The separate steps of training, so that a live update can cache each image's features."""

    settings: TrainingSettings = field(default_factory=TrainingSettings)
    network: Network = field(default_factory=_get_bundled_network)

    def extract_features(self, image: ArrayLike, fov: ArrayLike | None = None) -> ClassFeatures:
        return extract_image_features(image, self.network, fov)

    def sample(self, features: ClassFeatures, labels: ArrayLike, is_mask: bool) -> ClassSample:
        """The training pixels of one image, from its strokes or its whole mask."""
        return (sample_mask if is_mask else sample_strokes)(features, labels, self.settings.seed)

    def solve(self, samples: Sequence[ClassSample], definitions: ClassDefinitions) -> ClassFit:
        """Fit the SVMs. They do not depend on the classes' names or thresholds."""
        names = validate_class_names(
            {label: definition.name for label, definition in definitions.items()}
        )
        painted = list_painted_classes(samples)
        check_labels_are_named(painted, names)
        if missing := [f"{names[label]!r} ({label})" for label in names if label not in painted]:
            raise RetsegError(
                f"No pixel inside the field of view has the label of {', '.join(missing)}."
            )
        with limit_to_one_thread():  # the matrices are small, and sums then have one order
            return ClassFit(samples, list(names), list_not_vessel(definitions), self.settings)

    def build_classifier(self, fit: ClassFit, definitions: ClassDefinitions) -> PixelClassifier:
        """The classifier of ``fit``, without its ``held_out_dice``."""
        return PixelClassifier(
            class_names={label: definition.name for label, definition in definitions.items()},
            not_vessel=frozenset(list_not_vessel(definitions)),
            thresholds={label: definition.thresholds for label, definition in definitions.items()},
            weights=fit.weights,
            network=self.network,
        )

    def train(
        self, samples: Sequence[ClassSample], definitions: ClassDefinitions
    ) -> PixelClassifier:
        fit = self.solve(samples, definitions)
        return add_held_out_dice(self.build_classifier(fit, definitions), fit)


def add_held_out_dice(
    classifier: PixelClassifier, fit: ClassFit, progress: Progress | None = None
) -> PixelClassifier:
    """``classifier`` with its ``held_out_dice``. That takes one more fit for each fold."""
    with limit_to_one_thread():
        dice = {
            label: fit.score_held_out(label, thresholds.low, progress)
            for label, thresholds in classifier.thresholds.items()
        }
    return replace(classifier, held_out_dice=dice)


def list_not_vessel(definitions: ClassDefinitions) -> list[int]:
    return [label for label, definition in definitions.items() if definition.not_vessel]


def list_painted_classes(samples: Sequence[ClassSample]) -> list[int]:
    """The class labels that occur in ``samples``, in ascending order."""
    labels = {int(label) for sample in samples for label in np.unique(sample.labels)}
    return sorted(label for label in labels if label >= FIRST_CLASS_LABEL)


def format_held_out_dice(classifier: PixelClassifier) -> str:
    """One line for a user, with each class's held-out score or the reason that it has none."""
    scores = (
        f"{classifier.class_names[label]} "
        + ("needs labels on a second image" if dice is None else f"{dice:.2f}")
        for label, dice in classifier.held_out_dice.items()
    )
    return f"Dice on the labels of held-out images: {'; '.join(scores)}."


def train_classifier(
    images: Sequence[ArrayLike],
    strokes: Sequence[ArrayLike] | None = None,
    class_names: Mapping[int, str] | None = None,
    *,
    masks: Sequence[ArrayLike] | None = None,
    not_vessel: Collection[int] = (),
    thresholds: Mapping[int, Thresholds] | None = None,
    fovs: Sequence[ArrayLike | None] | None = None,
    settings: TrainingSettings | None = None,
    progress: Progress | None = None,
) -> PixelClassifier:
    """Learn up to eight named classes, such as exudates, from strokes or whole masks.

    Parameters
    ----------
    images
        A list of images, each (H, W) or (H, W, 3), or a stack. They are read one at a time, and
        an image without strokes is not read.
    strokes
        An (H, W) array for each image: 0 is unpainted, 1 vessel, 2 background, and 3 to 10 the
        classes. Unpainted retina counts as probable background, so one class's strokes suffice.
    class_names
        The name of each label from 3 to 10 that occurs, such as ``{3: "exudate"}``.
    masks
        In place of ``strokes``: arrays in which every pixel below 3 is certain background.
    not_vessel
        The labels that ``analyse`` removes from the vessel mask.
    thresholds
        For any label, the ``Thresholds`` that replace the default ones.
    fovs
        A field of view for each image, in place of the automatic one.
    settings
        Its ``c``, ``gamma``, ``centres``, ``samples`` and ``seed`` are used.
    progress
        Called with the number of images done and their total.

    Returns
    -------
    PixelClassifier
        For ``classify_pixels`` and ``analyse``. Its ``held_out_dice`` scores each class.

    Raises
    ------
    RetsegError
        If the labels do not match the images, a label has no name, a named class has no pixel
        in the field of view, or two names would give the same table columns.
    """
    labels, image_fovs = check_training_inputs(images, strokes, masks, fovs)
    names = validate_class_names(class_names or {})
    check_labels_are_named([*not_vessel, *(thresholds or {})], names)
    definitions = {
        label: ClassDefinition(
            name, label in not_vessel, (thresholds or {}).get(label, DEFAULT_THRESHOLDS)
        )
        for label, name in names.items()
    }
    trainer = ClassTrainer(settings or TrainingSettings())

    def sample_image(index: int) -> ClassSample | None:
        plane = np.asarray(labels[index])
        if masks is None and not plane.any():
            return None
        features = trainer.extract_features(np.asarray(images[index]), image_fovs[index])
        return trainer.sample(features, plane, masks is not None)

    image_names = [f"Image {index + 1} of {len(labels)}" for index in range(len(labels))]
    samples = [
        sample for sample in map_with_progress(image_names, sample_image, progress) if sample
    ]
    return trainer.train(samples, definitions)
