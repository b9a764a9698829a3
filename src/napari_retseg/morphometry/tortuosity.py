"""How much each centreline winds."""

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.polylines import Curves, compute_norms, divide_or_nan, shift_forward

_MIN_TURN = np.radians(10)  # a curve must turn back this far to begin a new bend


def measure_tortuosity(curves: Curves) -> dict[str, Array]:
    """Each curve's length, chord, and measures of tortuosity, in the units of its points."""
    turns, strides = curves.turns, curves.strides
    spans = (strides + shift_forward(strides)) / 2
    spans[curves.ends] = 0
    bending_length = curves.sum(spans)
    chords = compute_norms(curves.points[curves.last] - curves.points[curves.first])
    bends, excess = _measure_bends(curves)
    density = divide_or_nan((bends - 1) / bends * excess, curves.lengths)
    return {
        "length": curves.lengths,
        "chord": chords,
        "tortuosity": np.maximum(divide_or_nan(curves.lengths, chords), 1),
        "curvature": divide_or_nan(curves.sum(np.abs(turns)), bending_length),
        "squared_curvature": divide_or_nan(
            curves.sum(turns**2 / np.maximum(spans, 1e-12)), bending_length
        ),
        "inflections": bends - 1,
        "tortuosity_density": np.where(chords > 0, density, np.nan),
    }


def _measure_bends(curves: Curves) -> tuple[Array, Array]:
    """Cut curves at their inflections. Count the bends, and sum their arc / chord - 1."""
    cuts = _find_inflections(curves)
    starts, stops = (np.sort(np.concatenate([ends, cuts])) for ends in (curves.first, curves.last))
    chords = compute_norms(curves.points[stops] - curves.points[starts])
    excess = np.fmax(divide_or_nan(curves.arc[stops] - curves.arc[starts], chords) - 1, 0)
    owner = curves.owner[starts]
    return np.bincount(owner, minlength=len(curves)), np.bincount(owner, excess, len(curves))


def _find_inflections(curves: Curves) -> Array:
    """The points at which the heading stops turning one way and turns clearly back."""
    leftwards = curves.turns > 0
    extreme = leftwards != np.roll(leftwards, -1)
    extreme[curves.ends] = True
    index = np.flatnonzero(extreme)
    headings, opens = np.cumsum(curves.turns)[index].tolist(), (curves.rank[index] == 0).tolist()
    cuts = []
    low = high = turning = 0
    for i, heading in enumerate(headings):
        if opens[i]:
            low, high, turning = i, i, 0
        elif turning <= 0 and heading - headings[low] > _MIN_TURN:
            if turning:
                cuts.append(low)
            low, high, turning = i, i, 1
        elif turning >= 0 and headings[high] - heading > _MIN_TURN:
            if turning:
                cuts.append(high)
            low, high, turning = i, i, -1
        elif heading < headings[low]:
            low = i
        elif heading > headings[high]:
            high = i
    return index[np.array(cuts, np.intp)]
