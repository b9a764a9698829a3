"""Opening a results directory of release 0.1, whose store was a hidden ledger.

Nothing in the directory changes, and ``study.sqlite`` is added. The ledger holds a record for each
input, by task and absolute path, and the digest of every file that a run wrote. Its masks become
predictions, or corrections where the digest is not among those.
"""

import json
import os
import sqlite3
from contextlib import closing, suppress
from typing import Any

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.serialisation import pack_part
from napari_retseg.io.mask_io import read_mask
from napari_retseg.study.archive import OUTPUTS, hash_file
from napari_retseg.study.database import (
    CORRECTED,
    METADATA_COLUMNS,
    PREDICTED,
    RELEASED_STORE,
    Store,
    Transaction,
)
from napari_retseg.study.records import Record
from napari_retseg.study.recovery import check_only_masks_were_corrected, read_results
from napari_retseg.study.row_cells import set_failed_row, set_result_row
from napari_retseg.study.rows import RESERVED_COLUMNS

_LEDGER_KEY = "0.1"
"""The cache key of migrated results. It equals no other, so the next run predicts again."""


def migrate_study(store: Store) -> None:
    """Convert what an earlier release stored. ``Store`` itself migrates the schema."""
    _convert_ledger(store)
    if store.exists():
        with store.begin_read() as stored:
            has_reserved_name = not RESERVED_COLUMNS.isdisjoint(
                stored.get_entry(METADATA_COLUMNS, [])
            )
        if has_reserved_name:
            from napari_retseg.study.metadata_join import rename_reserved_columns

            with (
                suppress(RetsegError),
                store.begin_write() as stored,
            ):  # a read-only study still opens
                rename_reserved_columns(stored)


def _convert_ledger(store: Store) -> None:
    """Make the store from the ledger, if there is a ledger and no store."""
    ledger = store.directory / RELEASED_STORE
    if store.exists() or not ledger.is_file():
        return
    check_only_masks_were_corrected(store.directory)
    try:
        with closing(sqlite3.connect(ledger)) as database:
            entries = database.execute(
                "SELECT source, record FROM records ORDER BY rowid"
            ).fetchall()
            written = set(database.execute("SELECT path, digest FROM written"))
    except sqlite3.DatabaseError as error:
        raise RetsegError(f"Cannot read {ledger}: {error}.") from error
    sources = {tuple(json.loads(source)): json.loads(entry) for source, entry in entries}
    task = "measure" if {source[0] for source in sources} == {"measure"} else "segment"
    ledger_entries = {
        (file, page): entry for (kind, file, page), entry in sources.items() if kind == task
    }
    rows = {
        (row["file"], int(row["page"]) - 1 if row.get("page") else None): row
        for row in read_results(store.directory)
        if row.get("file")
    }
    with store.begin_create() as stored:
        if stored.get_entry("task"):  # another process has migrated it
            return
        stored.set_entry("task", task)
        for path in store.directory.glob("settings-*.json"):
            with suppress(ValueError):
                stored.set_entry(path.name, json.loads(path.read_bytes()))
        # An input that failed has no record, and gets one from the next run that finds it.
        for number, key in enumerate(dict.fromkeys([*rows, *ledger_entries]), 1):
            entry, row = ledger_entries.get(key), rows.get(key, {})
            record = Record(number, "", file=key[0], page=key[1])
            record.requested_outputs = ["mask"] if task == "segment" else ["segments"]
            if entry:
                _import_ledger_entry(stored, record, entry, row, written)
            # The released table listed the last run's inputs alone, unless that run was killed.
            record.retired = bool(rows) and not row
            stored.set_record(record)
            if record.retired:
                continue
            if entry and row.get("status") != "failed":
                set_result_row(stored, record, entry["values"] | entry["summary"])
            else:
                set_failed_row(stored, record, row["reason"], row.get("settings", ""))
        stored.set_entry("table", {"change": stored.get_last_change()})


def _import_ledger_entry(
    store: Transaction,
    record: Record,
    entry: dict[str, Any],
    row: dict[str, str],
    written: set[tuple[bytes, str]],
) -> None:
    record.name, record.content, record.row_key = entry["name"], entry["content"], _LEDGER_KEY
    record.requested_outputs = [
        kind for kind in OUTPUTS if kind in entry["files"] or kind in record.requested_outputs
    ]
    record.outputs = {kind: digest for kind, digest in entry["files"].items() if kind != "mask"}
    if settings := store.get_entry(row.get("settings", "")):
        record.settings = row["settings"]
        if not entry["summary"]:  # the released settings named measuring even if none was done
            store.set_entry(
                record.settings, {k: v for k, v in settings.items() if k != "measuring"}
            )
    path = store.directory / record.get_output_path("mask")
    digest = hash_file(path)
    is_predicted = (os.fsencode(record.get_output_path("mask")), digest) in written
    # An edit that no run has seen is left in its file, to be imported like any other.
    if "mask" in record.requested_outputs and digest and (is_predicted or digest == entry["edit"]):
        mask = read_mask(path, 0)
        record.mask_file, record.shape = digest, list(mask.shape)
        store.set_parts(
            record.number,
            PREDICTED if is_predicted else CORRECTED,
            {"mask": pack_part("mask", mask)},
        )
        record.part_keys = {"mask": _LEDGER_KEY} if is_predicted else {}
        record.corrected = [] if is_predicted else ["mask"]
