from collections import deque
from dataclasses import fields, replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_retseg as rs
from napari_retseg.core.thread_pool import limit_to_one_thread
from napari_retseg.segmentation.level_set.evolution import evolve_level_set
from napari_retseg.segmentation.level_set.kernel import FLATNESS, advance_level_set

DEFAULT = rs.LevelSetSettings()
Y, X = np.indices((110, 90))
TUBES = (np.abs(Y - 30 - 8 * np.sin(X / 12)) < 3) | (np.abs(X - Y / 2 - 10) < 2)
FULL_FRAME = np.ones_like(TUBES)


def draw_noisy_tubes(sigma):
    return (0.1 + 0.75 * TUBES + np.random.default_rng(0).normal(0, sigma, Y.shape)).astype("f4")


def compute_final_state(image, settings=DEFAULT, start=None):
    with limit_to_one_thread():  # starting threads costs more than an iteration on these tubes
        return deque(evolve_level_set(image, FULL_FRAME, settings, start), 1)[0]


def compute_reference_step(phi, data, alpha, beta, step):
    """Equation 24, with unit normals taken on the faces between pixels."""

    def compute_divergence(p):
        p = np.pad(p, 1, "edge")
        along, central = np.diff(p, axis=1)[1:-1], (p[2:] - p[:-2]) / 2
        sideways = (central[:, 1:] + central[:, :-1]) / 2
        normal = along / np.sqrt(along**2 + sideways**2 + FLATNESS**2)
        return np.array([np.diff(normal, axis=1), np.diff(along, axis=1)])

    curvature, laplacian = compute_divergence(phi) + compute_divergence(phi.T).transpose(0, 2, 1)
    delta = 1 / np.pi / (1 + phi**2)
    return phi + step * (delta * (data + alpha * curvature) + beta * (laplacian - curvature))


@given(st.integers(0, 1000), st.integers(2, 210), st.integers(2, 20))
def test_the_kernel_equals_the_numpy_reference(seed, height, width):
    phi, mean, square, prior = (
        np.random.default_rng(seed).normal(size=(4, height, width)).astype("f4")
    )
    inside = prior > -1
    new, sums, changes = advance_level_set(
        phi, (mean, square), prior, inside, (0.3, 2, -0.5), alpha=0.7, beta=0.1, step=0.4
    )
    expected = compute_reference_step(phi, prior + 0.3 + 2 * mean - 0.5 * square, 0.7, 0.1, 0.4)
    assert np.allclose(new, expected, atol=1e-4)
    vessel = inside & (new > 0)
    assert np.allclose(sums, [vessel.sum(), mean[vessel].sum(), square[vessel].sum()], atol=1e-2)
    assert changes == (((new > 0) != (phi > 0)) & inside).sum()


@pytest.mark.parametrize("separate", [False, True])
def test_the_energy_falls_until_it_converges(separate):
    states = list(
        evolve_level_set(
            draw_noisy_tubes(0.2), FULL_FRAME, replace(DEFAULT, separate_variances=separate)
        )
    )
    assert all(after.energy < before.energy for before, after in pairwise(states))
    assert states[-1].converged
    assert rs.evaluate(states[-1].phi > 0, TUBES).dice > 0.85


@pytest.mark.parametrize("start", [X < 0, X >= 0, (X // 8 + Y // 8) % 2 == 0, ~TUBES])
def test_the_result_barely_depends_on_the_start(start):
    free = replace(DEFAULT, start_weight=0)
    mask = compute_final_state(draw_noisy_tubes(0.15), free, start.astype(np.float32)).phi > 0
    assert rs.evaluate(mask, compute_final_state(draw_noisy_tubes(0.15), free).phi > 0).dice > 0.97


def test_the_spatial_term_helps_under_noise():
    alone = replace(DEFAULT, window_sigma=0, follow=0)
    variants = alone, replace(alone, window_sigma=10**0.5), DEFAULT
    without, square, default_dice = (
        rs.evaluate(compute_final_state(draw_noisy_tubes(0.4), s).phi > 0, TUBES).dice
        for s in variants
    )
    assert min(square, default_dice) > without + 0.1


@given(
    st.fixed_dictionaries(
        {
            spec.name: st.floats(*limits) if (limits := spec.metadata["range"]) else st.booleans()
            for spec in fields(DEFAULT)
            if spec.name not in ("max_iterations", "tolerance")
        }
    )
)
def test_it_is_stable_for_every_allowed_setting(values):
    phi = compute_final_state(
        draw_noisy_tubes(0.2).clip(0, 1), rs.LevelSetSettings(**values, tolerance=0)
    ).phi
    assert np.abs(phi).max() < 100


def test_a_starting_mask_is_refined_and_not_forgotten(retina, network_result):
    start = network_result.mask.copy()
    start[270:300, 270:300] = True  # a blot on the fovea, which has no vessels
    refined, alone = (rs.segment(retina, "level-set", start=s).mask for s in (start, None))
    assert refined[275:295, 275:295].mean() < 0.2
    assert rs.evaluate(refined, start).dice > rs.evaluate(alone, start).dice
    with pytest.raises(rs.RetsegError, match="level-set"):
        rs.segment(retina, "svm", start=start)


def test_pigment_mottling_does_not_flood_the_mask(retina):
    noise = np.random.default_rng(0).normal(size=retina.shape[:2])
    texture = cv2.GaussianBlur(noise, (0, 0), 2)
    macula = np.hypot(*(np.indices(noise.shape) - 282)) < 130
    pigment = np.exp(0.07 * macula * texture / texture.std())
    mottled = (0.8 * retina * pigment[..., None]).clip(0, 255).astype(np.uint8)
    clean, mask = (rs.segment(image, "level-set").mask for image in (retina, mottled))
    assert mask[macula].mean() < clean[macula].mean() + 0.03
    assert rs.evaluate(mask & ~macula, clean & ~macula).dice > 0.85
