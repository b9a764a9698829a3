"""A study's stored comparisons: the registration and change of two images of one person.

Each carries a digest of both images' inputs, and counts as absent unless that is still current.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from napari_retseg.eye.corrections import ANNOTATION_PARTS
from napari_retseg.study.archive import hash_bytes
from napari_retseg.study.database import Transaction
from napari_retseg.study.eye_groups import Pair

FORMAT_VERSION = 1
_KIND, _VESSELS_KIND = "comparison", "compared vessels"


@dataclass(frozen=True)
class Comparison:
    """Stored as JSON, with the later image.

    Attributes
    ----------
    digest : str
        From ``combine_digests``.
    registration : dict or None
        From ``Registration.to_dict``. None if the images did not register.
    landmarks : list of str
        Those on which the images disagree.
    summary : dict
        ``Change.summary``, or empty if the change could not be measured.
    """

    digest: str
    registration: dict[str, Any] | None = None
    landmarks: list[str] = field(default_factory=list)
    summary: dict[str, float] = field(default_factory=dict)

    @property
    def link(self) -> tuple[str, ...] | None:
        """This comparison as a value of ``eye_groups.Links``."""
        return None if self.registration is None else tuple(self.landmarks)


def compute_image_digest(store: Transaction, number: int) -> str | None:
    """Return a digest of all that decides an image's Eye, or None while its row is outdated."""
    record = store.get_record(number)
    if not record.row_key:
        return None
    packed = store.log.load_corrections(number).packed if record.corrected else {}
    parts = {p: hash_bytes(data) for p, data in packed.items() if p not in ANNOTATION_PARTS}
    inputs = [record.content, record.page, record.row_key, parts]
    return hash_bytes(json.dumps(inputs, sort_keys=True).encode())[:16]


def combine_digests(digests: Mapping[int, str], pair: Pair) -> str:
    return f"{digests[pair[0]]} {digests[pair[1]]}"


def load_comparisons(store: Transaction, digests: Mapping[int, str]) -> dict[Pair, Comparison]:
    """Return the current comparisons among the images in ``digests``."""
    comparisons = {}
    for follow_up in digests:
        for baseline, data in store.get_parts(follow_up, _KIND).items():
            pair, comparison = (int(baseline), follow_up), decode_comparison(data)
            if (
                comparison
                and pair[0] in digests
                and comparison.digest == combine_digests(digests, pair)
            ):
                comparisons[pair] = comparison
    return comparisons


def save_comparison(store: Transaction, pair: Pair, comparison: Comparison, vessels: bytes) -> None:
    """Store a comparison with the CSV lines of its vessels, in place of any earlier one."""
    data = json.dumps({"version": FORMAT_VERSION, **vars(comparison)}).encode()
    store.set_parts(pair[1], _KIND, {str(pair[0]): data})
    store.set_parts(pair[1], _VESSELS_KIND, {str(pair[0]): zlib.compress(vessels, 1)})
    # Rewriting the row counts as a change to it, which marks the person's tables as outdated.
    if row := store.get_row(pair[1]):
        store.remove_row(pair[1])
        store.set_row(pair[1], row)


def decode_comparison(data: bytes) -> Comparison | None:
    """Return None for another format version, so that the pair is compared again."""
    values = json.loads(data)
    return Comparison(**values) if values.pop("version") == FORMAT_VERSION else None


def load_vessel_lines(store: Transaction, pair: Pair) -> list[bytes]:
    data = store.get_parts(pair[1], _VESSELS_KIND).get(str(pair[0]))
    return zlib.decompress(data).splitlines(keepends=True) if data else []
