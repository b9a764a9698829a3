"""Parsing typed numbers, and validating physical sizes. Imports nothing heavy."""

import math
import re
import unicodedata
from collections.abc import Iterable
from numbers import Real

from napari_retseg.core.errors import RetsegError

PIXEL_SIZES = (0.25, 200.0)
"""Micrometres: from finer than adaptive optics to coarser than a widefield thumbnail."""
_MAX_FIELD_MILLIMETRES = 80  # an ultra-widefield image is about 55 across
_MIN_DISC_RADIUS = 3  # pixels
_MAX_DISCS_PER_FIELD = 60  # an ultra-widefield image is about 30 disc diameters across

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_UNIT = re.compile(r"\s*(mm|[uμ]m|microns?|micromet(?:re|er)s?)(\s*(/|per)\s*(px|pixel))?$")


def parse_number(text: str, description: str = "The value") -> float:
    """Parse a number with a decimal point or comma. ``description`` names it in errors."""
    normalised = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if _THOUSANDS.fullmatch(normalised):
        decimal, integer = normalised.replace(",", "."), normalised.replace(",", "")
        raise RetsegError(
            f"{description}, {normalised}, could be {decimal} or {integer}. Write one of those."
        )
    if not _NUMBER.fullmatch(normalised) or not math.isfinite(
        value := float(normalised.replace(",", "."))
    ):
        raise RetsegError(f"{description} must be a number, such as 12.5, not {text!r}.")
    return value


def parse_pixel_size(text: str) -> float:
    """A typed pixel size, checked and in micrometres: ``12,5``, ``12.5 um`` or ``0.0125 mm``."""
    normalised = unicodedata.normalize("NFKC", text).strip().casefold()
    unit = _UNIT.search(normalised)
    size = parse_number(normalised[: unit.start()] if unit else normalised, "The pixel size")
    if unit and unit[1] == "mm":
        size = round(size * 1000, 9)
    check_pixel_size(size)
    return size


def check_pixel_size(size: object, fov_diameter: float | None = None) -> None:
    """Refuse a pixel size in micrometres, or a (row, column) pair, that no eye could have.

    ``fov_diameter`` is the field of view's in pixels, if a retina is known to fill it.
    """
    low, high = PIXEL_SIZES
    for side in size if isinstance(size, Iterable) and not isinstance(size, str) else [size]:
        if not isinstance(side, Real) or not 0 < float(side) < math.inf:
            raise RetsegError(
                f"The pixel size must be a positive number of micrometres, not {size!r}."
            )
        value = float(side)
        if not low <= value <= high:
            unit, converted = (
                ("millimetres", value * 1000) if value < low else ("nanometres", value / 1000)
            )
            hint = f" If it is in {unit}, give {converted:g}." if low <= converted <= high else ""
            raise RetsegError(
                f"The pixel size must be between {low:g} and {high:g} micrometres, "
                f"not {value:g}.{hint}"
            )
        if fov_diameter and (width := value * fov_diameter / 1000) > _MAX_FIELD_MILLIMETRES:
            raise RetsegError(
                f"A pixel size of {value:g} micrometres makes this retina {width:.0f} mm across, "
                "which is larger than any eye."
            )


def check_disc_radius(radius: float, fov_diameter: float) -> None:
    """Refuse an optic disc that could not be in a field of view so wide. Both are in pixels."""
    min_radius = max(_MIN_DISC_RADIUS, fov_diameter / _MAX_DISCS_PER_FIELD / 2)
    if not min_radius < radius <= fov_diameter:
        raise RetsegError(
            f"A disc radius of {radius:g} pixels is impossible in a field of view "
            f"{fov_diameter:.0f} pixels across. It is usually near {fov_diameter / 15:.0f}."
        )
