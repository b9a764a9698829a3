"""The settings of feature computation."""

from dataclasses import dataclass

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Settings, declare_setting
from napari_retseg.preprocessing.settings import Preparation

DEFAULT_FAMILIES = ("line-sets", "intensity", "gradient", "ridges", "enhanced", "place")
TEACHING_FAMILIES = ("marks", "network", "context")
"""Added to the chosen families when the network is taught."""
FAMILIES = (*DEFAULT_FAMILIES, *TEACHING_FAMILIES)
SCRATCH_PREPARATION = Preparation(fineness=0.35)
"""For features that are computed without the network."""


@dataclass(frozen=True)
class FeatureSettings(Settings):
    """Which features are computed. ``PAPER_FEATURES`` gives Li's 23 alone.

    Parameters
    ----------
    families : tuple of str
        The names of the families. They are computed in a fixed order, and "context" implies
        "network".
    tolerance : int
        Li's S, in grey levels: a line grows while it differs from its centre by less than this.
    short_length, long_length : int
        The odd length of the longest line in each line set, in working pixels.
    correct_lighting : bool
        Remove the illumination first.

    Raises
    ------
    RetsegError
        If a value is out of its range, ``families`` is empty, or a length is even or out of order.
    """

    families: tuple[str, ...] = declare_setting(
        DEFAULT_FAMILIES, "The families of features. The first three are Li's 23.", choices=FAMILIES
    )
    tolerance: int = declare_setting(
        5, "S: a line grows while it differs from its centre by less than this.", range=(1, 100)
    )
    short_length: int = declare_setting(
        21, "The longest line in the first line set.", range=(3, 101)
    )
    long_length: int = declare_setting(
        41, "The longest line in the second line set.", range=(3, 101)
    )
    correct_lighting: bool = declare_setting(
        True, "Take the lighting out first. The paper uses the green channel as it is."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.families:
            raise RetsegError("families must name at least one family of features, got none.")
        selected = {*self.families, "network"} if "context" in self.families else self.families
        object.__setattr__(self, "families", tuple(f for f in FAMILIES if f in selected))
        if self.short_length % 2 == 0 or self.long_length % 2 == 0:
            raise RetsegError(
                "short_length and long_length must be odd, because a line is centred on its "
                f"pixel, got {self.short_length} and {self.long_length}."
            )
        if self.short_length >= self.long_length:
            raise RetsegError(
                f"short_length must be less than long_length, got {self.short_length} and "
                f"{self.long_length}."
            )


PAPER_FEATURES = FeatureSettings(families=FAMILIES[:3], correct_lighting=False)
