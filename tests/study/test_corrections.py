"""The ways in which people have lost a correction, or had it given to another photograph."""

import shutil
import sqlite3

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from scipy import ndimage
from study.fakes import erase_rows, make_image, read_output_files, save_image, score_calls

import napari_retseg as rs
from napari_retseg.study.mask_owners import pair_masks


@pytest.fixture
def edit(run, out):
    """A study in which another program has edited the mask of ``b``."""
    run()
    edited = erase_rows(rs.read_mask(out / "masks/b.png"))
    rs.write_mask(out / "masks/b.png", edited)
    return edited


def read_results(directory):
    return pd.read_csv(directory / "results.csv").set_index("number")


def copy_study(root):
    shutil.copytree(root, root.with_name("copy"))
    return root.with_name("copy") / "cohort", root.with_name("copy") / "results"


def zip_study(root):
    shutil.unpack_archive(shutil.make_archive(root, "zip", root), root.with_name("copy"))
    shutil.rmtree(root)
    return root.with_name("copy") / "cohort", root.with_name("copy") / "results"


def link_study(root):
    root.with_name("link").symlink_to(root)
    return root.with_name("link") / "cohort", root.with_name("link") / "results"


def rename_image(root):
    (root / "cohort/b.png").rename(root / "cohort/b renamed.png")
    return root / "cohort", root / "results"


def rename_image_and_mask(root):
    (root / "results/masks/b.png").rename(root / "results/masks/b renamed.png")
    return rename_image(root)


def copy_and_rename_images(root):
    for file in (root / "cohort").iterdir():
        save_image(root / f"blinded/{file.stem}{file.stem}.png", rs.read_image(file))
    return root / "blinded", root / "results"


def anonymise_image(root):
    tags = PngInfo()
    tags.add_text("Comment", "anonymised")
    save_image(root / "cohort/b2.png", rs.read_image(root / "cohort/b.png"), pnginfo=tags)
    (root / "cohort/b.png").unlink()
    return root / "cohort", root / "results"


def drop_hidden_files(root):
    shutil.copytree(root / "results", root / "copy", ignore=shutil.ignore_patterns(".*"))
    return root / "cohort", root / "copy"


def delete_store(root):
    (root / "results/study.sqlite").unlink()
    return rename_image(root)


def copy_masks_only(root):
    shutil.copytree(root / "results/masks", root / "copy/masks")
    return root / "cohort", root / "copy"


@pytest.mark.parametrize(
    "upheaval",
    [
        *(
            copy_study,
            zip_study,
            link_study,
            rename_image,
            rename_image_and_mask,
            copy_and_rename_images,
        ),
        *(anonymise_image, drop_hidden_files, delete_store, copy_masks_only),
    ],
)
def test_an_edit_survives(upheaval, edit, run, out):
    cohort, results = upheaval(out.parent)
    rows = run(cohort, results).rows
    assert [row["status"] for row in rows] == ["ok", "edited", "ok"]
    assert np.array_equal(rs.read_mask(results / rows[1]["mask"]), edit)
    assert len(list((results / "masks").iterdir())) == len(read_results(results)) == 3
    expected = rs.measure(edit, make_image(1)).summary["total_length"]
    assert rows[1]["total_length"] == pytest.approx(expected, rel=0.02)


def test_swapped_names_swap_no_masks(edit, run, cohort, out):
    for old, new in ("a", "x"), ("b", "a"), ("x", "b"):
        (cohort / f"{old}.png").rename(cohort / f"{new}.png")
    rows = run().rows
    assert [row["status"] for row in rows] == ["edited", "ok", "ok"]
    assert np.array_equal(rs.read_mask(out / rows[0]["mask"]), edit)
    measured = rs.measure_files(out / "masks", out.with_name("again"), images=cohort).rows
    assert [row["total_length"] for row in measured[:2]] == [
        rows[i]["total_length"] for i in (1, 0)
    ]


def test_another_photograph_in_its_place_gets_no_correction(edit, run, cohort, out):
    original = (cohort / "b.png").read_bytes()
    save_image(cohort / "b.png", make_image(7))
    report = run()
    assert report.rows[1]["status"] == "ok" and "b.png has changed" in report.notes[0]
    assert np.array_equal(rs.read_mask(out / "masks/b.png"), edit)
    (cohort / "b.png").write_bytes(original)
    assert run().rows[1]["status"] == "edited" and len(read_results(out)) == 3


def test_photographs_of_one_name_keep_their_own_masks(run, tmp_path, out):
    first, second = (save_image(tmp_path / f"p{n}/left.png", make_image(n)) for n in (1, 2))
    rows = [run(file.parent).rows[0] for file in (first, second)]
    study = rs.open_study(out)
    (number,) = study.find_numbers(rs.read_info(second))
    study.save_mask(number, erase_rows(study.eye(number).mask))
    assert list(read_results(out).status) == ["ok", "edited"]
    measured = rs.measure_files(out / "masks", tmp_path / "again", images=second.parent).rows
    assert [row["status"] for row in measured] == ["failed", "ok"]
    assert measured[1]["total_length"] == study.row(2)["total_length"] < rows[1]["total_length"]


def test_another_eye_s_mask_saved_in_its_place_is_not_measured(run, out):
    run()
    shutil.copy(out / "masks/c.png", out / "masks/a.png")
    row = run().rows[0]
    assert row["status"] == "failed" and "masks/a.png" in row["reason"] and not row["mean_width"]


def test_a_failed_file_shifts_no_mask(run, cohort, out):
    (cohort / "a.png").write_text("broken")
    run()
    paired = pair_masks(rs.read_info(cohort), rs.read_info(out / "masks"))
    assert [mask and mask.name for mask in paired] == [None, "b.png", "c.png"]


def test_an_edited_mask_is_measured_in_the_same_field_of_view(run, cohort, out):
    image = np.pad(make_image(), ((40, 40), (60, 60), (0, 0)))
    image[image.max(axis=2) < 20] = 255
    save_image(cohort / "a.png", image)
    before = run().rows[0]
    mask = rs.read_mask(out / "masks/a.png")
    mask[140, 160] ^= True
    rs.write_mask(out / "masks/a.png", mask)
    after = run().rows[0]
    assert after["status"] == "edited" and after["area"] == before["area"]
    assert after["vessel_density"] == pytest.approx(before["vessel_density"], rel=1e-3)


def test_a_mask_saved_again_unchanged_is_no_edit(run, out):
    run()
    Image.open(out / "masks/b.png").convert("RGB").save(out / "masks/b.png")
    assert str(run()) == "3 ok"


def test_an_unusable_edit_is_left_alone(run, out):
    run()
    Image.open(out / "masks/b.png").resize((90, 90)).save(out / "masks/b.png")
    saved = (out / "masks/b.png").read_bytes()
    row = run(level=2).rows[1]
    assert row["status"] == "failed" and "(90, 90)" in row["reason"]
    assert (out / "masks/b.png").read_bytes() == saved


def test_moving_an_edit_away_brings_the_prediction_back(edit, run, out):
    run()
    (out / "masks/b.png").unlink()
    assert str(run()) == "3 ok" and len(score_calls) == 3
    assert rs.read_mask(out / "masks/b.png")[:60].any()
    (retained,) = out.glob("replaced/*/masks/b.png")
    assert np.array_equal(rs.read_mask(retained), edit)


def test_an_edit_survives_a_respelling_of_its_name(run, cohort, out):
    composed, decomposed = "Ren\u00e9.png", "Rene\u0301.png"
    (cohort / "c.png").rename(cohort / composed)
    run()
    rs.write_mask(out / "masks" / composed, np.zeros((200, 200)))
    for directory in cohort, out / "masks":
        (directory / composed).rename(directory / decomposed)
    row = run().rows[2]
    assert (row["status"], row["total_length"]) == ("edited", 0)
    assert len(list((out / "masks").iterdir())) == 3


def test_a_copy_without_its_masks_gets_them_back(edit, run, out):
    run()
    shutil.rmtree(out / "masks")
    assert str(run()) == "2 ok, 1 edited" and len(score_calls) == 3
    assert np.array_equal(rs.read_mask(out / "masks/b.png"), edit)


def test_a_turned_vessel_stays_whole_when_a_new_model_draws_it_wider(run, out):
    run()
    study = rs.open_study(out)
    before = study.eye(1)
    study.save(1, before.corrected(arteries=before.veins, veins=before.arteries))
    run(level=0.8)
    after = study.eye(1)
    grown = ndimage.binary_dilation(before.arteries[:90]) & after.mask[:90] & ~before.mask[:90]
    assert grown.sum() > 100 and after.veins[:90][grown].mean() > 0.98


def test_saving_reaches_the_table_and_outlives_a_new_model(run, out, anatomy):
    run()
    study, networks = rs.open_study(out), (dict(anatomy), len(score_calls))
    before = study.eye(2)
    after = before.corrected(
        mask=erase_rows(before.mask),
        arteries=before.veins,
        veins=before.arteries,
        disc=(90, 70, 20),
    )
    study.save(2, after)
    assert (dict(anatomy), len(score_calls)) == networks
    row = read_results(out).loc[2]
    assert (row.status, row.corrected) == ("edited", "mask, classes, disc")
    assert row.artery_total_length == pytest.approx(after.summary["artery_total_length"])
    files = read_output_files(out)
    run()
    assert read_output_files(out) == files
    run(level=2)
    again = rs.open_study(out).eye(2)
    assert np.array_equal(again.classes, after.classes) and again.disc.row == after.disc.row
    study.save(2, again.reverted())
    assert read_results(out).status[2] == "ok" and rs.read_mask(out / "masks/b.png")[:60].any()


def test_a_kill_after_the_first_step_of_saving_leaves_no_stale_number(run, out):
    run()
    study = rs.open_study(out)
    corrected = study.eye(1).corrected(disc=(90, 70, 20))
    study.save_corrections(1, corrected)
    reopened = rs.open_study(out)
    assert (
        np.isnan(read_results(out).disc_diameter[1])
        and "not yet measured" in read_results(out).reason[1]
    )
    reopened.refresh()
    assert read_results(out).disc_diameter[1] == pytest.approx(corrected.summary["disc_diameter"])


def test_a_correction_made_while_its_job_runs_is_the_one_measured(run, out, monkeypatch):
    from napari_retseg.batch import scheduler

    run()
    study, real, saved = rs.open_study(out), scheduler.run_job, []
    loaded = study.eye(2)

    def save_then_run_job(job):
        if job.record.number == 2 and not saved:
            saved.append(study.save(2, loaded.corrected(mask=erase_rows(loaded.mask))))
        return real(job)

    monkeypatch.setattr(scheduler, "run_job", save_then_run_job)
    rows = run(level=2).rows
    assert (
        rows[1]["status"] == "edited"
        and rows[1]["total_length"] == study.eye(2).summary["total_length"]
    )
    assert rows[1]["mask_area_fraction"] == saved[0]["mask_area_fraction"]
    assert len({row["settings"] for row in rows}) == 1 and len(score_calls) == 6


def test_two_people_keep_each_other_s_corrections(run, out):
    run()
    one, other = rs.open_study(out), rs.open_study(out)
    first_eye, second_eye = one.eye(1), other.eye(1)
    one.save(1, first_eye.corrected(disc=(90, 70, 20), mask=erase_rows(first_eye.mask)))
    row = other.save(1, second_eye.corrected(fovea=(10, 10), mask=erase_rows(first_eye.mask, 100)))
    assert row["corrected"] == "mask, disc, fovea" and row["disc_row"] == pytest.approx(90)
    assert np.array_equal(
        rs.read_mask(out / "masks/a.png"), erase_rows(erase_rows(first_eye.mask), 100)
    )
    with pytest.raises(rs.RetsegError, match="not of b"):
        one.save(2, first_eye.corrected(disc=None))


def test_a_lost_store_stops_a_run_that_would_lose_more(run, cohort, out):
    run()
    rs.open_study(out).set_verdict(1, rs.Verdict(False, "cataract"))
    (out / "study.sqlite").unlink()
    with pytest.raises(rs.RetsegError, match="held the verdicts"):
        run()
    (out / "results.csv").unlink()
    (cohort / "b.png").rename(cohort / "x.png")
    files = read_output_files(out)
    with pytest.raises(rs.RetsegError, match=r"which photograph owns b\.png"):
        run()
    assert read_output_files(out) == files


def test_a_newer_or_damaged_store_is_refused(run, out):
    run()
    database = sqlite3.connect(out / "study.sqlite")
    database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(rs.RetsegError, match="newer napari-retseg"):
        run()
    (out / "study.sqlite").write_bytes(b"damaged" * 999)
    with pytest.raises(rs.RetsegError, match="is damaged"):
        rs.open_study(out)


def test_teaching_gets_the_mask_that_a_person_saw(edit, run, out):
    study = rs.open_study(out)
    accepted_mask = study.eye(3).mask
    study.set_verdict(3, rs.Verdict(True))
    run(level=2)
    assert study.reviewed() == [2, 3] and study.edited_masks() == [2]
    assert np.array_equal(study.example(2)[1], edit) and np.array_equal(
        study.example(2)[0], make_image(1)
    )
    assert np.array_equal(study.example(3)[1], accepted_mask) and not np.array_equal(
        study.eye(3).mask, accepted_mask
    )
    study.set_verdict(2, rs.Verdict(False))
    assert study.reviewed() == [3]


def test_moved_photographs_are_found_again(run, cohort, out, tmp_path):
    run()
    cohort.rename(tmp_path / "elsewhere")
    study = rs.open_study(out)
    with pytest.raises(rs.RetsegError, match="moved or changed"):
        study.eye(1)
    assert study.find_photographs(tmp_path / "elsewhere") == 3
    assert (
        np.array_equal(study.eye(1).image, make_image(0))
        and "elsewhere" in read_results(out).file[1]
    )
