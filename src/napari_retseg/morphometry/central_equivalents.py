"""The central retinal artery and vein equivalents, by Knudtson's revised formulas."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_retseg.morphometry.prominence import compute_prominence
from napari_retseg.morphometry.summary_schema import PLURALS
from napari_retseg.morphometry.trunks import Trunk

BRANCHING = {"artery": 0.88, "vein": 0.95}
EQUIVALENT_KEYS = {"artery": "crae", "vein": "crve"}
MAX_TRUNKS, _MIN_TRUNKS = 6, 3
_MIN_RING_FRACTION = 0.58


@dataclass(frozen=True, eq=False)
class Equivalent:
    """CRAE or CRVE, or else a note on why there is none.

    Attributes
    ----------
    value : float
    note : str or None
    used : tuple of Trunk, or None
        The trunks that it rests on, from the most prominent. None if none were looked for.
    """

    value: float = np.nan
    note: str | None = None
    used: tuple[Trunk, ...] | None = None


def combine_knudtson(widths: Iterable[float], branching: float) -> float:
    """Join the widest with the narrowest, carrying an odd one over, until one is left."""
    remaining = sorted(widths)
    while len(remaining) > 1:
        half = len(remaining) // 2
        joined = [branching * float(np.hypot(remaining[i], remaining[-1 - i])) for i in range(half)]
        remaining = sorted(joined + remaining[half : len(remaining) - half])
    return remaining[0]


def compute_equivalent(kind: str, trunks: Sequence[Trunk], ring_fraction: float) -> Equivalent:
    """CRAE if ``kind`` is "artery" and CRVE if "vein", from the trunks of that class."""
    if ring_fraction < _MIN_RING_FRACTION:
        return Equivalent(note=f"only {ring_fraction:.0%} of the ring around the disc can be seen")
    candidates = [
        trunk
        for trunk in trunks
        if trunk.kind == kind and trunk.is_eligible and np.isfinite(trunk.calibre)
    ]
    candidates.sort(
        key=lambda t: (t.choice != "include", -compute_prominence(t.calibre, t.contrast))
    )
    used = tuple(candidates[:MAX_TRUNKS])
    if len(used) < _MIN_TRUNKS:
        note = f"fewer than {_MIN_TRUNKS} {PLURALS[kind]} cross the ring around the disc"
        return Equivalent(note=note, used=used)
    return Equivalent(combine_knudtson([t.calibre for t in used], BRANCHING[kind]), used=used)
