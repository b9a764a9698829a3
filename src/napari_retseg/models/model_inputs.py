"""Run a network on an image, with the inputs that its header names."""

from collections.abc import Callable, Sequence

import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.models.onnx_model import Graph
from napari_retseg.preprocessing.contrast import (
    compute_colour_contrast,
    compute_log_contrast,
    scale_colour,
)
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.pyramid import Level
from napari_retseg.preprocessing.settings import Preparation, compute_fine_fraction

INPUTS: dict[str, Callable[[Level], Array | float]] = {
    "colour": lambda level: scale_colour(level.colour, level.fov),
    "colour_contrast": lambda level: compute_colour_contrast(
        level.colour, level.core, level.diameter
    ),
    "log_contrast": lambda level: compute_log_contrast(level.colour, level.core, level.diameter),
    "fine_share": lambda level: compute_fine_fraction(level.grid.diameter),
    "log_scale": lambda level: float(np.log2(np.clip(level.grid.scale, 0.28, 1.5)) + 0.5),
}
WORKING_INPUTS: dict[str, Callable[[Fundus], Array | float]] = {
    "green_contrast": lambda fundus: fundus.contrast[None],
}
"""Inputs that exist only on the working grid."""


def get_graph_level(graph: Graph, fundus: Fundus) -> Level:
    """Return the level of ``fundus`` at the scale that ``graph`` works at."""
    return (
        fundus.pyramid.get_level(graph.diameter)
        if graph.diameter
        else fundus.pyramid.get_working_level()
    )


def get_default_level(fundus: Fundus) -> Level:
    """Return the level at the default working scale, whatever scale ``fundus`` was prepared at."""
    diameter = fundus.grid.diameter
    return fundus.pyramid.get_similar_level(diameter * Preparation().compute_scale(diameter))


def run_graph(
    graph: Graph, fundus: Fundus, outputs: Sequence[str], level: Level | None = None
) -> list[Floats]:
    """Return outputs of a network, which runs at most once on each level.

    Parameters
    ----------
    graph
        The network.
    fundus
        The image.
    outputs
        Names from ``graph.outputs``.
    level
        The level of ``fundus`` to run on. The default is ``level_for(graph, fundus)``.

    Returns
    -------
    list of ndarray
        As from ``Graph.run``. They are cached on the level, and must not be modified.
    """
    level = level or get_graph_level(graph, fundus)
    if any((graph.digest, name) not in level.results for name in outputs):
        inputs = {
            name: INPUTS[name](level) if name in INPUTS else WORKING_INPUTS[name](fundus)
            for name in graph.inputs
        }
        keys = [(graph.digest, name) for name in graph.outputs]
        level.results.update(zip(keys, graph.run(inputs, graph.outputs), strict=True))
    return [level.results[graph.digest, name] for name in outputs]
