"""The comparisons of one person's images. A job reads images, and returns what the study stores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import pandas as pd

from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.io.csv_writer import encode_line
from napari_retseg.registration.alignment import RegistrationError, register_eyes
from napari_retseg.registration.change import measure_change
from napari_retseg.registration.landmark_check import find_disagreeing_landmarks
from napari_retseg.study.comparisons import Comparison, combine_digests
from napari_retseg.study.eye_groups import Links, Member, Pair, find_missing_pairs
from napari_retseg.study.image_job import Job
from napari_retseg.study.stored_eye import load_eye

VESSEL_COLUMNS = (
    *("status", "vessel", "follow_up_vessel", "kind", "row", "column", "length"),
    *("baseline_calibre", "follow_up_calibre", "unit"),
    *("calibre_change", "calibre_change_low", "calibre_change_high", "tortuosity_change", "doubt"),
)
_CACHED_EYES = 9  # a baseline of seven fields, and the image that is compared with them


@dataclass(frozen=True)
class ComparisonJob:
    """One person's images, with the results of the pairs that are already compared. It pickles."""

    name: str
    members: Sequence[Member]
    links: Links
    digests: Mapping[int, str]
    images: Mapping[int, Job]


@dataclass
class ComparisonOutcome:
    """The pairs that were compared, each with its vessels as CSV lines, and any ``error``."""

    results: dict[Pair, tuple[Comparison, bytes]] = field(default_factory=dict)
    error: str | None = None


def run_comparison_job(job: ComparisonJob) -> ComparisonOutcome:
    """Compare every pair that the person lacks. An unreadable image does not stop the others."""
    outcome, links = ComparisonOutcome(), dict(job.links)
    failed: set[Pair] = set()

    @lru_cache(_CACHED_EYES)
    def load(number: int) -> Eye:
        return load_eye(job.images[number])

    while pairs := [pair for pair in find_missing_pairs(job.members, links) if pair not in failed]:
        for pair in pairs:
            try:
                digest = combine_digests(job.digests, pair)
                result = compare_eyes(load(pair[0]), load(pair[1]), digest)
            except Exception as error:  # as in run_job: the other persons must still be compared
                outcome.error = str(error) if isinstance(error, RetsegError) else repr(error)
                failed.add(pair)
            else:
                outcome.results[pair], links[pair] = result, result[0].link
    return outcome


def compare_eyes(baseline: Eye, follow_up: Eye, digest: str) -> tuple[Comparison, bytes]:
    """Register two Eyes and measure their change. Return it with its vessels as CSV lines."""
    try:
        registration = register_eyes(baseline, follow_up)
    except RegistrationError:
        return Comparison(digest), b""
    landmarks = list(find_disagreeing_landmarks(baseline, follow_up, registration))
    comparison = Comparison(digest, registration.to_dict(), landmarks)
    with suppress(RetsegError):  # they share no measurable vessel
        change = measure_change(baseline, follow_up, registration)
        vessels = pd.concat([change.vessels.assign(status="matched"), change.unmatched_vessels])
        rows = vessels[list(VESSEL_COLUMNS)].itertuples(index=False)
        lines = b"".join(encode_line(map(_round_cell, row)) for row in rows)
        return replace(comparison, summary=change.summary), lines
    return comparison, b""


def _round_cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else float(f"{value:.6g}")
