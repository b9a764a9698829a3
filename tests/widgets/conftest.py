import hashlib
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from cachetools import LRUCache, cached
from napari.components import ViewerModel
from npe2 import PluginManager

from benchmarks.window import Window
from napari_retseg.models.onnx_model import Graph
from napari_retseg.widgets.layers.visibility import disable_vertex_arrays

_CACHE_BYTES = 300 * 2**20


def _get_run_key(graph, inputs, outputs):
    arrays = {name: np.ascontiguousarray(value) for name, value in inputs.items()}
    digests = ((name, a.shape, hashlib.sha1(a).digest()) for name, a in arrays.items())
    return graph.digest, graph.margin, *digests, *outputs


_run_cached = cached(
    LRUCache(_CACHE_BYTES, getsizeof=lambda arrays: sum(array.nbytes for array in arrays)),
    key=_get_run_key,
    lock=threading.Lock(),
)(Graph.run)


@pytest.fixture(autouse=True)
def cached_networks(monkeypatch):
    """Run each network once for each input, since most of these tests use one image."""
    monkeypatch.setattr(
        Graph, "run", lambda *arguments: list(map(np.copy, _run_cached(*arguments)))
    )


@pytest.fixture(scope="session", autouse=True)
def plugins():
    """A window finds the reader and writers by itself, but a ``model`` does not."""
    PluginManager.instance().discover()


@pytest.fixture
def draft_directory():
    """The autosave directory, which is new for each test."""
    return Path(os.environ["RETSEG_UNSAVED"])


@pytest.fixture
def window(make_napari_viewer):
    """A real napari window. It is repainted only with ``repainting``: a frame takes 40 ms."""
    window = Window(make_napari_viewer(show=True))
    window.main_window.setUpdatesEnabled(False)
    # Tests remove layers before any panel has connected this.
    window.layers.events.removed.connect(disable_vertex_arrays, position="last")
    yield window
    window.wait_until_idle()


@pytest.fixture
def repainting(window):
    """For the tests that together draw every kind of layer and panel."""
    window.main_window.setUpdatesEnabled(True)


@pytest.fixture
def photograph(window, retina):
    return window.viewer.add_image(np.array(retina), name="eye")


@pytest.fixture
def model():
    """A viewer with no window, which is far quicker to make."""
    model = ViewerModel()
    yield model
    model.layers.clear()  # which waits for each layer's autosave
