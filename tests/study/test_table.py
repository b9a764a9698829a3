"""results.csv through reruns, and what else a run leaves."""

import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from dicom_files import write_dicom
from study.fakes import erase_rows, make_image, read_output_files, save_image, score_calls

import napari_retseg as rs
from napari_retseg.study import csv_lines


class Stop(Exception):
    pass


def stop_at(count):
    def progress(completed, total):
        if completed >= count:
            raise Stop

    return progress


def read_results(directory, **options):
    return pd.read_csv(directory / "results.csv", **options)


def assert_same_as_file(study):
    frame, written = study.table, read_results(study.folder)
    assert list(frame) == list(written)
    for name in frame:
        pd.testing.assert_series_equal(
            frame[name].replace("", np.nan), written[name], check_dtype=False, rtol=1e-12
        )


def test_measuring_later_or_otherwise_segments_nothing_again(run, out, anatomy):
    run(settings={"measure": False})
    assert "mean_width" not in read_results(out) and not anatomy
    run()
    assert not (out / "replaced").exists()
    report = run(measuring=rs.Measuring(spur_length=3))
    assert len(score_calls) == 3 and set(anatomy.values()) == {3}
    assert "replaced" in report.notes[0]


def test_a_rerun_without_measuring_or_on_fewer_files_changes_nothing(run, cohort, out):
    run(settings={"pixel_size": 60, "overlays": True})
    files = read_output_files(out)
    run(settings={"measure": False})
    assert len(run(cohort / "b.png", settings={"measure": False}).rows) == 1
    assert read_output_files(out) == files


def test_what_a_new_model_replaces_is_kept_together(run, out):
    run(settings={"scores": True})
    earlier = read_output_files(out)
    with pytest.raises(Stop):
        run(level=2, progress=stop_at(1))
    halfway = read_results(out)
    assert halfway.mean_width.notna().all() and halfway.settings.nunique() == 2
    report = run(level=2, settings={"measure": False})
    assert read_results(out).mean_width.notna().all() and read_results(out).settings.nunique() == 1
    retained = {}
    for directory in sorted((out / "replaced").iterdir(), reverse=True):
        retained |= read_output_files(directory)
    assert retained.items() >= earlier.items() and str(out / "replaced") in report.notes[0]


def test_a_resumed_run_uses_the_same_archive(run, out):
    run()
    earlier = read_output_files(out)
    with pytest.raises(Stop):
        run(level=2, progress=stop_at(1))
    run(level=2)
    (retained,) = (out / "replaced").iterdir()
    assert read_output_files(retained) == earlier


def test_a_table_that_someone_changed_is_kept(run, out):
    run()
    read_results(out).copy().assign(comment="mine").to_csv(out / "results.csv")
    rs.open_study(out).set_verdict(1, rs.Verdict(True))
    (retained,) = (out / "replaced").iterdir()
    assert (
        list(read_results(retained).comment) == ["mine"] * 3
        and read_results(out).verdict[0] == "accepted"
    )


def test_a_removed_photograph_loses_its_row_and_no_result(run, cohort, out):
    run()
    (cohort / "b.png").unlink()
    run()
    (retained,) = (out / "replaced").iterdir()
    assert (
        list(read_results(out).number) == [1, 3]
        and len(read_results(retained)) == 3
        and (out / "masks/b.png").exists()
    )


def test_a_reject_keeps_its_row_and_mask(run, cohort, out):
    save_image(cohort / "b.png", make_image(1) // 3)
    report = run()
    row = report.rows[1]
    assert (row["status"], row["quality"], row["mean_width"]) == ("ok", "reject", None)
    assert "dark" in row["reason"] and (out / row["mask"]).exists() and report.count_rejected() == 1
    study = rs.open_study(out)
    assert study.set_verdict(2, rs.Verdict(True))["mean_width"] > 0
    assert study.set_verdict(1, rs.Verdict(False, "=1+1"))["mean_width"] is None
    row = run().rows[0]
    assert (row["verdict"], row["segments"]) == ("excluded", "")
    assert read_results(out).verdict_reason[0] == "'=1+1" and not (out / "segments/a.csv").exists()


def test_metadata_joins_and_units_never_mix(run, cohort, out, tmp_path):
    people = tmp_path / "people.csv"
    people.write_text("file;person;status;pixel_size\na;007;ill;60,5\nb.png;x;;\nz;y;;\n")
    report = run(metadata=people)
    assert any("match no photograph: z" in note for note in report.notes)
    study, written = rs.open_study(out), read_results(out)
    assert list(study.table.person) == ["007", "x", ""] and written.metadata_status[0] == "ill"
    assert list(written.unit) == ["um"] * 3 and list(written.avr.isna()) == list(
        study.table.avr.isna()
    )
    assert (
        list(written.mean_width.notna())
        == list(written.mean_width_px.isna())
        == [True, False, False]
    )
    assert written.mean_width[0] == pytest.approx(60.5 * written.mean_width_px[1], rel=0.2)
    assert report.rows[1]["mean_width_px"] == pytest.approx(written.mean_width_px[1])
    (cohort / "a.png").rename(cohort / "renamed.png")
    assert run().rows[0]["person"] == "x" and study.row(1)["pixel_size"] == 60.5
    people.write_text("file,pixel_size\nrenamed,60\nb,61\nc,62\n")
    study.set_metadata(people)
    assert list(read_results(out).pixel_size) == [60, 61, 62] and len(score_calls) == 3
    assert "mean_width_px" not in read_results(out) and list(study.table.person) == ["007", "x", ""]


def test_one_site_s_metadata_leaves_another_s_alone(run, out, tmp_path):
    for site, size in (1, 60), (2, 70):
        save_image(tmp_path / f"site {site}/001.png", make_image(site))
        (tmp_path / "about.csv").write_text(f"file,pixel_size,only {site}\n001,{size},yes\n")
        run(tmp_path / f"site {site}", metadata=tmp_path / "about.csv")
    rs.open_study(out).refresh()
    written = read_results(out, keep_default_na=False)
    assert list(written.pixel_size) == [60, 70]
    assert (list(written["only 1"]), list(written["only 2"])) == (["yes", ""], ["", "yes"])


def test_accepting_keeps_the_numbers_of_a_photograph_out_of_reach(run, cohort, out):
    width = run().rows[0]["mean_width"]
    shutil.rmtree(cohort)
    study = rs.open_study(out)
    assert study.set_verdict(1, rs.Verdict(True))["mean_width"] == width
    assert study.set_verdict(2, rs.Verdict(False))["mean_width"] is None
    assert list(read_results(out).verdict.fillna("")) == ["accepted", "excluded", ""]


def test_the_frame_is_the_file(run, cohort, out):
    (cohort / "broken.png").write_text("no picture")
    write_dicom(cohort / "sized.dcm", make_image(5), "RGB")
    run()
    assert "mean_width_px" in read_results(out)
    assert_same_as_file(rs.open_study(out))


def test_a_correction_encodes_one_line_and_gives_the_same_file(run, cohort, out, monkeypatch):
    (cohort / "a.png").rename(cohort / "é.png")
    run()
    study = rs.open_study(out)
    for number in 3, 1, 2:
        study.save_mask(number, erase_rows(study.eye(number).mask))
    monkeypatch.setattr(csv_lines, "unpack_row", unpack := Mock(wraps=csv_lines.unpack_row))
    study.set_verdict(2, rs.Verdict(True, "two\r\n2, lines"))
    assert unpack.call_count == 1
    cached = (out / "results.csv").read_bytes()
    (out / "results.csv").unlink()
    with study.store.begin_write() as stored:
        stored.set_entry("csv cache", None)
    rs.open_study(out)
    assert unpack.call_count == 4
    assert (out / "results.csv").read_bytes() == cached and list(read_results(out).status) == [
        "edited"
    ] * 3


def test_a_duplicate_is_named_and_starts_with_its_corrections(run, cohort, out):
    run()
    study = rs.open_study(out)
    study.save_mask(2, erase_rows(study.eye(2).mask))
    shutil.copy(cohort / "b.png", cohort / "d.png")
    rows = run().rows
    assert [row["duplicate_of"] for row in rows] == [None, None, None, 2]
    assert np.array_equal(rs.read_mask(out / "masks/d.png"), rs.read_mask(out / "masks/b.png"))


def test_every_file_has_a_row_or_is_named_and_results_are_never_inputs(run, cohort):
    (cohort / "notes.txt").write_text("notes")
    everything = {"recursive": True, "overlays": True, "scores": True, "measure": False}
    run(output=cohort / "first", settings=everything)
    for level in 1, 2, 3:
        report = run(output=cohort / "second", settings=everything, level=level)
    assert str(report) == "3 ok"
    assert {one.file.name for one in report.skipped} == {"notes.txt", "first", "second"}
    assert len(pd.read_csv(cohort / "second/skipped.csv")) == 3


def test_a_second_run_on_one_folder_is_refused(run):
    def progress(completed, total):
        if completed == 1:
            run()

    with pytest.raises(rs.RetsegError, match="Another run"):
        run(progress=progress)


def test_a_study_remembers_for_its_callers(run, out):
    run()
    batch_revision = rs.open_study(out).get_batch_revision()
    rs.open_study(out).set_ui_state("position", {"number": 2})
    rs.open_study(out).set_verdict(1, rs.Verdict(True))
    assert rs.open_study(out).get_ui_state("position") == {"number": 2}
    assert rs.open_study(out).get_batch_revision() == batch_revision
    run(level=2)
    assert rs.open_study(out).get_batch_revision() != batch_revision
