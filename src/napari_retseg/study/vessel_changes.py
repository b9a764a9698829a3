"""The table with a row for each compared vessel, assembled from the stored CSV lines."""

from collections.abc import Sequence
from io import BytesIO

import pandas as pd

from napari_retseg.io.csv_writer import encode_line
from napari_retseg.study.comparison_job import VESSEL_COLUMNS
from napari_retseg.study.comparisons import load_vessel_lines
from napari_retseg.study.database import Transaction
from napari_retseg.study.eye_groups import Pair
from napari_retseg.study.eye_table import EyeTables

EYE_COLUMNS = ["person", "side", "visit", "baseline_visit"]
_PAIR_COLUMNS = ["baseline_number", "follow_up_number"]
_TEXT_COLUMNS = ["status", "kind", "unit", "doubt"]


def encode_vessel_header(eye_columns: Sequence[str] = EYE_COLUMNS) -> bytes:
    """Return the header of ``vessel_changes.csv``."""
    return encode_line([*eye_columns, *_PAIR_COLUMNS, *VESSEL_COLUMNS])


def encode_vessels(store: Transaction, labels: Sequence[object], pair: Pair) -> bytes:
    """Return the lines of one pair of images, each starting with the cells ``labels``."""
    prefix = encode_line([*labels, *pair]).removesuffix(b"\r\n") + b","
    return prefix.join([b"", *load_vessel_lines(store, pair)])


def read_vessel_changes(store: Transaction, tables: EyeTables) -> pd.DataFrame:
    """Return the same table as a DataFrame."""
    lines = (
        encode_vessels(store, [index], pair)
        for index, pairs in enumerate(tables.pairs)
        for pair in pairs
    )
    content = b"".join([encode_vessel_header(["eye"]), *lines])
    vessels = pd.read_csv(BytesIO(content), dtype=dict.fromkeys(_TEXT_COLUMNS, str))
    vessels[_TEXT_COLUMNS] = vessels[_TEXT_COLUMNS].fillna("")
    eyes = tables.eyes[EYE_COLUMNS].take(vessels.pop("eye").astype(int)).reset_index(drop=True)
    return pd.concat([eyes, vessels], axis=1)
