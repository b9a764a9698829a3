"""Export a study's labels for training other networks."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from study.fakes import make_image
from study_fixture import results  # noqa: F401
from typer.testing import CliRunner

import napari_retseg as rs
from napari_retseg.cli import app

ACCEPTED = rs.Verdict(True)


@pytest.fixture
def study(results):  # noqa: F811
    return rs.open_study(results, grader="AB")


def read_manifest(directory):
    return pd.read_csv(directory / "manifest.csv", keep_default_na=False).set_index(
        ["number", "part"]
    )


def test_accepted_labels_are_exported_with_their_source(study, tmp_path):
    eye, directory = study.eye(1), tmp_path / "labels"
    mask = eye.mask.copy()
    mask[100:120] = False
    study.save(1, eye.corrected(mask=mask, verdict=ACCEPTED))
    study.set_verdict(2, ACCEPTED)
    study.set_verdict(3, rs.Verdict(False, "wrong eye"))
    assert study.export_labels(directory, include_images=True).image_count == 2

    manifest, corrected = read_manifest(directory), study.eye(1)
    assert set(manifest.index.get_level_values("number")) == {1, 2}
    expected = {"vessels": mask, "disc": corrected.disc.mask, "fov": corrected.fov}
    expected["artery_vein"] = np.where(mask & (corrected.classes == 0), 4, corrected.classes)
    for part, labels in expected.items():
        with Image.open(directory / manifest.path[1, part]) as image:
            assert image.mode == "P" and np.array_equal(image, labels)
    assert np.array_equal(rs.read_mask(directory / manifest.path[1, "vessels"]), mask)
    assert np.array_equal(rs.read_image(directory / manifest.path[1, "images"]), eye.image)
    vessels = manifest.loc[1, "vessels"]
    assert (vessels.source, vessels.corrected_by) == ("grader-corrected", "AB")
    assert int(float(vessels.corrected_pixels)) == eye.mask[100:120].sum()
    assert manifest.source[1, "disc"] == manifest.source[2, "vessels"] == "model-labelled"
    assert manifest.accepted_by[2, "vessels"] == "AB"
    legend = json.loads((directory / "labels.json").read_text())["parts"]
    assert legend["artery_vein"]["2"] == "vein"


def test_a_second_export_drops_stale_files_and_keeps_edited_ones(study, tmp_path):
    directory = tmp_path / "labels"
    study.set_verdict(1, ACCEPTED), study.set_verdict(2, ACCEPTED)
    study.export_labels(directory)
    for name in "vessels/1_case.png", "vessels/2_case.png", "vessels/own.png":
        (directory / name).write_bytes(b"edited")
    study.set_verdict(2, rs.Verdict(False))
    study.export_labels(directory)
    assert [path.name for path in (directory / "fov").iterdir()] == ["1_case.png"]
    assert {path.name for path in directory.glob("vessels/*.png")} == {"1_case.png", "own.png"}
    assert [path.read_bytes() for path in directory.glob("vessels/replaced/*")] == [b"edited"] * 2


def test_the_command_explains_what_it_cannot_export(study, tmp_path):
    def run(output, *options):
        return CliRunner().invoke(app, ["export", str(study.folder), "-o", str(output), *options])

    assert "--all" in run(tmp_path / "labels").output and not (tmp_path / "labels").exists()
    assert "not an earlier export" in run(study.folder, "--all").output
    with study.store.begin_write() as stored:  # no file has this digest, so it is unreachable
        stored.set_record(replace(stored.get_record(2), content="0" * 64, stat_signature=None))
    result = run(tmp_path / "labels", "--all")
    assert result.exit_code == 1 and "Image 2 was not exported" in result.output
    assert "labels of 3 images" in result.output
    assert set(read_manifest(tmp_path / "labels").accepted) == {"no"}


def test_the_manifest_counts_pages_from_1_like_the_table(run, out, tmp_path):
    pages = [Image.fromarray(make_image(number)) for number in range(2)]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    rows = run(tmp_path / "pages.tif", settings={"measure": False}).rows
    rs.open_study(out).export_labels(tmp_path / "labels", accepted_only=False)
    manifest = read_manifest(tmp_path / "labels")
    assert [manifest.page[row["number"], "vessels"] for row in rows] == [1, 2]
