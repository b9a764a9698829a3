"""Commit one grader's edits to a study, merged with those of other writers."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_store import Author, Commit
from napari_retseg.eye.corrections import Corrections, check_verdict
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.serialisation import Verdict, pack_part, unpack_part
from napari_retseg.io.image_id import compute_image_id
from napari_retseg.preprocessing.prepared_image import as_mask
from napari_retseg.study import mask_sync
from napari_retseg.study.archive import Archive
from napari_retseg.study.correction_writer import commit_corrections, replace_corrections
from napari_retseg.study.database import PREDICTED, Store, Transaction

type _GetStates = Callable[[Transaction], tuple[Corrections, Corrections]]


class StudyEditor:
    """Writes corrections and mask files, and tracks which revision of each image it has loaded.

    It measures nothing: a commit marks the image's row as outdated.
    """

    def __init__(self, store: Store, archive: Archive) -> None:
        self._store, self._archive = store, archive
        with store.begin_read() as stored:
            self._opened_revision = stored.log.get_revision()
        self.loaded_revisions: dict[int, int] = {}

    def commit_eye(self, number: int, eye: Eye, author: Author) -> Commit:
        """Commit what has changed in ``eye`` since it was loaded or last committed."""
        if self._is_loaded_from_study(number, eye):
            commit = self.commit_change(number, eye.with_corrections(eye.origin.saved), eye, author)
            revision = max((eye.origin.saved.revision, *commit.revisions))
            eye.origin.saved = Corrections(eye.corrections.packed, revision)
        else:  # the mask of another analysis is stored in full
            with self._store.begin_read() as stored:
                current = stored.log.load_corrections(stored.get_record(number).number)
            mask = current.packed.get("mask") if "mask" in eye.corrections else None
            before = Corrections({"mask": mask}, current.revision)
            commit = self._commit(number, eye, author, lambda _: (before, eye.corrections))
        _log_conflicts(commit)
        return commit

    def commit_change(self, number: int, before: Eye, after: Eye, author: Author) -> Commit:
        """Commit the difference between two Eyes of image ``number``."""
        old, new = before.corrections, after.corrections
        if self._is_loaded_from_study(number, after) or "mask" not in new.list_differences(old):
            return self._commit(number, after, author, lambda _: (old, new))

        def rebase_mask(stored: Transaction) -> tuple[Corrections, Corrections]:
            """These Eyes may have another prediction, so only their changed pixels apply."""
            corrected = stored.log.load_corrections(number).packed.get("mask")
            predicted = stored.get_parts(number, PREDICTED).get("mask")
            current = corrected or predicted
            mask = unpack_part("mask", current) if current else before.mask
            packed = pack_part("mask", np.where(before.mask != after.mask, after.mask, mask))
            rebased = None if packed == predicted else packed
            return old.updated({"mask": corrected}), new.updated({"mask": rebased})

        return self._commit(number, after, author, rebase_mask)

    def commit_verdict(self, number: int, verdict: Verdict | None, author: Author) -> None:
        """Set or clear a verdict. One that another writer set since loading is a conflict."""
        check_verdict(verdict)
        with self._store.begin_write() as stored:
            record, current = stored.get_record(number), stored.log.load_corrections(number)
            revision = self.loaded_revisions.get(number, self._opened_revision)
            is_concurrent = any(
                entry.part == "verdict" for entry in stored.log.get_history(number, revision)
            )
            before = Corrections(current.packed, min(revision, current.revision))
            after = before.updated({"verdict": pack_part("verdict", verdict) if verdict else None})
            if is_concurrent and verdict:
                before = before.without("verdict")
            commit = commit_corrections(stored, record, before, after, author)
        self.loaded_revisions[number] = commit.corrections.revision
        _log_conflicts(commit)

    def replace_mask(self, number: int, mask: ArrayLike, author: Author) -> None:
        """Replace the whole mask, after archiving a corrected one."""
        with self._store.begin_write() as stored:
            record = stored.get_record(number)
            packed = pack_part("mask", as_mask(mask, tuple(record.shape) or np.shape(mask), "mask"))
            mask_sync.import_or_archive_file(stored, record, self._archive)
            is_predicted = packed == stored.get_parts(record.number, PREDICTED).get("mask")
            mask_sync.archive_corrected_mask(stored, record, self._archive)
            replace_corrections(stored, record, {"mask": None if is_predicted else packed}, author)
            record.edited_elsewhere = not is_predicted
            stored.set_record(record)
        mask_sync.update_mask_files(self._store, [number])

    def _commit(self, number: int, eye: Eye, author: Author, get_states: _GetStates) -> Commit:
        """Commit the change between the two states that ``get_states`` reads in the transaction."""
        is_from_study = self._is_loaded_from_study(number, eye)
        image_id = None if is_from_study else compute_image_id(eye.image)

        def get_eye_prediction(part: str) -> Mask:
            return getattr(eye.reverted(part), part)

        with self._store.begin_write() as stored:
            record = stored.get_record(number)
            if not is_from_study and image_id != record.pixels:
                raise RetsegError(f"eye is not of {record.get_plane().name}, image {number}.")
            with suppress(RetsegError):  # an unusable file is archived below if it is replaced
                mask_sync.import_mask_file(stored, record, self._archive)
            before, after = get_states(stored)
            if "mask" in after.list_differences(before):
                mask_sync.import_or_archive_file(stored, record, self._archive)
                if "mask" not in record.part_keys and "mask" not in after:  # no stored prediction
                    after = after.updated({"mask": pack_part("mask", eye.mask)})
                if not is_from_study or (
                    "mask" not in after and "mask" in eye.origin.job.corrections
                ):
                    mask_sync.archive_corrected_mask(stored, record, self._archive)
            get_prediction = get_eye_prediction if is_from_study else None
            commit = commit_corrections(stored, record, before, after, author, get_prediction)
        self.loaded_revisions[record.number] = commit.corrections.revision
        if record.is_mask_file_stale:
            mask_sync.update_mask_files(self._store, [number])
        return commit

    def _is_loaded_from_study(self, number: int, eye: Eye) -> bool:
        """Return whether ``eye`` derives from this study's Eye of image ``number``."""
        if not eye.origin or eye.origin.job.study_directory != self._store.directory.resolve():
            return False
        loaded = eye.origin.job.record
        with self._store.begin_read() as stored:
            record = stored.get_record(number)
        is_same_file = (loaded.content, loaded.page) == (record.content, record.page)
        is_same_image = is_same_file or (loaded.pixels and loaded.pixels == record.pixels)
        return loaded.number == record.number and bool(is_same_image)


def _log_conflicts(commit: Commit) -> None:
    for earlier in commit.conflicts:
        logging.getLogger("napari_retseg").warning(
            f"This edit of image {earlier.number} overrides the {earlier.part} that "
            f"{earlier.grader or 'another writer'} saved at {earlier.time}. That one stays in "
            f"the history, as revision {earlier.revision}."
        )
