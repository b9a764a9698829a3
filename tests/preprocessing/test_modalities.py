"""Infrared scans, angiograms and OCTA: the field of view and the polarity."""

import cv2
import numpy as np
import pytest

import napari_retseg as rs
from napari_retseg.segmentation.preparation import prepare_fundus

CENTRE = np.s_[95:-95, 95:-95]


def draw_noise(shape, sigma):
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=shape), (0, 0), sigma)
    return noise / noise.std()


def draw_infrared(retina, speckle, vignetting):
    grey = cv2.resize(retina[CENTRE][..., 1], (640, 640)).astype(float)
    y, x = np.indices(grey.shape) / 320 - 1
    light = np.exp(-vignetting * ((x - 0.2) ** 2 + y**2))
    grey = 130 + 3 * (grey - cv2.GaussianBlur(grey, (0, 0), 40))
    return (grey * light * (1 + speckle * draw_noise(grey.shape, 1))).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("speckle", "vignetting"), [(0.12, 0), (0.03, 1.2), (0.1, 0.8), (0, 2)])
def test_an_infrared_scan_fills_its_frame_and_has_dark_vessels(retina, speckle, vignetting):
    fundus = prepare_fundus(draw_infrared(retina, speckle, vignetting))
    assert fundus.vessels == "dark"
    assert fundus.full_fov.mean() > 0.97
    assert fundus.pole is None


def test_an_octa_image_has_bright_vessels(network_result):
    vessels = network_result.mask[CENTRE]
    capillaries = (90 + 50 * draw_noise(vessels.shape, 1)).clip(0, 200)
    capillaries[np.hypot(*(np.indices(vessels.shape) - 187)) < 30] = 10
    fundus = prepare_fundus(np.where(vessels, 250, capillaries).astype(np.uint8))
    assert fundus.vessels == "bright"
    assert fundus.full_fov.mean() > 0.97


def test_a_widefield_angiogram_leaves_out_its_housing(retina, network_result):
    angiogram = 0.8 * retina[..., 1] + 110 * network_result.mask
    angiogram = cv2.resize(angiogram[120:-120, 70:-70], (600, 460))
    rows, columns = np.indices(angiogram.shape)
    radius = np.hypot((rows - 230) / 200, (columns - 300) / 265)
    housing = 70 + 55 * np.sin(45 * radius) + 3 * draw_noise(radius.shape, 1)
    image = np.where(radius < 1, angiogram * np.exp(-(radius**2)), housing)
    fundus = prepare_fundus(image.clip(0, 255).astype(np.uint8))
    assert fundus.vessels == "bright"
    assert fundus.full_fov[radius < 0.8].all()
    assert fundus.full_fov[radius > 1.03].mean() < 0.01


def test_real_infrared_scans_are_whole_and_dark(data):
    paths = [*(data / "SLO/test/images").iterdir(), *data.glob("awkward/pictures/infrared-*")]
    fundi = [prepare_fundus(rs.read_image(path)) for path in paths]
    assert [(f.vessels, f.full_fov.all(), f.pole) for f in fundi] == [("dark", True, None)] * 9
