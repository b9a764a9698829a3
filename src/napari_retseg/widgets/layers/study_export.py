"""Applying a layer's edits to a study, which alone knows whose mask each of its files is."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_retseg.core.array_types import Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_files import SavedPart
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.image_planes import ImagePlanes
from napari_retseg.eye.vessel_classes import NEITHER, UNTOUCHED
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.label_directories import read_matching_labels
from napari_retseg.io.mask_io import read_labels
from napari_retseg.stacks.plane_stack import Index
from napari_retseg.study.database import is_study
from napari_retseg.study.mask_owners import find_mask_owners, find_owning_study
from napari_retseg.study.study import Study, open_study
from napari_retseg.widgets.layers.editable_stack import PlaneEdit
from napari_retseg.widgets.layers.grader_name import read_grader_name


def find_study(directory: Path) -> Study | None:
    """Return the study whose directory, or directory of masks, this is."""
    if not directory.is_dir():
        return None
    return open_study(directory) if is_study(directory) else find_owning_study(directory)


def is_study_mask(file: Path) -> bool:
    return file.parent.resolve().name == "masks" and is_study(file.parent.resolve().parent)


def find_numbers(study: Study, planes: Sequence[PlaneInfo]) -> list[int | None]:
    """Return the study's number for each plane: an image by its content, or one of its masks."""
    owners = [o for o in find_mask_owners(planes) if o and o[0].folder.samefile(study.folder)]
    if len(owners) == len(planes):
        return [record.number for _, record in owners]
    return study.find_numbers(planes)


def require_numbers(study: Study, planes: Sequence[PlaneInfo]) -> list[int]:
    numbers = find_numbers(study, planes)
    if None in numbers:
        name = planes[numbers.index(None)].name
        raise RetsegError(f"{name} is not in the study in {study.folder}. Save in another folder.")
    return [number for number in numbers if number is not None]


def _set_default_grader(study: Study) -> Study:
    """Attribute the study's next corrections to the grader who last used Review here."""
    study.grader = study.grader or read_grader_name()
    return study


def correct_study_mask(study: Study, number: int, mask: Mask, changed: Mask | None) -> None:
    """Apply the ``changed`` pixels of ``mask``, or all of it. Both may have a stack's padding."""

    def merge(stored: Mask) -> Mask:
        window = np.s_[: stored.shape[0], : stored.shape[1]]
        return mask[window] if changed is None else np.where(changed[window], mask[window], stored)

    try:
        eye = study.eye(number)
    except RetsegError:  # the image is unreachable or failed, so the row waits for the next run
        path = study.mask_path(number)
        _set_default_grader(study).save_mask(
            number, merge(read_labels(path) != 0) if path.exists() else mask
        )
    else:
        _set_default_grader(study).save(number, eye.corrected(mask=merge(eye.mask)))


def commit_mask_file_edit(files: Sequence[PlaneInfo | None], index: Index, edit: PlaneEdit) -> bool:
    """Apply an edit of an opened study mask to its study. Returns False if it has none."""
    file = files[index[0] if index else 0]
    if file is None or (owner := find_mask_owners([file])[0]) is None:
        return False
    correct_study_mask(owner[0], owner[1].number, edit.values != 0, edit.changed)
    return True


def export_part_to_study(study: Study, image: PlaneInfo, part: str, eye: Eye) -> None:
    """Apply to the study's Eye only what was changed in ``part`` of a layer's ``eye``."""
    (number,) = require_numbers(study, [image])
    stored, value = study.eye(number), eye.corrections[part]
    if part == "classes":
        is_painted = (value != 0) & (value != UNTOUCHED)
        value = np.where(is_painted, value * (value != NEITHER), stored.classes)
    elif part == "fov":
        value = np.where(value != eye.reverted().fov, value, stored.fov)
    elif part == "strokes":
        value = np.where(value != 0, value, stored.strokes)
    _set_default_grader(study).save(number, stored.corrected(**{part: value}))


def read_corrected_masks(study: Study, planes: ImagePlanes) -> dict[Index, SavedPart]:
    """Read the masks of ``planes`` that a user has corrected in the study."""
    corrected, numbers = set(study.edited_masks()), find_numbers(study, planes.infos)
    masks = {
        index: SavedPart(
            read_matching_labels(PlaneInfo(study.mask_path(number)), planes.get_info(index))
        )
        for index, number in zip(np.ndindex(planes.leading), numbers, strict=True)
        if number is not None and number in corrected
    }
    if not masks:
        raise RetsegError(
            f"The study in {study.folder} has no corrected mask of these photographs."
        )
    return masks


def check_mask_owner(path: Path, image: PlaneInfo) -> None:
    """Raise RetsegError if ``path`` is a study's mask of an image other than ``image``."""
    (owner,) = find_mask_owners([PlaneInfo(path.absolute())])
    if owner and image.file.is_absolute():
        study, record = owner
        (number,) = find_numbers(study, [image])
        if number != record.number:
            hint = f" This one's is {study.mask_path(number).name}." if number else ""
            raise RetsegError(
                f"{path.name} is the mask of another photograph, {record.file}.{hint}"
            )
