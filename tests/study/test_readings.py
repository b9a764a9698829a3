"""Blind readings by a second grader."""

import shutil

import numpy as np
import pytest
from study.fakes import erase_rows

import napari_retseg as rs


@pytest.fixture
def study(run, out, tmp_path):
    """AB has corrected image 1, excluded image 2 and accepted image 3."""
    (tmp_path / "groups.csv").write_text("file,group\na.png,case\nb.png,case\nc.png,control\n")
    run(metadata=tmp_path / "groups.csv")
    study = rs.open_study(out, grader="AB")
    eye = study.eye(1)
    study.save(1, eye.corrected(mask=erase_rows(eye.mask, 0, 110), verdict=rs.Verdict(True)))
    study.set_verdict(2, rs.Verdict(False, "cataract"))
    study.set_verdict(3, rs.Verdict(True))
    return study


def read_blind(directory):
    """CD accepts every prediction."""
    reading = rs.open_study(directory, grader="CD").start_reading()
    for number in 1, 2, 3:
        reading.set_verdict(number, rs.Verdict(True))
    return reading


def test_a_reading_starts_from_the_prediction_and_shows_no_other(study, out):
    reading = rs.open_study(out, grader="CD").start_reading()
    table = reading.table
    assert set(table.status) == {"ok"} and set(table.verdict) == set(table.grader) == {""}
    assert "group" not in table and not reading.eye(1).corrections and reading.history.empty
    assert table.vessel_density[0] == study.row(1)["uncorrected_vessel_density"]
    assert table.vessel_density[0] != study.row(1)["vessel_density"]
    before = study.table
    reading.save(3, reading.eye(3).corrected(fovea=(50, 50)))
    assert study.table.equals(before) and reading.row(3)["grader"] == "CD"


def test_a_sample_is_seeded_and_resumed(study):
    first = study.start_reading(2, seed=5)
    assert len(first) == 2 and study.start_reading(resume=True).reading == first.reading == 2
    again = study.start_reading(2, seed=5)
    assert again.reading == 3 and list(again.table.number) == list(first.table.number)
    with pytest.raises(rs.RetsegError, match="between 1 and 3"):
        study.start_reading(4)
    with pytest.raises(rs.RetsegError, match="grader's name"):
        rs.open_study(study.folder).start_reading()


def test_the_reading_table_holds_each_reading(study, out):
    read_blind(out)
    table = study.reading_table.set_index(["number", "reading"])
    assert list(table.loc[1].grader) == ["", "AB", "CD"]
    density = table.vessel_density
    assert density[1, 0] == density[1, 2] > density[1, 1] == study.row(1)["vessel_density"]
    assert list(table.loc[2].verdict) == ["", "excluded", "accepted"]


def test_a_decision_changes_the_table_but_not_the_agreement(study, out):
    reading = read_blind(out)
    before = study.reading_table
    assert study.list_disagreements(tolerance=1e-6) == [1, 2]
    assert list(study.get_readings(1)) == [1, 2]
    row = study.choose_reading(1, reading.reading)
    assert (row["grader"], row["status"]) == ("CD", "ok")
    assert np.array_equal(study.eye(1).mask, reading.eye(1).mask)
    assert study.choose_reading(2, 1)["verdict"] == "excluded"
    assert study.list_disagreements(tolerance=1e-6) == []
    for column in "grader", "verdict", "vessel_density":
        assert study.reading_table[column].equals(before[column])


def test_a_reading_follows_a_moved_study_and_a_new_pixel_size(study, out, tmp_path):
    read_blind(out)
    moved = rs.open_study(shutil.move(out.parent, tmp_path / "moved") / "results")
    (tmp_path / "sizes.csv").write_text("file,pixel_size\na.png,60\nb.png,60\nc.png,60\n")
    moved.set_metadata(tmp_path / "sizes.csv")
    assert moved.open_reading(2).eye(3).pixel_size == 60
    widths = moved.reading_table.query("number == 3").major_width
    assert list(widths) == pytest.approx([moved.row(3)["major_width"]] * 3)
