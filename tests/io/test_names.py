"""Pairing by name, output names, and text in tables."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_retseg as rs
from napari_retseg.io.csv_writer import write_table
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.output_names import assign_output_names


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("21_training.tif 22_training.tif", "21_manual1.gif 22_manual1.gif"),
        ("21_training.tif 1_training.tif", "21_training_mask.gif 1_training_mask.gif"),
        ("im0001.ppm im0010.ppm", "mask_0001.png mask_0010.png"),
        ("im0001.ppm im0010.ppm", "im0001.ah.ppm im0010.ah.ppm"),
        ("im0001.ppm im0010.ppm", "im0001_vk.png im0010_vk.png"),
        ("im0001.ah.ppm im0010.ah.ppm", "im0001.vk.ppm im0010.vk.ppm"),
        ("AH_01.jpg VK_01.jpg", "AH_01_mask.png VK_01_mask.png"),
        ("train_01.jpg test_01.jpg", "train_01_mask.png test_01_mask.png"),
        ("06_dr.JPG 06_g.jpg", "06_dr.tif 06_g.tif"),
        ("Image_11L.jpg Image_11R.jpg", "Image_11L_1stHO.png Image_11R_1stHO.png"),
        ("a.jpg a.png", "a.jpg.png a.png.png"),
    ],
)
def test_pairs_are_found_in_any_order(images, labels):
    images, labels = ([Path(name) for name in names.split()] for names in (images, labels))
    assert rs.pair_by_name(images, labels[::-1]) == list(zip(images, labels, strict=True))


def test_ambiguous_and_missing_partners_are_named():
    with pytest.raises(rs.RetsegError, match=r"21_manual1.*21_manual2"):
        rs.pair_by_name([Path("21_training.tif")], [Path("21_manual1.gif"), Path("21_manual2.gif")])
    with pytest.raises(rs.RetsegError, match="11L"):
        rs.pair_by_name([Path("11L.jpg")], [Path("11R.png")])


@pytest.mark.parametrize("names", ["AH_01 VK_01", "01_AH 01_VK", "AH_01 01", "train_01 test_01"])
def test_names_of_different_eyes_do_not_pair(names):
    image, label = names.split()
    with pytest.raises(rs.RetsegError, match="no file to pair"):
        rs.pair_by_name([Path(f"{image}.jpg")], [Path(f"{label}.png")])


parts = st.sampled_from(["a", "A", "b", "a_b", "a.png"])


@given(st.sets(st.tuples(parts, parts, st.sampled_from(["png", "PNG", "jpg"])), min_size=1))
def test_no_two_inputs_share_an_output_even_where_case_is_ignored(files):
    names = assign_output_names([PlaneInfo(Path("/{}/{}.{}".format(*file))) for file in files])
    assert len({name.lower() for name in names}) == len(files)


def test_text_stays_text_and_missing_numbers_are_empty(tmp_path):
    texts = ["=1+1", "@a", "-x", "007", "1-2", "1e5"]
    write_table(
        tmp_path / "t.csv", [{"file": t, "n": -1.5, "gap": float("nan")} for t in [*texts, "眼"]]
    )
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["file"] for row in rows] == [*(f"'{text}" for text in texts), "眼"]
    assert {(row["n"], row["gap"]) for row in rows} == {("-1.5", "")}
