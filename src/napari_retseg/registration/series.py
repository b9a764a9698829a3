"""All the images of one eye, aligned to its first, with each visit's change from baseline."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.morphometry.polylines import compute_norms
from napari_retseg.registration.alignment import Registration, RegistrationError, register_eyes
from napari_retseg.registration.change import Change, measure_change
from napari_retseg.registration.mosaic import AlignedEye, Canvas, render_mosaic
from napari_retseg.registration.schema import pool_changes

_PICK_RADIUS = 0.015  # field diameters


@dataclass(frozen=True, eq=False)
class VesselCourse:
    """One vessel at each visit.

    Attributes
    ----------
    row : Series
        Its row of ``Change.vessels``, at the visit at which it was picked.
    centreline : (n, 2) float
        In the reference image's pixels.
    calibres : dict of (n, 2) float
        By visit: distances along the vessel, and its calibres there.
    """

    row: pd.Series
    centreline: Array
    calibres: dict[str, Array]


class EyeSeries:
    """The visits of one eye. The reference image is the first of the first visit.

    Parameters
    ----------
    visits : mapping of str to sequence of Eye
        The images of each visit, in the order of the visits.
    progress : callable, optional
        Called with (done, total) images.

    Attributes
    ----------
    images : dict of str to list of AlignedEye
        The images that could be aligned, by visit. A visit with none is absent.
    changes : dict of str to dict
        For each later visit, its Change by the indices in ``images`` of the two fields.
    notes : list of str
        What could not be aligned or measured, and why.

    Raises
    ------
    RetsegError
        If no image can be aligned with the reference.
    """

    def __init__(
        self,
        visits: Mapping[str, Sequence[Eye]],
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self.notes: list[str] = []
        self._mosaics: dict[str, Array] = {}
        register = cache(_try_registration)
        self.images = self._align_images(visits, register, progress)
        self.baseline_visit, *later = self.images
        self.changes: dict[str, dict[tuple[int, int], Change]] = {visit: {} for visit in later}
        for visit in later:
            for before, baseline in enumerate(self.images[self.baseline_visit]):
                for after, follow_up in enumerate(self.images[visit]):
                    if registration := register(baseline.eye, follow_up.eye):
                        self._add_change(visit, (before, after), registration)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each later visit, with its fields' changes pooled as in ``Study.eye_table``."""
        rows = {
            visit: pool_changes({pair: change.summary for pair, change in changes.items()})
            for visit, changes in self.changes.items()
        }
        return pd.DataFrame(list(rows.values()), pd.Index(rows, name="visit"))

    @cached_property
    def canvas(self) -> Canvas:
        """The grid that holds every aligned image."""
        return Canvas.from_images([image for images in self.images.values() for image in images])

    def get_mosaic(self, visit: str) -> Array:
        """Return the uint8 (H, W, 3) image of a visit on ``canvas``."""
        if visit not in self._mosaics:
            self._mosaics[visit] = render_mosaic(self.images[visit], self.canvas)
        return self._mosaics[visit]

    def get_baseline_field(self, index: int) -> AlignedEye:
        """Return the first visit's image ``index``."""
        return self.images[self.baseline_visit][index]

    def find_vessel(self, visit: str, point: Array) -> VesselCourse | None:
        """Return the vessel matched at ``visit`` that passes a point of the reference, if any."""
        candidates = []
        for (before, _), change in self.changes.get(visit, {}).items():
            field = self.get_baseline_field(before)
            radius = _PICK_RADIUS * change.registration.baseline_frame.diameter
            local = field.from_reference(point)
            distances = np.array([compute_norms(line - local).min() for line in change.centrelines])
            if (distances < radius).any():
                index = int(distances.argmin())
                line = field.to_reference(change.centrelines[index])
                candidates.append((before, change.vessels.iloc[index], line))
        if not candidates:
            return None
        before, row, line = max(candidates, key=lambda candidate: candidate[1]["length"])
        return VesselCourse(row, line, self._collect_calibres(before, row["vessel"]))

    def _collect_calibres(self, field_index: int, label: int) -> dict[str, Array]:
        tables: dict[str, pd.DataFrame] = {}
        for visit, changes in self.changes.items():
            candidates = (
                c.stretches for (before, _), c in changes.items() if before == field_index
            )
            longest = max(
                (table[table["vessel"] == label] for table in candidates), key=len, default=None
            )
            if longest is not None and len(longest):
                tables[visit] = longest
        baseline = max(tables.values(), key=len)[["distance", "baseline_calibre"]].to_numpy()
        later = {v: t[["distance", "follow_up_calibre"]].to_numpy() for v, t in tables.items()}
        return {self.baseline_visit: baseline, **later}

    def _align_images(
        self,
        visits: Mapping[str, Sequence[Eye]],
        register: Callable[[Eye, Eye], Registration | None],
        progress: Callable[[int, int], None] | None,
    ) -> dict[str, list[AlignedEye]]:
        """Align each image to the reference, or else through the nearest image that is aligned."""
        eyes = [eye for images in visits.values() for eye in images]
        if len(eyes) < 2:
            raise RetsegError(f"At least two images are required, got {len(eyes)}.")
        aligned = {0: AlignedEye(eyes[0])}
        for anchor in (queue := [aligned[0]]):  # breadth first, so the list grows during the loop
            for index, eye in enumerate(eyes):
                if progress:
                    progress(len(aligned), len(eyes))
                if index not in aligned and (registration := register(anchor.eye, eye)):
                    aligned[index] = AlignedEye(eye, (registration, *anchor.chain))
                    queue.append(aligned[index])
        if len(aligned) == 1:
            register_eyes(eyes[0], eyes[1])  # raises, with the cause
        images: dict[str, list[AlignedEye]] = {}
        for index, visit in enumerate(v for v, group in visits.items() for _ in group):
            if index in aligned:
                images.setdefault(visit, []).append(aligned[index])
            else:
                self.notes.append(
                    f"An image of {visit} does not match the others, and is left out."
                )
        return images

    def _add_change(self, visit: str, pair: tuple[int, int], registration: Registration) -> None:
        eyes = self.get_baseline_field(pair[0]).eye, self.images[visit][pair[1]].eye
        try:
            self.changes[visit][pair] = measure_change(*eyes, registration)
        except RetsegError as error:
            self.notes.append(f"No change is measured at {visit}: {error}")


def _try_registration(baseline: Eye, follow_up: Eye) -> Registration | None:
    with suppress(RegistrationError):
        return register_eyes(baseline, follow_up)
    return None
