"""Keep what a study derives from its persons current: the three tables, and the rows' doubts.

This module imports pandas only for a study that has persons.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.io.metadata_columns import find_role_column
from napari_retseg.study.archive import Archive, hash_file
from napari_retseg.study.database import Store, Transaction
from napari_retseg.study.executors import Cores, Executor
from napari_retseg.study.eye_groups import DOUBT_PREFIX

if TYPE_CHECKING:
    from napari_retseg.study.cohort_state import CohortState

EYES_TABLE, PERSONS_TABLE, VESSELS_TABLE = "eyes.csv", "persons.csv", "vessel_changes.csv"
TABLES = (EYES_TABLE, PERSONS_TABLE, VESSELS_TABLE)
_STATE, _COMPARED_REVISION = "eye tables", "compared revision"
_logger = logging.getLogger("napari_retseg")


def has_persons(store: Store) -> bool:
    """Return whether a metadata column's name suggests that it identifies the person."""
    with store.begin_read() as stored:
        columns = stored.get_entry("metadata columns", [])
    return any(find_role_column("person", {name: ["someone"]}) for name in columns)


def compare_persons(
    store: Store,
    archive: Archive,
    executor: Executor,
    progress: Callable[[int, int], None],
    warn: Callable[[str], object],
) -> None:
    """The batch's last stage: make every missing comparison. See ``update_comparisons``."""
    if not has_persons(store):
        return
    from napari_retseg.study.comparison_runner import update_comparisons

    if error := update_comparisons(store, archive, executor, progress, warn):
        warn(f"{error} Until then the study has no eyes.csv and no changes.")


def compare_corrected_images(store: Store, archive: Archive) -> None:
    """Compare again the persons whose images were corrected since the last call."""
    if not has_persons(store):
        return
    from napari_retseg.study.comparison_runner import update_comparisons

    with store.begin_read() as stored:
        since = stored.get_entry(_COMPARED_REVISION, 0)
        history = stored.log.get_history(None, since)
        # An image that is not yet measured again is compared by a later call.
        unmeasured = {n for n in {c.number for c in history} if not stored.get_record(n).row_key}
    if history:
        numbers = {correction.number for correction in history}
        with suppress(RetsegError):  # the next batch or eye_table makes what is missing
            update_comparisons(store, archive, None, None, _logger.warning, numbers)
        pending = [c.revision - 1 for c in history if c.number in unmeasured]
        with store.begin_write() as stored:
            stored.set_entry(_COMPARED_REVISION, min(pending, default=history[-1].revision))


def update_changes(
    store: Store, archive: Archive, progress: Callable[[int, int], None] | None = None
) -> bool:
    """Make every missing comparison, on all cores.

    Returns False, having done nothing, if the study has no persons, is read-only or is being filled
    by a batch.
    """
    if not has_persons(store):
        return False
    from napari_retseg.study.comparison_runner import update_comparisons

    try:
        with store.lock("run", timeout=0):
            pass
    except RetsegError:  # a batch holds the lock, or the study is read-only
        return False
    with closing(Cores(None)) as executor:
        update_comparisons(store, archive, executor, progress, _logger.warning)
    return True


def write_eye_outputs(store: Store, archive: Archive) -> None:
    """Put the doubts from registration in the rows, and write the tables if they are outdated.

    Only the persons whose rows have changed are computed again. A table that cannot be made current
    is deleted. One that the user has edited is archived first.
    """
    with store.begin_read() as stored:
        previous, version = stored.get_entry(_STATE, {}), stored.get_last_change()
    is_present = all((store.directory / name).exists() for name in previous.get("digests", ()))
    if (previous.get("version") == version and is_present) or not (previous or has_persons(store)):
        return
    from napari_retseg.study.cohort_state import load_changed_persons
    from napari_retseg.study.eye_lines import encode_eye_lines, iterate_table_chunks

    with store.lock("table"):
        with store.begin_read() as stored:
            previous, version = stored.get_entry(_STATE, {}), stored.get_last_change()
            state = None
            with suppress(RetsegError):  # two columns could be the person
                state = load_changed_persons(stored, previous.get("checkpoint"))
            has_tables = state is not None and state.has_persons and not state.order_error
            lines = encode_eye_lines(state) if state and has_tables and len(state.images) else None
        # Marked as a batch's, so that a viewer notices the doubts of images that it did not edit.
        with Store(store.directory, by_batch=True).begin_write() as stored:
            is_unchanged = stored.get_last_change() == version
            if state:
                _store_doubts(stored, state)
            if lines:
                lines.save(stored)
            version = stored.get_last_change() if is_unchanged else version
            checkpoint = [state.layout_digest, version] if state and has_tables else None
            stored.set_entry(_STATE, stored.get_entry(_STATE, {}) | {"checkpoint": checkpoint})
        digests = {}
        for name in TABLES:
            path = store.directory / name
            if hash_file(path) not in (None, previous.get("digests", {}).get(name)):
                archive.copy_file(name)
            if not has_tables:
                path.unlink(missing_ok=True)
        if state and has_tables:
            with store.begin_read() as stored:
                contents = iterate_table_chunks(stored, state.all_images)
                for name, chunks in zip(TABLES, contents, strict=True):
                    digests[name] = _write_file(store.directory / name, chunks)
        with store.begin_write() as stored:
            stored.set_entry(
                _STATE, {"version": version, "digests": digests, "checkpoint": checkpoint}
            )


def remove_eye_tables(store: Transaction) -> None:
    """Delete the tables as a row's numbers change, so that a crash cannot leave them outdated."""
    state = store.get_entry(_STATE, {})
    if state.get("version") is None:
        return
    for name, digest in state["digests"].items():
        if hash_file(store.directory / name) == digest:  # an edited file stays until it is archived
            with suppress(PermissionError):  # a spreadsheet has it open
                (store.directory / name).unlink()
    store.set_entry(_STATE, state | {"version": None})


def _write_file(path: Path, chunks: Iterable[bytes]) -> str:
    """Write a file atomically, and return its digest."""
    digest = hashlib.sha256()
    with write_atomically(path) as file:
        for chunk in chunks:
            file.write(chunk)
            digest.update(chunk)
    return digest.hexdigest()


def _store_doubts(store: Transaction, state: CohortState) -> None:
    from napari_retseg.study.cohort_state import replace_registration_doubts

    if "doubts" not in state.table:
        return
    for number, text in zip(state.table["number"].tolist(), state.table["doubts"], strict=True):
        doubts = state.get_doubts(number)
        if (doubts or DOUBT_PREFIX in text) and (row := store.get_row(number)).get("unit"):
            merged = replace_registration_doubts(row["doubts"], doubts)
            store.set_row(number, row | {"doubts": merged})
