"""The non-modal bar that offers to restore autosaved drafts."""

import time
from collections import Counter
from collections.abc import Callable

import napari
from napari.layers import Layer
from napari.utils.notifications import show_warning
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHBoxLayout, QLabel, QMessageBox, QPushButton, QWidget

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.autosave_store import DraftDatabase
from napari_retseg.widgets.layers.edit_files import describe_counts
from napari_retseg.widgets.layers.recovery import (
    MatchedDraft,
    get_draft_role,
    make_draft_finder,
    restore_drafts,
)
from napari_retseg.widgets.qt.task_runner import Runner, Steps, Task

TITLE = "Unsaved work"


def offer_drafts(viewer: napari.Viewer, source: Layer) -> None:
    """Look for a layer's drafts in the background, and show the bar if there are any."""
    if not DraftDatabase().exists():
        return
    find = make_draft_finder(viewer, source)

    def show_bar(matches: list[MatchedDraft]) -> None:
        if matches and source in viewer.layers:
            if TITLE not in viewer.window.dock_widgets:
                viewer.window.add_dock_widget(RecoveryBar(viewer), name=TITLE, area="top")
            viewer.window.dock_widgets[TITLE].add(source, matches)

    Runner(show_warning, show_warning, lambda _: None).start(lambda _: find(), show_bar)


class RecoveryBar(QWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self._matches: dict[Layer, list[MatchedDraft]] = {}
        self.text = QLabel()
        self.runner = Runner(self.text.setText, self.text.setText, self.setDisabled)
        self.destroyed.connect(self.runner.abandon)
        self.text.setTextFormat(Qt.TextFormat.PlainText)
        self.text.setWordWrap(True)
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(8, 0, 8, 4)
        self._row.addWidget(self.text, 1)
        self.restore = self._add_button("Restore", "Put it back in its layers.", self._restore)
        self.later = self._add_button("Later", "It is offered again next time.", self._close)
        self.discard = self._add_button("Discard…", "Delete it for good.", self._discard)

    def add(self, source: Layer, matches: list[MatchedDraft]) -> None:
        offered = {match.draft for listed in self._get_open_matches().values() for match in listed}
        self._matches[source] = [match for match in matches if match.draft not in offered]
        self._matches = {
            layer: listed for layer, listed in self._get_open_matches().items() if listed
        }
        all_matches = [match for listed in self._matches.values() for match in listed]
        planes = {
            (get_draft_role(match.draft), match.draft.image_id): None for match in all_matches
        }
        write_time = time.strftime(
            "%d %b, %H:%M", time.localtime(max(match.draft.write_time for match in all_matches))
        )
        names = ", ".join(layer.name for layer in self._matches)
        description = describe_counts(Counter(role.removeprefix("opened ") for role, _ in planes))
        self.text.setText(f"Your last work on {names} ({write_time}) was not saved: {description}.")

    def _get_open_matches(self) -> dict[Layer, list[MatchedDraft]]:
        return {k: matches for k, matches in self._matches.items() if k in self._viewer.layers}

    def _add_button(self, text: str, tooltip: str, action: Callable[[], None]) -> QPushButton:
        def run_action() -> None:
            try:
                action()
            except (RetsegError, OSError) as error:
                self.text.setText(str(error))

        button = QPushButton(text)
        button.setToolTip(tooltip)
        button.clicked.connect(lambda: run_action())
        self._row.addWidget(button)
        return button

    def _restore(self) -> None:
        def restore_all(_: Task) -> Steps[None]:
            for source, matches in self._get_open_matches().items():
                yield from restore_drafts(self._viewer, source, matches)
                del self._matches[source]
            self.runner.abandon()
            self._close()

        self.runner.start_steps(restore_all, essential=True)

    def _discard(self) -> None:
        answer = QMessageBox.question(self, TITLE, "Delete this work? That cannot be undone.")
        if answer == QMessageBox.StandardButton.Yes:
            for matches in self._get_open_matches().values():
                for match in matches:
                    DraftDatabase().delete(match.draft.layer_id, match.draft.index)
            self._close()

    def _close(self) -> None:
        self._viewer.window.remove_dock_widget(self)
