"""The protocol that the Train widget calls, for vessels and for painted classes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.features.settings import FeatureSettings
from napari_retseg.learning.class_definitions import ClassDefinitions
from napari_retseg.learning.suggestions import Suggestion
from napari_retseg.learning.trainer import Progress
from napari_retseg.segmentation.settings import TrainingSettings
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.stack_results import Arrays
from napari_retseg.widgets.layers.training_data import LabelledImage
from napari_retseg.widgets.qt.task_runner import Steps

SUGGESTION_COUNT = 5
"""For each image."""


@dataclass(frozen=True)
class TrainingRequest:
    """The labels and the controls' values, read on the GUI thread."""

    labelled: Sequence[LabelledImage]
    whole_masks: bool
    base: str | None
    features: FeatureSettings
    settings: TrainingSettings
    definitions: ClassDefinitions


class TrainingResult[Model](NamedTuple):
    model: Model
    status: str
    is_pinned: bool = False
    """Whether it came from a file or a study, so that strokes do not replace it."""


@dataclass(frozen=True)
class Prediction[Model]:
    """A model's result on an image or stack."""

    model: Model
    arrays: Arrays
    key: Hashable
    """Equal for equal results."""


class Teacher[Model](Protocol):
    """``show`` and ``list_layers`` run on the GUI thread, and the others on one worker thread."""

    def train(self, request: TrainingRequest, progress: Progress) -> TrainingResult[Model]: ...

    def validate(self, trained: TrainingResult[Model], progress: Progress) -> TrainingResult[Model]:
        """Add the held-out scores, if they take too long to precede the redraw."""

    def predict(
        self, trained: TrainingResult[Model], data: LabelledImage, index: Index
    ) -> Prediction[Model]:
        """Predict plane ``index`` at once, and a stack's other planes lazily."""

    def suggest(
        self, trained: TrainingResult[Model], data: LabelledImage, index: Index
    ) -> list[Suggestion]: ...

    def show(
        self, viewer: ViewerModel, image: Image, prediction: Prediction[Model], fov: Labels | None
    ) -> Steps[object]: ...

    def list_layers(self, viewer: ViewerModel, image: Image) -> list[Layer | None]:
        """The result layers to keep visible while painting."""


def format_image_count(count: int) -> str:
    return "1 image" if count == 1 else f"{count} images"
