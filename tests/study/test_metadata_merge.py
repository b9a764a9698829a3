"""The user's columns in results.csv: from several tables, or typed into the file."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_retseg as rs
from napari_retseg.study.database import Store
from napari_retseg.study.metadata_join import rename_reserved_columns
from napari_retseg.study.results_table import write_results
from napari_retseg.study.rows import build_frame


def read_results(directory):
    return pd.read_csv(directory / "results.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def study(run, out):
    run()
    return rs.open_study(out)


@pytest.fixture
def join(study, tmp_path):
    def join(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return " ".join(study.set_metadata(tmp_path / name))

    return join


def test_a_second_table_adds_to_the_first_and_reports_changes(study, join):
    join("people.csv", "file,person,group,pixel_size,Age\na,p,case,60,1\nb,q,case,60,2\nc,r,x,60,3")
    widths = study.table.mean_width
    notes = join("lab.csv", "file,age,group,glucose\na,61,,5.5\nc,3,Case,6\n")
    table = study.table
    assert list(table.person) == ["p", "q", "r"] and list(table.pixel_size) == [60] * 3
    assert list(table.Age) == [61, 2, 3] and list(table.group) == ["case"] * 3
    assert list(table.glucose.fillna(0)) == [5.5, 0, 6] and table.mean_width.equals(widths)
    for expected in (
        "added the columns glucose",
        'changed Age for a.png from "1" to "61".',
        'changed group for c.png from "x" to "case".',
        "left the earlier group of a.png",
    ):
        assert expected in notes


def test_a_new_version_of_a_table_can_clear_a_value(study, join):
    join("people.csv", "file,group\na,case\nb,case\n")
    assert 'a.png from "case" to empty' in join("people.csv", "file,group\na,\nb,case\n")
    assert list(study.table.group) == ["", "case", ""]


def test_a_hospital_number_does_not_replace_the_person(study, join):
    join("people.csv", "file,person\na,p\n")
    join("clinic.csv", "file,patient_id\na,123\n")
    assert (study.row(1)["person"], study.row(1)["patient_id"]) == ("p", "123")


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ",", "index": False}])
def test_an_added_column_follows_its_image(study, run, cohort, out, options):
    edited = read_results(out).assign(note=["blurry, NA", "", "Müller"], iop=[14.5, 21, None])
    edited[::-1].to_csv(out / "results.csv", **options)
    study.set_verdict(1, rs.Verdict(True))
    assert study.metadata_columns == ["note", "iop"]
    (cohort / "a.png").rename(cohort / "z.png")
    run(level=2)
    written = read_results(out)
    assert list(written.note) == ["blurry, NA", "", "Müller"] == list(study.table.note)
    assert list(written.iop) == ["14.5", "21", ""]

    written.loc[1, ["note", "status"]] = "seen", "mine"
    written[1:].drop(columns="iop").to_csv(out / "results.csv", index=False)
    study.set_verdict(2, rs.Verdict(True))
    written = read_results(out)
    assert list(written.note) == ["blurry, NA", "seen", "Müller"] and "iop" not in written
    assert list(written.status) == ["ok"] * 3


def test_an_added_column_with_a_reserved_name_is_renamed(study, out):
    written = read_results(out)
    added = pd.DataFrame({"score": [1, 2, 3], "quality": ["x", "y", "z"]})
    pd.concat([written, added], axis="columns").to_csv(out / "results.csv", index=False)
    study.write_table()
    table = study.table
    assert list(table.metadata_score) == [1, 2, 3] and list(table.metadata_quality) == list("xyz")
    assert list(table.quality) == list(written.quality)


def test_a_column_of_an_old_copy_is_not_taken_for_the_user_s(study, join, out):
    join("sizes.csv", "file,pixel_size,site\na,60,x\n")
    old_copy = read_results(out).assign(note="mine")
    join("sizes.csv", "file,pixel_size,site\na,60,y\nb,60,y\nc,60,y\n")
    old_copy.to_csv(out / "results.csv", index=False)
    study.write_table()
    assert study.metadata_columns == ["site", "note"] and list(study.table.site) == ["y"] * 3
    assert "mean_width_px" in old_copy and "mean_width_px" not in read_results(out)


def test_a_column_whose_name_becomes_reserved_is_renamed(study, join):
    join("people.csv", "file,exudate_area\na,5\n")
    with study.store.begin_write() as stored:
        rename_reserved_columns(stored, ["exudate_area"])
    assert study.metadata_columns == ["metadata_exudate_area"]
    assert study.row(1)["metadata_exudate_area"] == 5 and "exudate_area" not in study.table


changes = st.tuples(st.integers(1, 3), st.sampled_from(["px", "um", None]))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(changes, min_size=2, max_size=5))
def test_no_column_ever_mixes_units(tmp_path_factory, steps):
    store, units = Store(tmp_path_factory.mktemp("study")), {}
    lengths = ["crve", "uncorrected_crve", "exudate_area"]
    with store.begin_create() as stored:
        stored.set_entry("metadata columns", ["lesion_area"])
    for number, unit in [(4, "px"), *steps]:
        with store.begin_write() as stored:
            units[number] = unit
            row = {"number": number, "reason": "", "unit": unit, "lesion_area": 7}
            if unit:
                stored.set_row(number, row | dict.fromkeys(lengths, 10 if unit == "px" else 200))
            else:
                stored.remove_row(number)
            frame = build_frame(stored.get_packed_rows(), stored.get_layouts(), ["lesion_area"])
        write_results(store)
        written = pd.read_csv(store.directory / "results.csv")
        assert list(written.number) == sorted(key for key in units if units[key])
        assert list(written) == list(frame) and set(written.lesion_area) == {7}
        mixed = "um" in units.values()
        for table in written, frame:
            for name in lengths:
                assert set(table[name].dropna()) == ({200} if mixed else {10})
                assert not mixed or set(table[f"{name}_px"].dropna()) == {10}


def test_a_table_of_many_blocks_and_interleaved_layouts_keeps_each_row(tmp_path):
    rows = [
        {"number": n, "file": f"{n}.png"}
        | ({"avr": n / 7} if n < 600 or n % 3 else {"side": "left"})
        for n in range(1, 1201)
    ]
    with Store(tmp_path).begin_create() as stored:
        for row in rows:
            stored.set_row(row["number"], row)
        table = stored.load_table()
    expected = pd.DataFrame(rows).fillna({"side": ""})
    pd.testing.assert_frame_equal(table, expected, check_like=True)
