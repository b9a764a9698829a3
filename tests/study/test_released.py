"""Folders that earlier versions wrote open whole."""

import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from study.fakes import erase_rows, read_output_files

import napari_retseg as rs

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def released(tmp_path):
    """Made elsewhere. ``p2_left`` was edited before its last run, and ``right`` after."""
    return shutil.copytree(STORED / "v1/study", tmp_path / "moved") / "results"


def test_it_opens_with_no_file_changed(released, anatomy):
    files, old = read_output_files(released), pd.read_csv(released / "results.csv")
    study = rs.open_study(released)
    table = study.table.replace("", np.nan)
    for name in old.columns.drop("reason"):
        pd.testing.assert_series_equal(table[name], old[name], check_dtype=False, rtol=1e-12)
    assert read_output_files(released) == files
    for number, name, file in (2, "p1_left", "p1/left"), (3, "p2_left", "p2/left"):
        eye = study.eye(number)
        assert np.array_equal(eye.mask, rs.read_mask(released / f"masks/{name}.png"))
        assert np.array_equal(eye.image, rs.read_image(released.parent / f"cohort/{file}.jpg"))
    assert study.edited_masks() == [3, 4]


def test_a_store_of_format_1_opens_with_every_kind_of_part(tmp_path, anatomy):
    shutil.copytree(STORED / "v1/study/cohort", tmp_path / "cohort")
    study = rs.open_study(shutil.copytree(STORED / "study-1", tmp_path / "results"))
    assert list(study.table.status) == ["ok", "edited"] and list(study.table.person) == [
        "007",
        "008",
    ]
    plain, corrected = study.eye(1), study.eye(2)
    assert np.array_equal(plain.mask, rs.read_mask(tmp_path / "results/masks/left.png"))
    assert plain.arteries.any() and plain.veins.any() and 0 <= plain.quality.score <= 1
    assert plain.disc.radius == pytest.approx(study.row(1)["disc_radius"])
    assert (plain.pixel_size, plain.verdict) == (45, rs.Verdict(False, "a test"))
    assert list(corrected.corrections) == [
        "fov",
        "mask",
        "classes",
        "disc",
        "fovea",
        "side",
        "verdict",
    ]
    assert (
        corrected.mask[100:].any()
        and not corrected.mask[:100].any()
        and not corrected.fov[280:].any()
    )
    assert np.array_equal(corrected.veins, corrected.mask) and not corrected.arteries.any()
    assert (corrected.disc.row, corrected.disc.radius) == pytest.approx((140, 20), rel=1e-3)
    assert (corrected.fovea, corrected.side) == ((150, 160), "left") and not anatomy


def test_it_can_be_corrected(released, anatomy):
    old = (released / "results.csv").read_bytes()
    study = rs.open_study(released)
    study.refresh()
    edit = study.eye(3).mask
    for number in 2, 3, 4:
        eye = study.eye(number)
        row = study.save(
            number, eye.corrected(mask=erase_rows(eye.mask, 140, 9), disc=(150, 60, 20))
        )
        assert row["disc_diameter"] == pytest.approx(40, rel=1e-3)
        study.save(number, eye)
    assert np.array_equal(study.eye(3).mask, edit) and study.edited_masks() == [3, 4]
    assert [path.read_bytes() for path in released.glob("replaced/*/results.csv")] == [old]


@pytest.mark.parametrize("ledger", [True, False])
def test_a_run_keeps_its_edits_and_what_it_replaces(released, run, ledger):
    files = read_output_files(released)
    if not ledger:  # as after cp results/*
        (released / ".retseg-ledger.sqlite").unlink()
    rows = run(released.parent / "cohort", released, settings={"recursive": True}).rows
    assert [row["status"] for row in rows] == [
        "failed",
        "ok" if ledger else "edited",
        "edited",
        "edited",
    ]
    assert len(list(released.glob("masks/*"))) == len(rs.open_study(released)) - 1 == 3
    for name in "masks/p2_left.png", "masks/right.png":
        assert (released / name).read_bytes() == files[Path(name)]
    assert set(read_output_files(released).values()) >= set(files.values())


def test_a_study_of_release_0_2_1_opens_whole_and_is_migrated_by_a_correction(tmp_path, anatomy):
    directory = shutil.copytree(STORED / "0.2.1/study", tmp_path / "moved") / "results"
    files, old = read_output_files(directory), pd.read_csv(directory / "results.csv")
    database = (directory / "study.sqlite").read_bytes()
    study = rs.open_study(directory, grader="AB")
    classes = np.array(Image.open(directory.parent / "classes-a.png"))

    def check_corrections():
        eye = study.eye(1)
        assert np.array_equal(eye.mask, rs.read_mask(directory / "masks/a.png"))
        assert np.array_equal(eye.classes, classes) and not eye.fov[340:].any()
        assert (eye.disc.row, eye.disc.column, eye.disc.radius) == pytest.approx(
            (165, 58, 24), 1e-3
        )
        assert (eye.fovea, eye.side, eye.pixel_size) == ((180, 182), "right", 35)
        verdicts = [study.eye(number).verdict for number in (1, 2, 3)]
        assert verdicts == [
            rs.Verdict(True, "checked"),
            rs.Verdict(False, "cataract"),
            rs.Verdict(True),
        ]
        assert list(study.table.person) == ["001", "001", "002"]

    check_corrections()
    for name in old.dropna(axis=1, how="all").select_dtypes(float):
        assert list(study.table[name]) == pytest.approx(list(old[name]), nan_ok=True)
    assert (
        read_output_files(directory) == files
        and (directory / "study.sqlite").read_bytes() == database
    )
    study.save(3, study.eye(3).corrected(fovea=(170, 170)))
    check_corrections()
    assert list(study.history.source) == ["migration"] * 9 + ["editor"]


def test_a_released_column_named_grader_is_kept(tmp_path, anatomy):
    directory = shutil.copytree(STORED / "0.2.1/study", tmp_path / "moved") / "results"
    with closing(sqlite3.connect(directory / "study.sqlite")) as database, database:
        for table, column in ("notes", "value"), ("records", "record"), ("layouts", "names"):
            replaced = f"""replace({column}, '"group"', '"grader"')"""
            database.execute(f"UPDATE {table} SET {column} = {replaced}")
    study = rs.open_study(directory, grader="AB")
    study.set_verdict(3, rs.Verdict(True, "again"))
    assert list(study.table.metadata_grader) == ["case", "case", "control"]
    assert list(study.table.grader) == ["", "", "AB"]


def test_one_column_never_mixes_the_measurements_of_two_releases(tmp_path, anatomy):
    directory = shutil.copytree(STORED / "0.2.1/study", tmp_path / "moved") / "results"
    study, old = rs.open_study(directory), (directory / "results.csv").read_bytes()
    study.refresh()
    assert set(study.table.version) == {"0.2.1"}
    study.save(3, study.eye(3).corrected(fovea=(170, 170)))
    assert set(study.table.version) == {version("napari-retseg")}
    assert study.row(1)["vessel_density"] == study.eye(1).summary["vessel_density"]
    assert [path.read_bytes() for path in directory.glob("replaced/*/results.csv")] == [old]
