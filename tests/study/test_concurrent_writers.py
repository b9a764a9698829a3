"""Two writers correct one study, and every edit is kept."""

import numpy as np
import pytest
from study.fakes import ThresholdMethod, erase_rows, make_image

import napari_retseg as rs


@pytest.fixture
def writers(run, out):
    run()
    return rs.open_study(out, grader="AB"), rs.open_study(out, grader="CD")


def set_class(eye, rows, label):
    classes = eye.classes
    classes[rows] = label * eye.mask[rows]
    return eye.corrected(classes=classes)


def test_class_edits_of_different_vessels_both_stand(writers, caplog):
    first, second = writers
    original, stale = first.eye(1), second.eye(1)
    first.save(1, set_class(original, np.s_[40:60], 2))
    row = second.save(1, set_class(stale, np.s_[140:160], 1))
    expected = set_class(set_class(original, np.s_[40:60], 2), np.s_[140:160], 1)
    assert np.array_equal(first.eye(1).classes, expected.classes)
    assert row["artery_total_length"] == expected.summary["artery_total_length"]
    assert row["grader"] == "AB, CD" and not caplog.records


def test_the_later_of_colliding_edits_stands_and_the_earlier_is_in_the_history(writers, caplog):
    first, second = writers
    original, stale = first.eye(1), second.eye(1)
    first.save(1, set_class(original, np.s_[40:60], 2).corrected(fovea=(90, 90)))
    second.save(1, set_class(stale, np.s_[50:60], 3).corrected(fovea=(80, 80)))
    merged = first.eye(1)
    assert set(merged.classes[40:50].flat) == {0, 2} and set(merged.classes[50:60].flat) == {0, 3}
    assert merged.fovea == (80, 80)
    classes, fovea, later_classes, later_fovea = first.get_history(1)
    assert (fovea.grader, fovea.delta, fovea.base_revision) == ("AB", (90, 90), 0)
    assert len(classes.delta.indices) == original.mask[40:60].sum()
    assert (later_classes.overrides, later_fovea.overrides) == (classes.revision, fovea.revision)
    assert caplog.text.count("that AB saved") == 2
    assert list(first.history.grader) == ["AB", "AB", "CD", "CD"]


def test_an_overridden_verdict_keeps_its_reason(writers, caplog):
    first, second = writers
    first.set_verdict(1, rs.Verdict(False, "cataract"))
    assert second.set_verdict(1, rs.Verdict(True))["verdict"] == "accepted"
    assert first.get_history(1)[0].delta == rs.Verdict(False, "cataract")
    assert caplog.text.count("overrides the verdict") == 1
    second.set_verdict(1, rs.Verdict(False, "glare"))
    assert caplog.text.count("overrides the verdict") == 1


def test_reverting_removes_only_the_writers_own_pixels(writers):
    first, second = writers
    original, stale = first.eye(1), second.eye(1)
    first.save(1, original.corrected(mask=erase_rows(original.mask)))
    second.save(1, stale.corrected(mask=erase_rows(stale.mask, 120)))
    first.save(1, original)
    assert np.array_equal(first.eye(1).mask, erase_rows(original.mask, 120))


def test_trunk_choices_and_strokes_merge(writers):
    first, second = writers
    eyes = first.eye(1), second.eye(1)
    for index, (study, eye) in enumerate(zip(writers, eyes, strict=True)):
        strokes = eye.strokes
        strokes[50 + index] = 1 + index
        choice = rs.TrunkChoice("exclude", 70.0 + index, 80.0)
        study.save(1, eye.corrected(strokes=strokes, trunks=[choice]))
    merged = first.eye(1)
    assert [choice.row for choice in merged.trunk_choices] == [70, 71]
    assert merged.strokes[49:53, 0].tolist() == [0, 1, 2, 0]


def test_an_edit_made_on_another_mask_changes_only_its_own_pixels(writers):
    study = writers[0]
    original, other = study.eye(1), rs.analyse(make_image(0), method=ThresholdMethod(level=1.4))
    first, second = map(tuple, np.argwhere(other.arteries & original.arteries)[[0, -1]])
    classes, mask = other.classes, other.mask.copy()
    classes[first], mask[second] = 2, False
    study.commit(1, other, other.corrected(mask=mask, classes=classes))
    stored = study.eye(1)
    assert list(map(tuple, np.argwhere(stored.mask != original.mask))) == [second]
    assert np.array_equal(stored.classes != 0, stored.mask) and stored.classes[first] == 2
    assert (stored.confidence == 100).sum() == 1
