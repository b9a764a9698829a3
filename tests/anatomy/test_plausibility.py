import numpy as np
import pytest

import napari_retseg as rs
from napari_retseg.anatomy.orientation import is_rotated
from napari_retseg.anatomy.plausibility import infer_side, list_anatomy_doubts
from napari_retseg.core.anatomy_types import Disc
from napari_retseg.segmentation.preparation import prepare_fundus

DISC = Disc.circle(500, 300, 90, (1000, 1000))
FOVEA = (550, 770)


@pytest.mark.parametrize(
    ("fovea", "pixel_size", "causes"),
    [
        (FOVEA, None, []),
        (FOVEA, 10, []),
        (FOVEA, (9, 11), []),
        (None, 10, []),
        (FOVEA, 5.5, ["pixel size"]),
        (FOVEA, 17.3, ["pixel size"]),
        (None, 17.3, ["pixel size"]),
        ((500, 2000), None, ["the fovea or the disc's outline"]),
        ((500, 2000), 10, ["the fovea or the disc's outline"]),
        ((970, 250), 10, ["rotated"]),
    ],
)
def test_each_doubt_names_its_cause(fovea, pixel_size, causes):
    doubts = list_anatomy_doubts(DISC, fovea, pixel_size)
    assert len(doubts) == len(causes)
    assert all(cause in doubt for cause, doubt in zip(causes, doubts, strict=True))


def test_the_side_needs_a_horizontal_axis():
    sides = [infer_side(DISC, fovea) for fovea in (FOVEA, (550, -170), (970, 250))]
    assert sides == ["left", "right", None]


@pytest.mark.parametrize("turn_count", [1, 3])
def test_a_rotated_image_has_no_side_and_a_doubt(retina, turn_count):
    eye = rs.analyse(np.rot90(retina, turn_count))
    assert eye.side is None
    assert any("rotated" in doubt for doubt in eye.doubts)


def test_the_vessels_show_a_rotation_when_the_fovea_is_out_of_view(retina):
    disc = rs.analyse(retina).disc
    crop = retina[160:-200, :220]
    upright = Disc.circle(disc.row - 160, disc.column, disc.radius, crop.shape[:2])
    rotated = Disc.circle(219 - disc.column, disc.row - 160, disc.radius, crop.shape[1::-1])
    assert not is_rotated(prepare_fundus(crop), upright)
    assert is_rotated(prepare_fundus(np.rot90(crop)), rotated)


def test_a_placeholder_pixel_size_raises_a_doubt(retina):
    assert any("pixel size" in doubt for doubt in rs.analyse(retina, 10).doubts)
