import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

import napari_retseg as rs
from benchmarks.trees import draw_tree, grow_tree, render_tree
from napari_retseg.preprocessing.rim import erode_rim
from napari_retseg.segmentation.preparation import prepare_fundus

METHODS = ["network", "svm", "level-set"]


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def draw_aperture(retina, centre, radius, shape=(420, 520)):
    """The middle of a retina seen through a circle, with a noisy border. Also the circle."""
    inner = cv2.resize(retina[110:-110, 110:-110], shape[::-1])
    rows, columns = np.indices(shape)
    circle = np.hypot(rows - centre[0], columns - centre[1]) < radius
    border = np.random.default_rng(0).integers(0, 7, inner.shape, np.uint8)
    return np.where(circle[..., None], inner, border), circle


@given(st.integers(170, 250), st.integers(200, 320), st.integers(150, 245), st.floats(0.25, 1))
def test_any_clipped_off_centre_or_dim_circle_is_found(retina, row, column, radius, exposure):
    image, circle = draw_aperture(retina, (row, column), radius)
    assert compute_dice(rs.field_of_view((image * exposure).astype(np.uint8)), circle) > 0.985


def test_a_notch_a_bar_and_text_are_left_out(retina):
    image, circle = draw_aperture(retina, (210, 240), 190)
    cv2.circle(image, (378, 75), 12, (180, 90, 50), -1)
    image[20:400, 490:510] = 255
    cv2.putText(image, "OD 45", (4, 30), 0, 0.9, (255, 255, 255), 2)
    fov = rs.field_of_view(image)
    assert compute_dice(fov, circle) > 0.99
    assert not fov[:, 490:].any()


def test_a_white_border_is_a_border(retina):
    image, circle = draw_aperture(retina, (210, 260), 200)
    image[~circle] = 255
    assert compute_dice(rs.field_of_view(image), circle) > 0.985


def test_with_no_border_the_whole_frame_counts(retina):
    assert rs.field_of_view(retina[120:-120, 120:-120]).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_rim_is_not_a_vessel(retina, method):
    image, _ = draw_aperture(retina, (210, 260), 200)
    result = rs.segment(cv2.GaussianBlur(image, (0, 0), 1.2), method)
    rim = result.fov & ~erode_rim(result.fov, 4)
    assert result.mask[rim].mean() < result.mask[result.fov].mean()
    assert not result.mask[~result.fov].any()


def test_the_user_s_field_of_view_is_used(retina):
    fov = np.zeros(retina.shape[:2], bool)
    fov[100:450, 60:400] = True
    result = rs.segment(retina, fov=fov)
    assert np.array_equal(result.fov, fov)
    assert result.mask.any() and not result.mask[~fov].any()


@pytest.mark.parametrize("method", METHODS)
def test_bright_vessels_are_recognised(retina, network_result, method):
    dark = network_result if method == "network" else rs.segment(retina, method)
    angiogram = (255 - retina[..., 1]) * dark.fov
    bright = rs.segment(angiogram, method)
    assert (dark.vessels, bright.vessels) == ("dark", "bright")
    assert compute_dice(dark.mask, bright.mask) > 0.9


def test_polarity_can_be_overridden(retina, network_result):
    forced = rs.segment(retina, preparation=rs.Preparation(vessels="bright"))
    assert compute_dice(forced.mask, network_result.mask) < 0.2


@pytest.mark.parametrize(
    "form",
    [
        lambda a: a.astype(np.uint16) * 257,
        lambda a: a.astype(np.uint16) * 16,
        lambda a: a / 255,
        lambda a: a.astype(np.float32),
        lambda a: np.dstack([a, np.full(a.shape[:2], 255, np.uint8)]),
        np.asfortranarray,
    ],
    ids=["16-bit", "12 in 16", "0 to 1", "0 to 255", "RGBA", "column-major"],
)
def test_every_pixel_type_gives_the_same_score(retina, network_result, form):
    assert np.array_equal(rs.segment(form(retina)).score, network_result.score)


def test_a_white_label_does_not_flatten_12_bits_stored_in_16(retina, network_result):
    labelled = retina.astype(np.uint16) * 16
    labelled[5:15, 5:40] = 65535
    assert compute_dice(rs.segment(labelled).mask, network_result.mask) > 0.95


def test_grey_stored_as_rgb_is_grey(retina):
    grey = retina[..., 1]
    assert np.array_equal(rs.segment(np.dstack([grey] * 3)).score, rs.segment(grey).score)


def test_black_padding_changes_nothing(retina, network_result):
    padded = rs.segment(np.pad(retina, [(37, 200), (301, 5), (0, 0)]))
    assert np.array_equal(padded.mask[37:-200, 301:-5], network_result.mask)


def test_the_scale_follows_the_diameter_alone_and_can_be_pinned(retina):
    large = cv2.resize(retina, None, fx=2, fy=2)
    sharp, blurred = (
        prepare_fundus(image).grid for image in (large, cv2.GaussianBlur(large, (0, 0), 2))
    )
    assert 0.5 < sharp.scale < 1
    assert blurred.scale == pytest.approx(sharp.scale, rel=0.01)
    assert rs.segment(large, preparation=rs.Preparation(scale=0.5)).scale == 0.5


NOISE = np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8)
DISC = np.hypot(*(np.indices((400, 400)) - 200)) < 190


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((100, 100)), "blank"),
        (np.full((100, 100, 3), 255, np.uint8), "blank"),
        (np.where(DISC, np.nan, 1), "NaN"),
        (NOISE[:9, :9], "too small"),
        (NOISE[0], "shape"),
        (NOISE, "no retina"),
        (cv2.GaussianBlur(NOISE, (0, 0), 2) * DISC, "no retina"),
        (np.indices((400, 400))[0], "no retina"),
        (DISC * 200, "blank|no retina"),
        *((getattr(skimage.data, name)(), "no retina") for name in ("astronaut", "cat", "page")),
    ],
)
def test_what_is_not_a_retina_is_refused_with_its_cause(image, cause):
    with pytest.raises(rs.RetsegError, match=cause):
        rs.segment(image)


@pytest.mark.parametrize("seed", [2, 4, 8, 9])
def test_a_drawn_vessel_tree_is_not_refused(seed):
    image = render_tree(*draw_tree(grow_tree(seed), 400))
    assert rs.segment(image).vessels == rs.segment(image[..., 1]).vessels == "dark"
