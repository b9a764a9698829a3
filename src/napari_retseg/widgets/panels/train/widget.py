"""The Train widget: paint strokes, and see the retrained result after each."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui import widgets
from napari.components import ViewerModel
from napari.layers import Image, Labels

from napari_retseg.api.study_training import train_from_study
from napari_retseg.core.errors import RetsegError
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.learning.class_definitions import ClassDefinition
from napari_retseg.learning.pixel_classifier import (
    PixelClassifier,
    is_classifier_file,
    load_classifier,
)
from napari_retseg.learning.suggestions import Suggestion
from napari_retseg.models.model_file import SUFFIX
from napari_retseg.segmentation.method import Model
from napari_retseg.segmentation.model_loader import load_model
from napari_retseg.segmentation.settings import TrainingSettings
from napari_retseg.segmentation.strokes import FIRST_CLASS_LABEL
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.edit_files import load_edits, save_edits
from napari_retseg.widgets.layers.layer_data import get_plane_index, get_shape
from napari_retseg.widgets.layers.layer_state import (
    find_layer,
    find_layers,
    get_role,
    is_source_image,
)
from napari_retseg.widgets.layers.roles import FOV, STROKES
from napari_retseg.widgets.layers.segmentation_layers import find_custom_fov
from napari_retseg.widgets.layers.strokes import BRUSHES, add_strokes, select_brush
from napari_retseg.widgets.layers.training_data import LabelledImage
from napari_retseg.widgets.panels.base import Panel
from napari_retseg.widgets.panels.train.class_controls import ClassControls, read_definitions
from napari_retseg.widgets.panels.train.class_teacher import ClassTeacher, apply_definitions
from napari_retseg.widgets.panels.train.hints import Learner, describe_stroke
from napari_retseg.widgets.panels.train.suggestion_search import (
    MAX_SEARCHED_PLANES,
    SUGGESTIONS,
    SuggestionSearch,
    Target,
    move_view_to,
    show_rings,
)
from napari_retseg.widgets.panels.train.teacher import (
    Prediction,
    Teacher,
    TrainingRequest,
    TrainingResult,
    format_image_count,
)
from napari_retseg.widgets.panels.train.vessel_teacher import VesselTeacher, drop_empty_correction
from napari_retseg.widgets.qt.controls import (
    MODEL_FILES,
    ask_path,
    make_collapsible,
    make_column,
    make_row,
    make_wrapping_label,
)
from napari_retseg.widgets.qt.settings_form import Form
from napari_retseg.widgets.qt.task_runner import (
    Steps,
    Task,
    as_steps,
    chain_steps,
    run_in_background,
)

VESSELS, CLASSES = "vessels", "painted classes"
_PINNED = "Strokes do not change it. Press Update to learn from them instead."


class TrainWidget(Panel):
    """Teaches either a vessel model or a classifier of painted classes.

    Attributes
    ----------
    model : Model or None
        The vessel model whose result was last shown.
    classifier : PixelClassifier or None
        The classifier whose result was last shown.
    """

    working_roles = (SUGGESTIONS,)

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.model: Model | None = None
        self.classifier: PixelClassifier | None = None
        self._teachers: dict[str, Teacher[Any]] = {
            VESSELS: VesselTeacher(),
            CLASSES: ClassTeacher(),
        }
        self._pinned: dict[str, TrainingResult[Any]] = {}
        self._displayed: Prediction[Any] | None = None
        self._search = SuggestionSearch()
        self._suggested: Target | None = None
        self._remark, self._needs_presenting = "", False
        self._create_controls()
        self.whole_masks.visible = False
        self.source.changed.connect(lambda layer: setattr(self.whole_masks, "visible", bool(layer)))
        for control in self.image, self.live, self.suggest:
            control.changed.connect(self.schedule_refresh)
        for option in self.base, self.source, self.whole_masks, self.features, self.settings:
            option.changed.connect(self._unpin_model)
        self.target.changed.connect(self._on_target_changed)
        self._update_controls()
        self._watch_labels()
        self.set_status("Press Start painting to correct vessels, or add a class to teach.")

    def _create_controls(self) -> None:
        self.image = self.make_image_choice()
        self.target = widgets.ComboBox(
            label="Teach",
            choices=[VESSELS, CLASSES],
            tooltip="Vessels, or the structures that you name and paint.",
        )
        self.base = widgets.ComboBox(
            label="Start from",
            choices=[("the network", "network"), ("scratch", "")],
            tooltip="From the network, strokes correct its mistakes. From scratch, they are all "
            "that the model knows.",
        )
        self.source = self.make_layer_choice(
            "Learn from",
            "Your strokes on every photograph, or one Labels layer that goes with this one.",
            lambda layer: isinstance(layer, Labels) and not get_role(layer),
            none="my strokes",
        )
        self.whole_masks = widgets.CheckBox(
            text="That layer holds whole masks",
            value=True,
            tooltip="Otherwise it holds strokes: 1 vessel, 2 background, 3 to 10 the classes.",
        )
        self.start = self.make_button(
            "Start painting", "Add a layer for strokes.", partial(self.paint, "Vessel")
        )
        self.brushes = {name: self._make_brush_button(name) for name in BRUSHES}
        self.classes = ClassControls(self, self.paint, self._on_classes_changed)
        self.hint = make_wrapping_label()
        self.live = widgets.CheckBox(text="Live", value=True, tooltip="Learn after each stroke.")
        self.suggest = widgets.CheckBox(
            text="Rings", value=True, tooltip="Ring the most uncertain positions in this image."
        )
        self.go_to_suggestion = self.make_button(
            "Suggest", "Go to the image and position where a stroke helps most.", self.suggest_next
        )
        self.update_now = self.make_button(
            "Update", "Learn from the strokes as they are.", self.learn
        )
        self.from_study = self._make_file_button(
            "Learn from a study…",
            "d",
            "Choose a results folder. Its corrected and accepted masks teach the model.",
            self.learn_from_study,
        )
        self.features = Form(FeatureSettings(), "tolerance", "short_length", "long_length")
        self.settings = Form(TrainingSettings(), "c", "gamma", "centres", "cross_validate")
        make_button = self._make_file_button
        self.arrange(
            make_column(self.image, self.target, self.base, self.source),
            self.whole_masks,
            self.start,
            self.classes.add_row,
            self.classes.editor,
            make_row(*self.brushes.values()),
            self.hint,
            make_row(self.live, self.suggest, self.go_to_suggestion, self.update_now),
            self.from_study,
            make_collapsible("Settings", self.features, self.settings),
            make_row(
                make_button("Save model…", "w", "For Segment, Batch and scripts.", self.save_model),
                make_button("Load model…", "r", "Show what it predicts.", self.load_model),
            ),
            make_row(
                make_button("Save strokes…", "d", "With the classes' names.", self.save_strokes),
                make_button("Open strokes…", "d", "Each goes to its image.", self.open_strokes),
            ),
        )

    def _make_brush_button(self, name: str) -> widgets.PushButton:
        key, _, colour = BRUSHES[name]
        button = self.make_button(f"{name} ({key})", f"Shortcut: {key}", partial(self.paint, name))
        button.native.setStyleSheet(f"QPushButton {{ background: {colour}; color: black }}")
        return button

    def _make_file_button(
        self, text: str, mode: str, tooltip: str, use_path: Callable[[Path], None]
    ) -> widgets.PushButton:
        def ask_and_use_path() -> None:
            stem = "classes" if self.target.value == CLASSES else "camera"
            if path := ask_path(
                mode, text.rstrip("…"), (stem + SUFFIX) * (mode == "w"), MODEL_FILES
            ):
                use_path(path)

        return self.make_button(text, tooltip, ask_and_use_path)

    # Painting

    def paint(self, brush: str | int) -> None:
        """Select a brush on the chosen image's strokes: a key of ``BRUSHES``, or a class label."""
        image = self.require_layer(self.image)
        strokes = add_strokes(self.viewer, image)
        strokes.bind_key("C", lambda _: self.run_action(self.classes.paint_class), overwrite=True)
        if isinstance(brush, int):
            self.target.value = CLASSES
            strokes.mode, strokes.selected_label = "paint", brush
        else:
            select_brush(strokes, brush)
        self._needs_presenting = True  # in the refresh, since a new layer has used this iteration
        self.viewer.layers.selection.active = strokes
        self._watch_labels()
        self._update_hint()
        self.schedule_refresh()

    def _present_results(self) -> None:
        image, needs_presenting, self._needs_presenting = (
            self.image.value,
            self._needs_presenting,
            False,
        )
        if not (needs_presenting and find_layer(self.viewer, image, STROKES)):
            return
        results = self._teachers[self.target.value].list_layers(self.viewer, image)
        if results[0] is None or not results[0].visible:
            self._displayed = None
        self.present(find_layer(self.viewer, image, STROKES), *results)

    def _list_labelled_layers(self) -> list[tuple[Image, Labels]]:
        if self.source.value:
            return [(self.require_layer(self.image), self.source.value)]
        images = filter(is_source_image, self.viewer.layers)
        pairs = ((image, find_layer(self.viewer, image, STROKES)) for image in images)
        return [(image, strokes) for image, strokes in pairs if strokes]

    def _watch_labels(self) -> None:
        # Undo and redo emit set_data alone. So does scrolling, which changes no prediction.
        events = [self.viewer.layers.events.inserted, self.viewer.layers.events.removed]
        for image, labels in self._list_labelled_layers() if self.image.value else []:
            events += [labels.events.paint, labels.events.set_data]
            if fov := find_layer(self.viewer, image, FOV):
                events.append(fov.events.paint)
            for emitter in labels.events.selected_label, labels.events.mode:
                emitter.connect(self._update_hint)
        self.watch(*events)

    def _update_hint(self, *_: object) -> None:
        with suppress(RuntimeError):  # a layer's event can arrive after Qt has deleted the widget
            strokes, target = find_layer(self.viewer, self.image.value, STROKES), self.target.value
            label = 1 if strokes is None else strokes.selected_label * (strokes.mode != "erase")
            learner: Learner = "classes" if target == CLASSES else self.base.value or "scratch"
            is_pinned = target in self._pinned or bool(self.source.value)
            definition = read_definitions(self.viewer).get(label)
            self.hint.value = describe_stroke(label, definition, learner, is_pinned)

    def _update_controls(self) -> None:
        teaches_classes = self.target.value == CLASSES
        self.classes.refresh()
        self.classes.editor.visible = teaches_classes and bool(self.classes.choice.choices)
        vessel_controls = self.base, self.start, self.from_study, self.features
        for control in *vessel_controls, self.settings["cross_validate"]:
            control.visible = not teaches_classes
        self._update_hint()

    def _on_target_changed(self) -> None:
        self._displayed = None
        self._update_controls()
        self._needs_presenting = True
        self.schedule_refresh()

    def _on_classes_changed(self) -> None:
        self._update_controls()
        self.schedule_refresh()

    def _unpin_model(self) -> None:
        self._pinned.pop(self.target.value, None)
        self.schedule_refresh()

    # Training

    def refresh(self) -> None:
        self._present_results()
        self._watch_labels()
        self._update_controls()
        is_active = self.target.value in self._pinned and self._displayed is not None
        if self.live.value and self.image.value and (is_active or self._list_labelled_layers()):
            self._update_result()

    def on_tab_selected(self) -> None:
        self.schedule_refresh()

    def learn(self) -> None:
        """Train on the labels as they are, and show the result."""
        self._pinned.pop(self.target.value, None)
        self._displayed = None
        self._update_hint()
        self._update_result()

    def _prepare_training(self) -> Callable[[Task], TrainingResult[Any]]:
        """Read the layers and controls now. The returned function trains on the worker thread."""
        target = self.target.value
        definitions = read_definitions(self.viewer, strict=True) if target == CLASSES else {}
        if pinned := self._pinned.get(target):
            if isinstance(pinned.model, PixelClassifier):
                pinned = pinned._replace(model=apply_definitions(pinned.model, definitions))
            return lambda _: pinned
        request = TrainingRequest(
            [
                LabelledImage.from_layers(image, labels, find_custom_fov(self.viewer, image))
                for image, labels in self._list_labelled_layers()
            ],
            bool(self.source.value) and self.whole_masks.value,
            self.base.value or None,
            self.features.read(),
            self.settings.read(),
            definitions,
        )
        return lambda task: self._teachers[target].train(request, self.make_progress_callback(task))

    def _read_image(self, image: Image) -> LabelledImage:
        """Return an image's data, with the strokes that are applied to it."""
        strokes = find_layer(self.viewer, image, STROKES)
        if self.source.value and not self.whole_masks.value and image is self.image.value:
            strokes = self.source.value
        return LabelledImage.from_layers(image, strokes, find_custom_fov(self.viewer, image))

    def _update_result(self) -> None:
        self._present_results()
        image, train = self.require_layer(self.image), self._prepare_training()
        target, teacher = self.target.value, self._teachers[self.target.value]
        data, index = self._read_image(image), get_plane_index(self.viewer, image)
        fov, shows_rings = (
            find_custom_fov(self.viewer, image),
            self.suggest.value and self.is_on_top,
        )

        def train_and_predict(task: Task) -> tuple[TrainingResult[Any], Prediction[Any]]:
            trained = train(task)
            task.check_cancelled()
            return trained, teacher.predict(trained, data, index)

        def list_suggestions(trained: TrainingResult[Any], _: Task) -> list[Suggestion]:
            with suppress(RetsegError):  # the plane shows no retina
                return teacher.suggest(trained, data, index)
            return []

        def make_steps(_: Task) -> Steps[None]:
            trained, prediction = yield from run_in_background(train_and_predict)
            if prediction is not self._displayed:
                self._store_model(target, trained)
                self.set_status(trained.status)
                yield from teacher.show(self.viewer, image, prediction, fov)
                self._displayed = prediction
            trained = yield from run_in_background(
                lambda task: teacher.validate(trained, self.make_progress_callback(task))
            )
            self._store_model(target, trained)
            self.set_status(self._remark + trained.status)
            suggestions = None
            if shows_rings:
                suggestions = yield from run_in_background(partial(list_suggestions, trained))
            show_rings(self.viewer, image, index, suggestions, self._suggested)
            self._remark = ""

        self.start_steps(None if self._displayed else "Computing features…", image, make_steps)

    def _store_model(self, target: str, trained: TrainingResult[Any]) -> None:
        if target == CLASSES:
            self.classifier = trained.model
            definitions = read_definitions(self.viewer)
            if trained.model and not trained.is_pinned:  # labels chosen in napari's own controls
                names = trained.model.class_names
                if names.keys() - definitions.keys():
                    defaults = {label: ClassDefinition(name) for label, name in names.items()}
                    self.classes.store(defaults | definitions)
        else:
            self.model = trained.model

    def suggest_next(self) -> None:
        """Go to the image and position where a stroke would help most."""
        selected, train = self.require_layer(self.image), self._prepare_training()
        teacher, data = self._teachers[self.target.value], {selected: self._read_image(selected)}
        for image in [] if self.source.value else filter(is_source_image, self.viewer.layers):
            with suppress(RetsegError):  # a layer that is no image of a retina
                data[image] = self._read_image(image)
        planes = [(image, index) for image in data for index in np.ndindex(get_shape(image)[:-2])]

        def find_target(task: Task) -> Target | None:
            trained = train(task)
            if trained.model is None:
                raise RetsegError("Paint a few examples of a class first.")

            def list_suggestions(image: Image, index: Index) -> list[Suggestion]:
                return teacher.suggest(trained, data[image], index)

            key = getattr(trained.model, "digest", trained.model)
            return self._search.find_next(
                planes, list_suggestions, key, self.make_progress_callback(task)
            )

        def show_target(result: Target | None) -> None:
            if result is None or result.image not in self.viewer.layers:
                raise RetsegError("No position is uncertain. Paint wherever you see a mistake.")
            previous = find_layer(self.viewer, selected, STROKES)
            self._suggested = result
            move_view_to(self.viewer, result)
            self.image.value, self.suggest.value = result.image, True
            label = previous.selected_label if previous else 1
            self.paint(label if label >= FIRST_CLASS_LABEL else list(BRUSHES)[max(label, 1) - 1])
            searched = f"{min(len(planes), MAX_SEARCHED_PLANES)} of {len(planes)} images"
            self._remark = f"Paint in the blue ring: it is the most uncertain in {searched}. "
            self.set_status(self._remark)

        self._refresh_timer.stop()
        self.start_steps("Searching…", selected, lambda _: chain_steps(find_target, show_target))

    # Files

    def _pin_model(self, load: Callable[[Task], TrainingResult[Any]], status: str) -> None:
        """Get a model in the background, and show it until the user asks to learn again."""

        def show_model(trained: TrainingResult[Any]) -> None:
            is_classifier = isinstance(trained.model, PixelClassifier)
            self.target.value = target = CLASSES if is_classifier else VESSELS
            self._pinned[target], self._displayed = trained, None
            self._store_model(target, trained)
            self.set_status(trained.status)
            self._update_hint()
            if self.image.value:
                if is_classifier:
                    self.classes.add_classifier_classes(self.image.value, trained.model)
                self._refresh_timer.stop()
                self._update_result()

        self.set_status(status)
        self._refresh_timer.stop()
        self.runner.start(load, show_model)

    def learn_from_study(self, directory: Path) -> None:
        """Train a vessel model on a results directory's corrected and accepted masks."""
        options = {"features": self.features.read(), "settings": self.settings.read()}
        base = self.base.value or None

        def train_model(task: Task) -> TrainingResult[Model]:
            progress = self.make_progress_callback(task)
            model = train_from_study(directory, base=base, progress=progress, **options)
            return TrainingResult(drop_empty_correction(model), f"{model.learnt} {_PINNED}", True)

        self._pin_model(train_model, f"Learning from the reviewed masks in {directory.name}…")

    def load_model(self, path: Path) -> None:
        """Show the result of a saved vessel model or classifier."""

        def read_model(_: Task) -> TrainingResult[Any]:
            model = load_classifier(path) if is_classifier_file(path) else load_model(path)
            return TrainingResult(model, f"This is {path.name}. {_PINNED}", True)

        self._pin_model(read_model, "Loading…")

    def save_model(self, path: Path) -> None:
        """Save what the labels teach as they are now, even if the displayed result is older."""
        train, teacher = self._prepare_training(), self._teachers[self.target.value]
        path = path if path.suffix == SUFFIX else path.with_name(path.name + SUFFIX)

        def write_model(_: Task) -> str:
            trained = teacher.validate(train(Task()), lambda *_: None)
            if trained.model is None:
                raise RetsegError(f"There is no classifier to save. {trained.status}")
            trained.model.save(path)
            is_network = getattr(trained.model, "name", "") == "network"
            return (
                f"Saved {path}. {'It is the network, untaught.' if is_network else trained.status}"
            )

        self.runner.start(write_model, self.set_status, essential=True)

    def save_strokes(self, directory: Path) -> None:
        """Save every strokes layer, even one whose image has left the viewer."""
        layers = find_layers(self.viewer, None, STROKES)
        if self.source.value and not self.whole_masks.value:
            layers = [self.source.value]

        def make_steps(_: Task) -> Steps[None]:
            paths = yield from as_steps(save_edits)(layers, directory)
            self.set_status(
                f"Saved the strokes of {format_image_count(len(paths))} in {directory}."
            )

        self.runner.start_steps(make_steps, essential=True)

    def open_strokes(self, directory: Path) -> None:
        """Open the selected image's strokes and class definitions from ``directory``."""
        self.paint("Vessel")
        strokes = add_strokes(self.viewer, self.require_layer(self.image))

        def make_steps(_: Task) -> Steps[None]:
            count = yield from as_steps(load_edits)(strokes, directory)
            if definitions := read_definitions(self.viewer):
                self.paint(min(definitions))
            self._remark = f"Opened the strokes of {format_image_count(count)}. "
            self.set_status(self._remark)
            self._displayed = None
            self._unpin_model()

        self.runner.start_steps(make_steps, essential=True)
