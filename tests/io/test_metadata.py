"""The table about the images, as people save it."""

import csv
from datetime import date
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.csv_writer import escape_text, unescape_text, write_table
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.metadata_columns import find_side_column, parse_side
from napari_retseg.io.metadata_table import read_metadata
from napari_retseg.io.metadata_values import parse_column

CLEAN = """file,person,group,pixel_size,age
a 1.TIF,007,control,6.5,61.5
b.png,007,control,7.125,
0042.jpg,010,Müller,12,49
"""
ROWS = [
    {"person": "007", "group": "control", "pixel_size": 6.5, "age": 61.5},
    {"person": "007", "group": "control", "pixel_size": 7.125, "age": None},
    {"person": "010", "group": "Müller", "pixel_size": 12.0, "age": 49},
]


def make_planes(*names):
    return [PlaneInfo(Path("/data", name)) for name in names or ("a 1.TIF", "b.png", "0042.jpg")]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "people.csv").write_bytes(text.encode(encoding))
        return read_metadata(tmp_path / "people.csv")

    return read


def use_decimal_commas(text):
    return text.replace(",", ";").replace(".5", ",5").replace(".125", ",125")


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": use_decimal_commas(CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "byte order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "sep=;\nStudy, 2nd wave\nFile;export.csv\n\n" + use_decimal_commas(CLEAN),
    "spaces and empty rows": CLEAN.replace(",", " ,\xa0").replace("\n", ",\n,,\n\n"),
    "header in words": CLEAN.replace("file,person", "File name,PERSON").replace(
        "pixel_size", "Pixel size (µm/px)"
    ),
    "letter case": CLEAN.replace("b.png,007,control", "B.PNG,007,Control."),
    "no suffixes, lost zeros": CLEAN.replace(".TIF", "").replace("0042.jpg", "42"),
    "another machine's paths": CLEAN.replace("b.png", "C:\\Users\\me\\b.png"),
    "kept as text": CLEAN.replace(",007", ",'007").replace("010", '="010"'),
    "missing and whole": CLEAN.replace("7.125,", "7.125 um,NA").replace("49", "49.0"),
    "a row twice": CLEAN + "b.png,007,control,7.125,\n",
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_as_people_save_it(read, text):
    matched = read(text).match_rows(make_planes())
    assert matched.rows == ROWS
    assert matched.unmatched == []


def test_workbook_with_notes_merged_cells_and_zeros_shown_by_a_format(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("Eyes")
    for row in [
        ["Our cohort"],
        [None, "file", "person", "seen"],
        [None, "a 1.TIF", 7, date(2024, 3, 1)],
        [None, "b.png", None, None],
    ]:
        sheet.append(row)
    sheet["C3"].number_format = "000"
    sheet.merge_cells("C3:C4")
    book.save(tmp_path / "people.XLSX")
    assert read_metadata(tmp_path / "people.XLSX").match_rows(make_planes()).rows == [
        {"person": "007", "seen": "2024-03-01"},
        {"person": "007", "seen": None},
        None,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", 'column named "file"'),
        ("file,group\n", "no row below"),
        (CLEAN.replace("6.5", "6,5"), "row 2 has more cells"),
        (CLEAN.replace("6.5", "0.0065"), 'row 2 has the pixel_size "0.0065"'),
        (CLEAN.replace("7.125", "about 7"), 'row 3 has the pixel_size "about 7"'),
        (CLEAN.replace("pixel_size", "Pixel size (mm)"), "must be in micrometres"),
        (CLEAN.replace("age", "Group"), '2 columns named "group"'),
        (CLEAN + "B.png,008,control,7,\n", "row 5 is about b.png again"),
        (CLEAN.replace("b.png", '"b.png'), "row 3 has a stray quotation mark"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, text, cause):
    with pytest.raises(RetsegError, match=f"people.csv.*{cause}"):
        read(text)


def test_other_kinds_of_file_say_how_to_save_it(read, tmp_path):
    with pytest.raises(RetsegError, match="CSV UTF-8"):
        read(CLEAN, "cp1252")
    (tmp_path / "people.xlsx").write_text(CLEAN, "utf-8")
    with pytest.raises(RetsegError, match=r"not \.xlsx"):
        read_metadata(tmp_path / "people.xlsx")


def test_values_that_only_look_alike_stay_apart(read):
    table = read('file,person,group,count\na,1.1,AA,"1,234"\nb,1.10,Aa,5\n')
    assert table.match_rows(make_planes("a.png", "b.png")).rows == [
        {"person": "1.1", "group": "AA", "count": "1,234"},
        {"person": "1.10", "group": "Aa", "count": "5"},
    ]


def test_whatever_matches_nothing_is_named(read):
    matched = read(CLEAN + ",,,,110\n").match_rows(make_planes("b.png", "IMG_42.jpg", "new.png"))
    assert matched.unmatched == ["a 1.TIF"]
    for text in "no photograph: a 1.TIF", "no row: new.png", "with IMG_42.jpg", "no file: 5":
        assert text in matched.notice
    assert read(CLEAN).match_rows(make_planes()).notice is None
    with pytest.raises(RetsegError, match=r"No row.*b\.png.*other\.png"):
        read(CLEAN).match_rows(make_planes("other.png"))


def test_folders_and_pages_tell_equal_names_apart(read):
    table = read("file,visit\nfirst/1.jpg,1\nsecond\\1.jpg,2\nfirst/2.jpg,3\n")
    matched = table.match_rows(make_planes("second/1.jpg", "first/1.jpg", "second/2.jpg"))
    assert matched.rows == [{"visit": 2}, {"visit": 1}, None]
    with pytest.raises(RetsegError, match="Give the directory"):
        read("file,visit\n1.jpg,1\n").match_rows(make_planes("first/1.jpg", "second/1.jpg"))
    pages = [PlaneInfo(Path("/data/a.tif"), page) for page in range(2)]
    assert read("file,page,visit\na.tif,2,9\n").match_rows(pages).rows == [None, {"visit": 9}]
    assert read("file,visit\na.tif,9\n").match_rows(pages).rows == [{"visit": 9}] * 2


@pytest.fixture
def read_column(read):
    def read_column(name, cells):
        lines = (f"{index}.png;{cell}" for index, cell in enumerate(cells))
        table = read("\n".join([f"file;{name}", *lines]))
        return [pages[None][table.columns[-1]] for pages in table.rows.values()], table.notes

    return read_column


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("group", ["+", "-"]),
        ("group", ["-", "-"]),
        ("APOE4", ["++", "+", "-"]),
        ("person", ["NA", "JD", "Nan"]),
        ("site", ["EU", "NA"]),
        ("visit", ["1.1", "1.10", "2"]),
        ("sample id", ["1.1", "1.10"]),
        ("plate", ["12E3", "45"]),
    ],
)
def test_labels_stay_as_typed(read_column, name, cells):
    assert read_column(name, cells)[0] == cells


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("age", ["61", "NA", "-", "."], [61, None, None, None]),
        ("HbA1c", ["6.50", "6.5", "1.2E-05", "1E+03"], [6.5, 6.5, 1.2e-5, 1000]),
        ("visit", ["1.0", "1", "1.5", "NA"], [1, 1, 1.5, None]),
        ("person", ["7", "-", "#N/A"], ["7", None, None]),
    ],
)
def test_numbers_and_their_placeholders(read_column, name, cells, expected):
    assert read_column(name, cells)[0] == expected


def test_an_ambiguous_placeholder_is_reported(read_column):
    values, notes = read_column("group", ["case", "NA", "-"])
    assert values == ["case", None, None]
    assert notes == ('In group, read "NA", "-" as empty.',)
    assert 'read "NA" as a value' in read_column("person", ["NA", "7"])[1][0]
    assert read_column("age", ["61", "62", "63", ">90"])[1] == (
        'Read age as text, not numbers, because of ">90".',
    )


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [
        ("person", ["NA"] * 5 + ["1", "2"], '5 rows have the person "NA"'),
        ("patient", ["1.23457E+12"] * 2, "a spreadsheet has rounded"),
        ("group", ["case", "#REF!"], "spreadsheet error"),
        ("patient;subject", ["1;1", "1;2"], "patient and subject could each be the person"),
    ],
)
def test_labels_that_would_merge_persons_are_refused(read_column, name, cells, cause):
    with pytest.raises(RetsegError, match=cause):
        read_column(name, cells)


@pytest.mark.parametrize("name", ["patient", "Subject", "PatientID", "participant_no", "Subject #"])
def test_a_synonym_supplies_the_person_and_keeps_its_column(read, name):
    table = read(f"file,{name}\nb.png,7\n")
    assert table.match_rows(make_planes("b.png")).rows == [{name: "7", "person": "7"}]


def test_a_synonym_yields_to_person_and_is_never_a_flag(read):
    assert read("file,patient,person\nb,1,x\n").rows["b"][None]["person"] == "x"
    assert read("file,patient,patient_age\na,yes,61\nb,no,62\n").columns == (
        "patient",
        "patient_age",
    )


def test_only_a_column_about_the_image_gives_its_side(read):
    about_person = ["dominant_eye", "study_eye", "affected_side", "disease_laterality"]
    assert find_side_column(about_person) is None
    for name in "Eye", "metadata_side", "Eye (OD/OS)", "image_laterality":
        assert find_side_column([*about_person, name]) == name
    assert [parse_side(text) for text in ("O.D.", "Left eye", "OU")] == ["right", "left", None]
    assert '"1" is not L, R' in read("file,eye\na,1\n").notes[0]


def test_workbook_cells_read_as_displayed_and_formulas_need_a_value(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "people.xlsx"
    for row in ["file", "visit", "dose", "group"], ["a", 1.1, 0.1, True], ["b", 1.1, None, '=""']:
        book.active.append(row)
    book.active["B2"].number_format, book.active["C2"].number_format = "0.00", "0%"
    book.save(path)
    with pytest.raises(RetsegError, match="cell D3 holds a formula"):
        read_metadata(path)
    # Excel marks a formula whose cached result is text with t="str".
    with ZipFile(path) as source, ZipFile(tmp_path / "saved.xlsx", "w") as saved:
        for name in source.namelist():
            saved.writestr(name, source.read(name).replace(b'r="D3"', b'r="D3" t="str"'))
    assert read_metadata(tmp_path / "saved.xlsx").match_rows(make_planes("a", "b")).rows == [
        {"visit": "1.10", "dose": "10%", "group": "TRUE"},
        {"visit": "1.1", "dose": None, "group": None},
    ]


def test_text_that_a_spreadsheet_would_convert_is_escaped():
    converted = (
        "Jan-05|5 Jan|SEPT2|1-Mar-24|March 5, 2024|2024-01-05 10:00|5.1.2024|1:30 PM|TRUE|false|10%"
        "|$5|(5)|.5|1,234.5|1 1/2|12E3|#N/A| 7"
    )
    for text in converted.split("|"):
        assert escape_text(text) == f"'{text}"
    for text in "May", "Janet 5", "0.2.1", "3, 4", "true positive", "10% stenosis", "'t Hart":
        assert escape_text(text) == text


@given(st.text("'=-1.%E Jan", max_size=6))
def test_escaping_is_reversible(text):
    assert unescape_text(escape_text(text)) == text


people = st.from_regex(r"[0=@1][0-9a-z,;\" ]{0,5}[0-9]", fullmatch=True)


@given(st.lists(people, min_size=1, max_size=4), st.sampled_from(",;\t"), st.randoms())
def test_each_photograph_gets_its_own_person(tmp_path_factory, persons, separator, random):
    path = tmp_path_factory.mktemp("table") / "people.csv"
    rows = [{"person": person, "file": f"{index}.png"} for index, person in enumerate(persons)]
    files = make_planes(*(row["file"] for row in rows))
    random.shuffle(rows)
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    plain = read_metadata(path).match_rows(files).rows
    write_table(path, rows)
    assert read_metadata(path).match_rows(files).rows == plain
    assert [row["person"].split() for row in plain] == [person.split() for person in persons]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["71.25", "1,080.5", "2,000"], [71.25, 1080.5, 2000]),
        (["71,25", "1.080,5", "2.000"], [71.25, 1080.5, 2000]),
        (["71,25", "1 080,125", "-12 000 000"], [71.25, 1080.125, -12_000_000]),
        (["1.125", "2.000"], [1.125, 2]),
        (["123 456", "64"], ["123 456", "64"]),
    ],
)
def test_a_thousands_separator_is_removed_where_a_cell_shows_it(cells, expected):
    assert parse_column("weight", cells, notes := []) == expected and not notes


@pytest.mark.parametrize("cells", [["71,25", "1.080"], ["71.25", "1,080"]])
def test_an_ambiguous_separator_leaves_the_column_as_text(cells):
    assert parse_column("weight", cells, notes := []) == cells
    assert cells[1] in notes[0]
