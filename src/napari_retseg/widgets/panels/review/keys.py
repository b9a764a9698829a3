"""Review's keys. They belong to its layers, so they act only while one of those is selected."""

from collections.abc import Callable, Iterator
from functools import partial

from napari.layers import Layer

from napari_retseg.eye.eye import Verdict
from napari_retseg.widgets.panels.review.reviewer import Reviewer
from napari_retseg.widgets.panels.review.tools import TOOLS


def bind_keys(reviewer: Reviewer, exclude: Callable[[], None]) -> None:
    repeating: dict[str, Callable[[], None]] = {
        **dict.fromkeys(["Right", "Down", "N"], partial(reviewer.step_rows, 1)),
        **dict.fromkeys(["Left", "Up"], partial(reviewer.step_rows, -1)),
        "Control-Z": reviewer.undo,
        "Control-Shift-Z": reviewer.redo,
        "Control-Y": reviewer.redo,
    }
    single: dict[str, Callable[[], None]] = {
        "A": partial(reviewer.set_verdict, Verdict(True)),
        "X": exclude,
        "Z": reviewer.toggle_ring_view,
        "G": reviewer.toggle_red_free,
        "0": partial(reviewer.toggle_ring_view, False),
        **{tool.key: partial(reviewer.mouse.select_tool, name) for name, tool in TOOLS.items()},
    }

    def hide_overlays(_: Layer) -> Iterator[None]:
        visible = [layer for layer in reviewer.canvas.overlays if layer.visible]
        for layer in visible:
            layer.visible = False
        yield
        for layer in visible:
            layer.visible = True

    for layer in reviewer.canvas.layers:
        layer.bind_key("H", hide_overlays, overwrite=True)
        for key, action in repeating.items():
            layer.bind_key(key, _make_repeating_handler(action), overwrite=True)
        for key, action in single.items():
            layer.bind_key(key, _make_single_handler(action), overwrite=True)


def _make_repeating_handler(action: Callable[[], None]) -> Callable[[Layer], None]:
    return lambda _: action()


def _make_single_handler(action: Callable[[], None]) -> Callable[[Layer], Iterator[None]]:
    """napari does not repeat a held key whose handler yields to wait for its release."""

    def handle(_: Layer) -> Iterator[None]:
        action()
        yield

    return handle
