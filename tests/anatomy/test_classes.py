import cv2
import numpy as np
import pytest

import napari_retseg as rs
from napari_retseg.anatomy.voting import vote_by_segment
from napari_retseg.models.model_file import load_bundled_graph
from napari_retseg.models.onnx_model import Graph


@pytest.fixture(scope="module")
def eye(retina):
    return rs.analyse(retina)


def test_every_vessel_has_a_class_and_few_have_both(eye):
    assert np.array_equal(eye.arteries | eye.veins, eye.mask)
    assert 0.3 < eye.arteries.sum() / eye.mask.sum() < 0.65
    assert 0 < (eye.arteries & eye.veins).sum() < 0.06 * eye.mask.sum()
    assert eye.confidence[eye.mask].min() >= 50
    assert not eye.confidence[~eye.mask].any()


def test_veins_are_the_darker(eye, retina):
    green = retina[..., 1].astype(np.float32)
    depth = cv2.GaussianBlur(green, (0, 0), 12) - green
    assert depth[eye.veins].mean() > 1.2 * depth[eye.arteries].mean()


def test_another_methods_mask_is_classed_alike(eye, retina):
    other = rs.analyse(retina, method="level-set")
    assert np.array_equal(other.arteries | other.veins, other.mask)
    assert (other.classes == eye.classes)[eye.mask & other.mask].mean() > 0.85


def test_an_angiogram_says_that_it_cannot_tell(retina):
    eye = rs.analyse((255 - retina[..., 1]) * rs.field_of_view(retina))
    assert eye.mask.any()
    assert not eye.classes.any()
    assert "angiogram" in eye.vessel_classes.reason


def test_an_empty_mask_has_no_classes(retina):
    assert not rs.analyse(retina, mask=np.zeros(retina.shape[:2], bool)).classes.any()


def test_a_vessel_keeps_its_class_through_a_crossing():
    vessels, logits = np.zeros((120, 120), bool), np.zeros((120, 120), np.float32)
    vessels[58:63, 5:115] = vessels[5:115, 58:63] = True
    logits[58:63, :55], logits[:55, 58:63] = 4, -4
    logits[58:63, 66:], logits[66:, 58:63] = -0.3, 0.3  # beyond it, the network leans the wrong way
    logits[58:63, 20:26] = -4  # and a short stretch is plainly wrong
    votes = vote_by_segment(vessels, logits)
    assert (votes[60, [10, 23, 100]] > 0).all()
    assert (votes[[10, 100], 60] < 0).all()


@pytest.mark.parametrize("zoom", [1, 2.5])
def test_the_vessel_network_runs_once_for_mask_and_quality(retina, zoom, monkeypatch):
    digests, run_graph = [], Graph.run

    def record_run(graph, *arguments):
        digests.append(graph.digest)
        return run_graph(graph, *arguments)

    monkeypatch.setattr(Graph, "run", record_run)
    rs.analyse(cv2.resize(retina, None, fx=zoom, fy=zoom))
    assert digests.count(load_bundled_graph("network").digest) == 1
