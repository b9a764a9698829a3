"""Commit corrections to a study, and update the record and row that depend on them."""

from collections.abc import Mapping
from functools import partial

from napari_retseg.eye.correction_merge import GetPrediction
from napari_retseg.eye.correction_store import Author, Commit
from napari_retseg.eye.corrections import ANNOTATION_PARTS, Corrections
from napari_retseg.eye.serialisation import Verdict, pack_part
from napari_retseg.study.archive import hash_bytes
from napari_retseg.study.database import ACCEPTED, PREDICTED, Transaction
from napari_retseg.study.records import Record
from napari_retseg.study.row_cells import set_pending_row, update_row


def commit_corrections(
    store: Transaction,
    record: Record,
    before: Corrections,
    after: Corrections,
    author: Author,
    get_prediction: GetPrediction | None = None,
) -> Commit:
    """Merge the change from ``before`` to ``after``, and clear the numbers that it outdates.

    ``get_prediction`` gives the masks that the author saw. By default they are the stored ones.
    """
    stored = store.log.load_corrections(record.number)
    get_prediction = get_prediction or partial(store.get_predicted_mask, record.number)
    commit = store.log.commit(record.number, before, after, author, get_prediction)
    merged = commit.corrections
    changed = merged.list_differences(stored)
    if not changed:
        return commit
    record.corrected = list(merged)
    if not merged:
        record.graders = []
    elif author.grader and author.grader not in record.graders:
        record.graders = [*record.graders, author.grader]
    if "mask" in changed:
        record.is_mask_file_stale, record.edited_elsewhere = True, False
    if "fov" in changed:
        record.corrected_fov = hash_bytes(merged.packed["fov"]) if "fov" in merged else None
    if "verdict" in changed:
        _record_verdict(store, record, merged.get("verdict"), author)
    if changed <= set(ANNOTATION_PARTS) and _is_row_still_valid(store, record, changed):
        record.revision += 1
        update_row(store, record)
    else:
        record.invalidate()
        set_pending_row(store, record)
    store.set_record(record)
    return commit


def replace_corrections(
    store: Transaction, record: Record, packed: Mapping[str, bytes | None], author: Author
) -> Commit:
    """Set whole parts, whatever is stored. None returns a part to its prediction."""
    stored = store.log.load_corrections(record.number)
    return commit_corrections(store, record, stored, stored.updated(packed), author)


def revalidate_acceptance(store: Transaction, record: Record) -> bool:
    """After a new prediction: withdraw an acceptance of another mask, or restore one of this mask.

    Returns whether the verdict changed.
    """
    is_accepted = bool(record.verdict and record.verdict[0])
    if "mask" in record.corrected or not (is_accepted or record.withdrawn_acceptance is not None):
        return False
    accepted, predicted = (
        store.get_parts(record.number, k).get("mask") for k in (ACCEPTED, PREDICTED)
    )
    if accepted is None or (accepted == predicted) == is_accepted:
        return False
    reason = record.verdict[1] if record.verdict else record.withdrawn_acceptance
    verdict = None if is_accepted else pack_part("verdict", Verdict(True, reason or ""))
    record.withdrawn_acceptance = reason if is_accepted else None
    replace_corrections(store, record, {"verdict": verdict}, Author(source="batch"))
    return True


def _record_verdict(
    store: Transaction, record: Record, verdict: Verdict | None, author: Author
) -> None:
    record.verdict = [verdict.accepted, verdict.reason] if verdict else None
    if author.source != "batch":
        record.withdrawn_acceptance = None
        # A later model replaces the prediction, but teaching needs what the grader saw.
        accepted_parts = (
            store.get_parts(record.number, PREDICTED) if verdict and verdict.accepted else {}
        )
        store.set_parts(
            record.number, ACCEPTED, {part: accepted_parts.get(part) for part in ("fov", "mask")}
        )


def _is_row_still_valid(store: Transaction, record: Record, changed: set[str]) -> bool:
    """Whether the verdict, if it is in ``changed``, neither withholds nor releases the numbers."""
    if "verdict" not in changed:
        return True
    row = store.get_row(record.number)
    is_excluded = record.verdict is not None and not record.verdict[0]
    return not is_excluded and row.get("verdict") != "excluded" and row.get("quality") != "reject"
