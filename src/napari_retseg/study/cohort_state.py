"""A snapshot of a study's persons: their images, current comparisons and assignments to eyes."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from natsort import natsorted
from pandas.util import hash_pandas_object

from napari_retseg.study.archive import hash_bytes
from napari_retseg.study.cache_keys import get_release
from napari_retseg.study.cohort import identify_images
from napari_retseg.study.comparisons import Comparison, compute_image_digest, load_comparisons
from napari_retseg.study.database import Transaction
from napari_retseg.study.eye_groups import (
    DOUBT_PREFIX,
    Assignment,
    Links,
    Member,
    Pair,
    assign_eyes,
    find_missing_pairs,
)
from napari_retseg.study.review_priority import get_numeric_column, get_text_column
from napari_retseg.study.rows import build_frame
from napari_retseg.study.visits import VisitOrderError, order_visits


@dataclass(frozen=True)
class Person:
    """The images of one person that can be compared, and their current comparisons."""

    name: str
    members: list[Member]
    digests: dict[int, str]
    comparisons: dict[Pair, Comparison]

    @property
    def links(self) -> Links:
        return {pair: comparison.link for pair, comparison in self.comparisons.items()}

    @property
    def is_complete(self) -> bool:
        return not find_missing_pairs(self.members, self.links)


class CohortState:
    """Read in one transaction, so that rows and comparisons agree.

    Parameters
    ----------
    store : Transaction
    numbers : collection of int, optional
        Load only these images, the others of their persons, and the persons of any copies.

    Attributes
    ----------
    table : DataFrame
        The loaded rows of ``Study.table``.
    metadata_columns : list of str
    images, all_images : DataFrame
        From ``identify_images``, with ``number``, ``original`` and ``visit_rank``: the loaded
        images, and the whole study's.
    visit_times : dict
        From ``order_visits``. Empty if ``order_error`` is set.
    persons : list of Person
        Those who have two or more comparable images.
    """

    def __init__(self, store: Transaction, numbers: Collection[int] | None = None) -> None:
        self.metadata_columns: list[str] = store.get_entry("metadata columns", [])
        self.table = build_frame(
            store.get_packed_rows(), store.get_layouts(), self.metadata_columns
        )
        if "number" not in self.table:  # an empty study
            self.table["number"] = pd.Series(dtype=int)
        self.images = images = identify_images(self.table, self.metadata_columns)
        self.order_error: VisitOrderError | None = None
        try:
            self.visit_times = order_visits(images["visit"][images["person"] != ""])
        except VisitOrderError as error:  # mislabelled images can be found in any order
            self.visit_times, self.order_error = {}, error
        unordered = natsorted(set(images["visit"]) - {*self.visit_times, ""})
        ranks = {label: rank for rank, label in enumerate([*self.visit_times, *unordered, ""])}
        images["visit_rank"] = images["visit"].map(ranks).astype(int)
        images["number"] = self.table["number"]
        images["original"] = get_numeric_column(self.table, "duplicate_of").fillna(images["number"])
        self.all_images = images
        if numbers is not None:
            is_loaded = _select_related_images(images, numbers)
            self.table, self.images = self.table[is_loaded], images[is_loaded]
        is_segmented = store.get_entry("task") == "segment"  # masks alone have no Eyes
        self.persons = list(self._load_persons(store)) if is_segmented else []

    @property
    def has_persons(self) -> bool:
        """Whether the study is measured, and any image has a person."""
        return "unit" in self.table and bool((self.all_images["person"] != "").any())

    @property
    def layout_digest(self) -> str:
        """A digest of all that the rows of one person in ``eye_table`` take from other persons."""
        identities = self.all_images[["number", "original", "person", "visit"]]
        dtypes = [
            (name, str(dtype) if name in self.metadata_columns else dtype.kind in "if")
            for name, dtype in self.table.dtypes.items()
        ]
        text = json.dumps([get_release(), self.metadata_columns, dtypes])
        return hash_bytes(text.encode() + hash_pandas_object(identities).to_numpy().tobytes())

    @cached_property
    def assignments(self) -> dict[int, Assignment]:
        """The assignment of each image of ``persons``, by number."""
        return {
            number: assignment
            for person in self.persons
            for number, assignment in assign_eyes(person.members, person.links).items()
        }

    def get_doubts(self, number: int) -> tuple[str, ...]:
        """Return what registration adds to an image's doubts."""
        return self.assignments[number].doubts if number in self.assignments else ()

    def _load_persons(self, store: Transaction) -> Iterator[Person]:
        images = self.images.assign(
            is_accepted=get_text_column(self.table, "verdict") == "accepted"
        )
        # A copy of another person's image is compared too, to find which of the two is misfiled.
        images = images[
            images["outcome"].isin(["measured", "duplicate"]) & (images["person"] != "")
        ]
        images = images.sort_values("outcome", ascending=False, kind="stable")
        images = images.drop_duplicates(["person", "original"])
        grouped = defaultdict(list)
        columns = ["person", "visit_rank", "number", "side", "is_accepted"]
        for name, *values in images[columns].itertuples(index=False):
            grouped[name].append(Member(*values))
        for name, candidates in grouped.items():
            if not find_missing_pairs(sorted(candidates), {}):
                continue
            digests = {
                member.number: digest
                for member in candidates
                if (digest := compute_image_digest(store, member.number))
            }
            if members := sorted(member for member in candidates if member.number in digests):
                order = {member.number: index for index, member in enumerate(members)}
                comparisons = load_comparisons(store, digests).items()
                in_order = {pair: c for pair, c in comparisons if order[pair[0]] < order[pair[1]]}
                yield Person(name, members, digests, in_order)


def load_changed_persons(store: Transaction, checkpoint: tuple[str, int] | None) -> CohortState:
    """Load the persons whose rows have changed since ``checkpoint``, or all if it is outdated.

    ``checkpoint`` is a ``layout_digest`` and the ``get_last_change`` of the same transaction.
    """
    if checkpoint:
        state = CohortState(store, store.list_changed_rows(checkpoint[1]))
        if state.layout_digest == checkpoint[0]:
            return state
    return CohortState(store)


def _select_related_images(images: pd.DataFrame, numbers: Collection[int]) -> pd.Series[bool]:
    """Select ``numbers``, and every image linked to them through persons and identical copies."""
    selected, count = images["number"].isin(numbers), 0
    while count < (count := int(selected.sum())):
        selected |= images["original"].isin(images["original"][selected])
        selected |= images["person"].isin(images["person"][selected]) & (images["person"] != "")
    return selected


def replace_registration_doubts(text: str, doubts: Collection[str]) -> str:
    """Return a ``doubts`` cell with ``doubts`` in place of its earlier ones from registration."""
    others = (item for item in text.split("; ") if item and not item.startswith(DOUBT_PREFIX))
    return "; ".join([*doubts, *others])
