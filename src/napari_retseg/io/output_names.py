"""Unique output file names, derived from each image's path."""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from napari_retseg.io.image_info import PlaneInfo

_MAX_NAME_BYTES = 220  # of the 255 that file systems allow; the rest is for suffixes
_MAX_PATH_LENGTH = 259  # on Windows, to which a study may be copied
_LONGEST_AFFIXES = len("/replaced/2000-01-01_000000_2/overlays/_0123456789_page999_2.jpg")


def compute_max_name_length(output_directory: os.PathLike[str]) -> int:
    """The longest name whose every output path in ``output_directory`` is valid on Windows."""
    return max(_MAX_PATH_LENGTH - len(os.fspath(output_directory)) - _LONGEST_AFFIXES, 20)


def fold_name(name: str) -> str:
    """One spelling for all the names that some file system takes to be the same."""
    return unicodedata.normalize("NFC", name).casefold()


def list_candidate_names(plane: PlaneInfo, max_length: int = _MAX_NAME_BYTES) -> list[str]:
    """Output names without a suffix, from the plainest to one that no other plane has."""
    file = plane.file
    page = "" if plane.page is None else f"_page{plane.page + 1}"
    directory, above = file.parent.name, file.parent.parent.name
    unique = hashlib.sha256(os.fsencode(file)).hexdigest()[:10]
    names = (file.stem, file.name, f"{directory}_{file.stem}", f"{above}_{directory}_{file.stem}")
    fitting = [
        name if len(os.fsencode(name)) <= max_length else name[: min(50, max_length)]
        for name in names
    ]
    return [f"{name}{page}".lstrip(".") for name in (*fitting, f"{fitting[0]}_{unique}")]


def assign_output_names(
    planes: Sequence[PlaneInfo], taken: Iterable[str] = (), max_length: int = _MAX_NAME_BYTES
) -> list[str]:
    """For each plane, the plainest name that is not ``taken`` and that no other could claim."""
    used = set(map(fold_name, taken))
    claims = Counter(
        name
        for plane in planes
        for name in set(map(fold_name, list_candidate_names(plane, max_length)))
    )
    selected = []
    for plane in planes:
        names = list_candidate_names(plane, max_length)
        name = next(
            (n for n in names if claims[fold_name(n)] == 1 and fold_name(n) not in used), None
        )
        name = name or names[-1]
        while fold_name(name) in used:
            name += "_"
        used.add(fold_name(name))
        selected.append(name)
    return selected
