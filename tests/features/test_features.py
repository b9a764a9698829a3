import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.morphology import disk

import napari_retseg as rs
from napari_retseg.core.thread_pool import limit_to_one_thread
from napari_retseg.features.families import fill_gradient_feature
from napari_retseg.features.line_sets import (
    compute_offsets,
    fill_line_set_features,
    trace_line_set,
)
from napari_retseg.features.ridges import compute_oriented_responses
from napari_retseg.features.settings import FAMILIES


def compute_line_set_features(image, settings):
    features = np.empty((16, *image.shape), np.float32)
    fill_line_set_features(image, settings, features)
    return features


def compute_reference_line_set(image, length, tolerance):
    """Li's f1 to f8, one pixel at a time."""
    height, width = image.shape

    def get_clamped(array, point):
        return int(array[min(max(point[0], 0), height - 1), min(max(point[1], 0), width - 1)])

    def walk_line(pixel, steps):
        points = [pixel]
        for side in steps[1:], -steps[1:]:
            for point in pixel + side:
                if abs(get_clamped(image, point) - get_clamped(image, pixel)) >= tolerance:
                    break
                points.append(point)
        return points

    lines = {
        p: [walk_line(np.array(p), s) for s in compute_offsets(length // 2)]
        for p in np.ndindex(image.shape)
    }
    sizes = np.reshape(
        [[len(candidate) for candidate in pixel_lines] for pixel_lines in lines.values()],
        (height, width, 24),
    )
    longest, shortest, mean, main = sizes.max(2), sizes.min(2), sizes.mean(2), sizes.argmax(2)
    agreement = np.zeros(image.shape)
    for p, pixel_lines in lines.items():
        for points in pixel_lines[main[p]], pixel_lines[sizes[p].argmin()]:
            agreement[p] += np.mean([get_clamped(main, point) == main[p] for point in points])
    contrasts = [
        np.abs((ndimage.uniform_filter(a * 9.0, 3, mode="nearest") - a) / 8 - a)
        for a in (longest, shortest)
    ]
    spreads = longest - shortest, longest - mean, mean - shortest
    return [longest, shortest, *spreads, agreement, *contrasts]


@pytest.mark.parametrize(
    ("seed", "tolerance", "gain", "long_length"),
    [(0, 5, 1, 21), (1, 2, 2, 21), (2, 30, 3, 21), (3, 100, 30, 15)],
)
def test_line_sets_equal_the_plain_reference(seed, tolerance, gain, long_length):
    noise = np.random.default_rng(seed).normal(0, 25, (35, 9))
    image = (128 + ndimage.gaussian_filter(noise, 1.5) * gain).clip(0, 255).astype(np.uint8)
    settings = rs.FeatureSettings(tolerance=tolerance, short_length=7, long_length=long_length)
    expected = compute_reference_line_set(image, 7, tolerance) + compute_reference_line_set(
        image, long_length, tolerance
    )
    assert np.allclose(compute_line_set_features(image, settings), expected, atol=1e-4)


def test_line_sets_do_not_depend_on_block_boundaries():
    image = np.random.default_rng(0).integers(100, 107, (130, 150), np.uint8)
    whole = compute_line_set_features(image, rs.FeatureSettings())
    shifted = compute_line_set_features(image[7:, 11:], rs.FeatureSettings())
    assert np.array_equal(whole[:, 47:, 51:], shifted[:, 40:, 40:])


def test_a_line_is_long_along_a_vessel_and_short_across_it():
    image = np.full((60, 60), 200, np.uint8)
    image[29:32] = 100
    values = compute_line_set_features(image, rs.FeatureSettings())[:, 30, 30]
    assert values[[0, 1, 8, 9]].tolist() == [21, 3, 41, 3]
    assert trace_line_set(image, (30, 30), 21, 5)[0].tolist() == [[30, 20], [30, 40]]


def test_the_gradient_is_equation_1():
    image = np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)
    gradients = [ndimage.morphological_gradient(image, footprint=disk(r)) for r in range(1, 7)]
    gradient = np.empty((1, 40, 40), np.float32)
    fill_gradient_feature(image, gradient)
    assert np.allclose(gradient, np.mean(gradients, axis=0))


@given(st.floats(0, np.pi))
def test_oriented_filters_tell_a_line_at_any_angle_from_a_spot(angle):
    y, x = np.indices((61, 61), np.float32) - 30
    walk_line = -np.exp(-((y * np.cos(angle) - x * np.sin(angle)) ** 2) / 4).astype(np.float32)
    spot = -np.exp(-(x * x + y * y) / 4)
    (strong, across), (round_one, round_across) = (
        [response[30, 30] for response in compute_oriented_responses(image, 1.5)]
        for image in (walk_line, spot)
    )
    assert strong > 2 * round_one > 0
    assert abs(across) < 0.1 * strong
    assert round_across > 0.7 * round_one


def test_the_paper_has_23_named_features(retina):
    features = rs.compute_features(retina, rs.PAPER_FEATURES)
    assert len(set(features.names)) == len(features.values) == 23
    assert features.values.shape[1:] == tuple(round(n * features.scale) for n in retina.shape[:2])


def test_features_repeat_exactly_on_any_number_of_threads(retina):
    settings = rs.FeatureSettings(families=(*rs.FeatureSettings().families, "network"))
    first = rs.compute_features(retina[:, 3:], settings)
    with limit_to_one_thread():
        second = rs.compute_features(retina[:, 3:], settings)
    assert np.isfinite(first.values).all()
    assert np.array_equal(first.values, second.values)


@pytest.mark.parametrize(
    "invalid_settings",
    [{"families": ()}, {"families": ("x",)}, {"short_length": 20}, {"long_length": 11}],
)
def test_bad_settings_are_refused(invalid_settings):
    with pytest.raises(rs.RetsegError):
        rs.FeatureSettings(**invalid_settings)


def test_every_family_is_finite_where_bright_retina_meets_a_black_border(retina):
    glaring = np.where(retina.max(axis=2, keepdims=True) > 30, retina | 128, 0).astype(np.uint8)
    maps = rs.compute_features(glaring[::2, ::2], rs.FeatureSettings(families=FAMILIES))
    assert maps.scale > 1  # enlarging is what overshoots
    assert np.isfinite(maps.values).all()
