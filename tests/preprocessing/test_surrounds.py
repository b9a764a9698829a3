"""Pictures as they leave viewers, slides, widefield cameras and phones."""

import re

import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import example, given
from hypothesis import strategies as st

import napari_retseg as rs
from napari_retseg.preprocessing.normalisation import normalise_image
from napari_retseg.segmentation.preparation import prepare_fundus


@pytest.fixture(scope="module")
def fov(network_result):
    return network_result.fov


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def compress_jpeg(image, quality=75):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)


def add_margins(image, fov, widths, colour):
    """``widths`` are top, bottom, left and right."""
    framed = cv2.copyMakeBorder(image, *widths, cv2.BORDER_CONSTANT, value=(*colour, 0))
    return framed, np.pad(fov, [widths[:2], widths[2:]])


def fill_border(image, fov, colour):
    return np.where(fov[..., None], image, np.uint8(colour)), fov


def draw_screenshot(image, fov, background, ink):
    image, fov = add_margins(image, fov, (90, 50, 300, 60), background)
    image[:40] = 40, 80, 160
    for row in range(12):
        cv2.putText(image, f"Image {row} OD", (12, 90 + 40 * row), 0, 0.7, ink, 2)
    return image, fov


def draw_slide(image, fov):
    framed, fov = add_margins(image, fov, (80, 80, 120, 120), (1, 2, 3))
    ramp = np.linspace(120, 230, len(framed)).astype(np.uint8)[:, None, None]
    return np.where((framed == (1, 2, 3)).all(axis=2, keepdims=True), ramp, framed), fov


def subtract_mean(image, fov):
    return cv2.addWeighted(image, 4, cv2.GaussianBlur(image, (0, 0), 10), -4, 128), fov


def to_scanner_colours(image):
    return (image[120:-120, 70:-70] * (0.45, 0.9, 0)).astype(np.uint8)


SURROUNDS = {
    "white margin": lambda i, f: add_margins(i, f, (60, 60, 60, 60), (255, 255, 255)),
    "near-black canvas": lambda i, f: add_margins(i, f, (500, 700, 600, 400), (12, 12, 12)),
    "grey panel": lambda i, f: add_margins(
        *add_margins(*fill_border(i, f, 26), (0, 0, 300, 0), (26, 26, 26)),
        (90, 150, 40, 40),
        (6, 6, 6),
    ),
    "filled with grey": lambda i, f: fill_border(i, f, 128),
    "filled with its mean": lambda i, f: fill_border(i, f, i[f].mean(axis=0)),
    "light screenshot": lambda i, f: draw_screenshot(i, f, (238, 238, 238), (0, 0, 0)),
    "dark screenshot": lambda i, f: draw_screenshot(i, f, (38, 41, 48), (230, 230, 230)),
    "slide": draw_slide,
}


@pytest.mark.parametrize("name", SURROUNDS)
def test_a_surround_leaves_the_density_as_it_was(retina, fov, network_result, name):
    image, expected = SURROUNDS[name](retina, fov)
    result = rs.segment(compress_jpeg(image, 92))
    assert compute_dice(result.fov, expected) > 0.985
    plain = network_result.mask[fov].mean()
    assert result.mask[result.fov].mean() == pytest.approx(plain, rel=0.04)


@given(st.tuples(*[st.integers(0, 400)] * 4), st.tuples(*[st.integers(0, 255)] * 3), st.booleans())
@example(widths=(0, 0, 1, 3), colour=(130, 0, 0), compressed=True)
def test_any_margins_in_any_colour(retina, fov, widths, colour, compressed):
    image, expected = add_margins(retina, fov, widths, colour)
    assert (
        compute_dice(rs.field_of_view(compress_jpeg(image) if compressed else image), expected)
        > 0.98
    )


def test_a_picture_with_no_aperture_is_cut_from_its_margin(retina):
    crop = retina[120:-120, 120:-120, 1]
    fov = rs.field_of_view(np.pad(crop, [(30, 60), (50, 10)], constant_values=255))
    assert compute_dice(fov, np.pad(crop >= 0, [(30, 60), (50, 10)])) > 0.99


def test_overexposed_vessels_are_no_margin(retina, network_result):
    vessels = cv2.dilate(network_result.mask.view(np.uint8), np.ones((3, 3)))
    angiogram = np.where(vessels, 255, 200 - retina[..., 1]).astype(np.uint8)[150:-150, 50:330]
    assert rs.field_of_view(angiogram).mean() > 0.98


def test_a_white_margin_does_not_flatten_12_bits_stored_in_16(retina):
    deep = np.pad(retina[..., 1].astype(np.uint16) * 16, 100, constant_values=65535)
    assert len(np.unique(normalise_image(deep))) > 100


def test_a_mean_subtracted_picture(retina, fov, network_result):
    result = rs.segment(subtract_mean(retina, fov)[0])
    assert compute_dice(result.fov, fov) > 0.98
    assert compute_dice(result.mask, network_result.mask) > 0.8


@pytest.mark.parametrize("occlusion", ["housing", "lids"])
def test_the_occlusions_of_a_widefield_image_are_left_out(retina, occlusion):
    image = cv2.resize(to_scanner_colours(retina), (600, 460))
    rows, columns = np.indices(image.shape[:2])
    if occlusion == "housing":
        radius = np.hypot((rows - 230) / 190, (columns - 300) / 260)
        shade = np.where(radius < 1.2, 0.8 + 0.6 * np.sin(70 * radius), 1)
    else:
        radius = abs(rows - 230) / (170 - ((columns - 300) / 30) ** 2)
        shade = 1.3 + 0.1 * np.sin(rows / 5) * np.sin(columns / 7)
    image[radius >= 1] = (shade[..., None] * (130, 170, 0))[radius >= 1]
    for column in range(150, 450, 8) if occlusion == "lids" else ():
        cv2.line(image, (column, 50), (column + 10, 105), (5, 5, 0), 2)
    fundus = prepare_fundus(image)
    assert fundus.vessels == "dark"
    assert fundus.full_fov[radius < 0.6].mean() > 0.97
    assert not fundus.full_fov[radius > 1.02].any()
    lashes = (image == (5, 5, 0)).all(axis=2)
    assert (fundus.full_fov & lashes).sum() <= 0.05 * lashes.sum()


def draw_mosaic(image, fov):
    mosaic = np.zeros((700, 900, 3), np.uint8)
    mosaic[:565, :565][fov] = mosaic[-565:, -565:][fov] = image[fov]
    return mosaic


MONTAGES = {
    "touching": lambda i, f: np.hstack([i[:, 6:-6]] * 2),
    "apart, one dim": lambda i, f: np.vstack([i, 0 * i[:60], i // 2]),
    "cut off above and below": lambda i, f: np.tile(i[50:-50], (2, 2, 1)),
    "on white": lambda i, f: np.tile(add_margins(i, f, (20,) * 4, (255,) * 3)[0], (2, 3, 1)),
    "stitched": draw_mosaic,
}


@pytest.mark.parametrize("name", MONTAGES)
def test_several_photographs_in_one_are_named(retina, fov, name):
    with pytest.raises(rs.RetsegError, match="stereo pair or a montage"):
        rs.field_of_view(compress_jpeg(MONTAGES[name](retina, fov)))


def test_one_of_a_pair_can_be_chosen_by_its_field_of_view(retina, fov):
    fundus = prepare_fundus(np.hstack([retina, retina]), fov=np.hstack([fov, fov & False]))
    assert fundus.grid.diameter == prepare_fundus(retina).grid.diameter


def add_glints(image):
    dim = cv2.GaussianBlur(image, (0, 0), 3) // 2
    for start in np.random.default_rng(0).integers(150, 380, (6, 2)).tolist():
        cv2.line(dim, start, (start[0] + 35, start[1] + 25), (200, 200, 200), 5)
    return dim


def draw_sepia_angiogram(image, fov):
    return (((255 - image[..., 1]) * fov)[..., None] * (1, 0.75, 0.5)).astype(np.uint8)


POLARITIES = {
    "glints": (lambda i, f: add_glints(i), "dark"),
    "glints and no aperture": (lambda i, f: add_glints(i)[110:-110, 110:-110], "dark"),
    "washed out": (lambda i, f: cv2.GaussianBlur(i, (0, 0), 2) // 4 + 150 * f[..., None], "dark"),
    "too blurred to show vessels": (lambda i, f: cv2.blur(i[..., 1], (41, 41)) * f, "dark"),
    "grey and no aperture": (lambda i, f: i[110:-110, 110:-110, 1], "dark"),
    "angiogram and no aperture": (lambda i, f: 255 - i[110:-110, 110:-110, 1], "bright"),
    "angiogram in sepia": (draw_sepia_angiogram, "bright"),
}


@pytest.mark.parametrize("name", POLARITIES)
def test_a_poor_or_unusual_retina_is_read_the_right_way_round(retina, fov, name):
    make, expected = POLARITIES[name]
    assert prepare_fundus(make(retina, fov)).vessels == expected


@pytest.mark.parametrize("name", ["brick", "camera", "coffee", "coins", "moon", "rocket", "text"])
def test_a_scene_gets_no_numbers(name):
    try:
        grade = rs.analyse(getattr(skimage.data, name)()).quality.grade
    except rs.RetsegError as error:
        assert "no retina" in str(error)
    else:
        assert grade == "reject"


def test_colours_that_come_first_are_one_photograph(retina, network_result):
    assert np.array_equal(rs.segment(retina.transpose(2, 0, 1)).mask, network_result.mask)
    grey = retina[..., 1]
    for three in [grey] * 3, [grey, grey[::-1], grey[:, ::-1] // 2]:
        assert rs.field_of_view(np.stack(three)).shape == (3, *grey.shape)


def test_a_lone_channel_is_grey(retina, fov):
    assert compute_dice(rs.field_of_view(retina[..., :1]), fov) > 0.99
    assert rs.field_of_view(np.stack([retina[..., :1]] * 2)).compute().shape == (2, *fov.shape)


def draw_collage(seed):
    """Boxes, ovals and lines of random colours, in a frame of any size and shape."""
    random = np.random.default_rng(seed)
    height, width = (2 ** random.uniform(5, 10, 2)).astype(int)
    image = np.full((height, width, 3), random.choice([0, 9, 128, 255]), np.uint8)
    for _ in range(random.integers(1, 7)):
        first, second = random.integers(0, (width, height), (2, 2)).tolist()
        colour = random.integers(0, 256, 3).tolist()
        match random.integers(3):
            case 0:
                cv2.rectangle(image, first, second, colour, -1)
            case 1:
                cv2.ellipse(image, first, (second[0] // 2, second[1] // 2), 0, 0, 360, colour, -1)
            case _:
                cv2.line(image, first, second, colour, 5)
    image = cv2.add(image, random.integers(0, random.choice([1, 4, 40]), image.shape, np.uint8))
    return image[..., 0] if seed % 2 else image


@given(st.integers(0, 10**6))
def test_any_picture_gets_a_field_of_view_or_a_cause(seed):
    image = draw_collage(seed)
    try:
        fov = rs.field_of_view(image)
    except rs.RetsegError as error:
        assert re.search("blank|too small|montage", str(error))
    else:
        assert fov.shape == image.shape[:2] and fov.any()


def test_a_white_margin_under_a_round_mask_is_left_out(retina):
    y, x = np.indices(retina.shape[:2]) - 282
    image = np.hypot(y / 275, x / 215) < 1
    masked = np.where(image[..., None], retina, 255) * (np.hypot(y, x) < 275)[..., None]
    assert rs.evaluate(rs.field_of_view(masked.astype(np.uint8)), image).dice > 0.97
