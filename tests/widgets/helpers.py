"""Helpers that open and paint layers, and inspect the autosave."""

import numpy as np
from napari.layers import Layer

from napari_retseg.eye.autosave_store import DraftDatabase
from napari_retseg.widgets.contributions.reader import read_layers
from napari_retseg.widgets.layers.layer_state import get_state


def open_layer(viewer, path):
    """Open a file or directory in a viewer that may have no window."""
    return viewer.add_layer(Layer.create(*read_layers(path, viewer)[0]))


def paint_spot(layer, plane=(), label=1, point=(200, 200)):
    """Paint a spot, and return the plane as it then is."""
    layer.brush_size = 15
    layer.paint((*plane, *point), label)
    return np.array(layer.data[plane])


def wait_for_autosave(layer):
    assert get_state(layer).autosave.flush()


def count_drafts():
    return len(DraftDatabase().list_drafts())


def list_visible_names(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def wait_for_worker(window, panel):
    """Wait until a panel's worker thread has finished every task, even cancelled ones."""
    results = []
    panel.runner.start(lambda _: None, results.append, essential=True)
    window.wait_until(lambda: results)
    window.wait_until_idle()
