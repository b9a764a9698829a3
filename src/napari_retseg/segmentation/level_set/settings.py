"""The level set's settings. Equation numbers are those of Xiao, Adel and Bourenane (2013)."""

from dataclasses import dataclass

from napari_retseg.core.settings import Settings, declare_setting


@dataclass(frozen=True)
class LevelSetSettings(Settings):
    """Weights are in units of log-likelihood, so they do not depend on the image's contrast.

    Parameters
    ----------
    bias : float
        The prior log-odds of a vessel.
    length_weight, distance_weight : float
        Alpha and beta of equation 24.
    start_weight : float
        The prior log-odds that a starting mask adds inside it, and subtracts outside it.
    window_sigma : float
        Of the 3 x 3 Gaussian weights, in working pixels.
    follow : float
        The fraction of the weights that lies along the vessel's direction.
    separate_variances : bool
        Fit a variance for each class, instead of a common one.
    time_step : float
        It is reduced where the scheme would be unstable.
    tolerance : float
        The fraction of the field of view that changes class in unit time, at convergence.
    max_iterations : int

    Raises
    ------
    RetsegError
        If a value is out of its range.
    """

    bias: float = declare_setting(
        -0.1,
        "The prior log-odds of a vessel. Raise it for more and wider vessels.",
        range=(-10, 10),
    )
    length_weight: float = declare_setting(
        0.1, "Alpha: the cost of the contour's length. Raise it for smoother edges.", range=(0, 5)
    )
    start_weight: float = declare_setting(
        4.0,
        "How far a starting mask is trusted, as prior log-odds. At 0 it is only a first guess.",
        range=(0, 30),
    )
    window_sigma: float = declare_setting(
        0.4,
        "The width of the 3 x 3 Gaussian weights, in pixels. 0 leaves the neighbours out.",
        range=(0, 5),
    )
    follow: float = declare_setting(
        0.8, "The fraction of the weights that lies along the vessel's direction.", range=(0, 1)
    )
    separate_variances: bool = declare_setting(
        False, "Give vessel and background a variance each, instead of a common one."
    )
    distance_weight: float = declare_setting(
        0.02, "Beta: how firmly phi is kept like a distance from the contour.", range=(0, 1)
    )
    time_step: float = declare_setting(
        1.0, "The time step. It is shortened where alpha and beta need that.", range=(0.05, 2)
    )
    tolerance: float = declare_setting(
        0.001,
        "Stop when less than this fraction of the field of view changes class in unit time.",
        range=(0, 0.1),
    )
    max_iterations: int = declare_setting(
        200, "Stop after this many iterations at the latest.", range=(1, 5000)
    )
