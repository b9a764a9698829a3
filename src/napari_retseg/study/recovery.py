"""Match the masks of a directory whose store is missing to their images, or raise."""

import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.output_names import assign_output_names, fold_name
from napari_retseg.study.archive import TABLE
from napari_retseg.study.database import STORE
from napari_retseg.study.input_match import ScannedInput


def read_results(directory: Path) -> list[dict[str, str]]:
    """The rows of a directory's table, as text. Empty if it has none."""
    if not (directory / TABLE).is_file():
        return []
    with (directory / TABLE).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return list(csv.DictReader(file, restval=""))


def check_only_masks_were_corrected(directory: Path) -> None:
    rows = read_results(directory)
    if any(row.get("verdict") or row.get("corrected", "") not in ("", "mask") for row in rows):
        raise RetsegError(
            f"{directory} has lost its {STORE}, which held the verdicts and corrections that "
            f"{TABLE} lists. Restore it. To continue with the masks alone, move {TABLE} away."
        )


def match_existing_masks(
    directory: Path, scanned_inputs: Sequence[ScannedInput], notify: Callable[[str], object]
) -> dict[int, str]:
    """The name of each input's existing mask, by the input's index."""
    masks = {fold_name(p.stem): p.stem for p in directory.glob("masks/*.png") if p.name[0] != "."}
    if not masks:
        return {}
    check_only_masks_were_corrected(directory)
    listed = defaultdict(list)
    for row in read_results(directory):
        if row.get("mask"):
            # A released table has no digests, so there the end of the path must do.
            key = row.get("content") or _get_path_suffix(row.get("file", ""))
            listed[key, row.get("page", "")].append(fold_name(Path(row["mask"]).stem))
    claimed = {name for names in listed.values() for name in names}
    default_names = assign_output_names([scanned.plane for scanned in scanned_inputs])
    matches = {}
    for index, scanned in enumerate(scanned_inputs):
        plane = scanned.plane
        page = "" if plane.page is None else str(plane.page + 1)
        names = listed[f"sha256:{scanned.content[:16]}", page]
        if not names and len(listed[_get_path_suffix(str(plane.file)), page]) == 1:
            names = listed[_get_path_suffix(str(plane.file)), page]
        if not names and fold_name(default_names[index]) not in claimed:
            names = [fold_name(default_names[index])]
        if names and (name := masks.pop(names.pop(0), None)):
            matches[index] = name
    if masks:
        examples = ", ".join(f"{name}.png" for name in list(masks.values())[:3])
        raise RetsegError(
            f"{directory} has masks but no {STORE}, and nothing tells which photograph owns "
            f"{examples}. Put {STORE} back, give all the photographs, or choose another output."
        )
    notify(
        f"{STORE} was missing, so {len(matches)} masks were matched up with their images again. "
        "Any that differs from the new prediction is kept as edited."
    )
    return matches


def _get_path_suffix(path: str) -> str:
    return "/".join(path.replace("\\", "/").split("/")[-2:])
