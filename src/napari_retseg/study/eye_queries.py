"""What a ``Study`` reads about its eyes and persons. Each call reads one consistent state."""

import pandas as pd

from napari_retseg.core.errors import RetsegError
from napari_retseg.registration.alignment import Registration
from napari_retseg.study.cohort_state import CohortState
from napari_retseg.study.database import Store
from napari_retseg.study.eye_table import build_eye_tables, build_person_table
from napari_retseg.study.vessel_changes import read_vessel_changes


def load_eye_table(store: Store) -> pd.DataFrame:
    with store.begin_read() as stored:
        return build_eye_tables(CohortState(stored)).eyes


def load_person_table(store: Store) -> pd.DataFrame:
    with store.begin_read() as stored:
        return build_person_table(build_eye_tables(CohortState(stored)))


def load_vessel_changes(store: Store) -> pd.DataFrame:
    with store.begin_read() as stored:
        return read_vessel_changes(stored, build_eye_tables(CohortState(stored)))


def load_registration(store: Store, baseline: int, follow_up: int) -> Registration:
    """Return a stored registration. Raise RetsegError if the study has no current one."""
    with store.begin_read() as stored:
        persons = CohortState(stored, [baseline]).persons
    comparisons = {pair: c for person in persons for pair, c in person.comparisons.items()}
    comparison = comparisons.get((baseline, follow_up))
    if comparison is None or comparison.registration is None:
        raise RetsegError(
            f"The study has no current registration of image {follow_up} to image {baseline}."
        )
    return Registration.from_dict(comparison.registration)


def list_eye_images(store: Store, number: int) -> dict[str, list[int]]:
    """Return the measured images of the same eye as image ``number``, by visit, in order.

    Raises
    ------
    RetsegError
        If the order of the visits is ambiguous, or the eye has no other measured image.
    """
    with store.begin_read() as stored:
        state = CohortState(stored, [number])
    if state.order_error:
        raise state.order_error
    assignments = state.assignments
    labels = dict(zip(state.images["number"], state.images["visit"], strict=True))
    visits: dict[str, list[int]] = {}
    for member in next((p.members for p in state.persons if number in p.digests), ()):
        assignment = assignments[member.number]
        if assignment.side == assignments[number].side and (
            assignment.is_included or member.number == number
        ):
            visits.setdefault(labels[member.number], []).append(member.number)
    if sum(map(len, visits.values())) < 2:
        raise RetsegError(
            f"Image {number} cannot be compared: it is not measured, or its eye has no other "
            "measured image. Images belong to one eye by their person and side."
        )
    return visits
