"""The colours of an eye's parts, for every widget, overlay and report.

Arteries are not red, which would vanish on a fundus. Yellow and blue differ in both hue and
lightness, so they stay apart under every kind of colour blindness, and in grey print.
"""

VESSEL = "#00e5ff"
"""Cyan: a vessel whose class is not shown or not known."""
ARTERY = "#ffe921"
VEIN = "#1f5fff"
CROSSING = "#ffffff"
DISC = "#d966ff"
"""Violet, which shows on the pale disc itself."""
CUP = "#00d68f"
FOVEA = "#ffffff"
RINGS = "#ffffff"
DOUBT = "#ff7ad9"
"""Pink: the vessel that a doubt names."""
AREA = "#ffffff"
"""A faint wash over the field of view or the gradable area."""


def get_rgb(colour: str) -> tuple[int, ...]:
    """One of these colours as red, green and blue, each from 0 to 255."""
    return tuple(bytes.fromhex(colour.removeprefix("#")))
