"""Corrections in the store, and the file in ``masks/`` that shows each mask to other programs.

The store holds the predicted mask and any corrected one. The file shows whichever is in use, and
the record has the file's digest. A file with another digest is therefore someone's edit, and is
imported as the correction before anything else is done. The store always changes first and the
file second, so a crash between them leaves a stale file, never one that seems edited.
"""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from napari_retseg.core.array_types import Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_store import Author
from napari_retseg.eye.serialisation import pack_part, unpack_part
from napari_retseg.io.mask_io import encode_mask, read_mask
from napari_retseg.study.archive import Archive, hash_bytes, hash_file, write_file
from napari_retseg.study.correction_writer import replace_corrections
from napari_retseg.study.database import CORRECTED, PREDICTED, Store, Transaction
from napari_retseg.study.records import Record

_FILE = Author(source="file")


def has_mask_file_changed(directory: Path, record: Record) -> bool:
    path = directory / record.get_output_path("mask")
    digest = hash_file(path)
    unreadable = digest is None and path.exists()
    return "mask" in record.requested_outputs and (unreadable or digest != record.mask_file)


def import_mask_file(store: Transaction, record: Record, archive: Archive) -> None:
    """Make an edit of the mask's file the correction. Removing the file reverts such an edit.

    Raises RetsegError, and changes nothing, if the file cannot be used.
    """
    if not has_mask_file_changed(store.directory, record):
        return
    path = store.directory / record.get_output_path("mask")
    _restore_spelling(path)
    digest = hash_file(path)  # first: if the file changes as it is read, it is read again later
    corrected = store.get_parts(record.number, CORRECTED).get("mask")
    predicted = store.get_parts(record.number, PREDICTED).get("mask")
    if not path.parent.exists():
        _restore_mask_directory(store, record)
    if not path.exists():
        if corrected and not record.is_mask_file_stale and _was_only_edited_as_file(store, record):
            archive_corrected_mask(store, record, archive)
            replace_corrections(store, record, {"mask": None}, _FILE)
        record.is_mask_file_stale = bool(corrected or predicted)
    else:
        mask = read_mask(path, 0)
        if record.shape and mask.shape != tuple(record.shape):
            raise RetsegError(
                f"masks/{path.name} was edited, and now has shape {mask.shape}, but its "
                f"photograph has {tuple(record.shape)}. Save it at that size, or move it away."
            )
        if not _is_equal_to_packed(mask, corrected or predicted):
            # The other program may have had the file open since before the viewer's correction.
            if corrected and not record.edited_elsewhere:
                archive_corrected_mask(store, record, archive)
            archive.copy_file(record.get_output_path("segments"))
            edit = None if _is_equal_to_packed(mask, predicted) else pack_part("mask", mask)
            replace_corrections(store, record, {"mask": edit}, _FILE)
            record.edited_elsewhere = edit is not None
        record.is_mask_file_stale = False
    record.mask_file = digest
    store.set_record(record)


def _restore_spelling(path: Path) -> None:
    """A copy made on a Mac may spell an accented name with other characters."""
    for form in "NFD", "NFC":
        other = path.with_name(unicodedata.normalize(form, path.name))
        if not path.exists() and other.exists():
            other.rename(path)


def _restore_mask_directory(store: Transaction, record: Record) -> None:
    """With the whole directory gone, as in a partial copy, nobody chose to give up a correction."""
    for other in store.list_records():
        if other.mask_file:
            other.mask_file, other.is_mask_file_stale = None, True
            store.set_record(other)
    record.is_mask_file_stale = True
    (store.directory / record.get_output_path("mask")).parent.mkdir()


def _was_only_edited_as_file(store: Transaction, record: Record) -> bool:
    """Whether the corrected mask holds no work from Review or a script, and is not accepted."""
    sources = {e.source for e in store.log.get_history(record.number) if e.part == "mask"}
    return sources <= {"file"} and not (record.verdict and record.verdict[0])


def import_or_archive_file(store: Transaction, record: Record, archive: Archive) -> None:
    """Before the mask file is rewritten: import its edit, or archive it if it is unusable."""
    try:
        import_mask_file(store, record, archive)
    except RetsegError:
        archive.copy_file(record.get_output_path("mask"))
        record.mask_file = hash_file(store.directory / record.get_output_path("mask"))
        store.set_record(record)


def archive_corrected_mask(store: Transaction, record: Record, archive: Archive) -> None:
    if packed := store.get_parts(record.number, CORRECTED).get("mask"):
        archive.write(record.get_output_path("mask"), encode_mask(unpack_part("mask", packed)))


def write_mask_file(store: Transaction, record: Record, predicted_png: bytes | None = None) -> None:
    """Write the mask in use, if its file is stale and nobody has edited that meanwhile."""
    path = store.directory / record.get_output_path("mask")
    if not record.is_mask_file_stale or (
        path.exists() and has_mask_file_changed(store.directory, record)
    ):
        return
    corrected = store.get_parts(record.number, CORRECTED).get("mask")
    content = None if corrected else predicted_png
    if not content and (
        packed := corrected or store.get_parts(record.number, PREDICTED).get("mask")
    ):
        content = encode_mask(unpack_part("mask", packed))
    if content is None:
        path.unlink(missing_ok=True)
    elif hash_file(path) != hash_bytes(content):
        write_file(path, content)
    record.mask_file, record.is_mask_file_stale = hash_bytes(content) if content else None, False
    store.set_record(record)


def update_mask_files(store: Store, numbers: Iterable[int]) -> None:
    """Call ``write_mask_file`` for the images ``numbers``, in a transaction of their own."""
    with store.begin_write() as stored:
        for number in numbers:
            write_mask_file(stored, stored.get_record(number))


def _is_equal_to_packed(mask: Mask, packed: bytes | None) -> bool:
    return packed is not None and np.array_equal(mask, unpack_part("mask", packed))
