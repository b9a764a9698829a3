"""Train a classifier of painted classes, and show its labels and scores."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.learning.class_definitions import ClassDefinitions
from napari_retseg.learning.class_trainer import (
    ClassTrainer,
    add_held_out_dice,
    format_held_out_dice,
    list_not_vessel,
)
from napari_retseg.learning.live import LiveClassTrainer
from napari_retseg.learning.painted_classes import CLASS_COLOURS
from napari_retseg.learning.pixel_classifier import PixelClassifier
from napari_retseg.learning.suggestions import Suggestion, list_class_suggestions
from napari_retseg.learning.trainer import Progress
from napari_retseg.stacks.plane_stack import Index, PlaneStack, read_plane
from napari_retseg.widgets.layers.class_layers import (
    PAINTED,
    get_score_role,
    show_class_score,
    show_painted_classes,
)
from napari_retseg.widgets.layers.eye_binding import get_binding
from napari_retseg.widgets.layers.layer_state import find_layer
from napari_retseg.widgets.layers.segmentation_layers import filter_not_vessel
from napari_retseg.widgets.layers.stack_results import Arrays, cache_results
from napari_retseg.widgets.layers.training_data import LabelledImage, list_examples
from napari_retseg.widgets.layers.visibility import remove_layers
from napari_retseg.widgets.panels.train.teacher import (
    SUGGESTION_COUNT,
    Prediction,
    TrainingRequest,
    TrainingResult,
    format_image_count,
)
from napari_retseg.widgets.qt.task_runner import Steps

type OptionalClassifier = PixelClassifier | None
"""None until a class has strokes."""


def apply_definitions(
    classifier: PixelClassifier, definitions: ClassDefinitions
) -> PixelClassifier:
    """Return ``classifier`` with the thresholds and flags of the classes that have its names."""
    matching = {
        label: definition
        for label, definition in definitions.items()
        if classifier.class_names.get(label) == definition.name
    }
    not_vessel = classifier.not_vessel.difference(matching).union(list_not_vessel(matching))
    thresholds = {label: definition.thresholds for label, definition in matching.items()}
    return replace(classifier, not_vessel=not_vessel).with_thresholds(thresholds)


class ClassTeacher:
    """Caches each image's features, so that a stroke costs one fit and one prediction."""

    def __init__(self) -> None:
        self._live = LiveClassTrainer()
        self._last: Prediction[OptionalClassifier] | None = None

    def train(
        self, request: TrainingRequest, progress: Progress
    ) -> TrainingResult[OptionalClassifier]:
        examples, trainer = list_examples(request.labelled), ClassTrainer(request.settings)
        definitions, whole_masks = request.definitions, request.whole_masks
        classifier = self._live.train(trainer, examples, definitions, whole_masks, progress)
        if classifier is None:
            advice = "Paint a few examples of a class." if definitions else "Add a class."
            return TrainingResult(None, f"Nothing is learnt yet. {advice}")
        status = f"Learnt from {format_image_count(len(examples))}."
        if unpainted := [d.name for k, d in definitions.items() if k not in classifier.class_names]:
            status += f" Not painted yet: {', '.join(unpainted)}."
        return TrainingResult(classifier, status)

    def validate(
        self, trained: TrainingResult[OptionalClassifier], progress: Progress
    ) -> TrainingResult[OptionalClassifier]:
        if trained.model is None or trained.is_pinned or self._live.fit is None:
            return trained
        classifier = add_held_out_dice(trained.model, self._live.fit, progress)
        return TrainingResult(classifier, f"{trained.status} {format_held_out_dice(classifier)}")

    def predict(
        self, trained: TrainingResult[OptionalClassifier], data: LabelledImage, index: Index
    ) -> Prediction[OptionalClassifier]:
        classifier = trained.model
        if classifier is None:  # compute the features before the first stroke needs them
            self._live.get_features(data.get_plane(index), ClassTrainer().network)
            return Prediction(None, {}, None)
        key = (
            data.get_plane(index) if not index else id(data.image),
            classifier.digest,
            data.fov_version,
        )
        if not self._last or self._last.key != key:
            self._last = Prediction(classifier, self._compute_arrays(classifier, data, index), key)
        return self._last

    def suggest(
        self, trained: TrainingResult[OptionalClassifier], data: LabelledImage, index: Index
    ) -> list[Suggestion]:
        if (classifier := trained.model) is None:
            return []
        features = self._live.get_features(data.get_plane(index), classifier.network)
        strokes = None if data.labels is None else read_plane(data.labels, index)
        return list_class_suggestions(classifier, features, strokes, SUGGESTION_COUNT)

    def show(
        self,
        viewer: ViewerModel,
        image: Image,
        prediction: Prediction[OptionalClassifier],
        fov: Labels | None,
    ) -> Steps[object]:
        classifier, arrays = prediction.model, prediction.arrays
        get_binding(viewer, image).classifier = classifier
        get_binding(viewer, image)  # which updates the image's Eyes
        roles = [PAINTED, *map(get_score_role, CLASS_COLOURS)]
        outdated = (find_layer(viewer, image, role) for role in roles if role not in arrays)
        if layers := [layer for layer in outdated if layer]:
            remove_layers(viewer, layers)
        yield from filter_not_vessel(viewer, image, arrays.get(PAINTED))
        if classifier is None:
            return None
        yield None
        show_painted_classes(viewer, image, arrays[PAINTED])
        for label, name in classifier.class_names.items():
            yield None
            show_class_score(viewer, image, label, name, arrays[get_score_role(label)])
        return None

    def list_layers(self, viewer: ViewerModel, image: Image) -> list[Layer | None]:
        scores = (find_layer(viewer, image, get_score_role(label)) for label in CLASS_COLOURS)
        return [find_layer(viewer, image, PAINTED), *(s for s in scores if s and s.visible)]

    def _compute_arrays(
        self, classifier: PixelClassifier, data: LabelledImage, index: Index
    ) -> Arrays:
        """Return the labels and each score, by the role of its layer."""
        roles = [PAINTED, *map(get_score_role, classifier.class_names)]

        @lru_cache(maxsize=2)  # each of the stacks asks for the same plane in turn
        def compute_planes(plane_index: Index) -> tuple[Array, ...]:
            scores = self._live.predict_scores(classifier, data.get_plane(plane_index))
            return classifier.label_scores(scores), *scores

        if not index:
            return dict(zip(roles, compute_planes(index), strict=True))

        def get_plane(position: int, plane_index: Index) -> Array:
            return compute_planes(plane_index)[position]

        leading, size = data.image.shape[: len(index)], data.image.shape[len(index) :][:2]
        stacks = {
            role: PlaneStack(
                partial(get_plane, position), leading, size, np.float32 if position else np.uint8
            )
            for position, role in enumerate(roles)
        }
        try:
            computed = {index: compute_planes(index)}
        except RetsegError:  # the stack's other planes may be valid
            computed = {}
        return cache_results(stacks, index, computed=computed)
