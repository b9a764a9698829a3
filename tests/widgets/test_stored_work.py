"""Edits, strokes and autosave drafts of each released format open completely."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from widgets.helpers import open_layer

from napari_retseg import widgets
from napari_retseg.widgets.layers.eye_binding import get_binding

STORED = Path(__file__).parents[1] / "stored"
EDITS = STORED / "edits-1"
EYE_ROLES = ("vessels", "arteries and veins", "field of view", "optic disc", "fovea")


@pytest.fixture
def image(model):
    return open_layer(model, STORED / "v1/study/cohort/p1/left.jpg")


def read_stored(path):
    return np.array(Image.open(path))


def assert_corrections_are_complete(model, image, has_all_classes=True):
    """A draft of format 2 holds only the corrected pixels' classes. The rest follow the network."""
    eye = widgets.analyse_layer(model, image, mask=model.layers["left vessels"])
    assert np.array_equal(eye.mask, read_stored(EDITS / "left.png") != 0)
    assert np.array_equal(eye.fov, read_stored(EDITS / "field of view/left.png") != 0)
    is_stored = has_all_classes | np.isin(eye.corrections["classes"], (1, 2, 3))
    assert np.count_nonzero(is_stored) > 1000
    expected = read_stored(EDITS / "arteries and veins/left.png")
    assert np.array_equal(eye.classes[is_stored], expected[is_stored])
    assert np.array_equal(model.layers["left arteries and veins"].data, eye.classes)
    assert (eye.disc.row, eye.disc.column, eye.disc.radius) == pytest.approx(
        (180, 70, 27.906), abs=0.01
    )
    assert eye.fovea == (205, 215)
    return eye


@pytest.mark.parametrize("analysed_first", [False, True])
def test_an_edits_directory_with_every_part_opens_completely(model, image, analysed_first):
    if analysed_first:
        widgets.analyse_layer(model, image)
    assert widgets.open_corrections(model, image, EDITS) == dict.fromkeys(EYE_ROLES, 1)
    assert_corrections_are_complete(model, image)


def test_a_strokes_directory_opens_completely(model, image):
    strokes = widgets.add_strokes(model, image)
    assert widgets.load_edits(strokes, STORED / "strokes-1") == 1
    assert np.bincount(strokes.data.ravel()).tolist()[1:] == [120, 80]


def test_drafts_of_every_role_open_completely(model, image, draft_directory):
    shutil.copytree(STORED / "unsaved-1-every-role", draft_directory, dirs_exist_ok=True)
    expected = dict.fromkeys([*EYE_ROLES, "strokes", "opened labels"], 1)
    assert widgets.restore_unsaved(model, image) == expected
    assert_corrections_are_complete(model, image)
    assert np.bincount(model.layers["left strokes"].data.ravel()).tolist()[1:] == [120, 80]
    assert np.count_nonzero(model.layers["left restored labels"].data == 300) == 69


@pytest.mark.parametrize("source", ["edits-2", "unsaved-2"])
def test_format_2_opens_completely(model, image, draft_directory, source):
    expected = dict.fromkeys([*EYE_ROLES, "optic cup", "strokes"], 1)
    if source == "edits-2":
        assert widgets.open_corrections(model, image, STORED / source) == expected
    else:
        shutil.copytree(STORED / source, draft_directory, dirs_exist_ok=True)
        assert widgets.restore_unsaved(model, image) == expected | {"opened labels": 1}
    eye = assert_corrections_are_complete(model, image, has_all_classes=source == "edits-2")
    assert eye.cup.radius == pytest.approx(np.sqrt(120), rel=0.01)
    assert np.bincount(eye.strokes.ravel()).tolist()[1:] == [120, 80]
    assert get_binding(model, image).class_definitions == {"3": {"name": "exudate"}}
