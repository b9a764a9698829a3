"""What can be chosen about measuring."""

from dataclasses import dataclass

from napari_retseg.core.settings import Settings, declare_setting


@dataclass(frozen=True)
class Measuring(Settings):
    """How a mask becomes a graph of vessels. Sizes are relative, so they suit any camera."""

    spur_length: float = declare_setting(
        0.75,
        "Prune dead ends that stick out of their parent by less than this many of its widths.",
        range=(0, 10),
    )
    hole_size: float = declare_setting(
        0.5,
        "Fill holes smaller than this many squares of the mean vessel width.",
        range=(0, 10),
    )
    rim_depth: float = declare_setting(
        0.01,
        "Drop segments that stay this close to the edge of the field of view, in its diameters.",
        range=(0, 0.1),
    )
    angle_reach: float = declare_setting(
        5.0,
        "Take a branch's direction over this many of its widths, for branching angles.",
        range=(1, 20),
    )
