"""Writing the planes of Labels layers to a directory or a study."""

from functools import partial
from pathlib import Path

from napari.layers import Labels

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_files import (
    describe_label_file,
)
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.label_directories import write_label_directory
from napari_retseg.stacks.plane_stack import Index, get_plane_number, read_plane
from napari_retseg.widgets.layers.layer_data import (
    get_data,
    get_edits,
    get_image_planes,
    get_plane_infos,
)
from napari_retseg.widgets.layers.layer_state import (
    get_image_layer,
    get_state,
    is_mask,
)
from napari_retseg.widgets.layers.roles import FOV, VESSELS
from napari_retseg.widgets.layers.study_export import (
    correct_study_mask,
    find_study,
    require_numbers,
)


class LabelExport:
    """Some planes of a Labels layer. Create it on the GUI thread, and use it on any."""

    def __init__(self, layer: Labels, indices: list[Index]) -> None:
        state, image = get_state(layer), get_image_layer(layer)
        self.indices, self.role, self.autosave = indices, state.role, state.autosave
        self.infos, self.is_mask = get_plane_infos(layer), is_mask(layer)
        self.image_planes = None if image is None else get_image_planes(image)
        self.data, self._edits = get_data(layer), get_edits(layer)
        self._is_segmented = state.role == VESSELS and not state.obeys_strokes
        if self.autosave:
            self.autosave.flush()

    def get_number(self, index: Index) -> int:
        return get_plane_number(index, self.data.shape[:-2])

    def read_labels(self, index: Index) -> Array:
        """A mask is saved as 0 and 255, whichever labels it was painted with."""
        plane = read_plane(self.data, index)
        return plane != 0 if self.role in (VESSELS, FOV) else plane

    def read_changed_pixels(self, index: Index) -> Mask | None:
        """Return the pixels painted on a prediction, or None if the whole mask is the user's."""
        edits = self._edits
        if (
            not self._is_segmented
            or edits is None
            or edits.starts_empty
            or not edits.is_edited(index)
        ):
            return None
        return (edits.read_original(index) != 0) != self.read_labels(index)


def write_label_exports(exports: list[LabelExport], directory: Path) -> list[Path]:
    written = []
    if study := find_study(directory):
        if not all(export.is_mask for export in exports):
            raise RetsegError(
                f"{directory} holds a study's masks. Save these in a folder of their own."
            )
        planes = [(export, index) for export in exports for index in export.indices]
        numbers = require_numbers(study, [e.infos[e.get_number(index)] for e, index in planes])
        for number, (export, index) in zip(numbers, planes, strict=True):
            mask, changed = export.read_labels(index) != 0, export.read_changed_pixels(index)
            correct_study_mask(study, number, mask, changed)
            written.append(study.mask_path(number))
    else:
        infos: list[PlaneInfo] = []
        files = {}
        for export in exports:
            for index in export.indices:
                file = describe_label_file(
                    export.image_planes, index, partial(export.read_labels, index)
                )
                files[len(infos) + export.get_number(index)] = file
            infos += export.infos
        written = write_label_directory(directory, infos, files)
    for export in exports:
        if export.autosave:
            export.autosave.mark_saved(export.role, export.indices)
    return written
