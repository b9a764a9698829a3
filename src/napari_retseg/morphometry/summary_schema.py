"""The summary's keys, their plain names and their units. Imports nothing heavy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

Summary = dict[str, str | int | float | None]

RINGS = {"ring_2_3": (2, 3), "ring_2_5": (2, 5)}
"""The inner and outer edge of each ring, in disc radii from the disc's centre."""
CLASSES = ("artery", "vein")
PLURALS = {"artery": "arteries", "vein": "veins"}
_HEMIFIELDS, _SIDES = ("superior", "inferior"), ("temporal", "nasal")
REGION_GROUPS = {
    "hemifields": _HEMIFIELDS,
    "sides": _SIDES,
    "quadrants": tuple(f"{hemifield}_{side}" for hemifield in _HEMIFIELDS for side in _SIDES),
    "etdrs": (
        "etdrs_centre",
        *(f"etdrs_{ring}_{name}" for ring in ("inner", "outer") for name in _HEMIFIELDS + _SIDES),
    ),
    "rings": tuple(RINGS),
}
"""The names of the regions. Only the rings overlap within a group."""
REGIONS = tuple(name for names in REGION_GROUPS.values() for name in names)


@dataclass(frozen=True)
class Headline:
    """One of the few numbers to show first."""

    name: str
    meaning: str


HEADLINES = {
    "crae": Headline(
        "Artery calibre (CRAE)", "The six widest arteries around the disc, joined into one."
    ),
    "crve": Headline(
        "Vein calibre (CRVE)", "The six widest veins around the disc, joined into one."
    ),
    "avr": Headline("Artery-to-vein ratio (AVR)", "Artery calibre over vein calibre."),
    "major_width": Headline(
        "Major vessel width", "The mean width of a fixed length of the widest vessels."
    ),
    "major_tortuosity": Headline(
        "Major vessel tortuosity", "How far the widest vessels turn, in radians per field diameter."
    ),
    "artery_tortuosity": Headline("Artery tortuosity", "How much the widest arteries bend."),
    "vein_tortuosity": Headline("Vein tortuosity", "How much the widest veins bend."),
    "vessel_density": Headline(
        "Vessel density", "The vessels' length times their calibre, over the gradable area."
    ),
    "fractal_dimension": Headline(
        "Fractal dimension",
        "How fully the clearer vessels fill the retina: 1 is a line, 2 a plane.",
    ),
    "disc_diameter": Headline("Disc diameter", "Of the circle with the optic disc's area."),
    "disc_fovea_distance": Headline("Disc to fovea", "From the disc's centre to the fovea."),
}

# Each table gives a key's power of length: 1 for a length, 2 for an area, 0 for a pure number.
_EYE = {
    "crae": 1,
    "crve": 1,
    "avr": 0,
    "major_width": 1,
    "major_tortuosity": 0,
    "artery_tortuosity": 0,
    "vein_tortuosity": 0,
    "disc_diameter": 1,
    "disc_fovea_distance": 1,
    "temporal_artery_calibre": 1,
    "temporal_vein_calibre": 1,
    "temporal_avr": 0,
    "artery_temporal_angle": 0,
    "vein_temporal_angle": 0,
    "length_diameter_ratio": 0,
    "artery_length_diameter_ratio": 0,
    "vein_length_diameter_ratio": 0,
    "vertical_cup_disc_ratio": 0,
    "disc_ovality": 0,
    "crae_relative": 0,
    "crve_relative": 0,
    "major_width_relative": 0,
    "crae_vessels": 0,
    "crve_vessels": 0,
    "crae_note": 0,
    "crve_note": 0,
    "temporal_note": 0,
    "calibre_ring_share": 0,
    "mask_fractal_dimension": 0,
    "gradable_share": 0,
    "field_diameter": 1,
    "blur": 1,
    "unit": 0,
    "width_source": 0,
    "density_over": 0,
}
_ZONE = {
    "area": 2,
    "vessel_density": 0,
    "mask_area_fraction": 0,
    "total_length": 1,
    "mean_width": 1,
    "mean_mask_width": 1,
    "mean_tortuosity": 0,
    "mean_curvature": -1,
    "mean_tortuosity_density": -1,
    "fractal_dimension": 0,
    "segment_count": 0,
    "bifurcations": 0,
    "crossings": 0,
    "end_points": 0,
    "branching_angle": 0,
    "branching_angle_sd": 0,
}
BY_CLASS = (
    "vessel_density",
    "total_length",
    "mean_width",
    "fractal_dimension",
    "bifurcations",
    "branching_angle",
)
"""The numbers that are repeated as ``artery_...`` and ``vein_...``."""
_ZONE |= {f"{kind}_{key}": _ZONE[key] for kind in CLASSES for key in BY_CLASS}
REGION_COLUMNS = ("visible_fraction", *_ZONE)
"""The columns of the table of regions."""
_RINGS = {f"{ring}_{key}": power for ring in RINGS for key, power in _ZONE.items()}
_POWERS = _EYE | _ZONE | _RINGS
_NOT_FLOATS = ("_note", "_vessels", "segment_count", "bifurcations", "crossings", "end_points")
_NAMES = {
    "crae_relative": "CRAE over disc to fovea",
    "crve_relative": "CRVE over disc to fovea",
    "major_width_relative": "major width over disc to fovea",
    "temporal_avr": "temporal AVR",
    "vertical_cup_disc_ratio": "vertical cup-to-disc ratio",
    "length_diameter_ratio": "length-to-diameter ratio",
    "artery_length_diameter_ratio": "artery length-to-diameter ratio",
    "vein_length_diameter_ratio": "vein length-to-diameter ratio",
    "crae_vessels": "arteries in CRAE",
    "crve_vessels": "veins in CRVE",
    "calibre_ring_share": "share of the calibre ring seen",
    "unit": "unit of length",
    "width_source": "widths come from the",
    "density_over": "measured within the",
    "segment_count": "segments",
    "branching_angle_sd": "spread of branching angles",
}
"""Plain names for the keys that do not read as words."""


def format_key(key: str) -> str:
    """Any key as text, such as "2 to 3 radii: vein mean width"."""
    if key in HEADLINES:
        return HEADLINES[key].name
    zone = ""
    for ring, (inner, outer) in RINGS.items():
        if key.startswith(ring):
            zone, key = f"{inner} to {outer} radii: ", key.removeprefix(f"{ring}_")
    name = zone + _NAMES.get(key, key.replace("_", " "))
    return name[0].upper() + name[1:]


def make_empty_summary(rings: bool = False) -> Summary:
    """Every key in its order, with no values. A known disc adds the ``rings``' keys at the end."""
    return dict.fromkeys(_POWERS if rings else _EYE | _ZONE)


def complete_summary(values: Summary, rings: bool) -> Summary:
    """Every key in its order. A missing count or note is None, and any other number NaN."""
    return {
        key: values.get(key, None if key.endswith(_NOT_FLOATS) else math.nan)
        for key in make_empty_summary(rings)
    }


def get_unit(key: str, unit: object) -> str:
    """A key's unit for a reader, given the summary's ``unit``. Empty for a pure number."""
    if key.endswith(("branching_angle", "branching_angle_sd", "temporal_angle")):
        return "°"
    length = "µm" if unit == "um" else "px"
    return {0: "", 1: length, 2: f"{length}²", -1: f"/{length}"}[_POWERS.get(key, 0)]


def format_value(key: str, summary: Mapping[str, object]) -> str:
    """A value with its unit, such as "142.3 µm". Empty if it was not measured."""
    value = summary.get(key)
    if _is_missing(value):
        return ""
    if key == "unit":
        return get_unit("crae", value)
    if isinstance(value, float):
        value = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"
    return f"{value} {get_unit(key, summary.get('unit'))}".strip()


def explain_missing_value(key: str, summary: Mapping[str, object]) -> str:
    """Why a headline number is missing, in a few plain words. Empty if it is not missing."""
    if not _is_missing(summary.get(key)):
        return ""
    notes = ("temporal_note",) if "temporal_" in key else (f"{key}_note",)
    for note in ("crae_note", "crve_note") if key == "avr" else notes:
        if not _is_missing(summary.get(note)):
            return str(summary[note])
    if _is_missing(summary.get("unit")):
        return "not measured"
    if key == "vertical_cup_disc_ratio":
        return "no optic disc" if _is_missing(summary.get("disc_diameter")) else "no cup"
    if key.startswith("disc_"):
        return "no optic disc" if _is_missing(summary.get("disc_diameter")) else "no fovea"
    if key.startswith(CLASSES) and _is_missing(summary.get("artery_total_length")):
        return "arteries and veins are not told apart"
    return "too few vessels"


def _is_missing(value: object) -> bool:
    return value is None or value == "" or value != value  # only NaN differs from itself
