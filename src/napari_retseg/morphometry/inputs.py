"""Check what ``measure`` is given, and bring it to one form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.anatomy_types import Disc
from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.units import check_disc_radius, check_pixel_size
from napari_retseg.morphometry.measurement_grid import fit_enclosing_circle
from napari_retseg.morphometry.rings import Rings
from napari_retseg.morphometry.trunk_types import TrunkChoice
from napari_retseg.preprocessing.normalisation import get_green_plane, normalise_image
from napari_retseg.preprocessing.prepared_image import as_mask
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.segmentation.polarity import infer_mask_polarity
from napari_retseg.segmentation.preparation import field_of_view

_ZONE_FIELDS = "fovea", "gradable", "region"


@dataclass(frozen=True, eq=False)
class Inputs:
    """The photograph and its masks, in its own pixels.

    Attributes
    ----------
    masks : dict of (H, W) bool
        "vessel" and, if they are told apart, "artery" and "vein". All lie within ``fov``.
    green : (H, W) uint8 or None
    dark : bool
        Whether the vessels are darker than their background.
    fov : (H, W) bool
        The field of view if ``has_fov``, and otherwise the whole frame.
    centre : (2,) float
    diameter : float
        Of the smallest circle around the field of view, or failing that around the vessels.
    scale : (2,) float
        The height and width of a pixel: in micrometres, or 1 when they are not known.
    has_pixel_size : bool
    """

    masks: dict[str, Mask]
    green: Array | None
    dark: bool
    fov: Mask
    has_fov: bool
    centre: Array
    diameter: float
    scale: Array
    has_pixel_size: bool

    @property
    def mask(self) -> Mask:
        return self.masks["vessel"]

    def has_same_image(self, other: Inputs) -> bool:
        """Whether everything but the masks is equal."""
        names = "dark", "has_fov", "diameter", "scale", "has_pixel_size", "fov", "green"
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def has_same_masks(self, other: Inputs) -> bool:
        return self.masks.keys() == other.masks.keys() and all(
            np.array_equal(mask, other.masks[name]) for name, mask in self.masks.items()
        )


@dataclass(frozen=True, eq=False)
class Context:
    """The arguments of ``measure`` that do not affect how the vessels are traced.

    Attributes
    ----------
    rings : Rings or None
        The disc's centre and radii, in the photograph's pixels.
    disc, cup : Disc or None
    fovea : (2,) float or None
    gradable, region : (H, W) bool or None
    confidence : (H, W) array or None
    trunk_choices : tuple of TrunkChoice
    """

    rings: Rings | None
    disc: Disc | None
    cup: Disc | None
    fovea: Array | None
    gradable: Mask | None
    region: Mask | None
    confidence: Array | None
    trunk_choices: tuple[TrunkChoice, ...]

    def has_same_zones(self, other: Context) -> bool:
        """Whether the measured area, the disc's rings and the fovea are equal."""
        pairs = [(getattr(self, name), getattr(other, name)) for name in _ZONE_FIELDS]
        if self.rings is None or other.rings is None:
            return self.rings is other.rings and all(np.array_equal(*pair) for pair in pairs)
        pairs += zip(vars(self.rings).values(), vars(other.rings).values(), strict=True)
        return all(np.array_equal(*pair) for pair in pairs)


def read_inputs(
    mask: ArrayLike,
    image: ArrayLike | None,
    fov: ArrayLike | None,
    pixel_size: float | Sequence[float] | None,
    arteries: ArrayLike | None,
    veins: ArrayLike | None,
    vessels: str | None,
    check: bool,
) -> Inputs:
    vessel_mask = as_area(mask, "mask")
    shape = vessel_mask.shape
    pixels = None if image is None else normalise_image(image)
    green = None if pixels is None else get_green_plane(pixels)
    if green is not None and green.shape != shape:
        raise RetsegError(f"The photograph has shape {green.shape}, but the mask has {shape}.")
    if check:
        check_mask(mask, pixels)
    if fov is not None:
        field: Mask | None = as_area(fov, "field of view", shape)
    else:
        field = None if pixels is None or green is None else _detect_fov(pixels, green, vessel_mask)
    if field is not None:
        if not field.any():
            raise RetsegError("The field of view is empty: fov has no pixel set.")
        vessel_mask &= field
    centre, diameter = fit_enclosing_circle(vessel_mask if field is None else field)
    if vessels not in (None, "dark", "bright"):
        raise RetsegError(f'vessels must be "dark" or "bright", not {vessels!r}.')
    return Inputs(
        {"vessel": vessel_mask, **_read_classes(vessel_mask, arteries, veins)},
        green,
        green is None or (vessels or infer_mask_polarity(vessel_mask, green)) == "dark",
        np.ones(shape, bool) if field is None else field,
        field is not None,
        centre,
        diameter,
        _read_pixel_size(pixel_size, None if field is None else diameter),
        pixel_size is not None,
    )


def read_context(
    inputs: Inputs,
    disc: Disc | ArrayLike | None,
    cup: Disc | ArrayLike | None,
    fovea: ArrayLike | None,
    gradable: ArrayLike | None,
    region: ArrayLike | None,
    confidence: ArrayLike | None,
    trunk_choices: Sequence[TrunkChoice],
) -> Context:
    shape = inputs.mask.shape
    outline, rings = (None, None) if disc is None else _read_disc(disc, "disc", inputs)
    if rings is not None:
        # Without a field of view the image may be a small crop of the eye.
        radius = rings.radii[1]
        check_disc_radius(radius, inputs.diameter if inputs.has_fov else max(*shape, radius))
    if confidence is not None and np.shape(confidence) != shape:
        raise RetsegError(f"confidence has shape {np.shape(confidence)}, but the mask has {shape}.")
    choices = tuple(trunk_choices)
    if not all(isinstance(choice, TrunkChoice) for choice in choices):
        raise RetsegError(f"trunk_choices must hold TrunkChoice objects, got {choices!r}.")
    return Context(
        rings,
        outline,
        None if cup is None else _read_disc(cup, "cup", inputs)[0],
        None if fovea is None else _read_fovea(fovea),
        None if gradable is None else as_area(gradable, "gradable area", shape),
        None if region is None else as_area(region, "region", shape),
        None if confidence is None else np.asarray(confidence),
        choices,
    )


def as_area(values: ArrayLike, name: str, shape: tuple[int, ...] | None = None) -> Mask:
    """A bool image from any two-dimensional one, in which all but 0 counts."""
    array = np.asarray(values)
    if array.ndim != 2 or not array.size:
        raise RetsegError(
            f"The {name} must be one plane of shape (rows, columns), not {array.shape}."
        )
    if array.dtype.kind not in "buif":
        raise RetsegError(f"The {name} must hold numbers, not {array.dtype}.")
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.rint(array))).all():
        raise RetsegError(f"The {name} holds fractions or NaN. Threshold it first.")
    return as_mask(array, shape or array.shape, name)


def _read_disc(disc: Disc | ArrayLike, name: str, inputs: Inputs) -> tuple[Disc, Rings]:
    """The outline of the disc or the cup, and its centre and radii."""
    height, width = inputs.mask.shape
    if not isinstance(disc, Disc) and _to_floats(disc).ndim == 2:
        disc = Disc.from_mask(as_area(disc, f"{name}'s mask", (height, width)))
    if isinstance(disc, Disc):  # its radius is that of a circle with as many pixels
        radii = disc.radius * np.sqrt(inputs.scale.prod()) / inputs.scale
        return disc, Rings(np.array([disc.row, disc.column]), radii)
    values = _to_floats(disc)
    if values.shape != (3,) or not np.isfinite(values).all() or values[2] <= 0:
        raise RetsegError(
            f"The {name} must be (row, column, radius) with a positive radius, not {disc!r}."
        )
    rings = Rings(values[:2], values[2] * inputs.scale[1] / inputs.scale)
    return Disc(rings.get_outline(1)[:-1], (height, width)), rings


def _read_fovea(fovea: ArrayLike) -> Array:
    values = _to_floats(fovea)
    if values.shape != (2,) or not np.isfinite(values).all():
        raise RetsegError(f"The fovea must be (row, column), not {fovea!r}.")
    return values


def _read_classes(
    mask: Mask, arteries: ArrayLike | None, veins: ArrayLike | None
) -> dict[str, Mask]:
    """The parts of the mask that are artery and vein, or nothing if they are not told apart."""
    if arteries is None and veins is None:
        return {}
    if arteries is None or veins is None:
        missing = "arteries" if arteries is None else "veins"
        raise RetsegError(f"Give both the arteries and the veins, or neither: {missing} is None.")
    classes = {
        "artery": as_area(arteries, "arteries' mask", mask.shape),
        "vein": as_area(veins, "veins' mask", mask.shape),
    }
    for part in classes.values():
        part &= mask
    return classes if any(part.any() for part in classes.values()) else {}


def _detect_fov(image: Array, green: Array, mask: Mask) -> Mask | None:
    """The photograph's field of view, or None for an image that shows no edge of a retina.

    A retina is brighter between its vessels than the frame around it. That of a drawing is not.
    """
    try:
        fov = field_of_view(image)
    except RetsegError:
        return None
    stride = max(min(mask.shape) // 100, 1)
    grey, inside, vessel = (array[::stride, ::stride] for array in (green, fov, mask))
    background, frame = grey[inside & ~vessel], grey[~inside & ~vessel]
    if not frame.size or background.size <= np.count_nonzero(vessel):
        return None
    return fov if np.median(background) > np.median(frame) + 2 else None


def _read_pixel_size(pixel_size: float | Sequence[float] | None, diameter: float | None) -> Array:
    if pixel_size is None:
        return np.ones(2)
    sizes = _to_floats(pixel_size)
    if sizes.shape not in ((), (2,)) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise RetsegError(
            "The pixel size must be a positive number of micrometres, or one for rows and one "
            f"for columns, not {pixel_size!r}."
        )
    check_pixel_size(sizes.tolist(), diameter)
    return sizes * np.ones(2)


def _to_floats(values: object) -> Array:
    try:
        return np.asarray(values, float)
    except TypeError, ValueError:
        return np.array(np.nan)
