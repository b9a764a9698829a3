"""Keeping ``results.csv`` equal to the store's rows."""

import hashlib
from pathlib import Path

from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.study.archive import TABLE, Archive
from napari_retseg.study.csv_lines import iterate_csv_chunks, update_line_cache
from napari_retseg.study.database import Store


def is_table_outdated(store: Store) -> bool:
    """Return whether rows have changed since ``results.csv`` was written, or it is missing."""
    with store.begin_read() as stored:
        is_changed = stored.get_entry("table", {}).get("change", 0) != stored.get_last_change()
    return is_changed or not (store.directory / TABLE).exists()


def write_results(store: Store, archive: Archive | None = None) -> None:
    """Bring ``results.csv`` up to date.

    If the user has edited the file, the columns that they added are stored with their images, and
    the file is archived before it is replaced.

    Parameters
    ----------
    store
        The study's store.
    archive
        Where an edited file goes. By default it is a new directory in ``replaced``.

    Raises
    ------
    RetsegError
        If the file cannot be written.
    """
    path = store.directory / TABLE
    with store.lock("table"):
        with store.begin_read() as stored:
            state, change = stored.get_entry("table", {}), stored.get_last_change()
        old_digest = None
        if path.exists():
            is_untouched = _get_file_signature(path) == state.get("stamp")
            old_digest = state["digest"] if is_untouched else _hash_file(path)
        if old_digest and (old_digest, change) == (state.get("digest"), state.get("change")):
            return
        # Every column that was ever written, so that none is taken for the user's in an old copy.
        written_columns = state.get("columns", [])
        if old_digest and old_digest not in (state.get("digest"), state.get("before")):
            edited = path.read_bytes()
            (archive or Archive(store.directory)).write(TABLE, edited)
            if written_columns:
                from napari_retseg.study.added_columns import import_added_columns

                import_added_columns(store, edited, written_columns)
        columns, change = update_line_cache(store)
        with write_atomically(path) as file:
            digest = hashlib.sha256()
            with store.begin_read() as stored:
                for chunk in iterate_csv_chunks(stored, columns):
                    digest.update(chunk)
                    file.write(chunk)
            # Both digests are stored first: after a crash, either file is known to be unedited.
            state = {
                "digest": digest.hexdigest(),
                "before": old_digest,
                "columns": list(dict.fromkeys([*written_columns, *columns])),
            }
            with store.begin_write() as stored:
                stored.set_entry("table", state | {"change": -1})
        state |= {"change": change, "stamp": _get_file_signature(path)}
        with store.begin_write() as stored:
            stored.set_entry("table", state)


def _get_file_signature(path: Path) -> list[int]:
    """Changes when the file does, which saves hashing a large table after each correction."""
    status = path.stat()
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _hash_file(path: Path) -> str:
    """Unlike ``hash_file`` this raises, so that an unreadable file is never overwritten."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
