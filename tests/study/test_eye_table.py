"""A study with persons and visits: its comparisons, doubts and tables."""

import shutil
import threading
from io import BytesIO
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from study.fakes import FakeNetworks, ThresholdMethod, erase_rows, save_image

import napari_retseg as rs
from benchmarks.trees import draw_tree, grow_tree, render_tree
from napari_retseg.core import thread_pool
from napari_retseg.eye.networks import use_networks
from napari_retseg.io.csv_writer import encode_table
from napari_retseg.study import comparison_job, comparison_runner, eye_lines
from napari_retseg.study.comparisons import decode_comparison
from napari_retseg.study.eye_groups import Member, assign_eyes, find_missing_pairs
from napari_retseg.study.review_priority import sort_worst_first

# File, person, visit, tree and the factor on every width. Image 6 is of another eye.
IMAGES = [
    ("a1", "007", 2, 0, 1.0),
    ("a2", "007", 10, 0, 1.1),
    ("a3", "007", 10, 0, 1.1),
    ("b1", "B", 2, 1, 1.0),
    ("b2", "B", 10, 1, 1.0),
    ("b3", "B", 1, 2, 1.0),
]
REORDERED_VISITS = [10, 2, 10, 10, 2, 20]  # each person then has pairs that are not yet compared
TABLES = ("eyes.csv", "persons.csv", "vessel_changes.csv")


def write_metadata(root, **changes):
    table = pd.DataFrame([row[:3] for row in IMAGES], columns=["file", "person", "visit"])
    table.assign(file=table["file"] + ".png", **changes).to_csv(root / "table.csv", index=False)
    return root / "table.csv"


def run_batch(root, **options):
    settings = rs.BatchSettings(measure=True, workers=1)
    options.setdefault("metadata", root / "table.csv")
    options["preparation"] = rs.Preparation(vessels="dark")  # a drawing is not taken for a retina
    return rs.segment_files(
        root / "images", root / "results", ThresholdMethod(), settings=settings, **options
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("visits")
    for seed, (name, _, _, tree, factor) in enumerate(IMAGES):
        covers = draw_tree(
            grow_tree(tree), 300, factor, factor, lambda p, shift=seed: p + shift / 3
        )
        save_image(root / f"images/{name}.png", render_tree(*covers, seed=seed))
    write_metadata(root)
    with use_networks(FakeNetworks()):
        run_batch(root)
    return root


@pytest.fixture
def root(original, tmp_path, anatomy):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.fixture
def study(root):
    return rs.open_study(root / "results")


@pytest.fixture
def compared(monkeypatch):
    """Grows by one item for each pair of Eyes that is compared."""
    calls, compare = [], comparison_job.compare_eyes
    monkeypatch.setattr(comparison_job, "compare_eyes", lambda *a: calls.append(a) or compare(*a))
    return calls


def load_tables(study):
    return study.eye_table, study.person_table, study.vessel_changes


def assert_files_are_current(study):
    files = [pd.read_csv(study.folder / name) for name in TABLES]
    for file, table in zip(files, load_tables(study), strict=True):
        assert list(file) == list(table)
        np.testing.assert_allclose(file["calibre_change"], table["calibre_change"])


def test_each_eye_and_visit_has_a_row_with_its_change_from_baseline(study):
    eyes = study.eye_table
    assert eyes[["person", "visit", "images"]].to_numpy().tolist() == [
        ["007", "2", "1"],
        ["007", "10", "2, 3"],
        ["B", "1", ""],
        ["B", "2", "4"],
        ["B", "10", "5"],
    ]
    np.testing.assert_array_equal(eyes["visit_index"], [0, 1, np.nan, 0, 1])
    np.testing.assert_array_equal(eyes["time_from_baseline"], [0, 8, np.nan, 0, 8])
    np.testing.assert_allclose(eyes["calibre_change"], [np.nan, 0.1, np.nan, np.nan, 0], atol=0.02)
    assert eyes["calibre_change_low"][1] > 0 > eyes["calibre_change_low"][4]
    widths = study.table["major_width"]
    assert widths[1:3].min() <= eyes["major_width"][1] <= widths[1:3].max()
    assert_files_are_current(study)
    assert (study.folder / "eyes.csv").read_text().splitlines()[1].startswith("'007,left,2,0,")
    vessels = study.vessel_changes
    assert set(zip(vessels["baseline_number"], vessels["follow_up_number"], strict=True)) == {
        (1, 2),
        (1, 3),
        (4, 5),
    }
    assert study.get_registration(1, 3).map_points((100, 100)) == pytest.approx([99.3] * 2, abs=0.2)


def test_a_misfiled_image_is_doubted_left_out_and_listed_for_review(study):
    doubted = study.table["doubts"].str.contains("do not match")
    assert study.table["number"][doubted].tolist() == [6]
    assert "do not match" in (study.folder / "results.csv").read_text().splitlines()[6]
    assert "do not match" in sort_worst_first(study.table)["why"][5]
    assert np.isnan(study.eye_table["major_width"][2])
    with pytest.raises(rs.RetsegError, match="no current registration"):
        study.get_registration(6, 4)


def test_refiling_the_image_clears_its_doubt_and_repeats_no_comparison(root, study, compared):
    study.set_metadata(write_metadata(root, person=["007"] * 3 + ["B", "B", "C"]))
    assert not study.table["doubts"].str.contains("registration").any()
    assert study.eye_table["image_count"].tolist() == [1, 2, 1, 1, 1]
    assert not compared
    assert_files_are_current(study)


def test_a_correction_updates_the_change_of_its_own_pairs(study, compared):
    before, eye = study.eye_table, study.eye(5)
    study.save(5, eye.corrected(mask=erase_rows(eye.mask, 60, 70)))
    assert len(compared) == 2  # with its baseline, and with the misfiled image
    assert (
        pd.read_csv(study.folder / "eyes.csv")["calibre_change"][4] != before["calibre_change"][4]
    )
    expected = rs.measure_change(study.eye(4), study.eye(5)).summary["calibre_change"]
    assert study.eye_table["calibre_change"][4] == pytest.approx(expected)
    assert_files_are_current(study)
    study.set_verdict(1, rs.Verdict(True))
    assert len(compared) == 2


def test_no_outdated_change_survives_a_crash_after_a_correction(study):
    eye = study.eye(1)
    study.save_corrections(1, eye.corrected(mask=erase_rows(eye.mask, 60, 70)))
    assert not any((study.folder / name).exists() for name in TABLES)
    reopened = rs.open_study(study.folder)
    assert np.isnan(pd.read_csv(study.folder / "eyes.csv")["calibre_change"][:3]).all()
    reopened.refresh()
    assert pd.read_csv(study.folder / "eyes.csv")["calibre_change"][1] == pytest.approx(
        0.1, abs=0.02
    )


def test_excluding_the_baseline_moves_it(study):
    study.set_verdict(4, rs.Verdict(False))
    study.set_verdict(6, rs.Verdict(False))
    eyes = study.eye_table.query("person == 'B'")
    assert eyes["baseline_visit"].tolist() == ["", "", "10"]
    assert eyes["calibre_change"].isna().all()
    assert_files_are_current(study)


def test_a_moved_fovea_is_doubted_in_the_image_that_disagrees(study):
    study.save(3, study.eye(3).corrected(fovea=(190, 200)))
    assert study.table["number"][
        study.table["doubts"].str.contains("fovea disagrees")
    ].tolist() == [3]


def test_an_interrupted_batch_resumes_with_the_missing_persons(root, compared):
    def interrupt(done, total):
        if (done, total) == (1, 2):
            raise KeyboardInterrupt

    write_metadata(root, visit=REORDERED_VISITS)
    with pytest.raises(KeyboardInterrupt):
        run_batch(root, progress=interrupt)
    assert "Not yet compared" in (root / "results/eyes.csv").read_text()
    compared.clear()
    run_batch(root)
    assert len(compared) == 3  # person B's
    run_batch(root)
    assert len(compared) == 3


def test_an_ambiguous_order_is_refused_and_leaves_no_tables(root):
    metadata = write_metadata(root, visit=["03/04/2021", "04/03/2021", "04/03/2021"] * 2)
    report = run_batch(root, metadata=metadata)
    assert any("ambiguous" in note for note in report.notes)
    assert not any((root / "results" / name).exists() for name in TABLES)
    with pytest.raises(rs.RetsegError, match="ambiguous"):
        _ = rs.open_study(root / "results").eye_table


def test_persons_average_eyes_and_never_visits(root, study):
    sides = ["R", "R", "R", "L", "L", "L"]
    study.set_metadata(write_metadata(root, person=["P"] * 5 + [""], eye=sides))
    eyes, persons = study.eye_table, study.person_table
    assert eyes["person"].tolist() == ["P"] * 4 + [""]
    assert persons[["visit", "eye_count"]].to_numpy().tolist() == [["2", 2], ["10", 2]]
    assert persons["major_width"][0] == pytest.approx(eyes["major_width"][[0, 2]].mean())
    assert persons["calibre_change"][1] == pytest.approx(0.05, abs=0.015)


def test_a_copy_under_the_wrong_person_is_the_one_left_out(root):
    shutil.copy(root / "images/b2.png", root / "images/a4.png")
    with (root / "table.csv").open("a") as file:
        file.write("a4.png,007,20\n")
    run_batch(root)
    study = rs.open_study(root / "results")
    assert study.table["number"][study.table["doubts"].str.contains("match")].tolist() == [6, 7]
    assert study.eye_table["images"].tolist() == ["1", "2, 3", "", "", "4", "5"]


def test_an_edited_table_is_archived(study):
    (study.folder / "eyes.csv").write_text("my notes")
    study.set_verdict(6, rs.Verdict(False))
    assert [path.read_text() for path in study.folder.glob("replaced/*/eyes.csv")] == ["my notes"]
    assert_files_are_current(study)


def test_a_correction_recomputes_one_person_and_gives_the_same_files(root, study, monkeypatch):
    study.set_metadata(write_metadata(root, person=["é"] * 3 + ["B", "B", ""]))
    loaded, build = [], eye_lines.build_eye_tables
    monkeypatch.setattr(
        eye_lines, "build_eye_tables", lambda s: loaded.extend(s.images["number"]) or build(s)
    )
    study.set_verdict(2, rs.Verdict(False))
    study.set_verdict(6, rs.Verdict(False))
    assert loaded == [1, 2, 3, 6]
    for name, table in zip(TABLES, load_tables(study), strict=True):
        contents = (study.folder / name).read_bytes(), encode_table(table)
        frames = (pd.read_csv(BytesIO(content.replace(b"'", b""))) for content in contents)
        pd.testing.assert_frame_equal(*frames, check_dtype=False)
    assert study.eye_table["images"].tolist() == ["4", "5", "1", "3", ""]


def test_a_table_added_later_is_compared_on_several_threads(root, study, monkeypatch):
    barrier, compare = threading.Barrier(2, timeout=60), comparison_runner.run_comparison_job

    def compare_together(job):
        barrier.wait()
        return compare(job)

    monkeypatch.setattr(thread_pool, "count_cores", lambda: 2)
    monkeypatch.setattr(comparison_runner, "run_comparison_job", compare_together)
    study.set_metadata(write_metadata(root, visit=REORDERED_VISITS))
    assert study.eye_table["calibre_change"][1] == pytest.approx(-0.05, abs=0.02)


def test_a_cluster_makes_the_same_comparisons(root, study, compared):
    write_metadata(root, visit=REORDERED_VISITS)
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster:
        run_batch(root, scheduler=cluster.scheduler_address)
        prefixes = cluster.scheduler.task_prefixes
        assert sum(prefix.state_counts["memory"] for prefix in prefixes.values()) == 2
    compared.clear()
    expected = rs.measure_change(study.eye(5), study.eye(4)).summary["calibre_change"]
    assert study.eye_table["calibre_change"][3] == pytest.approx(expected)
    assert not compared


def test_without_persons_each_image_is_an_eye_and_no_table_is_written(run, out):
    run()
    study = rs.open_study(out)
    assert study.eye_table["major_width"].tolist() == study.table["major_width"].tolist()
    assert study.person_table.empty
    assert study.vessel_changes.empty
    assert not any((out / name).exists() for name in TABLES)


def test_a_stored_comparison_of_version_1_is_read():
    data = (Path(__file__).parents[1] / "stored/comparison-1.json").read_bytes()
    comparison = decode_comparison(data)
    assert comparison.summary["calibre_change"] == pytest.approx(0.1, abs=0.02)
    registration = rs.Registration.from_dict(comparison.registration)
    assert registration.map_points((100, 100)) == pytest.approx([99.3] * 2, abs=0.2)
    assert decode_comparison(data.replace(b'"version": 1', b'"version": 2')) is None


def resolve_person(members, eyes):
    """Compare as a job does, where images register if they have the same item of ``eyes``."""
    links = {}
    while pairs := find_missing_pairs(members, links):
        links |= {(a, b): () if eyes[a] == eyes[b] else None for a, b in pairs}
    return links, assign_eyes(members, links)


@given(st.lists(st.integers(0, 5), min_size=3, max_size=40), st.data())
def test_exactly_the_foreign_image_is_left_out_after_linearly_many_pairs(visits, data):
    members = sorted(Member(visit, number, "left") for number, visit in enumerate(visits))
    foreign = data.draw(st.integers(0, len(visits) - 1))
    links, assignments = resolve_person(members, [n == foreign for n in range(len(visits))])
    assert [n for n, assignment in assignments.items() if assignment.doubts] == [foreign]
    assert [n for n, assignment in assignments.items() if not assignment.is_included] == [foreign]
    assert len(links) <= 17 * len(members)
    own = [member for member in members if member.number != foreign]
    assert all((own[0].number, later.number) in links for later in own[1:])


@pytest.mark.parametrize(
    ("sides", "eyes", "expected_sides", "doubted"),
    [
        (["left", "left"], "ab", ["left", "left"], [0, 1]),
        (["left", "", "left"], "aaa", ["left"] * 3, []),
        (["right", "left", "left"], "aaa", ["left"] * 3, [0]),
        (["left", "left", "right"], "aab", ["left", "left", "right"], [2]),
        (["left", "right"] * 2, "abab", ["left", "right"] * 2, []),
        (
            ["left", "right", ""] * 2,
            "abbaba",
            ["left", "right", "right", "left", "right", "left"],
            [],
        ),
    ],
)
def test_vessels_decide_the_side_and_the_doubts(sides, eyes, expected_sides, doubted):
    members = [Member(number, number, side) for number, side in enumerate(sides)]
    _, assignments = resolve_person(members, eyes)
    assert [assignments[n].side for n in range(len(sides))] == expected_sides
    assert [n for n in range(len(sides)) if assignments[n].doubts] == doubted
    assert all(assignment.is_included for assignment in assignments.values())


def test_one_image_of_each_eye_needs_no_comparison():
    assert find_missing_pairs([Member(0, 1, "left"), Member(0, 2, "right")], {}) == []
    repeats = [Member(0, number, "left") for number in range(3)]
    assert find_missing_pairs(repeats, {}) == list(combinations(range(3), 2))
