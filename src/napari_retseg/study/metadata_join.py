"""Merging a user's table about the images into the study's metadata."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from napari_retseg.io.metadata_columns import normalise_text
from napari_retseg.io.metadata_table import Metadata, Row
from napari_retseg.io.metadata_values import Value, format_list, unify_spellings
from napari_retseg.study.database import METADATA_COLUMNS, Store, Transaction
from napari_retseg.study.records import Record
from napari_retseg.study.row_cells import update_row
from napari_retseg.study.rows import RESERVED_COLUMNS

COLUMN_SOURCES = "metadata sources"
"""The key of the stored name of the file that last supplied each metadata column."""


def join_metadata(store: Store, metadata: Metadata, only: set[int] | None = None) -> list[str]:
    """Add a table's values to those that the images already have.

    Columns and images that the table lacks are unchanged. An empty cell clears a value only if
    the table is a new version of the one that supplied the column: one with the same file name.

    Parameters
    ----------
    store
        The study's store. The values stay with each image, so later runs need no table.
    metadata
        The table.
    only
        The numbers of the images to match. By default it is all of them.

    Returns
    -------
    list of str
        Messages about the matching and about every changed value. They quote the table.

    Raises
    ------
    RetsegError
        If the rows cannot be matched to the images.
    """
    with store.begin_read() as stored:
        records = [record for record in stored.list_records() if not record.retired]
    selected = [record for record in records if only is None or record.number in only]
    matched = metadata.match_rows([record.get_plane() for record in selected])
    notes = [matched.notice] if matched.notice else []
    changes: dict[str, list[str]] = defaultdict(list)
    retained: dict[str, list[str]] = defaultdict(list)
    with store.begin_write() as stored:
        old_columns, sources = (
            stored.get_entry(METADATA_COLUMNS, []),
            stored.get_entry(COLUMN_SOURCES, {}),
        )
        names = _map_column_names(
            metadata, old_columns, _list_class_columns(stored, records), notes
        )
        rows = [row and {names[name]: row[name] for name in names} for row in matched.rows]
        synonyms = {role: names[synonym] for role, synonym in metadata.synonyms.items()}
        _adopt_stored_spellings(rows, records, selected, notes)
        for candidate, row in zip(selected, rows, strict=True):
            if row is None:
                continue
            record = stored.get_record(candidate.number)
            values = dict(record.metadata)
            for name, new in row.items():
                old = values.setdefault(name, None)
                if old is None or old == new:
                    values[name] = new
                elif (new is None and sources.get(name) != metadata.name) or (
                    # A synonym such as patient_id never replaces a person from another column.
                    name in synonyms and record.metadata.get(synonyms[name]) != old
                ):
                    retained[name].append(record.get_plane().name)
                else:
                    values[name] = new
                    changes[name].append(f"{record.get_plane().name} {_format_change(old, new)}")
            set_metadata(stored, record, values)
        columns = dict.fromkeys([*old_columns, *names.values()])
        stored.set_entry(METADATA_COLUMNS, [name for name in columns if name != "pixel_size"])
        stored.set_entry(COLUMN_SOURCES, sources | dict.fromkeys(names.values(), metadata.name))
    if old_columns and (added := [n for n in columns if n not in (*old_columns, "pixel_size")]):
        notes.append(f"{metadata.name} added the columns {format_list(added)}.")
    for name, items in changes.items():
        notes.append(f"{metadata.name} changed {name} for {format_list(items)}.")
    for name, items in retained.items():
        notes.append(f"{metadata.name} left the earlier {name} of {format_list(items)} as it was.")
    return notes


def set_metadata(stored: Transaction, record: Record, values: Row) -> None:
    """Replace the metadata of ``record``, and update its row if it has one."""
    if values == record.metadata:
        return
    if values.get("pixel_size") != record.metadata.get("pixel_size"):
        record.invalidate()
    record.metadata = values
    stored.set_record(record)
    if not record.retired:
        update_row(stored, record)


def rename_reserved_columns(stored: Transaction, extra_names: Collection[str] = ()) -> None:
    """Prefix ``metadata_`` to stored columns of the user's whose names are now reserved.

    Parameters
    ----------
    stored
        A writing transaction.
    extra_names
        Names to reserve besides the standard columns, such as those of a classifier.
    """
    columns = stored.get_entry(METADATA_COLUMNS, [])
    names = {n: f"metadata_{n}" for n in columns if n in RESERVED_COLUMNS or n in extra_names}
    if not names:
        return
    stored.set_entry(METADATA_COLUMNS, [names.get(name, name) for name in columns])
    sources = stored.get_entry(COLUMN_SOURCES, {})
    stored.set_entry(COLUMN_SOURCES, {names.get(k, k): source for k, source in sources.items()})
    for record in stored.list_records():
        record.metadata = {names.get(k, k): value for k, value in record.metadata.items()}
        stored.set_record(record)
        if row := stored.get_row(record.number):
            stored.set_row(record.number, {names.get(k, k): value for k, value in row.items()})


def _list_class_columns(stored: Transaction, records: Iterable[Record]) -> list[str]:
    run_settings = (stored.get_entry(name, {}) for name in {record.settings for record in records})
    return [
        name for values in run_settings for name in values.get("classifier", {}).get("columns", [])
    ]


def _map_column_names(
    metadata: Metadata, old_columns: Sequence[str], class_columns: Sequence[str], notes: list[str]
) -> dict[str, str]:
    """Each column's name in the study: not a reserved one, and spelled as it was before."""
    reserved = {*RESERVED_COLUMNS, *class_columns, *(f"{name}_px" for name in class_columns)}
    clashes = {n: f"metadata_{n}" for n in metadata.columns if n in reserved - {"pixel_size"}}
    if clashes:
        renamed = ", ".join(f"{name} as {new}" for name, new in clashes.items())
        notes.append(f"Renamed, since the results have such a column: {renamed}.")
    names = {name: clashes.get(name, name) for name in metadata.columns}
    spellings = {normalise_text(name): name for name in old_columns if name not in names.values()}
    return {
        name: new if new in old_columns else spellings.pop(normalise_text(new), new)
        for name, new in names.items()
    }


def _adopt_stored_spellings(
    rows: Sequence[Row | None],
    records: Sequence[Record],
    selected: Sequence[Record],
    notes: list[str],
) -> None:
    """Respell labels in ``rows`` as the other images have them, so that no group splits in two."""
    replaced = {record.number for record, row in zip(selected, rows, strict=True) if row}
    others = [record.metadata for record in records if record.number not in replaced]
    new_rows = [row for row in rows if row]
    for name in new_rows[0] if new_rows and others else ():
        labels = dict.fromkeys(_iterate_labels([*others, *new_rows], name))
        spellings = unify_spellings(name, labels, notes)
        for row in new_rows:
            if isinstance(label := row[name], str):
                row[name] = spellings[label]


def _iterate_labels(rows: Iterable[Mapping[str, Value]], name: str) -> Iterator[str]:
    return (label for row in rows if isinstance(label := row.get(name), str))


def _format_change(old: Value, new: Value) -> str:
    return f'from "{old}" to ' + ("empty" if new is None else f'"{new}"')
