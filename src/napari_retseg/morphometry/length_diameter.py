"""The length-to-diameter ratio of the vessels between their branch points."""

import numpy as np

from napari_retseg.core.array_types import Mask
from napari_retseg.core.pixel_sampling import sample_nearest
from napari_retseg.morphometry.polylines import compute_norms, divide_or_nan
from napari_retseg.morphometry.tree_stack import KINDS
from napari_retseg.morphometry.vessel_trace import VesselTrace
from napari_retseg.morphometry.vessel_tree import Vessels


def measure_length_diameter_ratios(
    trace: VesselTrace, vessels: Vessels, area: Mask
) -> dict[str, float]:
    """The mean chord between consecutive branch points, over the mean calibre between them."""
    curves = vessels.curves
    forks = np.unique(vessels.forks[vessels.parents >= 0])
    starts, stops = forks[:-1], forks[1:]
    visible = sample_nearest(area, curves.points[forks])
    selected = (curves.owner[starts] == curves.owner[stops]) & visible[:-1] & visible[1:]
    starts, stops = starts[selected], stops[selected]
    is_valid = np.isfinite(vessels.calibres)
    totals, counts = np.cumsum(np.where(is_valid, vessels.calibres, 0)), np.cumsum(is_valid)
    calibres = divide_or_nan(totals[stops] - totals[starts], counts[stops] - counts[starts])
    chords = compute_norms((curves.points[stops] - curves.points[starts]) * trace.scale)
    kinds, has_calibre = vessels.kinds[curves.owner[starts]], np.isfinite(calibres)
    groups = {"": has_calibre} | {
        f"{name}_": has_calibre & (kinds == kind) for name, kind in KINDS.items()
    }
    return {
        f"{prefix}length_diameter_ratio": float(
            divide_or_nan(chords[group].sum(), calibres[group].sum())
        )
        for prefix, group in groups.items()
    }
