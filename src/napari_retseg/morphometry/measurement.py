"""Measure the vessels in one mask. docs/measurements.md defines each number."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.morphometry.inputs import read_context, read_inputs
from napari_retseg.morphometry.measurement_report import Report as Report
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.trunk_types import TrunkChoice


def measure(
    mask: ArrayLike,
    image: ArrayLike | None = None,
    fov: ArrayLike | None = None,
    pixel_size: float | Sequence[float] | None = None,
    *,
    arteries: ArrayLike | None = None,
    veins: ArrayLike | None = None,
    disc: Disc | ArrayLike | None = None,
    fovea: ArrayLike | None = None,
    cup: Disc | ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    trunk_choices: Sequence[TrunkChoice] = (),
    gradable: ArrayLike | None = None,
    vessels: str | None = None,
    region: ArrayLike | None = None,
    settings: Measuring | None = None,
    reuse: Report | None = None,
    check: bool = True,
) -> Report:
    """Measure the calibre, tortuosity, branching and density of vessels.

    Parameters
    ----------
    mask : (H, W) array
        Every value but 0 is vessel.
    image : (H, W) or (H, W, 3) array, optional
        The photograph. With it, widths come from its edges and not from the mask's.
    fov : (H, W) array, optional
        The field of view. By default it is found in ``image``; failing that, the whole frame is
        used, and the summary's ``density_over`` says so.
    pixel_size : float or (float, float), optional
        Micrometres per pixel, or per row and per column. Without it, lengths are in pixels.
    arteries, veins : (H, W) arrays, optional
        Which parts of the mask are which. A crossing is in both.
    disc : Disc, (row, column, radius) or (H, W) array, optional
        The optic disc, in pixels. Adds summaries of the rings 2 to 3 and 2 to 5 radii from it.
    fovea : (row, column), optional
        With ``disc``, adds the regions and the numbers of the temporal arcades.
    cup : Disc, (row, column, radius) or (H, W) array, optional
        The optic cup. With ``disc``, adds ``vertical_cup_disc_ratio``.
    confidence : (H, W) array, optional
        In percent, the confidence of each vessel pixel's class. A low one raises a doubt.
    trunk_choices : sequence of TrunkChoice, optional
        A grader's decisions about the trunks of CRAE and CRVE, applied in order.
    gradable : (H, W) array, optional
        Where the photograph is clear enough to show vessels. Nothing else is measured.
    vessels : "dark" or "bright", optional
        How vessels look in the photograph. By default it is seen under the mask.
    region : (H, W) array, optional
        Report only what lies in this area.
    settings : Measuring, optional
    reuse : Report, optional
        An earlier report on the same photograph. Stages whose inputs are unchanged are not
        computed again. The result is the same with and without it.
    check : bool
        Refuse a mask that is inverted, turned, another eye's or itself a photograph.

    Returns
    -------
    Report
        What cannot be measured is NaN or None.

    Raises
    ------
    RetsegError
        If an array has the wrong shape or type, a size or position is impossible, or ``check``
        refuses the mask.
    """
    inputs = read_inputs(mask, image, fov, pixel_size, arteries, veins, vessels, check)
    context = read_context(inputs, disc, cup, fovea, gradable, region, confidence, trunk_choices)
    return Report(inputs, context, settings or Measuring(), reuse)
