"""Pair masks with images: by the record for a study's masks, and otherwise by name."""

from collections.abc import Sequence
from pathlib import Path

from napari_retseg.io.image_info import PathLike, PlaneInfo
from napari_retseg.io.name_match import match_by_name
from napari_retseg.io.output_names import fold_name
from napari_retseg.study.archive import OUTPUTS
from napari_retseg.study.database import is_study
from napari_retseg.study.records import Record
from napari_retseg.study.study import Study, open_study

_OUTPUT_DIRECTORIES = {pattern.partition("/")[0] for pattern in OUTPUTS.values()}


def find_owning_study(path: PathLike) -> Study | None:
    """Return the study that an output file or directory, such as ``masks/``, belongs to."""
    path = Path(path).absolute()
    directory = (path if path.is_dir() else path.parent).resolve()
    return (
        open_study(directory.parent)
        if directory.name in _OUTPUT_DIRECTORIES and is_study(directory.parent)
        else None
    )


def find_mask_owners(masks: Sequence[PlaneInfo]) -> list[tuple[Study, Record] | None]:
    """The study and record of each mask. None for one that no study owns."""
    owned: dict[Path, dict[str, tuple[Study, Record]]] = {}
    for directory in {mask.file.parent for mask in masks}:
        study = find_owning_study(directory)
        owned[directory] = {
            fold_name(Path(record.get_output_path(kind)).name): (study, record)
            for record in (study.records() if study else [])
            for kind in record.requested_outputs
            if study and record.get_output_path(kind).startswith(f"{directory.resolve().name}/")
        }
    return [owned[mask.file.parent].get(fold_name(mask.file.name)) for mask in masks]


def pair_masks(
    photographs: Sequence[PlaneInfo], masks: Sequence[PlaneInfo]
) -> list[PlaneInfo | None]:
    """Each photograph's mask, or None. A study's mask goes with no photograph but its own."""
    owners = find_mask_owners(masks)
    by_study: dict[Path, tuple[Study, dict[int, PlaneInfo]]] = {}
    for mask, owner in zip(masks, owners, strict=True):
        if owner:
            by_study.setdefault(owner[0].folder, (owner[0], {}))[1][owner[1].number] = mask
    paired: list[PlaneInfo | None] = [None] * len(photographs)
    for study, masks_by_number in by_study.values():
        numbers = study.find_numbers(photographs)
        paired = [
            mask or masks_by_number.get(number or 0)
            for mask, number in zip(paired, numbers, strict=True)
        ]
    unowned = [mask for mask, owner in zip(masks, owners, strict=True) if owner is None]
    unpaired_indices = [index for index, mask in enumerate(paired) if mask is None]
    if unowned and unpaired_indices:
        name_matches = match_by_name([photographs[index] for index in unpaired_indices], unowned)
        for index, partner in zip(unpaired_indices, name_matches, strict=True):
            paired[index] = partner
    return paired
