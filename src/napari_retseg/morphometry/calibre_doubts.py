"""Why CRAE, CRVE or their ratio may be wrong, and the names by which doubts refer to trunks."""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_retseg.core.array_types import Array
from napari_retseg.morphometry.central_equivalents import EQUIVALENT_KEYS, MAX_TRUNKS, Equivalent
from napari_retseg.morphometry.summary_schema import PLURALS
from napari_retseg.morphometry.trunk_types import Doubt
from napari_retseg.morphometry.trunks import Trunk, TrunkFinder

_MIN_RING_FRACTION, _FULL_RING_FRACTION = 0.61, 0.8
# A trunk's weight is its squared prominence over the sum for its class. Near the rim, classes and
# widths are less reliable, so the second limit of each pair applies to a ring that is not full.
_MIN_WEIGHTS, _MIN_CLASS_CONFIDENCES = (0.2, 0.13), (0.6, 0.7)
_MAX_CLASS_RISK = 0.2  # the expected weight of the misclassified trunks, over both classes
_MIN_LENGTH = 0.15  # disc radii
_ALL_KEYS = "crae", "crve", "avr"
_DOUBTFUL_CLASS, _MERGED = "has a doubtful class", "is merged with another vessel"


def get_trunk_position(finder: TrunkFinder, trunk: Trunk) -> Array:
    """The middle of a trunk's measured stretch, on the measurement grid."""
    return np.asarray(finder.vessels.curves.points[trunk.indices[len(trunk.indices) // 2]])


def format_trunk_name(finder: TrunkFinder, trunk: Trunk) -> str:
    """Such as "vein at 2 o'clock", by its position about the disc."""
    down, across = (get_trunk_position(finder, trunk) - finder.rings.centre) / finder.rings.radii
    return f"{trunk.kind} at {round(np.degrees(np.arctan2(across, -down)) / 30) % 12 or 12} o'clock"


def find_doubts(
    finder: TrunkFinder, trunks: Sequence[Trunk], equivalents: dict[str, Equivalent]
) -> Iterator[tuple[Doubt, Trunk | None]]:
    """Each doubt about a number that is given, with the trunk that it names.

    A trunk on which a grader has decided raises none.
    """
    used = {
        kind: result.used for kind, result in equivalents.items() if result.used and not result.note
    }
    if used and finder.ring_fraction < _MIN_RING_FRACTION:
        text = f"only {finder.ring_fraction:.0%} of the ring around the disc can be seen"
        yield Doubt(text, _ALL_KEYS), None
    is_cut = finder.ring_fraction < _FULL_RING_FRACTION
    problems: dict[Trunk, str] = {}
    class_risks: dict[Trunk, float] = {}
    for kind, selected in used.items():
        if len(selected) < MAX_TRUNKS:
            text = f"only {len(selected)} {PLURALS[kind]} are measured, not six"
            yield Doubt(text, (EQUIVALENT_KEYS[kind], "avr")), None
        total = sum(finder.estimate_prominence(trunk) ** 2 for trunk in selected)
        for trunk in trunks:
            if trunk.kind != kind or trunk.choice is not None:
                continue
            weight = finder.estimate_prominence(trunk) ** 2 / total
            confidence = finder.measure_class_confidence(trunk) if trunk in selected else 1.0
            class_risks[trunk] = float(np.nan_to_num(weight)) * (1 - confidence)
            is_doubtful = confidence < _MIN_CLASS_CONFIDENCES[is_cut]
            problem = _find_problem(trunk, trunk in selected, is_doubtful)
            if problem and weight >= _MIN_WEIGHTS[is_cut]:
                problems[trunk] = problem
    if sum(class_risks.values()) > _MAX_CLASS_RISK:
        problems.setdefault(max(class_risks, key=class_risks.__getitem__), _DOUBTFUL_CLASS)
    for trunk, problem in problems.items():
        keys = _ALL_KEYS if problem == _DOUBTFUL_CLASS else (EQUIVALENT_KEYS[trunk.kind], "avr")
        row, column = finder.trace.grid.to_photograph(get_trunk_position(finder, trunk)).tolist()
        yield Doubt(f"the {format_trunk_name(finder, trunk)} {problem}", keys, row, column), trunk


def _find_problem(trunk: Trunk, is_used: bool, has_doubtful_class: bool) -> str | None:
    """What is wrong with a trunk, as the end of a sentence about it."""
    if not trunk.is_counted:
        return "is not traced through the ring, so it is left out"
    if np.isnan(trunk.calibre):
        return f"{_MERGED if trunk.is_merged else 'cannot be measured'}, so it is left out"
    if not is_used:
        return None
    if has_doubtful_class:
        return _DOUBTFUL_CLASS
    if trunk.is_merged:
        return _MERGED
    return "is measured on a very short stretch" if trunk.length < _MIN_LENGTH else None
