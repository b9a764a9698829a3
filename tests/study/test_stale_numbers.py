"""A stored number is current, or absent with a reason."""

import os

import numpy as np
import pandas as pd
import pytest
from PIL.PngImagePlugin import PngInfo
from study.fakes import erase_rows, make_image, save_image

import napari_retseg as rs


def save_with_tag(path, pixels):
    tags = PngInfo()
    tags.add_text("Comment", "exported again")
    save_image(path, pixels, pnginfo=tags)


def shrink_field_of_view(study):
    eye = study.eye(1)
    study.save(1, eye.corrected(fov=erase_rows(eye.fov, 0, 90)))


def test_a_restored_field_of_view_is_predicted_again(anatomy, cohort, out):
    def run_network():
        settings = rs.BatchSettings(measure=True, workers=1)
        return rs.segment_files(cohort / "a.png", out, settings=settings).rows[0]

    original, study = run_network(), rs.open_study(out)
    shrink_field_of_view(study)
    shrunk = study.row(1)
    assert run_network()["total_length"] == shrunk["total_length"] < original["total_length"]
    assert shrunk["uncorrected_vessel_density"] == original["vessel_density"]
    restored = study.save(1, study.eye(1).reverted())
    assert (restored["status"], restored["total_length"]) == ("ok", original["total_length"])


def test_without_its_method_a_restored_field_of_view_has_no_numbers(run, out):
    original, study = run().rows[0], rs.open_study(out)
    shrink_field_of_view(study)
    run()
    row = study.save(1, study.eye(1).reverted())
    assert row["vessel_density"] is None and "Run the batch again" in row["reason"]
    assert study.eye(1).summary["vessel_density"] is None
    assert run().rows[0]["vessel_density"] == original["vessel_density"]


def test_deleting_the_mask_files_keeps_a_review_correction(run, out):
    run()
    study = rs.open_study(out)
    mask = erase_rows(study.eye(1).mask)
    study.save(1, study.eye(1).corrected(mask=mask))
    for path in out.glob("masks/*"):
        path.unlink()
    assert str(run()) == "2 ok, 1 edited"
    assert np.array_equal(rs.read_mask(out / "masks/a.png"), mask)


def test_an_acceptance_holds_only_for_the_mask_that_was_seen(run, out):
    run()
    study = rs.open_study(out)
    study.set_verdict(1, rs.Verdict(True, "checked"))
    study.set_verdict(2, rs.Verdict(False, "cataract"))
    rows = run(level=2).rows
    assert [row["verdict"] for row in rows] == ["", "excluded", ""]
    assert "accepted with another mask" in rows[0]["reason"] and study.eye(1).verdict is None
    row = run().rows[0]
    assert (row["verdict"], row["verdict_reason"], row["reason"]) == ("accepted", "checked", "")


def test_an_exclusion_returns_with_a_retagged_image(run, cohort, out):
    run()
    rs.open_study(out).set_verdict(2, rs.Verdict(False, "cataract"))
    (cohort / "b.png").unlink()
    run()
    save_with_tag(cohort / "b.png", make_image(1))
    row = run().rows[1]
    assert (row["number"], row["verdict_reason"]) == (2, "cataract")


def test_equal_pixels_with_other_tags_are_a_duplicate(run, cohort):
    save_with_tag(cohort / "d.png", make_image(0))
    for _ in range(2):
        assert [row["duplicate_of"] for row in run().rows] == [None, None, None, 1]


@pytest.mark.parametrize("task", ["segment", "measure"])
@pytest.mark.parametrize("first_size", [None, 30])
def test_a_new_pixel_size_applies_without_the_images(task, first_size, run, cohort, out, tmp_path):
    def measure(directory, pixel_size):
        if task == "segment":
            return run(output=directory, settings={"pixel_size": pixel_size})
        settings = rs.BatchSettings(pixel_size=pixel_size, workers=1)
        return rs.measure_files(out / "masks", directory, images=cohort, settings=settings)

    run()
    expected = measure(tmp_path / "expected", 60).rows[0]
    measure(tmp_path / "study", first_size)
    cohort.rename(tmp_path / "unreachable")
    (tmp_path / "sizes.csv").write_text("file,pixel_size\na.png,60\nb.png,60\nc.png,60\n")
    study = rs.open_study(tmp_path / "study")
    study.set_metadata(tmp_path / "sizes.csv")
    row = study.row(1)
    numbers = [key for key, value in expected.items() if isinstance(value, float)]
    assert "mean_width" in numbers and row["unit"] == "um" and not row["segments"]
    assert [row[key] for key in numbers] == pytest.approx([expected[key] for key in numbers], 1e-5)
    assert pd.read_csv(study.folder / "regions.csv").empty


def test_regions_csv_follows_a_correction_and_separates_units(run, out, tmp_path):
    (tmp_path / "sizes.csv").write_text("file,pixel_size\na.png,60\nb.png,\nc.png,\n")
    run(metadata=tmp_path / "sizes.csv")
    study = rs.open_study(out)
    study.save(1, study.eye(1).corrected(mask=erase_rows(study.eye(1).mask)))
    study.set_verdict(3, rs.Verdict(False))
    table = pd.read_csv(out / "regions.csv").set_index(["number", "region"])
    assert set(table.index.get_level_values(0)) == {1, 2}
    for number, column in (1, "total_length"), (2, "total_length_px"):
        expected = study.eye(number).regions.total_length
        assert list(table.loc[number, column]) == pytest.approx(list(expected), nan_ok=True)
    assert table.loc[2, "total_length"].isna().all()


def test_a_briefly_locked_file_does_not_end_a_batch(run, monkeypatch):
    replace, attempts = os.replace, []

    def fail_once(source, target):
        attempts.append(target)
        if len(attempts) == 2:
            raise PermissionError(13, "The file is being used by another process")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_once)
    assert str(run()) == "3 ok" and attempts[1] == attempts[2]


def test_output_paths_fit_the_windows_limit(run, cohort, out):
    for index in range(2):
        save_image(cohort / f"{'x' * 200}{index}.png", make_image(5 + index))
    assert str(run(settings={"overlays": True})) == "5 ok"
    run(level=2)
    assert len(list(out.glob("masks/*"))) == 5
    assert max(len(str(path)) for path in out.rglob("*")) < 260


def test_listing_a_study_does_not_open_its_database(run, out, monkeypatch):
    run()
    save_image(out / "picture.png", make_image(0))
    open_path, opened = type(out).open, []
    monkeypatch.setattr(
        type(out),
        "open",
        lambda path, *a, **k: opened.append(path.name) or open_path(path, *a, **k),
    )
    rs.read_info([out, out / "study.sqlite"])
    assert "picture.png" in opened and "study.sqlite" not in opened
