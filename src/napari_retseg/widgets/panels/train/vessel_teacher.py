"""Train a vessel model, and show its mask with the strokes applied."""

from collections.abc import Hashable
from functools import partial

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.learning.live import LiveTrainer, compute_checksum
from napari_retseg.learning.suggestions import Suggestion, list_vessel_suggestions
from napari_retseg.learning.trainer import Progress, Trainer
from napari_retseg.segmentation.method import Model
from napari_retseg.segmentation.pipeline import Result, segment_image
from napari_retseg.segmentation.stroke_propagation import apply_strokes
from napari_retseg.segmentation.strokes import BACKGROUND, VESSEL
from napari_retseg.segmentation.svm import SvmModel
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.layer_data import list_painted_planes
from napari_retseg.widgets.layers.layer_state import find_layer
from napari_retseg.widgets.layers.roles import VESSELS
from napari_retseg.widgets.layers.segmentation_layers import get_result_arrays, show_segmentation
from napari_retseg.widgets.layers.stack_results import Arrays, extend_to_stack
from napari_retseg.widgets.layers.training_data import LabelledImage, list_examples
from napari_retseg.widgets.panels.train.teacher import (
    SUGGESTION_COUNT,
    Prediction,
    TrainingRequest,
    TrainingResult,
    format_image_count,
)
from napari_retseg.widgets.qt.task_runner import Steps


def drop_empty_correction(model: SvmModel) -> Model:
    """Return the base network if training left it unchanged, and otherwise ``model``."""
    is_unchanged = not len(model.weights["centres"]) and not model.weights["bias"]
    return model.network if model.network and is_unchanged else model


class VesselTeacher:
    """Caches what the next stroke can reuse."""

    def __init__(self) -> None:
        self._options: Hashable = None
        self._live: LiveTrainer | None = None
        self._last: Prediction[Model] | None = None

    def train(self, request: TrainingRequest, progress: Progress) -> TrainingResult[Model]:
        options = request.base, request.features, None, request.settings
        if not self._live or self._options != options:
            self._options, self._live = options, LiveTrainer(Trainer.from_base(*options))
        examples = [
            example
            for example in list_examples(request.labelled)
            if request.whole_masks
            or _has_vessel_strokes(read_plane(example.labels, example.plane.index))
        ]
        if not examples:
            if not (network := self._live.trainer.network):
                raise RetsegError("Paint some vessel and some background.")
            return TrainingResult(network, "This is the network's own result.")
        model = self._live.train(examples, request.whole_masks, progress)
        images = format_image_count(len(examples))
        used = (
            f"Masks of {images} were used." if request.whole_masks else f"Strokes correct {images}."
        )
        return TrainingResult(drop_empty_correction(model), f"{used} {model.learnt}")

    def validate(self, trained: TrainingResult[Model], progress: Progress) -> TrainingResult[Model]:
        return trained  # training has already held labels out

    def predict(
        self, trained: TrainingResult[Model], data: LabelledImage, index: Index
    ) -> Prediction[Model]:
        strokes, model = data.labels, trained.model
        painted = [] if strokes is None else list_painted_planes(strokes)
        checksums = tuple((item, compute_checksum(read_plane(strokes, item))) for item in painted)
        key = (
            data.get_plane(index) if not index else id(data.image),
            model,
            checksums,
            data.fov_version,
        )
        if not self._last or self._last.key != key:
            inputs = {k: v for k, v in (("strokes", strokes), ("fov", data.fov)) if v is not None}
            displayed = get_result_arrays(self._segment(trained, data, index))
            compute = partial(_segment_other_plane, model, list(inputs))
            arrays = extend_to_stack(displayed, index, compute, data.image, *inputs.values())
            self._last = Prediction(model, arrays, key)
        return self._last

    def suggest(
        self, trained: TrainingResult[Model], data: LabelledImage, index: Index
    ) -> list[Suggestion]:
        arrays = self.predict(trained, data, index).arrays
        mask, score, fov = (read_plane(arrays[name], index) for name in ("mask", "score", "fov"))
        strokes = None if data.labels is None else read_plane(data.labels, index)
        return list_vessel_suggestions(Result(mask, score, fov), strokes, SUGGESTION_COUNT)

    def show(
        self, viewer: ViewerModel, image: Image, prediction: Prediction[Model], fov: Labels | None
    ) -> Steps[object]:
        return show_segmentation(viewer, image, prediction.model, prediction.arrays, fov)

    def list_layers(self, viewer: ViewerModel, image: Image) -> list[Layer | None]:
        return [find_layer(viewer, image, VESSELS)]

    def _segment(self, trained: TrainingResult[Model], data: LabelledImage, index: Index) -> Result:
        plane = data.get_plane(index)
        if self._live and not trained.is_pinned:
            result = self._live.predict(trained.model, plane)
        else:
            result = segment_image(plane.read(), trained.model, fov=plane.fov)
        if data.labels is not None and (strokes := read_plane(data.labels, index)).any():
            return apply_strokes(result, strokes)
        return result


def _has_vessel_strokes(strokes: Array) -> bool:
    return bool(((strokes == VESSEL) | (strokes == BACKGROUND)).any())


def _segment_other_plane(model: Model, names: list[str], image: Array, *planes: Array) -> Arrays:
    inputs = dict(zip(names, planes, strict=True))
    result = segment_image(image, model, fov=inputs.get("fov"))
    return get_result_arrays(
        apply_strokes(result, inputs["strokes"]) if "strokes" in inputs else result
    )
