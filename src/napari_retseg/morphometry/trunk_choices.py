"""Apply a grader's choices to the trunks that were found."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_retseg.morphometry.polylines import compute_norms
from napari_retseg.morphometry.tree_stack import KINDS, UNCLASSED
from napari_retseg.morphometry.trunk_types import TrunkAction, TrunkChoice
from napari_retseg.morphometry.trunks import Trunk, TrunkFinder

_SNAP_RADIUS = 0.015  # field diameters from a choice's position to its vessel's centreline


def apply_choices(
    finder: TrunkFinder, trunks: Sequence[Trunk], choices: Sequence[TrunkChoice]
) -> list[Trunk]:
    """The trunks after each choice in turn."""
    result, owner = list(trunks), finder.vessels.curves.owner
    for choice in choices:
        if (point := _find_point(finder, choice)) is None:
            continue
        # A vessel has a second trunk where a grader has brought in the part beyond a fork.
        offsets = {
            index: max(trunk.extent[0] - point, point - trunk.extent[1], 0)
            for index, trunk in enumerate(result)
            if owner[trunk.extent[0]] == owner[point]
        }
        nearest = min(offsets, key=offsets.__getitem__, default=None)
        if nearest is None or (
            choice.action != "exclude" and result[nearest].choice == "exclude" and offsets[nearest]
        ):
            if choice.action != "exclude":
                result.append(replace(finder.measure_at(point), choice="include"))
        elif choice.action == "move":
            trunk, moved = result[nearest], finder.measure_at(point)
            extent = min(trunk.extent[0], moved.extent[0]), max(trunk.extent[1], moved.extent[1])
            action: TrunkAction = "include" if trunk.choice == "include" else "move"
            result[nearest] = replace(moved, extent=extent, choice=action)
        else:
            result[nearest] = replace(result[nearest], choice=choice.action)
    return result


def _find_point(finder: TrunkFinder, choice: TrunkChoice) -> int | None:
    """The index of the nearest point of an artery or a vein, preferring the choice's class."""
    curves, trace = finder.vessels.curves, finder.trace
    kinds = curves.repeat_per_point(finder.vessels.kinds)
    position = trace.grid.from_photograph(np.array([choice.row, choice.column]))
    distances = compute_norms(curves.points - position)
    near = np.flatnonzero(
        (distances < max(_SNAP_RADIUS * trace.diameter, 3)) & (kinds != UNCLASSED)
    )
    if choice.kind is not None and (same_class := kinds[near] == KINDS[choice.kind]).any():
        near = near[same_class]
    return int(near[distances[near].argmin()]) if len(near) else None
