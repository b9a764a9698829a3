"""The segments and the numbers within areas of the retina: the gradable area, regions and rings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import get_flat_indices
from napari_retseg.morphometry.fractal_dimension import compute_fractal_dimension
from napari_retseg.morphometry.junctions import Junctions
from napari_retseg.morphometry.polylines import Curves, compute_weighted_mean
from napari_retseg.morphometry.summary_schema import Summary
from napari_retseg.morphometry.tortuosity import measure_tortuosity
from napari_retseg.morphometry.tree_stack import KINDS
from napari_retseg.morphometry.vessel_trace import VesselTrace

_AVERAGED = ("width", "mask_width", "tortuosity", "curvature", "tortuosity_density")


@dataclass(frozen=True, eq=False)
class Zones:
    """The vessels within each of several areas, measured in one pass.

    Centrelines are fitted to the whole mask and then cut, so the border of an area makes no false
    ends and disturbs no widths.

    Attributes
    ----------
    trace : VesselTrace
    areas : sequence of (h, w) bool
        On the measurement grid. They may overlap.
    hidden : (h, w) bool or None
        The part of the field of view that is not gradable.
    first_is_field : bool
        Whether the first area is the whole field of view, which cuts no centreline.
    """

    trace: VesselTrace
    areas: Sequence[Mask]
    hidden: Mask | None
    first_is_field: bool = False

    @cached_property
    def pieces(self) -> list[tuple[Curves, Array]]:
        """For each area, its centrelines and the index of each of their points in the trace."""
        curves, indices = self.trace.lines.curves.cut_at(self.trace.is_cut)
        pixels = get_flat_indices(self.areas[0].shape, curves.points + curves.steps / 2)
        pieces = [(curves, indices)] if self.first_is_field else []
        for area in self.areas[len(pieces) :]:
            runs, run_indices = curves.extract_runs(area.take(pixels))
            pieces.append((runs, indices[run_indices]))
        return pieces

    @cached_property
    def sources(self) -> list[Array]:
        """For each area, the uncut segment from which each piece comes."""
        owner = self.trace.lines.curves.owner
        return [owner[indices[curves.first]] for curves, indices in self.pieces]

    @cached_property
    def segments(self) -> list[dict[str, Array]]:
        """For each area, the columns of its table of segments."""
        curves = Curves.concatenate([curves for curves, _ in self.pieces])
        indices = np.concatenate([indices for _, indices in self.pieces])
        widths = {name: values[indices] for name, values in self.trace.widths.items()}
        width = curves.mean(widths["width"])
        deviation = np.sqrt(curves.mean((widths["width"] - curves.repeat_per_point(width)) ** 2))
        has_spread = curves.sum(np.isfinite(widths["width"])) > self.trace.stretch_size
        shape = measure_tortuosity(curves.with_points(curves.points * self.trace.scale))
        columns = {
            "length": shape.pop("length"),
            "width": width,
            "tortuosity": shape.pop("tortuosity"),
            "width_sd": np.where(has_spread, deviation, np.nan),
            "mask_width": curves.mean(widths["mask_width"]),
            **shape,
            "calibre": curves.mean(widths["calibre"]),
        }
        stops = np.cumsum([len(sources) for sources in self.sources])
        return [
            {name: values[stop - len(sources) : stop] for name, values in columns.items()}
            for stop, sources in zip(stops, self.sources, strict=True)
        ]

    def get_junctions(self, index: int) -> Junctions:
        """The junctions within one area. A crossing of two trees has four arms and no node."""
        return self._junctions.take(self._contains(index, self._junctions.points))

    def summarise(self, index: int) -> Summary:
        """One area's numbers. An empty area has none, which is not the same as 0."""
        trace, area = self.trace, self.areas[index]
        pixel_count = int(np.count_nonzero(area))
        if not pixel_count:
            return {}
        segments, sources, curves = self.segments[index], self.sources[index], self.pieces[index][0]
        lengths, clarity = segments["length"], trace.clarity[sources]
        junctions = self.get_junctions(index)
        mask_fraction, densities = self._measure_densities(index, pixel_count)
        angles = junctions.angles[np.isfinite(junctions.angles)]
        values: Summary = {
            "area": pixel_count * float(trace.scale.prod()),
            "vessel_density": densities["vessel"],
            "mask_area_fraction": mask_fraction,
            "total_length": float(lengths.sum()),
            **{f"mean_{key}": compute_weighted_mean(segments[key], lengths) for key in _AVERAGED},
            "fractal_dimension": compute_fractal_dimension(curves, clarity, self.hidden),
            "segment_count": len(lengths),
            "bifurcations": int((junctions.arms == 3).sum()),
            "crossings": int((junctions.arms > 3).sum()),
            "end_points": int(self._contains(index, trace.lines.tips).sum()),
            "branching_angle": float(angles.mean()) if len(angles) else np.nan,
            "branching_angle_sd": float(angles.std(ddof=1)) if len(angles) > 1 else np.nan,
        }
        nodes = trace.lines.nodes
        for name, kind in KINDS.items() if trace.has_classes else ():
            arms = np.bincount(nodes[trace.lines.kinds == kind].ravel(), None, nodes.size)
            is_fork, selected = (
                (arms[junctions.nodes] == 3) & (junctions.arms == 3),
                trace.lines.kinds[sources] == kind,
            )
            values |= {
                f"{name}_vessel_density": densities[name],
                f"{name}_total_length": float(lengths[selected].sum()),
                f"{name}_mean_width": compute_weighted_mean(segments["width"], lengths * selected),
                f"{name}_fractal_dimension": compute_fractal_dimension(
                    curves, clarity * selected, self.hidden
                ),
                f"{name}_bifurcations": int(is_fork.sum()),
                f"{name}_branching_angle": compute_weighted_mean(junctions.angles, is_fork),
            }
        return values

    def _measure_densities(self, index: int, pixel_count: int) -> tuple[float, dict[str, float]]:
        """The mask's area fraction, and the density of "vessel" and of each class."""
        trace, (curves, indices) = self.trace, self.pieces[index]
        pixels, coverage = self._vessel_pixels
        totals = np.einsum("...j,j", coverage, self.areas[index].take(pixels), dtype=float)
        fractions = dict(
            zip(trace.coverages, (totals / (255 * pixel_count)).tolist(), strict=False)
        )
        if trace.areas is None:
            return fractions["vessel"], fractions
        # The last point of a piece begins a step that lies outside it.
        areas = curves.sum(trace.areas[indices]) - trace.areas[indices[curves.last]]
        by_kind = np.bincount(trace.lines.kinds[self.sources[index]], areas, 3) / pixel_count
        densities = {"vessel": by_kind.sum()} | {
            name: by_kind[kind] for name, kind in KINDS.items()
        }
        return fractions["vessel"], {
            name: min(float(value), 1.0) for name, value in densities.items()
        }

    @cached_property
    def _vessel_pixels(self) -> tuple[Array, Array]:
        """The flat indices of the vessel pixels, and (covers, pixels) their coverage."""
        coverages = list(self.trace.coverages.values())
        pixels = np.flatnonzero(coverages[0] > 0)
        needed = coverages if self.trace.areas is None else coverages[:1]
        return pixels, np.array([coverage.take(pixels) for coverage in needed], np.float32)

    @cached_property
    def _junctions(self) -> Junctions:
        within, points = self.trace.lines.junctions, self.trace.crossings
        return Junctions(
            np.concatenate([within.points, points]),
            np.append(within.nodes, np.full(len(points), -1)),
            np.append(within.arms, np.full(len(points), 4)),
            np.append(within.angles, np.full(len(points), np.nan)),
        )

    def _contains(self, index: int, points: Array) -> Mask:
        return self.areas[index].take(get_flat_indices(self.areas[index].shape, points))
