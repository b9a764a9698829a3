"""Find the vessels that enter the ring around the disc, and where to measure each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import is_within, sample_nearest
from napari_retseg.morphometry.polylines import compute_median, compute_norms
from napari_retseg.morphometry.prominence import compute_prominence
from napari_retseg.morphometry.rings import Rings
from napari_retseg.morphometry.tree_stack import ARTERY, KINDS, UNCLASSED
from napari_retseg.morphometry.trunk_types import TrunkAction
from napari_retseg.morphometry.vessel_trace import VesselTrace
from napari_retseg.morphometry.vessel_tree import Vessels

# Distances from the disc's centre, and lengths, in disc radii:
INNER, OUTER = 2, 3
_COUNTED_AT = 2.1
_MIN_DISTANCE, _MAX_DISTANCE = 1.25, 3.5
_MAX_FALLBACK_DISTANCE = 5.0  # for a trunk with under _MIN_FREE_LENGTH inside _MAX_DISTANCE
_MIN_RADIAL_EXTENT = 0.3
_MIN_STRETCH, _MIN_FREE_LENGTH, _TARGET_STRETCH = 0.2, 0.6, 1.5
_LOOK_AHEAD, _MAX_DETACHMENT = 0.15, 0.6

_MAX_DEVIATION = 1.6  # calibres are clipped to this factor of a trunk's median before averaging
_MIN_DETACHED_RATIO = 0.6  # of the widest trunk of its class: a thinner vessel is not listed
# Of the photograph's usual ratio of calibre to mask width. A lower one means that an edge was found
# within the vessel, as at a central reflex.
_MIN_MASK_AGREEMENT = 0.8
_MIN_PEER_RATIO = 0.75  # of a detached vessel's calibre: a thinner neighbour is not its parent
_MIN_DAUGHTER_RATIO = 0.5  # of its parent's calibre: a thinner side branch does not end a trunk
_MIN_PARENT_RATIO = 0.85  # of a daughter's calibre: a thinner reading is of part of the parent


@dataclass(frozen=True, eq=False)
class Trunk:
    """A vessel that enters the ring. Indices refer to the points of ``Vessels.curves``.

    Attributes
    ----------
    kind : "artery" or "vein"
    indices : (n,) int
        The points at which it is measured. Never empty.
    extent : (int, int)
        Its first and last point, between forks.
    calibre, contrast : float
        NaN if no point can be measured.
    length : float
        Of the measured points, in disc radii.
    is_merged : bool
        Whether too little of it is free of other vessels, so that it is measured from one side.
    is_counted : bool
        False if it is not traced through the ring, and so is used only by a grader's choice.
    choice : "exclude", "include", "move" or None
        A grader's last decision on it.
    """

    kind: str
    indices: Array
    extent: tuple[int, int]
    calibre: float
    contrast: float
    length: float
    is_merged: bool
    is_counted: bool = True
    choice: TrunkAction | None = None

    @property
    def is_eligible(self) -> bool:
        """Whether it competes to be among the six widest."""
        return self.is_counted if self.choice is None else self.choice != "exclude"


@dataclass(frozen=True, eq=False)
class TrunkFinder:
    """Finds and measures trunks within ``area``, which is on the measurement grid.

    ``confidence`` is that of each of the trace's points in its class, in percent.
    """

    trace: VesselTrace
    vessels: Vessels
    rings: Rings
    area: Mask
    confidence: Array | None = None

    @cached_property
    def ring_fraction(self) -> float:
        """The fraction of the ring that is in ``area``."""
        return self.rings.measure_visible_fraction(self.area, INNER, OUTER)

    @cached_property
    def distances(self) -> Array:
        """Of each point from the disc's centre, in disc radii."""
        return self.rings.compute_distance(self.vessels.curves.points)

    @cached_property
    def roots(self) -> Array:
        """Each vessel's innermost point. A branch can be traced inwards, and on into its trunk."""
        return self.vessels.curves.argmin(self.distances)

    @cached_property
    def typical_calibres(self) -> Array:
        """Each vessel's mean calibre in and around the ring, or NaN."""
        near = self._visible & (self.distances < OUTER + 1)
        return self.vessels.curves.mean(np.where(near, self.vessels.one_sided_calibres, np.nan))

    @cached_property
    def trunks(self) -> list[Trunk]:
        """A trunk is measured up to its first fork, and its daughters are not counted.

        If it cannot be measured before the fork, the daughters are counted instead.
        """
        return list(self._find_trunks())

    def measure_at(self, point: int) -> Trunk:
        """A trunk whose measured stretch is centred on a point of its vessel."""
        curves = self.vessels.curves
        first, last = curves.ends[curves.owner[point]]
        indices = np.arange(first, last + 1)
        indices = indices[np.abs(self._arc[indices] - self._arc[point]) <= _TARGET_STRETCH / 2]
        return self._measure(indices, np.zeros(len(indices)), (int(indices[0]), int(indices[-1])))

    def estimate_prominence(self, trunk: Trunk) -> float:
        """A trunk's prominence or, if it has no calibre, that of the rest of its vessel."""
        if np.isfinite(trunk.calibre):
            return float(compute_prominence(trunk.calibre, trunk.contrast))
        vessel = self.vessels.curves.owner[trunk.indices[0]]
        contrast = self.vessels.curves.mean(self.trace.contrast[self.vessels.source])
        return float(compute_prominence(self.typical_calibres[vessel], contrast[vessel]))

    def measure_class_confidence(self, trunk: Trunk) -> float:
        """From 0 to 1: how well the class masks support a trunk's class, from the disc outwards."""
        indices = np.arange(trunk.extent[0], trunk.extent[1] + 1)
        distances = self.distances[indices]
        near = indices[(distances >= _MIN_DISTANCE) & (distances < _MAX_DISTANCE)]
        source, lines = self.vessels.source[near if len(near) else indices], self.trace.lines
        agrees = lines.kinds[lines.curves.owner[source]] == KINDS[trunk.kind]
        if self.confidence is None:
            return float(agrees.mean())
        # A centreline point beside the mask has no confidence of its own.
        confidence = np.where(self.confidence[source] > 0, self.confidence[source] / 100, 1)
        return float(np.where(agrees, confidence, 1 - confidence).mean())

    def _find_trunks(self) -> Iterator[Trunk]:
        vessels, distances = self.vessels, self.distances
        spans = np.column_stack([self.roots, vessels.curves.last])
        typical, parents = self.typical_calibres, vessels.parents
        is_daughter = (parents >= 0) & (typical > _MIN_DAUGHTER_RATIO * typical[parents])
        forks = vessels.forks[is_daughter].tolist()
        counted = self._select_entering()
        pending = spans[counted].tolist()
        while pending:
            first, last = pending.pop()
            if (trunk := self._measure_between_forks(first, last, forks)) is None:
                continue
            stop = trunk.extent[1]
            daughters = is_daughter & (vessels.forks == stop) & ~counted
            branches = [[stop + 1, last], *spans[daughters].tolist()]
            is_poor = trunk.is_merged or trunk.length < _MIN_STRETCH
            if is_poor and distances[stop] < _MAX_DISTANCE and self._is_free[stop:last].any():
                counted |= daughters
                pending += branches
            elif stop < last and trunk.length < _MIN_FREE_LENGTH:
                yield self._prefer_wider_branch(trunk, branches)
            else:
                yield trunk
        yield from self._find_detached(counted)

    def _measure_between_forks(self, first: int, last: int, forks: Sequence[int]) -> Trunk | None:
        """Measure the part of a vessel that holds its entry to the ring. None if none is near."""
        distances, arc = self.distances, self._arc
        profile = distances[first : last + 1]
        min_outer_edge, farthest = profile[0] + 2 * _MIN_RADIAL_EXTENT, profile.max()
        enters, leaves = (
            first + int((profile >= min(edge, farthest)).argmax())
            for edge in (INNER, max(OUTER, min_outer_edge))
        )
        start = max((fork for fork in forks if first <= fork < enters), default=first)
        stop = min((fork for fork in forks if enters <= fork < last), default=last)
        profile = distances[start : stop + 1]
        for limit in _MAX_DISTANCE, _MAX_FALLBACK_DISTANCE:
            near = (profile >= _MIN_DISTANCE) & (profile < max(limit, min_outer_edge))
            indices = start + np.flatnonzero(near)
            if self._strides[indices] @ self._is_free[indices] >= _MIN_FREE_LENGTH:
                break
        if not len(indices):
            return None
        beyond_ring = np.maximum(arc[enters] - arc[indices], arc[indices] - arc[leaves])
        return self._measure(indices, beyond_ring, (start, stop))

    def _prefer_wider_branch(self, trunk: Trunk, branches: Sequence[Sequence[int]]) -> Trunk:
        """Replace a trunk with a short stretch by a clearly wider vessel beyond its fork.

        No vessel is narrower than one that it feeds, so the mask holds only part of such a trunk.
        ``branches`` has the first and the last point of each vessel that leaves the fork.
        """
        min_calibre = trunk.calibre / _MIN_PARENT_RATIO
        for first, last in branches:
            indices = first + np.flatnonzero(self.distances[first : last + 1] < OUTER + 1)
            if len(indices):
                branch = self._measure(
                    indices, self._arc[indices] - self._arc[first], (first, last)
                )
                is_sound = branch.length >= _MIN_FREE_LENGTH and not branch.is_merged
                if is_sound and branch.calibre > min_calibre:
                    trunk, min_calibre = branch, branch.calibre
        return trunk

    def _select_entering(self) -> Mask:
        """The vessels from the disc's side, including one that is lost to view on the way."""
        vessels, curves = self.vessels, self.vessels.curves
        nearest, farthest = self._distance_ranges
        ahead = curves.tangents[curves.last] * _LOOK_AHEAD * self.rings.radii
        ends_in_view = is_within(self.area, curves.points[curves.last] + ahead)
        ends_in_view &= ~vessels.is_hidden[:, 1]
        latest_start = np.where(vessels.is_hidden[:, 0], _MAX_DISTANCE, _COUNTED_AT)
        selected = farthest >= np.where(ends_in_view, _COUNTED_AT, _MIN_DISTANCE)
        selected &= nearest < np.where(vessels.parents >= 0, INNER, latest_start)
        selected &= farthest - nearest > _MIN_RADIAL_EXTENT
        return np.asarray(selected & (vessels.kinds != UNCLASSED))

    def _find_detached(self, counted: Mask) -> Iterator[Trunk]:
        """Wide vessels that no counted trunk feeds, since the masks lose them near the ring.

        One is counted if it begins in the ring's inner half, or emerges from behind another class.
        """
        vessels, typical = self.vessels, np.nan_to_num(self.typical_calibres)
        curves, (nearest, farthest) = vessels.curves, self._distance_ranges
        widest = np.array(
            [typical[counted & (vessels.kinds == kind)].max(initial=0) for kind in range(3)]
        )
        selected = (farthest - nearest > 2 * _MIN_RADIAL_EXTENT) & (vessels.kinds != UNCLASSED)
        selected &= (nearest < OUTER) & (farthest > (_MIN_DISTANCE + INNER) / 2)
        selected &= typical > _MIN_DETACHED_RATIO * widest[vessels.kinds]
        is_fed = vessels.select_descendants(counted)
        in_contact = curves.is_marked_near_ends(self.trace.in_contact[vessels.source])
        candidates = np.flatnonzero(selected & ~is_fed)
        ends_early, middle = farthest < _COUNTED_AT, (INNER + OUTER) / 2
        for vessel in candidates[np.lexsort((nearest[candidates], ends_early[candidates]))]:
            if is_fed[vessel]:
                continue
            first, last = int(self.roots[vessel]), int(curves.last[vessel])
            # Next to a vessel of its class that is as wide, it is a detached part of that one.
            is_peer = is_fed & (vessels.kinds == vessels.kinds[vessel])
            is_peer &= typical > _MIN_PEER_RATIO * typical[vessel]
            offsets = curves.points[curves.repeat_per_point(is_peer)]
            offsets -= curves.points[last if ends_early[vessel] else first]
            is_fed |= vessels.select_descendants(np.arange(len(is_fed)) == vessel)
            if (compute_norms(offsets / self.rings.radii) < _MAX_DETACHMENT).any():
                continue
            indices = first + np.flatnonzero(self.distances[first : last + 1] >= _MIN_DISTANCE)
            if len(indices):
                beyond_ring = np.abs(self.distances[indices] - middle) - (OUTER - middle)
                trunk = self._measure(indices, beyond_ring, (first, last))
                is_counted = in_contact[vessel, 0] or nearest[vessel] < middle
                yield replace(trunk, is_counted=bool(is_counted and not ends_early[vessel]))

    @cached_property
    def _distance_ranges(self) -> tuple[Array, Array]:
        farthest = np.maximum.reduceat(self.distances, self.vessels.curves.first)
        return self.distances[self.roots], farthest

    def _measure(self, indices: Array, beyond_ring: Array, extent: tuple[int, int]) -> Trunk:
        """Use the points in the ring, and the nearest others if those are too few."""
        vessels, strides = self.vessels, self._strides
        kind = "artery" if vessels.kinds[vessels.curves.owner[indices[0]]] == ARTERY else "vein"
        order = beyond_ring.argsort(kind="stable")
        candidates, in_ring = indices[order], beyond_ring[order] <= 0
        consistent, free, touching = (is_valid[candidates] for is_valid in self._measurable)
        free_length = strides[candidates[free]].sum()
        is_merged = bool(free_length < _MIN_STRETCH and vessels.is_merged[indices].any())
        usable = touching if is_merged else free
        if strides[candidates[consistent]].sum() >= _MIN_STRETCH:
            usable = consistent
        is_needed = (strides[candidates] * usable).cumsum() < _TARGET_STRETCH
        used = np.sort(candidates[usable & (in_ring | is_needed)])
        if not len(used):
            return Trunk(kind, indices, extent, np.nan, np.nan, 0.0, is_merged)
        calibres = vessels.one_sided_calibres[used] / vessels.foreshortening[used]
        median = compute_median(calibres)
        calibre = float(calibres.clip(median / _MAX_DEVIATION, median * _MAX_DEVIATION).mean())
        contrast = float(self.trace.contrast[vessels.source[used]].mean())
        return Trunk(kind, used, extent, calibre, contrast, float(strides[used].sum()), is_merged)

    @cached_property
    def _measurable(self) -> list[Mask]:
        """The points whose calibre agrees with the mask; is from both sides; is from any side."""
        vessels, free = self.vessels, self._is_free
        mask_widths = self.trace.widths["mask_width"][vessels.source]
        ratios = vessels.calibres / mask_widths
        reference = free & (mask_widths >= compute_median(mask_widths[free]))
        consistent = free & (ratios > _MIN_MASK_AGREEMENT * compute_median(ratios[reference]))
        return [consistent, free, np.isfinite(vessels.one_sided_calibres) & self._visible]

    @cached_property
    def _is_free(self) -> Mask:
        return np.asarray(np.isfinite(self.vessels.calibres) & self._visible)

    @cached_property
    def _visible(self) -> Mask:
        return sample_nearest(self.area, self.vessels.curves.points)

    @cached_property
    def _arc(self) -> Array:
        return np.asarray(self.vessels.curves.arc / self.rings.radii[1])

    @cached_property
    def _strides(self) -> Array:
        return np.asarray(self.vessels.curves.strides / self.rings.radii[1])
