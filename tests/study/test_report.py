"""The report of a real study, as a page."""

import errno
import re
from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO
from types import SimpleNamespace
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image
from study_fixture import NAMES, results  # noqa: F401
from typer.testing import CliRunner

import napari_retseg as rs
from napari_retseg.cli import app
from napari_retseg.report import content
from napari_retseg.report.diagram import DIAGRAM_SIZE, draw_diagram

# ruff: noqa: F811

AWKWARD = "<script>x</script> $a_b$ {{1+1}} 眼"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.words = set(), [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)

    def get_embedded(self, kind):
        return [b64decode(link.partition(",")[2]) for link in self.links if kind in link[:30]]


@pytest.fixture
def few_variables(monkeypatch):
    """Plot two variables and not twenty, which saves seconds."""
    list_all = content.list_variables
    monkeypatch.setattr(content, "list_variables", lambda *arguments: list_all(*arguments)[2:4])


def test_the_page_describes_the_study_by_group_and_keeps_text_as_text(results, tmp_path):
    groups, persons = [AWKWARD] * 2 + ["control"] * 3, ["007", "007", "008", "009", "010"]
    rows = zip([*NAMES, "lost.png"], [*persons, "011"], [*groups, "control"], strict=True)
    lines = ["File;Person;Arm;Pixel size", *(";".join([*row, "22,5"]) for row in rows)]
    (tmp_path / "people.csv").write_text("\n".join(lines), "utf-8")
    study = rs.open_study(results)
    study.save(3, study.eye(3).corrected(fovea=(280, 480), verdict=rs.Verdict(True)))

    arguments = [results, "--metadata", tmp_path / "people.csv", "--by", "arm"]
    run = CliRunner().invoke(app, ["report", *map(str, arguments)])
    assert run.exit_code == 0, run.output
    assert "Rows that match no photograph: lost.png" in run.output
    page, table = Page(results / "report.html"), study.table

    for line in (
        f"{AWKWARD} control All Photographs 2 3 5 Failed 0 1 1 Excluded on review 0 0 0",
        "Rejected for quality 0 1 1 Measured 2 1 3 of which corrected 0 1 1",
        "Persons measured 1 1 2",
        "Artery calibre (CRAE), µm",
        f"{AWKWARD} 1 {table['fractal_dimension'][:2].mean():.3f}",
        "differ in camera size",
        f"model {study.settings(table['settings'][0])['network']['digest'][:12]}",
        "1 was accepted, none was excluded and 1 was corrected",
        "Knudtson MD",
    ):
        assert line in page.text
    assert "script" not in page.tags
    assert str(tmp_path.parent) not in page.text
    assert all(link.startswith("data:") for link in page.links)
    assert "<script>x</scrip" in "".join(
        ElementTree.fromstring(page.get_embedded("svg")[0]).itertext()
    )
    assert len(page.get_embedded("jpeg")) == 4


def test_the_default_page_identifies_nobody(results, tmp_path, few_variables):
    lines = [f"{name},Roe_P{n // 2},Jane Roe,1961-03-0{n + 1},L" for n, name in enumerate(NAMES)]
    lines += [r"C:\Patients\Roe_John\OD.jpg,Roe_P9,JANE ROE,1961-03-04,R"]
    (tmp_path / "Roe.csv").write_text("\n".join(["file,patient,name,visit,eye", *lines]))
    results = results.rename(results.with_name("Roe's results"))
    study = rs.open_study(results, grader="Dr Roe")
    for number in 1, 2:
        study.set_verdict(number, rs.Verdict(True))
    study.set_verdict(3, rs.Verdict(False, "this is Mrs Roe"))
    messages = []
    path = rs.write_report(results, metadata=tmp_path / "Roe.csv", warn=messages.append)
    page = Page(path)
    for text in "Follow-up 1", "Grader A and the automatic numbers", "No. 5 failed":
        assert text in page.text
    source = re.sub('base64,[^"]*', "", path.read_text("utf-8"))
    source += b"".join(page.get_embedded("svg") + page.get_embedded("csv")).decode()
    for text in "Roe", "ROE", "1961-03", "_case", "_control", tmp_path.name:
        assert text not in source
    for text in "Roe_John", "this is Mrs Roe", "5_control.png", "Grader A in the report is Dr Roe":
        assert text in " ".join(messages)


def test_an_identifiable_page_names_files_but_hides_text_beside_the_retina(results, few_variables):
    study = rs.open_study(results)
    assert study.eye(2).image[:35, :45].max() == 255
    page = Page(rs.write_report(study, identifiable=True))
    assert "No. 2, 2_case.png" in page.text
    overlays = [np.array(Image.open(BytesIO(file))) for file in page.get_embedded("jpeg")]
    assert len(overlays) == 4 and all(overlay[:35, :45].max() < 20 for overlay in overlays)


@pytest.mark.parametrize(("scale", "thickness"), [(0.6, 1), (1.5, 4), (2, 6)])
def test_text_on_the_retina_leaves_no_trace_even_if_segmented(scale, thickness):
    def draw(text):
        ink = np.zeros((DIAGRAM_SIZE,) * 2, np.uint8)
        cv2.putText(ink, text, (20, 400), cv2.FONT_HERSHEY_SIMPLEX, scale, 255, thickness)
        mask = cv2.line(ink.copy(), (0, 100), (559, 200), 255, 5) > 0
        image = np.dstack([200 - ink // 4] * 3)
        parts = {"mask": mask, "veins": mask, "arteries": mask & False, "fov": mask | True}
        return draw_diagram(SimpleNamespace(image=image, disc=None, fovea=None, **parts))

    with_text, without = draw("ROE JOHN 1961").astype(int), draw("").astype(int)
    assert np.ptp(without[140:160, 280, 0]) > 100  # the vessel is drawn
    assert np.abs(np.diff((with_text - without)[300:], axis=1)).max() <= 2


def test_a_full_disk_names_the_file_and_the_cause(results, monkeypatch):
    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("napari_retseg.report.page.write_atomically", fail)
    monkeypatch.setattr("napari_retseg.report.page.build_content", lambda *arguments: {})
    monkeypatch.setattr("jinja2.Template.render", lambda self, variables: "")
    with pytest.raises(rs.RetsegError, match=r"Cannot write the report to .*html: No space left"):
        rs.write_report(results)


def test_an_ambiguous_visit_order_gives_no_change(results, tmp_path, few_variables):
    lines = ["file,person,eye,visit", "1_case,a,L,03/04/2021", "2_case,a,L,04/03/2021"]
    (tmp_path / "visits.csv").write_text("\n".join(lines))
    messages = []
    options = {"metadata": tmp_path / "visits.csv", "pictures": False, "warn": messages.append}
    page = Page(rs.write_report(results, **options))
    assert "order of the visits is ambiguous" in page.text and "Change from" not in page.text
    assert "03/04/2021" in " ".join(messages) and "2021" not in page.text.split("Methods")[0]


def test_a_study_that_was_not_measured_still_has_its_counts(folder, tmp_path):
    rs.segment_files(folder / "eye 2.png", tmp_path / "results")
    page = Page(rs.write_report(tmp_path / "results", tmp_path / "a.html", pictures=False))
    assert "Not measured 1 Measured 0" in page.text
    assert "Knudtson" not in page.text
    assert page.links == []


def test_a_mistaken_request_writes_nothing(results):
    table = (results / "results.csv").read_bytes()
    with pytest.raises(rs.RetsegError, match=r"must end in \.html"):
        rs.write_report(results, results / "results.csv")
    with pytest.raises(rs.RetsegError, match='no column "group"'):
        rs.write_report(results, by="group")
    assert (results / "results.csv").read_bytes() == table
    assert not (results / "report.html").exists()
