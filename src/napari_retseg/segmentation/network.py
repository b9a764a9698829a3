"""The network as a method: a score, and the features that teaching builds on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from napari_retseg.core.array_types import Floats
from napari_retseg.models.model_file import GRAPH_MEMBER
from napari_retseg.models.model_inputs import run_graph
from napari_retseg.models.onnx_model import Graph
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.gap_joining import join_gaps
from napari_retseg.segmentation.method import Model
from napari_retseg.segmentation.preparation import prepare_fundus


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Model):
    """A network on the working grid, whose outputs are ``score`` and half-size ``features``."""

    name = "network"
    graph: Graph

    @cached_property
    def feature_names(self) -> list[str]:
        count = self.graph.constants["features"]
        return ["network score", *(f"network feature {i + 1}" for i in range(count))]

    def score(self, fundus: Fundus) -> Floats:
        return self.join_score(run_graph(self.graph, fundus, ["score"])[0][0], fundus)

    def join_score(self, score: Floats, fundus: Fundus) -> Floats:
        """Return a new score, after ``join_gaps`` if the header has its constants."""
        joining = self.graph.constants.get("joining")
        if not joining:
            return score.copy()
        return join_gaps(score, fundus.grid.diameter * fundus.grid.scale, **joining)

    def features(self, fundus: Fundus) -> Iterator[Floats]:
        """Yield the score, then the last layer's features, each (h, w)."""
        score, features = run_graph(self.graph, fundus, ["score", "features"])
        height, width = fundus.grid.shape
        yield self.join_score(score[0], fundus)
        for plane in features:
            yield np.asarray(cv2.resize(plane, None, fx=2, fy=2)[:height, :width], np.float32)

    def check(self) -> None:
        ramp = np.indices((48, 48)).sum(axis=0)
        fundus = prepare_fundus(ramp, Preparation(vessels="dark", scale=1), fov=ramp >= 0)
        shapes = [plane.shape for plane in self.features(fundus)]
        if shapes != [ramp.shape] * len(self.feature_names):
            raise ValueError(
                f"its header lists {len(self.feature_names)} planes, got {len(shapes)}"
            )

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"network": self.graph.get_header()}

    def get_file_members(self) -> dict[str, bytes]:
        return {GRAPH_MEMBER: self.graph.content}
