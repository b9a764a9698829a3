import shutil

import pytest
from PIL import Image
from typer.testing import CliRunner

import napari_retseg as rs
from napari_retseg.api.study_training import train_from_study
from napari_retseg.cli import app
from napari_retseg.segmentation.strokes import dilate_mask


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def study(folder, tmp_path):
    assert run_cli("segment", folder, "--output", tmp_path / "results").exit_code == 0
    return rs.open_study(tmp_path / "results")


def test_only_reviewed_masks_teach(study, tmp_path, retina, network_result):
    with pytest.raises(rs.RetsegError, match="corrected or accepted"):
        train_from_study(study.folder)
    study.set_verdict(3, rs.Verdict(True))
    assert "unchanged" in train_from_study(study.folder).learnt

    study.set_verdict(3, rs.Verdict(False))
    study.save_mask(1, dilate_mask(study.eye(1).mask, 1))
    rs.write_mask(study.mask_path(2), dilate_mask(study.eye(2).mask, 1))  # as another program would
    result = run_cli("train", "--study", study.folder, "--output", tmp_path / "camera.retseg")
    assert result.exit_code == 0, result.output
    assert "On masks held out, Dice rose" in result.output
    assert (
        rs.segment(retina, tmp_path / "camera.retseg").mask.sum() > 1.2 * network_result.mask.sum()
    )


def test_a_studys_mask_is_not_given_to_a_namesake(study, folder, tmp_path):
    (tmp_path / "other").mkdir()
    with Image.open(folder / "eye 2.png") as image:
        image.point(lambda level: level * 0.9).save(tmp_path / "other/eye 2.png")
    model = tmp_path / "camera.retseg"
    result = run_cli("train", tmp_path / "other", "--masks", study.folder / "masks", "-o", model)
    assert "no mask of eye 2.png" in result.output
    shutil.copy(folder / "eye 2.png", tmp_path / "renamed.png")
    result = run_cli(
        "train", tmp_path / "renamed.png", "--masks", study.folder / "masks", "-o", model
    )
    assert result.exit_code == 0, result.output


def test_a_mask_that_does_not_fit_is_named(folder, tmp_path, network_result):
    rs.write_mask(tmp_path / "flipped.png", network_result.mask[::-1])
    model = tmp_path / "camera.retseg"
    result = run_cli(
        "train", folder / "eye 1.TIF", "--masks", tmp_path / "flipped.png", "-o", model
    )
    assert result.exit_code
    assert "flipped.png" in result.output
    assert not model.exists()


def test_two_studies_are_compared_photograph_by_photograph(study, folder, tmp_path):
    (tmp_path / "renamed").mkdir()
    shutil.copy(folder / "eye 2.png", tmp_path / "renamed/eye 10.png")
    assert run_cli("segment", tmp_path / "renamed", "--output", tmp_path / "again").exit_code == 0
    result = run_cli("evaluate", tmp_path / "again/masks", "--truth", study.folder / "masks")
    assert "mean        1.0000" in result.output
