"""The lines and markers over the reviewed image: landmarks, trunks and doubts.

Lines are Vectors, which need no triangulation. Each layer keeps its length and its colours, since
napari takes some 10 ms over each layer or colour array that changes.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from napari.layers import Points, Vectors

from napari_retseg.core import colours
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.summary_schema import RINGS
from napari_retseg.morphometry.trunk_types import Doubt
from napari_retseg.widgets.panels.review.changes import Point

OUTLINE_VERTEX_COUNT = 96
RING_RADII = RINGS["ring_2_3"]
"""In disc radii: where the calibres are measured."""
_ANGLES = np.linspace(0, 2 * np.pi, OUTLINE_VERTEX_COUNT, endpoint=False)
_CIRCLE = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)])
_ARMS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
_BOX_SIDE_COUNT = 6  # straight lines along each side of a stretch
_BOX_VECTOR_COUNT = 2 * (_BOX_SIDE_COUNT + 1)
_MAX_TRUNK_COUNT = 48
TRUNK_LABEL_CHARACTERS = "AV0123456789"
EMPTY_TRUNKS = pd.DataFrame()


class LineLayer:
    """A Vectors layer with a fixed number of lines, in repeating colours, for each named group."""

    def __init__(self, name: str, groups: Mapping[str, tuple[int, Sequence[str]]]) -> None:
        self._capacities = {group: count for group, (count, _) in groups.items()}
        edge_colours = [c[i % len(c)] for count, c in groups.values() for i in range(count)]
        vectors = np.zeros((len(edge_colours), 2, 2))
        self.layer = Vectors(
            vectors, name=name, edge_color=edge_colours, vector_style="line", opacity=1
        )
        # napari redraws a thumbnail vector by vector, and has no public setting for this.
        self.layer._max_vectors_thumbnail = 20

    def draw(self, groups: Mapping[str, Array]) -> None:
        """Draw (n, 2, 2) vectors for some groups. Unused lines have no length."""
        blocks = {group: np.zeros((count, 2, 2)) for group, count in self._capacities.items()}
        for group, vectors in groups.items():
            blocks[group][: len(vectors)] = vectors[: len(blocks[group])]
        data = np.concatenate(list(blocks.values()))
        if not np.array_equal(data, self.layer.data):
            self.layer.data = data


class LandmarkOverlay(LineLayer):
    """The disc and the cup as dashed outlines, through which their edges show."""

    def __init__(self) -> None:
        count = OUTLINE_VERTEX_COUNT
        super().__init__(
            "disc, cup, rings and fovea",
            {
                "disc": (count, [colours.DISC] * 3 + ["black"] + ["transparent"] * 2),
                "cup": (count, [colours.CUP] * 2 + ["black"] + ["transparent"] * 3),
                "rings": (len(RING_RADII) * count, [colours.RINGS, "black"]),
                "fovea": (2 * len(_ARMS), [colours.FOVEA, "black"]),
            },
        )

    def draw_landmarks(
        self, disc: Disc | None, cup: Disc | None, fovea: Point | None, arm: float
    ) -> None:
        """``arm`` is the length of an arm of the fovea's cross, in image pixels."""
        outlines = {"disc": disc, "cup": cup}
        groups = {
            name: _get_sides(resample_outline(d.outline)) for name, d in outlines.items() if d
        }
        if disc:
            rings = [
                (disc.row, disc.column) + radii * disc.radius * _CIRCLE for radii in RING_RADII
            ]
            groups["rings"] = np.concatenate(list(map(_get_sides, rings)))
        if fovea is not None:
            starts = np.stack([0 * _ARMS, arm * _ARMS], axis=1) + fovea
            steps = np.stack([arm * _ARMS, arm * _ARMS / 2], axis=1)
            groups["fovea"] = np.stack([starts, steps], axis=2).reshape(-1, 2, 2)
        self.draw(groups)


class TrunkOverlay(LineLayer):
    """A box around each measured stretch, the used trunks' labels, and a ring for each doubt."""

    def __init__(self) -> None:
        count = _MAX_TRUNK_COUNT * _BOX_VECTOR_COUNT
        super().__init__(
            "trunks",
            {
                "unused": (count, ["black", "transparent"]),
                "used": (count, ["white"]),
                "selected": (_BOX_VECTOR_COUNT, [colours.CUP]),
            },
        )
        text = {"string": "{label}", "color": "white", "size": 9, "anchor": "center"}
        self.labels = Points(
            np.empty((0, 2)),
            name="trunk labels and doubts",
            features={"label": np.array([], str)},
            text=text,
            face_color="transparent",
            border_color=colours.DOUBT,
            border_width=0.07,
            canvas_size_limits=(0, 10_000),  # a label's own point has no size
        )
        self.labels.editable = False

    def draw_trunks(
        self, trunks: pd.DataFrame, pixel_size: float, selected: int | None = None
    ) -> None:
        """``trunks`` is as from ``label_trunks``, with calibres in units of ``pixel_size``."""
        groups: dict[str, list[Array]] = {}
        for index, trunk in enumerate(trunks.to_dict("records")):
            group = "selected" if index == selected else "used" if trunk["used"] else "unused"
            box = compute_stretch_outline(trunk["stretch"], trunk["calibre"] / pixel_size)
            groups.setdefault(group, []).append(_get_sides(box))
        self.draw({group: np.concatenate(boxes) for group, boxes in groups.items()})

    def draw_labels(self, trunks: pd.DataFrame, doubts: Sequence[Doubt], disc: Disc | None) -> None:
        marked = [(d.row, d.column) for d in doubts if d.row is not None]
        positions, texts = list(dict.fromkeys(marked)), [""] * len(set(marked))
        sizes = [0.7 * disc.radius if disc else 30.0] * len(positions)
        for trunk in trunks[trunks["used"]].to_dict("records") if disc and len(trunks) else ():
            assert disc
            ends = trunk["stretch"][[0, -1]] - (disc.row, disc.column)
            outer = max(ends, key=np.linalg.norm)
            positions.append(
                (disc.row, disc.column) + outer * (1 + 0.3 * disc.radius / np.linalg.norm(outer))
            )
            texts.append(trunk["label"])
            sizes.append(0)
        if positions or len(self.labels.data):
            self.labels.data = np.array(positions, float).reshape(-1, 2)
            self.labels.features = {"label": np.array(texts, str)}
            self.labels.size, self.labels.selected_data = np.array(sizes, float), set()


def label_trunks(trunks: pd.DataFrame) -> pd.DataFrame:
    """Add a ``label`` such as "A1" to ``Report.trunks``. Used and doubted trunks come first."""
    ordered = trunks.sort_values(["kind", "calibre"], ascending=[True, False])
    ranks = ordered.groupby("kind").cumcount() + 1
    labels = [f"{kind[0].upper()}{rank}" for kind, rank in zip(ordered["kind"], ranks, strict=True)]
    is_minor = ~ordered["used"].to_numpy(bool) & (ordered["doubt"] == "").to_numpy(bool)
    return (
        ordered.assign(label=labels)
        .iloc[np.argsort(is_minor, kind="stable")]
        .reset_index(drop=True)
    )


def compute_stretch_outline(stretch: Array, calibre: float) -> Array:
    """Return a polygon around a centreline, clear of the walls of a vessel of ``calibre``."""
    line = _resample_line(stretch, _BOX_SIDE_COUNT + 1)
    tangents = np.gradient(line, axis=0)
    normals = (
        tangents[:, ::-1] * (1, -1) / np.maximum(np.linalg.norm(tangents, axis=1), 1e-6)[:, None]
    )
    offset = normals * (0.8 * np.nan_to_num(calibre) + 1.5)
    return np.concatenate([line + offset, (line - offset)[::-1]])


def resample_outline(outline: Array) -> Array:
    """Return a closed outline with ``OUTLINE_VERTEX_COUNT`` evenly spaced vertices."""
    return _resample_line(np.vstack([outline, outline[:1]]), OUTLINE_VERTEX_COUNT + 1)[:-1]


def _resample_line(points: Array, count: int) -> Array:
    arc = np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))]
    positions = np.linspace(0, arc[-1], count)
    return np.column_stack([np.interp(positions, arc, axis) for axis in points.T])


def _get_sides(vertices: Array) -> Array:
    """Return a closed polygon as vectors: the start of each side, and the step to its end."""
    return np.stack([vertices, np.roll(vertices, -1, axis=0) - vertices], axis=1)
