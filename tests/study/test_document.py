"""Two documents on one study: merging, collisions, and undo."""

import pytest
from study_fixture import results  # noqa: F401

import napari_retseg as rs
from napari_retseg.eye.document import EyeDocument

# ruff: noqa: F811


@pytest.fixture
def documents(results):
    studies = [rs.open_study(results, grader) for grader in ("AB", "CD")]
    documents = [EyeDocument(study.eye, study) for study in studies]
    for document in documents:
        document.get_eye(1)
    return documents


def erase_rows(start, stop):
    def change(eye):
        mask = eye.mask.copy()
        mask[start:stop] = False
        return eye.corrected(mask=mask)

    return change


def test_undo_reverts_only_the_documents_own_edit(documents, results):
    first, second = documents
    predicted = first.get_eye(1).mask
    first.correct(1, erase_rows(100, 150))
    second.correct(1, erase_rows(400, 450))
    assert not second.get_eye(1).mask[100:150].any()
    assert first.undo() == 1
    stored = rs.open_study(results).eye(1).mask
    assert (stored[100:150] == predicted[100:150]).all()
    assert predicted[400:450].any() and not stored[400:450].any()
    first.redo()
    assert second.pull_corrections(1) is False
    assert first.pop_conflicts() == second.pop_conflicts() == []


def test_both_documents_learn_of_a_collision(documents):
    first, second = documents
    first.correct(1, lambda eye: eye.corrected(fovea=(10, 10)))
    second.correct(1, lambda eye: eye.corrected(fovea=(20, 20)))
    first.find_overridden_edits(1)
    (earlier,), (later,) = first.pop_conflicts(), second.pop_conflicts()
    assert (earlier.other.grader, earlier.is_ours_later) == ("CD", False)
    assert (later.other.grader, later.is_ours_later) == ("AB", True)
    assert first.pull_corrections(1)
    assert first.get_eye(1).fovea == (20, 20)
    first.find_overridden_edits(1)
    assert first.pop_conflicts() == []
