import re
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
from study.fakes import save_image
from typer.testing import CliRunner

import napari_retseg as rs
from napari_retseg.cli import app


@pytest.fixture
def folder(retina, tmp_path):
    """Three images. Only the first is full size, as the stored strokes need."""
    directory = tmp_path / "cohort"
    save_image(directory / "eye 1.TIF", retina)
    save_image(directory / "eye 2.png", cv2.resize(retina[:, ::-1], (320, 320)))
    save_image(directory / "eye 10.JPG", cv2.resize(retina, (300, 300))[20:-20], quality=95)
    return directory


@pytest.fixture
def retseg(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)

    def run(line, status=0):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def test_segment_then_measure_then_evaluate(retseg, folder):
    retseg("segment cohort --output out --measure --measure-rejects --scores")
    retseg("measure out/masks --images cohort --measure-rejects --output measured")
    together, apart = (pd.read_csv(f"{name}/results.csv") for name in ("out", "measured"))
    assert list(together.status) == ["ok"] * 3
    assert (together.mean_width > 0).all()
    assert list(together.mean_width) == list(apart.mean_width)
    retseg("segment cohort --output other --method level-set --bias 1")
    image = rs.read_image(folder / "eye 2.png")
    expected = rs.segment(image, rs.LevelSet(settings=rs.LevelSetSettings(bias=1))).mask
    assert np.array_equal(rs.read_mask("other/masks/eye 2.png"), expected)
    retseg("evaluate out/masks --truth other/masks --scores out/scores --output scores.csv")
    assert pd.read_csv("scores.csv").dice[1] == pytest.approx(
        rs.evaluate(rs.segment(image).mask, expected).dice
    )


def test_a_model_from_strokes_is_the_script_s(retseg, retina, folder, request):
    strokes = request.path.parent / "stored/v1/strokes.png"
    (folder.parent / "strokes").mkdir()
    shutil.copy(strokes, "strokes/eye 1.png")
    retseg("train cohort --strokes strokes --output camera.retseg")
    retseg("segment 'cohort/eye 1.TIF' --model camera.retseg --output out")
    model = rs.train([retina], [rs.read_strokes(strokes)])
    assert np.array_equal(rs.read_mask("out/masks/eye 1.png"), rs.segment(retina, model).mask)


def test_training_from_masks(retseg):
    retseg("segment cohort -o out")
    retseg(
        "train cohort --masks out/masks --base none --samples 3000 --families ridges -o m.retseg"
    )
    model = rs.load_model("m.retseg")
    assert (model.network, model.features.families) == (None, ("ridges",))


def test_one_bad_file_fails_the_status_and_not_the_run(retseg, folder):
    (folder / "eye 3.png").write_text("not a picture")
    assert "3 ok, 1 failed" in retseg("segment cohort -o out", status=1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("segment cohort -o out --method best", "neither a method"),
        ("segment cohort -o out --model 'cohort/eye 2.png'", "not a model file"),
        ("segment cohort -o out --bias 1", "needs --method level-set"),
        ("segment nowhere.png -o out", "No such file"),
        ("train cohort -o m.retseg", "either --masks or --strokes"),
        ("train cohort --masks cohort -o 'cohort/eye 2.png'", "Choose another"),
    ],
)
def test_mistakes_get_their_cause(retseg, line, cause):
    assert cause in retseg(line, status=1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_view_without_a_display_writes_images(retseg, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    assert "overlays" in retseg("view")
    assert 0.02 < rs.read_mask("output/masks/retina.png").mean() < 0.2


@pytest.mark.parametrize("name", ["", *(c.callback.__name__ for c in app.registered_commands)])
def test_help_names_no_python_type(retseg, name):
    text = retseg(f"{name} --help")
    assert "Usage" in text and not re.search(r"<[\w\[\]| ]+>", text)


def test_typed_numbers_metadata_and_skipped_files(retseg, folder):
    (folder / "people.csv").write_text("file,group\neye 2,ill\n")
    output = retseg(
        "segment cohort -o out --measure --pixel-size 22,5 --metadata cohort/people.csv"
    )
    table = pd.read_csv("out/results.csv")
    assert list(table.pixel_size) == [22.5] * 3 and table.group[1] == "ill"
    assert "people.csv skipped" in output and "Photographs with no row" in output
    assert "millimetres" in retseg("segment cohort -o out --measure --pixel-size 0.02", status=2)


def test_ctrl_c_says_that_the_run_resumes(retseg, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("napari_retseg.batch.scheduler.save_outcome", raise_interrupt)
    assert "the same command resumes" in retseg("segment cohort/'eye 2.png' -o out", status=130)
    assert "stopped before" in pd.read_csv("out/results.csv").reason[0]


def list_imported_packages(code):
    script = f"import sys; {code}; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_command_line_starts_without_the_libraries():
    assert not list_imported_packages("import napari_retseg.cli") & {
        "numpy",
        "cv2",
        "numba",
        "napari",
    }


def test_the_core_needs_no_viewer():
    loaded = list_imported_packages(
        "import napari_retseg as rs; [getattr(rs, name) for name in rs.__all__]"
    )
    assert "numba" in loaded
    assert not loaded & {"napari", "magicgui", "qtpy", "PyQt6", "PySide6", "torch"}
