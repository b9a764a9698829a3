"""The CSV lines of each person, cached so that a correction recomputes only that person's."""

import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from natsort import natsorted

from napari_retseg.io.csv_writer import add_byte_order_mark, encode_line
from napari_retseg.registration.schema import COUNT_COLUMNS
from napari_retseg.study.cohort_state import CohortState
from napari_retseg.study.database import Transaction
from napari_retseg.study.eye_table import build_eye_tables, build_person_table
from napari_retseg.study.vessel_changes import EYE_COLUMNS, encode_vessel_header, encode_vessels

_KIND, _HEADERS = "eye lines", "eye table headers"
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d*[1-9])?")


@dataclass(frozen=True)
class EyeLines:
    """The headers of ``eyes.csv`` and ``persons.csv``, and compressed parts by image number.

    A person's parts are stored with their first image. An image with no person has its own.
    """

    headers: list[str]
    parts: dict[int, dict[str, bytes]]

    def save(self, store: Transaction) -> None:
        """Replace the cached lines of these persons."""
        store.set_entry(_HEADERS, self.headers)
        for number, parts in self.parts.items():
            store.set_parts(number, _KIND, parts)


def encode_eye_lines(state: CohortState) -> EyeLines:
    """Encode the lines of the persons that ``state`` has loaded."""
    tables = build_eye_tables(state)
    eyes = tables.eyes.astype(dict.fromkeys(["visit_index", *COUNT_COLUMNS], "Int64"))
    eyes, persons = map(_restore_numbers, (eyes, build_person_table(tables)))
    first_numbers, unnamed = _find_first_numbers(state.images)
    # The rows with no person are last, in the order of their numbers.
    eye_keys = [first_numbers[name] for name in eyes["person"] if name] + unnamed
    contents: dict[int, dict[str, list[bytes]]] = {
        key: {"eyes": [], "persons": [], "pairs": []} for key in eye_keys
    }
    for name, table, keys in (
        ("eyes", eyes, eye_keys),
        ("persons", persons, persons["person"].map(first_numbers)),
    ):
        for key, row in zip(keys, table.to_numpy(object, na_value=None), strict=True):
            contents[key][name].append(encode_line(row))
    for key, labels, pairs in zip(
        eye_keys, eyes[EYE_COLUMNS].to_numpy().tolist(), tables.pairs, strict=True
    ):
        contents[key]["pairs"] += (json.dumps([labels, pair]).encode() + b"\n" for pair in pairs)
    return EyeLines(
        [encode_line(table.columns).decode() for table in (eyes, persons)],
        {
            key: {name: zlib.compress(b"".join(lines), 1) for name, lines in content.items()}
            for key, content in contents.items()
        },
    )


def iterate_table_chunks(store: Transaction, images: pd.DataFrame) -> Iterator[Iterator[bytes]]:
    """Yield the chunks of ``eyes.csv``, ``persons.csv`` and ``vessel_changes.csv`` from the cache.

    ``images`` is ``CohortState.all_images``.
    """
    first_numbers, unnamed = _find_first_numbers(images)
    keys = [*map(first_numbers.__getitem__, natsorted(first_numbers)), *unnamed]
    parts = [store.get_parts(key, _KIND) for key in keys]
    for name, header in zip(("eyes", "persons"), store.get_entry(_HEADERS), strict=True):
        yield iter([add_byte_order_mark(header.encode() + _join_parts(parts, name))])
    pairs = [json.loads(line) for line in _join_parts(parts, "pairs").splitlines()]
    is_ascii = all(str(label).isascii() for labels, _ in pairs for label in labels)

    def iterate_vessel_chunks() -> Iterator[bytes]:
        yield (b"" if is_ascii else "\N{BYTE ORDER MARK}".encode()) + encode_vessel_header()
        yield from (encode_vessels(store, labels, tuple(pair)) for labels, pair in pairs)

    yield iterate_vessel_chunks()


def _restore_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Convert labels such as the visit "6" to numbers, which a CSV file does not escape."""
    columns = table.filter(["visit", "baseline_visit", "images"])
    return table.assign(
        **{
            name: pd.Series(
                [json.loads(text) if _NUMBER.fullmatch(text) else text for text in texts],
                table.index,
                object,
            )
            for name, texts in columns.items()
        }
    )


def _join_parts(parts: Sequence[dict[str, bytes]], name: str) -> bytes:
    return b"".join(zlib.decompress(part[name]) for part in parts)


def _find_first_numbers(images: pd.DataFrame) -> tuple[dict[str, int], list[int]]:
    """Return the first image of each person, and the images that have no person."""
    has_person = images["person"] != ""
    named = images[has_person].drop_duplicates("person")
    first_numbers = dict(zip(named["person"], named["number"].tolist(), strict=True))
    return first_numbers, images["number"][~has_person].tolist()
