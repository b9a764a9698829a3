"""The binding through which other panels read and correct the image under review."""

from napari.components import ViewerModel
from napari.layers import Layer

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.corrections import Corrections
from napari_retseg.eye.document import Change
from napari_retseg.eye.eye import Eye
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.widgets.layers.eye_binding import EyeBinding, OtherMask
from napari_retseg.widgets.layers.layer_state import get_role, get_source
from napari_retseg.widgets.layers.roles import (
    CLASSES,
    MARKER_ROLES,
    REVIEW,
    REVIEW_OVERLAY,
    STROKES,
)
from napari_retseg.widgets.layers.visibility import remove_layers
from napari_retseg.widgets.panels.review.session import Session, View

_CLASS_DEFINITIONS_KEY = "class definitions"


class ReviewBinding(EyeBinding):
    """Binds Review's image layer to the study's document, at the displayed image's number.

    The study has its own predictions, so another panel's mask is a separate, autosaved layer.
    """

    bound_roles = (CLASSES, *MARKER_ROLES, STROKES)

    def __init__(self, viewer: ViewerModel, image_layer: Layer, session: Session) -> None:
        super().__init__(viewer, image_layer)
        self._session = session
        self._number: int | None = None
        self.store.class_definitions = session.study.get_ui_state(_CLASS_DEFINITIONS_KEY, {})
        self._stored_definitions = self.class_definitions
        image_layer.events.metadata.connect(self._store_class_definitions)

    def release_image(self, viewer: ViewerModel) -> None:
        """Commit and remove the layers that other panels made for the displayed image."""
        derived = [
            layer
            for layer in viewer.layers
            if get_source(layer) is self.image_layer
            and get_role(layer) not in (None, REVIEW, REVIEW_OVERLAY)
        ]
        if derived:
            remove_layers(viewer, derived)
        self._number, self.analysed_mask = None, None

    def show_view(self, view: View) -> None:
        """Redraw other panels' layers from ``view``, and have those panels refresh."""
        self._number = view.number if view.eye else None
        self.update()
        if view.eye:
            is_study_mask = self.analysed_mask is None
            self.draw((), view.eye, [p for p in self.views if is_study_mask or p != "classes"])
        self.image_layer.events.metadata()

    def correct(self, index: Index, change: Change) -> None:
        self._session.commit(self._require_number(), change)

    def load_eye(self, index: Index) -> Eye:
        return self._session.document.get_eye(self._require_number())

    def add_mask(self, eye: Eye, index: Index, mask: OtherMask | None) -> Eye:
        return eye if mask is None else super().add_mask(eye, index, mask)

    def get_corrections(self, index: Index) -> Corrections:
        return Corrections() if self._number is None else self.load_eye(index).corrections

    def list_corrected_planes(self, part: str) -> list[Index]:
        return [()] if part in self.get_corrections(()) else []

    def _bind(self, viewer: ViewerModel, part: str, layer: Layer) -> None:
        super()._bind(viewer, part, layer)
        if part == "strokes" and self._number is not None:
            self.draw((), self.load_eye(()), [part])

    def _require_number(self) -> int:
        if (number := self._number) is None:
            raise RetsegError("Review has no photograph on display.")
        return number

    def _store_class_definitions(self) -> None:
        if self.class_definitions != self._stored_definitions:
            self._stored_definitions = self.class_definitions
            self._session.set_ui_state(_CLASS_DEFINITIONS_KEY, self.class_definitions)
