import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from dicom_files import PATIENT, write_dicom
from distributed import LocalCluster
from PIL import Image
from study.fakes import ThresholdMethod, make_image, read_output_files, save_image, score_calls

import napari_retseg as rs

MEASURE = rs.BatchSettings(measure=True)
FAKE = ThresholdMethod()


@pytest.fixture
def folder(tmp_path):
    """Three small images of different sizes and formats, whose natural order is 1, 2, 10."""
    directory = tmp_path / "cohort"
    save_image(directory / "eye 1.TIF", make_image(0, 240), compression="tiff_lzw")
    save_image(directory / "eye 2.png", make_image(1))
    save_image(directory / "eye 10.JPG", make_image(2, 220)[20:-20], quality=95)
    return directory


@pytest.fixture(scope="module")
def large_cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large cohort")
    for number in range(14):
        save_image(directory / f"{number}.bmp", make_image(number))
    return directory


@pytest.fixture(scope="module")
def expected_files(large_cohort, tmp_path_factory):
    """The output of an uninterrupted run of the default method on ``large_cohort``."""
    output_directory = tmp_path_factory.mktemp("uninterrupted")
    assert str(rs.segment_files(large_cohort, output_directory)) == "14 ok"
    return read_output_files(output_directory)


def test_every_input_has_a_row_and_a_bad_one_stops_nothing(folder, out):
    (folder / "eye 3.png").write_bytes((folder / "eye 2.png").read_bytes()[:5000])
    Image.new("RGB", (90, 90)).save(folder / "eye 4.png")
    settings = rs.BatchSettings(scores=True, overlays=True)
    rows = rs.segment_files(folder, out, settings=settings).rows
    assert [row["status"] for row in rows] == ["ok", "ok", "failed", "failed", "ok"]
    assert "truncated" in rows[2]["reason"] and "blank" in rows[3]["reason"]
    for row in rows[0], rows[1], rows[4]:
        expected = rs.segment(rs.read_image(row["file"]))
        assert np.array_equal(rs.read_mask(out / row["mask"]), expected.mask)
        assert np.array_equal(rs.read_image(out / row["score"]), expected.score)
        assert rs.read_image(out / row["overlay"]).shape[:2] == expected.mask.shape
        assert "thresholds" in (out / row["settings"]).read_text()


def test_equal_names_never_share_an_output(folder, tmp_path, out):
    shutil.copy(folder / "eye 10.JPG", folder / "eye 2.jpg")
    (tmp_path / "other").mkdir()
    shutil.copy(folder / "eye 2.png", tmp_path / "other")
    rs.segment_files(tmp_path / "other", out, FAKE)
    rows = rs.segment_files([folder, tmp_path / "other"], out, FAKE).rows
    assert len({row["mask"] for row in rows}) == len(list((out / "masks").iterdir())) == 5


def test_inputs_are_never_overwritten(folder, tmp_path):
    inputs = folder.rename(tmp_path / "masks")
    before = read_output_files(inputs)
    with pytest.raises(rs.RetsegError, match="another output directory"):
        rs.segment_files(inputs, tmp_path)
    assert read_output_files(inputs) == before


def test_only_what_has_changed_is_done_again(folder, out):
    score_calls.clear()
    rs.segment_files(folder, out, FAKE)
    rs.segment_files(folder, out, FAKE)
    assert len(score_calls) == 3
    path, status = folder / "eye 2.png", (folder / "eye 2.png").stat()
    flipped = rs.read_image(path)[::-1]
    Image.fromarray(flipped).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    (out / "masks/eye 1.png").unlink()
    rs.segment_files(folder, out, FAKE)
    assert len(score_calls) == 4 and (out / "masks/eye 1.png").exists()  # from the store
    assert np.array_equal(rs.read_mask(out / "masks/eye 2.png"), rs.segment(flipped, FAKE).mask)
    score_calls.pop()
    rs.segment_files(folder, out, FAKE, thresholds=rs.Thresholds(0.2, 1))
    assert len(score_calls) == 7


def test_an_edited_mask_is_kept_and_is_the_one_measured(folder, out, anatomy):
    rs.segment_files(folder, out, FAKE)
    edited = rs.read_mask(out / "masks/eye 2.png")
    edited[:70] = False
    rs.write_mask(out / "masks/eye 2.png", edited)
    rows = rs.segment_files(
        folder, out, FAKE, thresholds=rs.Thresholds(0.2, 1), settings=MEASURE
    ).rows
    assert [row["status"] for row in rows] == ["ok", "edited", "ok"]
    assert np.array_equal(rs.read_mask(out / "masks/eye 2.png"), edited)
    expected = rs.analyse(rs.read_image(folder / "eye 2.png"), mask=edited).summary
    assert rows[1]["total_length"] == expected["total_length"] > 0


def test_dicom_gives_micrometres_and_no_patient_tag(retina, tmp_path, out):
    write_dicom(tmp_path / "eye.dcm", retina, "RGB")
    all_outputs = rs.BatchSettings(scores=True, overlays=True, measure=True)
    (row,) = rs.segment_files(tmp_path / "eye.dcm", out, settings=all_outputs).rows
    assert row["unit"] == "um"
    assert PATIENT.encode() in (tmp_path / "eye.dcm").read_bytes()
    assert not any(PATIENT.encode() in p.read_bytes() for p in out.rglob("*") if p.is_file())


def test_a_full_disk_is_reported_and_resumed(folder, tmp_path, out, monkeypatch):
    writes = iter(range(2))

    def fail_after_two_writes(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail_after_two_writes)
        with pytest.raises(rs.RetsegError, match="No space"):
            rs.segment_files(folder, out, FAKE)
    rs.segment_files(folder, out, FAKE)
    rs.segment_files(folder, tmp_path / "clean", FAKE)
    assert read_output_files(out) == read_output_files(tmp_path / "clean")


def test_a_killed_run_resumes_to_the_same_files(large_cohort, expected_files, out):
    script = (
        "import os, sys, napari_retseg as rs; limit = int(sys.argv.pop());"
        "rs.segment_files(*sys.argv[1:], progress=lambda count, _: count < limit or os._exit(9))"
    )
    for count in "2", "6":
        assert (
            subprocess.run([sys.executable, "-c", script, large_cohort, out, count]).returncode == 9
        )
    assert len(list(out.glob("masks/*.png"))) == 6
    rs.segment_files(large_cohort, out)
    assert read_output_files(out) == expected_files


def test_a_cluster_that_loses_a_worker_gives_the_same_files(large_cohort, expected_files, out):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        processes_to_kill = [cluster.workers[0].process.process]

        def progress(completed, _):
            if completed >= 1 and processes_to_kill:
                os.kill(processes_to_kill.pop().pid, 9)

        rs.segment_files(large_cohort, out, scheduler=cluster.scheduler_address, progress=progress)
    assert not processes_to_kill
    assert read_output_files(out) == expected_files
