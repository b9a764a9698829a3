"""Label foveas near the rim, by registration with the same eye's macula-centred field.

No public set labels the fovea in a disc-centred field, where it lies in the shadow near the rim.
DeepDRiD has both fields of each eye, and the bundled network is accurate in the middle of a field.
These labels are model-labelled.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

import napari_retseg as rs
from napari_retseg.core.array_types import Array
from training.datasets import Case, load_eye

MAX_ECCENTRICITY = 0.45  # of a fovea that is trusted, as a fraction of the field's radius


def measure_eccentricity(eye: rs.Eye) -> float:
    """Return the fovea's distance from the field's centre in field radii, or inf without one."""
    if eye.fovea is None:
        return math.inf
    grid = eye.predictions.fundus.grid
    centre = [(side.start + side.stop) / 2 for side in grid.box]
    return 2 * math.dist(centre, eye.fovea) / grid.diameter


def transfer_foveas(cases: Sequence[Case]) -> dict[str, Array]:
    """Return the fovea's (row, column) by file name, for each eye whose two fields register."""
    foveas = {}
    for _, pair in itertools.groupby(cases, lambda case: case.path.stem[:-1]):
        eyes = {case.path.name: load_eye(case) for case in pair}
        try:
            source, target = sorted(eyes, key=lambda name: measure_eccentricity(eyes[name]))
            if measure_eccentricity(eyes[source]) > MAX_ECCENTRICITY:
                continue
            registration = rs.register_eyes(eyes[target], eyes[source])
        except rs.RetsegError:
            continue
        foveas[source] = np.array(eyes[source].fovea)
        foveas[target] = registration.map_points(foveas[source])
    return foveas
