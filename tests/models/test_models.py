import json
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

import napari_retseg as rs
from napari_retseg.models import model_file as models
from napari_retseg.models.operator_allowlist import check_graph
from napari_retseg.segmentation import model_loader
from napari_retseg.segmentation.model_loader import load_bundled_model

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def model(retina):
    return rs.train([retina], [rs.read_strokes(STORED / "v1/strokes.png")])


def rewritten(source, target, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return target


@contextmanager
def replace_bundled_network(monkeypatch, path):
    real_path = models.get_bundled_path
    with monkeypatch.context() as patch:
        for module in models, model_loader:
            patch.setattr(
                module, "get_bundled_path", lambda n: path if n == "network" else real_path(n)
            )
        models.load_bundled_graph.cache_clear()
        load_bundled_model.cache_clear()
        try:
            yield
        finally:
            models.load_bundled_graph.cache_clear()
            load_bundled_model.cache_clear()


def test_a_saved_model_repeats_its_result_without_the_bundled_network(
    model, retina, tmp_path, monkeypatch
):
    model.save(tmp_path / "camera.retseg")
    expected = rs.segment(retina, model).score
    # As after an upgrade: every bundled copy of the vessel network is now a different one.
    other = tmp_path / "other.retseg"
    rs.load_model(STORED / "v1/network.retseg").save(other)
    with replace_bundled_network(monkeypatch, other):
        assert load_bundled_model("network").graph.digest != model.network.graph.digest
        loaded = rs.load_model(tmp_path / "camera.retseg")
        assert np.array_equal(rs.segment(retina, loaded).score, expected)
    assert loaded.describe() == model.describe()
    assert loaded.learnt == model.learnt != ""


@pytest.mark.parametrize("name", ["v1/network", "v1/taught", "v1/scratch", "v2/taught"])
@pytest.mark.parametrize("size", ["", "-large"])
def test_stored_models_give_their_stored_results(retina, name, size, tmp_path):
    """These files stand for users' own, and are never regenerated."""
    image = skimage.data.retina() if size else retina
    fov, stored = (rs.read_mask(STORED / f"{part}{size}.png") for part in ("v1/fov", name))
    rs.load_model(STORED / f"{name}.retseg").save(tmp_path / "again.retseg")
    for path in STORED / f"{name}.retseg", tmp_path / "again.retseg":
        mask = rs.segment(image, path, fov=fov).mask
        assert (mask != stored).sum() <= 20  # processors round apart


def test_a_model_taught_by_release_0_2_1_gives_its_stored_result(retina):
    mask = rs.segment(retina, STORED / "0.2.1/taught.retseg").mask
    assert (mask != rs.read_mask(STORED / "0.2.1/taught.png")).sum() <= 20


def test_a_model_with_a_gamma_for_each_feature_gives_its_stored_result():
    directory = STORED / "feature-weights"
    mask = rs.segment(rs.read_image(directory / "dust.jpg"), directory / "taught.retseg").mask
    assert (mask != rs.read_mask(directory / "taught.png")).sum() <= 20


def test_the_usual_run_does_not_import_onnx(model, tmp_path):
    model.save(tmp_path / "camera.retseg")
    script = (
        "import sys, skimage.data, napari_retseg as rs; image = skimage.data.retina()[::3, ::3];"
        "rs.segment(image); rs.load_model(sys.argv[1]); sys.exit('onnx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "camera.retseg"], check=True)


def with_loop(graph):
    graph.node[-1].op_type = "Loop"


def with_outside_data(graph):
    graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    graph.initializer[0].external_data.add(key="location", value="other.bin")


def with_loop_in_branch(graph):
    with_loop(graph.node[-1].attribute[0].g)


def with_outside_data_in_branch(graph):
    with_outside_data(graph.node[-1].attribute[1].g)


def with_no_score(graph):
    graph.output[0].name = "features"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_loop, "operator Loop"),
        (with_loop_in_branch, "operator Loop"),
        (with_outside_data_in_branch, "another file"),
        (with_outside_data, "another file"),
        (with_no_score, "damaged"),
    ],
)
def test_a_network_that_does_more_or_less_than_score_is_refused(change, cause, tmp_path):
    network = load_bundled_model("network")
    changed = onnx.load_model_from_string(network.graph.content)
    change(changed.graph)
    graph = replace(network.graph, content=changed.SerializeToString())
    replace(network, graph=graph).save(tmp_path / "other.retseg")
    with pytest.raises(rs.RetsegError, match=cause):
        rs.load_model(tmp_path / "other.retseg")


def test_the_bundled_files_are_small_and_would_pass_the_check():
    paths = list(models.get_bundled_path("network").parent.iterdir())
    assert sum(path.stat().st_size for path in paths) < 8_000_000
    for name in {path.stem for path in paths} - {"svm", "version1"}:
        check_graph(models.load_bundled_graph(name).content)


def test_stored_strokes_open_whole():
    strokes = rs.read_strokes(STORED / "v1/strokes.png")
    assert np.bincount(strokes.ravel()).tolist() == json.loads(
        (STORED / "v1/strokes.json").read_text()
    )


def test_models_are_immutable(model):
    with pytest.raises(FrozenInstanceError):
        model.thresholds = rs.Thresholds()
    with pytest.raises(ValueError, match="read-only"):
        model.weights["centres"][0] = 0


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    def newer(header):
        return json.dumps(json.loads(header) | {"version": models.VERSION + 1})

    path = rewritten(STORED / "v1/scratch.retseg", tmp_path / "new.retseg", "model.json", newer)
    with pytest.raises(rs.RetsegError, match="Upgrade"):
        rs.load_model(path)


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    pickled = (tmp_path / "objects.npy").read_bytes()
    path = rewritten(
        STORED / "v1/scratch.retseg", tmp_path / "x.retseg", "bias.npy", lambda _: pickled
    )
    with pytest.raises(rs.RetsegError, match="allow_pickle"):
        rs.load_model(path)


@given(st.floats(0, 0.999), st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(tmp_path_factory, place, cut):
    source = STORED / "v1/scratch.retseg"
    content = bytearray(source.read_bytes())
    at = int(place * len(content))
    content[at] ^= 0x55
    path = tmp_path_factory.mktemp("model") / "damaged.retseg"
    path.write_bytes(content[:at] if cut else content)
    try:
        assert rs.load_model(path).describe() == rs.load_model(source).describe()
    except rs.RetsegError as error:
        assert "damaged.retseg" in str(error)


def test_a_huge_file_is_refused_unread(tmp_path):
    with zipfile.ZipFile(
        tmp_path / "huge.retseg", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as file:
        file.writestr("centres.npy", bytes(models.MAX_BYTES + 1))
    with pytest.raises(rs.RetsegError, match="limit"):
        rs.load_model(tmp_path / "huge.retseg")


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    (tmp_path / "camera.retseg").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "camera.retseg")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
