"""The controls that select a segmentation method and its preparation."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from magicgui import widgets

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import METHOD_NAMES
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.method import Method
from napari_retseg.segmentation.pipeline import resolve_method
from napari_retseg.widgets.qt.controls import (
    MODEL_FILES,
    Container,
    make_column,
    make_path_edit,
)
from napari_retseg.widgets.qt.settings_form import Form


class MethodChoice:
    """A bundled method or a model file, and the parts of its preparation that users may change."""

    _FILE, _TRAINED = "model file", "taught model"

    def __init__(self) -> None:
        self._trained: Method | None = None
        self.method = widgets.ComboBox(
            label="Method",
            choices=lambda _: [
                *METHOD_NAMES,
                self._FILE,
                *([self._TRAINED] if self._trained else []),
            ],
            tooltip="The network is the most accurate. The level set uses no learnt model. "
            "A model file is one that you saved from Train.",
        )
        self.model = make_path_edit("r", "Model", "A saved model.", MODEL_FILES)
        self.preparation = make_preparation_form()
        self.method.changed.connect(lambda name: setattr(self.model, "visible", name == self._FILE))

    def select_method(self, method: Method) -> None:
        """Select ``method``, adding an item for it if it is not a bundled one."""
        bundled = resolve_method(
            method.name, preparation=method.preparation, thresholds=method.thresholds
        )
        if method.name == "level-set" or method.describe() == bundled.describe():
            self.method.value = method.name
        else:
            self._trained = method
            self.method.reset_choices()
            self.method.value = self._TRAINED

    def make_column(self, *above: widgets.Widget) -> Container:
        """Return a column of the controls ``above``, and then these."""
        controls = make_column(*above, self.method, self.model)
        self.model.visible = False
        return controls

    def make_loader(self) -> Callable[[], Method]:
        """Read the controls, and return a function that loads the method on any thread."""
        name, requested = self.method.value, self.preparation.read()
        if name == self._TRAINED:
            name = self._trained
        if name == self._FILE and not (name := Path(str(self.model.value))).is_file():
            raise RetsegError(f"Choose a model file: {self.model.line_edit.value!r} is not a file.")

        def load_method() -> Method:
            method = resolve_method(name)
            changed = {k: v for k, v in vars(requested).items() if v != getattr(Preparation, k)}
            return replace(method, preparation=replace(method.preparation, **changed))

        return load_method


def make_preparation_form() -> Form[Preparation]:
    return Form(Preparation(), "vessels", "scale")
