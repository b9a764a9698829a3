"""The settings of image preparation."""

from dataclasses import dataclass

from napari_retseg.core.settings import Settings, declare_setting

PAPER_DIAMETER = 540
"""The width of DRIVE's field of view, which the papers' sizes in pixels assume."""
FINE_FROM, FINE_DIAMETER = 900, 1024
"""Every field of view from the first width upwards is resampled to the second."""
_SCALE_TOLERANCE = 0.05  # a smaller change of scale would only blur the image


@dataclass(frozen=True)
class Preparation(Settings):
    """Polarity and working scale. Each method carries the preparation that it was tuned for.

    Parameters
    ----------
    vessels : {"auto", "dark", "bright"}
        The polarity of the vessels.
    scale : float, optional
        Working pixels for each pixel of the image, from 0.02 to 2. Automatic by default.
    fineness : float, optional
        For the automatic scale of a large image: 0 resamples its field of view to 540 pixels
        across, and 1 keeps every pixel. By default a field of 900 pixels or more goes to 1,024.

    Raises
    ------
    RetsegError
        If a value is out of its range.
    """

    vessels: str = declare_setting(
        "auto",
        "Whether vessels are dark, as in a photograph, or bright, as in an angiogram.",
        choices=("auto", "dark", "bright"),
    )
    scale: float | None = declare_setting(
        None,
        "Pin the working scale, in working pixels for each pixel of the photograph.",
        range=(0.02, 2),
    )
    fineness: float | None = declare_setting(
        None,
        "How much of a large photograph's detail the automatic scale keeps: 0 brings every field "
        "of view to 540 pixels across, 1 keeps every pixel. Left out, large photographs all "
        "share one size.",
        range=(0, 1),
    )

    def compute_scale(self, diameter: float) -> float:
        """Return the working scale for a field of view.

        Parameters
        ----------
        diameter
            Of the field of view, in the image's pixels.

        Returns
        -------
        float
            Working pixels for each pixel of the image.
        """
        if self.scale is not None:
            return self.scale
        ratio = PAPER_DIAMETER / diameter
        if abs(ratio - 1) < _SCALE_TOLERANCE:
            return 1.0
        if ratio > 1:
            return min(ratio, 2.0)
        if self.fineness is not None:
            return ratio ** (1 - self.fineness)
        gain = compute_fine_fraction(diameter) * (FINE_DIAMETER - PAPER_DIAMETER)
        return (PAPER_DIAMETER + gain) / diameter


def compute_fine_fraction(diameter: float) -> float:
    """Return 0 for a ``diameter`` up to 540 pixels, rising to 1 at 900."""
    return min(max((diameter - PAPER_DIAMETER) / (FINE_FROM - PAPER_DIAMETER), 0.0), 1.0)
