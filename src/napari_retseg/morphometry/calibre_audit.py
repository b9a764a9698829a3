"""CRAE and CRVE with what a grader needs to check them: the trunks and the doubts."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.calibre_doubts import (
    find_doubts,
    format_trunk_name,
    get_trunk_position,
)
from napari_retseg.morphometry.central_equivalents import (
    EQUIVALENT_KEYS,
    Equivalent,
    compute_equivalent,
)
from napari_retseg.morphometry.summary_schema import CLASSES, Summary
from napari_retseg.morphometry.trunk_choices import apply_choices
from napari_retseg.morphometry.trunk_types import Doubt, TrunkChoice
from napari_retseg.morphometry.trunks import Trunk, TrunkFinder

_COLUMN_TYPES = {
    "kind": str,
    "calibre": float,
    "row": float,
    "column": float,
    "used": bool,
    "reason": str,
    "name": str,
    "doubt": str,
    "stretch": object,
}
_CHOICE_REASONS = {
    "exclude": "left out by a grader",
    "include": "brought in by a grader",
    "move": "measured where a grader chose",
}


class CalibreAudit:
    """The trunks after a grader's ``choices``. ``note`` says why ``finder`` is None."""

    def __init__(
        self, finder: TrunkFinder | None, choices: Sequence[TrunkChoice], note: str
    ) -> None:
        self._finder = finder
        self._trunks: list[Trunk] = []
        self._equivalents = dict.fromkeys(CLASSES, Equivalent(note=note))
        if finder is not None:
            self._trunks = apply_choices(finder, finder.trunks, choices)
            self._equivalents = {
                kind: compute_equivalent(kind, self._trunks, finder.ring_fraction)
                for kind in CLASSES
            }

    def summarise(self) -> Summary:
        """The summary's keys for the two equivalents."""
        artery, vein = self._equivalents.values()
        values: Summary = {"avr": artery.value / vein.value}
        for kind, equivalent in self._equivalents.items():
            key, used = EQUIVALENT_KEYS[kind], equivalent.used
            values[key], values[f"{key}_note"] = equivalent.value, equivalent.note
            values[f"{key}_vessels"] = None if used is None else len(used)
        return values

    @cached_property
    def doubts(self) -> list[tuple[Doubt, Trunk | None]]:
        if self._finder is None:
            return []
        return list(find_doubts(self._finder, self._trunks, self._equivalents))

    def get_stretches(self, kind: str) -> list[Array]:
        """The measured stretch of each used trunk of a class, in the photograph's pixels."""
        return [self._get_stretch(trunk) for trunk in self._equivalents[kind].used or ()]

    def build_table(self) -> pd.DataFrame:
        """A row for each trunk: arteries first, and the widest first."""
        trunks = sorted(self._trunks, key=lambda t: (t.kind, -np.nan_to_num(t.calibre)))
        rows = [self._build_row(trunk) for trunk in trunks]
        return pd.DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)

    def _build_row(self, trunk: Trunk) -> tuple[object, ...]:
        assert self._finder is not None
        equivalent = self._equivalents[trunk.kind]
        used = equivalent.note is None and trunk in (equivalent.used or ())
        if trunk.choice == "exclude" or (used and trunk.choice):
            reason = _CHOICE_REASONS[trunk.choice]
        elif not trunk.is_eligible:
            reason = "not traced through the ring"
        elif np.isnan(trunk.calibre):
            reason = "no stretch of it can be measured"
        elif (
            not used
            and not equivalent.note
            and trunk.calibre
            > min(
                (other.calibre for other in equivalent.used or () if other.choice != "include"),
                default=np.inf,
            )
        ):
            reason = "too pale for its width to rank among the six"
        else:
            reason = equivalent.note or f"{'' if used else 'not '}among the six widest"
        position = self._finder.trace.grid.to_photograph(get_trunk_position(self._finder, trunk))
        doubt = "; ".join(doubt.text for doubt, named in self.doubts if named is trunk)
        name = format_trunk_name(self._finder, trunk)
        stretch = self._get_stretch(trunk)
        return trunk.kind, trunk.calibre, *position, used, reason, name, doubt, stretch

    def _get_stretch(self, trunk: Trunk) -> Array:
        assert self._finder is not None
        points = self._finder.vessels.curves.points[trunk.indices[0] : trunk.indices[-1] + 1]
        return self._finder.trace.grid.to_photograph(points)
