"""The geometry of the named regions, which the optic disc and the fovea determine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import is_within
from napari_retseg.morphometry.measurement_grid import MeasurementGrid
from napari_retseg.morphometry.polylines import compute_norms, normalise_vectors
from napari_retseg.morphometry.rings import Rings
from napari_retseg.morphometry.summary_schema import RINGS

_ETDRS_RADII = {"centre": (0, 500), "inner": (500, 1500), "outer": (1500, 3000)}  # micrometres
_NOMINAL_FOVEA_DISTANCE = 4750  # micrometres, assumed when the pixel size is unknown
_DIRECTIONS = {"temporal": (1, 0), "superior": (0, 1), "nasal": (-1, 0), "inferior": (0, -1)}
_VISIBILITY_SAMPLES = (np.arange(48) + 0.5) / 24 - 1


@dataclass(frozen=True)
class _Sector:
    """The intersection of a ring with half-planes through its centre, given by their normals."""

    rings: Rings
    inner: float = 0.0
    outer: float = np.inf
    normals: tuple[Array, ...] = ()

    def contains(self, rows: Array, columns: Array) -> Mask:
        """(rows, columns): which points of a rectilinear grid lie in the sector."""
        inside = self.rings.contains(rows, columns, self.inner, self.outer)
        for normal in self.normals:
            down = ((self.rings.centre[0] - rows) * normal[0]).astype(np.float32)[:, None]
            across = ((columns - self.rings.centre[1]) * normal[1]).astype(np.float32)
            # A point on the boundary belongs to just one of two opposite half-planes.
            inside &= across >= down if tuple(normal) > (0, 0) else across > down
        return inside


@dataclass(frozen=True, eq=False)
class RegionLayout:
    """Positions are on the measurement grid.

    Attributes
    ----------
    rings : Rings or None
    fovea : (2,) float or None
    scale : (2,) float
        The height and width of a grid pixel.
    has_pixel_size : bool
        Whether ``scale`` is in micrometres.
    """

    rings: Rings | None
    fovea: Array | None
    scale: Array
    has_pixel_size: bool

    @cached_property
    def fovea_distance(self) -> float:
        """From the disc's centre, in the unit of ``scale``. NaN unless both are known."""
        if self.rings is None or self.fovea is None:
            return np.nan
        return float(compute_norms((self.fovea - self.rings.centre) * self.scale))

    @cached_property
    def axes(self) -> Array | None:
        """(2, 2): the temporal and the superior unit vector, for square pixels."""
        if self.rings is None or self.fovea is None or not self.fovea_distance > 0:
            return None
        temporal = normalise_vectors((self.fovea - self.rings.centre) * self.scale)
        superior = np.array([-temporal[1], temporal[0]])
        return np.array([temporal, superior if superior[0] <= 0 else -superior])

    def get_mask(
        self, name: str, shape: tuple[int, ...], grid: MeasurementGrid | None = None
    ) -> Mask:
        """A region on the measurement grid or, given that ``grid``, in the photograph's pixels."""
        if name not in self._sectors:
            return np.zeros(shape, bool)
        rows, columns = (np.arange(side) for side in shape)
        if grid is not None:
            rows, columns = grid.from_photograph(rows), grid.from_photograph(columns)
        return self._sectors[name].contains(rows, columns)

    def measure_visible_fraction(self, name: str, area: Mask) -> float:
        """The fraction of a region in ``area``. An unbounded one is cut at ``fovea_distance``."""
        if (sector := self._sectors.get(name)) is None:
            return np.nan
        rings, outer = sector.rings, sector.outer if sector.outer < np.inf else 1.0
        rows, columns = rings.centre[:, None] + outer * rings.radii[:, None] * _VISIBILITY_SAMPLES
        row, column = np.nonzero(
            sector.contains(rows, columns) & rings.contains(rows, columns, 0, outer)
        )
        return float(is_within(area, np.column_stack([rows[row], columns[column]])).mean())

    def is_defined(self, name: str) -> bool:
        return name in self._sectors

    @cached_property
    def _sectors(self) -> dict[str, _Sector]:
        if self.rings is None:
            return {}
        sectors = {name: _Sector(self.rings, *edges) for name, edges in RINGS.items()}
        if self.axes is None or self.fovea is None:
            return sectors
        normals = {name: axis @ self.axes * self.scale for name, axis in _DIRECTIONS.items()}
        about_disc = Rings(self.rings.centre, self.fovea_distance / self.scale)
        for name, normal in normals.items():
            sectors[name] = _Sector(about_disc, normals=(normal,))
        for hemifield in "superior", "inferior":
            for side in "temporal", "nasal":
                pair = normals[hemifield], normals[side]
                sectors[f"{hemifield}_{side}"] = _Sector(about_disc, normals=pair)

        micrometre = 1 if self.has_pixel_size else self.fovea_distance / _NOMINAL_FOVEA_DISTANCE
        about_fovea = Rings(self.fovea, micrometre / self.scale)
        sectors["etdrs_centre"] = _Sector(about_fovea, *_ETDRS_RADII["centre"])
        names = list(normals)
        for index, name in enumerate(names):
            diagonals = tuple(normals[name] + normals[names[index - turn]] for turn in (1, 3))
            for ring in "inner", "outer":
                sector = _Sector(about_fovea, *_ETDRS_RADII[ring], diagonals)
                sectors[f"etdrs_{ring}_{name}"] = sector
        return sectors
