"""Everything that follows from the traced vessels, the measured area, the disc and the fovea.

None of it depends on a grader's choice of trunks or on the cup, so reports that differ only in
those share one ``MeasuredField``.
"""

from functools import cached_property

import numpy as np

from napari_retseg.core.array_types import Mask
from napari_retseg.morphometry.arcades import Arcades, measure_arcades
from napari_retseg.morphometry.fractal_dimension import compute_fractal_dimension
from napari_retseg.morphometry.hit_test import HitTester
from napari_retseg.morphometry.inputs import Context, Inputs
from napari_retseg.morphometry.length_diameter import measure_length_diameter_ratios
from napari_retseg.morphometry.major_vessels import Major, measure_major
from napari_retseg.morphometry.region_layout import RegionLayout
from napari_retseg.morphometry.rings import Rings
from napari_retseg.morphometry.summary_schema import CLASSES, REGIONS, RINGS, Summary
from napari_retseg.morphometry.trunks import INNER, OUTER
from napari_retseg.morphometry.vessel_trace import VesselTrace
from napari_retseg.morphometry.vessel_tree import Vessels, follow_vessels
from napari_retseg.morphometry.zone import Zones


class MeasuredField:
    """The traced vessels within the measured area.

    Attributes
    ----------
    trace : VesselTrace
    layout : RegionLayout
    area : (H, W) bool
        The part of the field of view that is gradable and in the requested region.
    grid_area : (h, w) bool
        The same on the measurement grid.
    """

    def __init__(self, inputs: Inputs, context: Context, trace: VesselTrace) -> None:
        self.trace, self._inputs, grid = trace, inputs, trace.grid
        rings, fovea = context.rings, context.fovea
        self.layout = RegionLayout(
            rings and Rings(grid.from_photograph(rings.centre), rings.radii / grid.step),
            None if fovea is None else grid.from_photograph(fovea),
            trace.scale,
            inputs.has_pixel_size,
        )
        self._field_count = np.count_nonzero(inputs.fov)
        self._values: Summary = {}
        self._hidden: Mask | None = None
        area, area_name = inputs.fov, "field of view" if inputs.has_fov else "frame"
        if context.gradable is not None:
            area, area_name = area & context.gradable, "gradable area"
            fraction = float(np.count_nonzero(area) / self._field_count)
            self._values["gradable_share"] = fraction
            self._hidden = grid.resample_area(inputs.fov ^ area) if fraction < 1 else None
        if context.region is not None:
            area, area_name = area & context.region, f"region in {area_name}"
        self._values["density_over"] = area_name
        self.area, self.grid_area = area, grid.resample_area(area)
        self._pixel_count = int(np.count_nonzero(area))

    @cached_property
    def vessels(self) -> Vessels:
        return follow_vessels(self.trace, self.layout.rings)

    @cached_property
    def major(self) -> Major:
        fraction = float(self._pixel_count / self._field_count)
        return measure_major(self.trace, self.vessels, self.layout.rings, self.grid_area, fraction)

    @cached_property
    def arcades(self) -> Arcades:
        return measure_arcades(self.trace, self.vessels, self.layout, self.grid_area)

    @cached_property
    def hit_tester(self) -> HitTester:
        return HitTester(self._inputs.mask, self.trace, self.vessels)

    @cached_property
    def zones(self) -> Zones:
        """The measured area and, with a disc, each of the ``RINGS``."""
        rings = [self.get_grid_mask(name) for name in RINGS if self.layout.is_defined(name)]
        is_field = self._pixel_count == self._field_count
        return Zones(self.trace, [self.grid_area, *rings], self._hidden, bool(is_field))

    @cached_property
    def summary(self) -> Summary:
        """All of the summary but the equivalents and the shape of the disc and the cup."""
        trace, inputs, layout, area = self.trace, self._inputs, self.layout, self.grid_area
        curves = self.zones.pieces[0][0]
        values: Summary = {
            **self.zones.summarise(0),
            **self._values,
            **self._count_pixels(),
            **self.major.values,
            **self.arcades.values,
            **measure_length_diameter_ratios(trace, self.vessels, area),
            "mask_fractal_dimension": compute_fractal_dimension(
                curves, np.ones(len(curves)), self._hidden
            ),
            "field_diameter": inputs.diameter * float(inputs.scale[1]),
            "blur": trace.blur,
            "disc_fovea_distance": layout.fovea_distance,
        }
        if layout.rings is not None:
            values["disc_diameter"] = float(2 * layout.rings.radii[1] * trace.scale[1])
            values["calibre_ring_share"] = layout.rings.measure_visible_fraction(area, INNER, OUTER)
        for name, ring in self._ring_summaries.items():
            values |= {f"{name}_{key}": value for key, value in ring.items()}
        return values

    @cached_property
    def region_summaries(self) -> dict[str, Summary]:
        """The numbers and the ``visible_fraction`` of each region that is defined."""
        layout, summaries = self.layout, dict(self._ring_summaries)
        names = [name for name in REGIONS if layout.is_defined(name) and name not in summaries]
        zones = Zones(self.trace, [self.get_grid_mask(name) for name in names], self._hidden)
        summaries |= {name: zones.summarise(index) for index, name in enumerate(names)}
        return {
            name: {"visible_fraction": layout.measure_visible_fraction(name, self.grid_area), **row}
            for name, row in summaries.items()
        }

    def get_grid_mask(self, name: str) -> Mask:
        """The measured part of a region, on the measurement grid."""
        return self.layout.get_mask(name, self.grid_area.shape) & self.grid_area

    @cached_property
    def _ring_summaries(self) -> dict[str, Summary]:
        if self.layout.rings is None:
            return {}
        return {name: self.zones.summarise(index) for index, name in enumerate(RINGS, 1)}

    def _count_pixels(self) -> Summary:
        """Areas counted in the photograph's own pixels, so that anyone can check them."""
        if not self._pixel_count:
            return {}

        def measure_fraction(name: str) -> float:
            mask = self._inputs.masks[name]
            inside = mask if self.zones.first_is_field else mask & self.area
            return int(np.count_nonzero(inside)) / self._pixel_count

        values: Summary = {
            "area": self._pixel_count * float(self._inputs.scale.prod()),
            "mask_area_fraction": measure_fraction("vessel"),
        }
        if self.trace.areas is None:  # without a photograph the mask gives the densities
            values["vessel_density"] = values["mask_area_fraction"]
            for name in CLASSES if self.trace.has_classes else ():
                values[f"{name}_vessel_density"] = measure_fraction(name)
        return values
