"""The stored state of one image, besides its parts and its row."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.study.archive import OUTPUTS

_STORED_KEYS = {
    "requested_outputs": "wanted",
    "part_keys": "recipes",
    "row_key": "row_recipe",
    "uncorrected_key": "uncorrected_recipe",
    "stat_signature": "stamp",
    "is_mask_file_stale": "mask_due",
    "supplied_fov": "given_fov",
}
"""The JSON key of each field that is stored under another name."""
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}


@dataclass
class Record:
    """Stored as JSON, so a new field needs a default."""

    number: int
    name: str
    """The stem of its output files. No other photograph of the study has it."""
    content: str = ""
    """The digest of the input file, which identifies the image. Empty if never read."""
    page: int | None = None
    pixels: str = ""
    """Its ImageId, which still identifies it after the file's tags have changed."""

    file: str = ""
    """Its last known absolute path."""
    relative: str = ""
    """Its path from the study's directory, which stays valid if both are moved together."""
    stat_signature: str | None = None
    shape: list[int] = field(default_factory=list)
    spacing: list[float] | None = None
    laterality: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    duplicate_of: int | None = None
    retired: bool = False
    """Its file is gone, so it has no row. Its corrections are kept in case the file returns."""

    settings: str = ""
    """The name of the settings file that its results were made with."""
    part_keys: dict[str, str] = field(default_factory=dict)
    """For each stored prediction, a digest of every input of it."""
    corrected: list[str] = field(default_factory=list)
    verdict: list[Any] | None = None
    """Whether it is accepted, and the reason."""
    withdrawn_acceptance: str | None = None
    """The reason of an acceptance that lapsed when the mask was predicted again."""
    graders: list[str] = field(default_factory=list)
    """Whose corrections and verdict it holds."""
    measured_by: str = ""
    """The release that computed its row. Empty for a release before 0.3."""
    uncorrected_key: str = ""
    """A digest of every input of the row's ``uncorrected_`` columns."""
    supplied_fov: str | None = None
    corrected_fov: str | None = None
    """Digests of the fields of view that replace the automatic one."""
    revision: int = 0
    """Counts changes to its parts, so that a row made from earlier ones is never saved."""
    row_key: str = ""
    """A digest of every input of its row. Empty while the row is out of date."""
    requested_outputs: list[str] = field(default_factory=list)
    """The kinds of output that any run has requested."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The digest of each output but the mask, as it was written."""

    mask_file: str | None = None
    """The digest of the mask's file when it was last written or imported."""
    is_mask_file_stale: bool = False
    """The store has a newer mask than the file."""
    edited_elsewhere: bool = False
    """The corrected mask came from its file, so it may not fit the photograph."""

    @classmethod
    def from_json(cls, text: str) -> Record:
        values = json.loads(text)
        for key in _FIELD_NAMES.keys() & values.keys():
            values[_FIELD_NAMES[key]] = values.pop(key)
        return cls(**values)

    def to_json(self) -> str:
        return json.dumps(
            {_STORED_KEYS.get(name, name): value for name, value in vars(self).items()}
        )

    def get_output_path(self, kind: str) -> str:
        """An output's path from the study's directory."""
        return OUTPUTS[kind].format(self.name)

    def get_plane(self) -> PlaneInfo:
        return PlaneInfo(Path(self.file), self.page)

    def iterate_locations(self, study_directory: Path) -> Iterator[Path]:
        """Yield the image's candidate paths, likeliest first. ``study_directory`` is resolved."""
        if self.relative:
            yield Path(os.path.normpath(study_directory / self.relative))
        yield Path(self.file)
        if not self.relative:  # as in a released directory: look beside it
            steps = self.file.replace("\\", "/").split("/")
            yield from (
                study_directory.parent.joinpath(*steps[-depth:]) for depth in range(1, len(steps))
            )

    def read_header_values(self, plane: PlaneInfo) -> None:
        self.spacing = list(plane.spacing) if plane.spacing else None
        self.laterality = plane.laterality

    def invalidate(self) -> None:
        self.revision += 1
        self.row_key = ""

    def has_mask(self) -> bool:
        """Return whether the store holds a predicted or corrected mask of the image."""
        return bool(self.part_keys or "mask" in self.corrected)

    def is_reviewed(self) -> bool:
        """Whether a grader has accepted or corrected a mask of it, and has not excluded it."""
        if self.verdict:
            return bool(self.verdict[0])
        return "mask" in self.corrected or self.withdrawn_acceptance is not None
