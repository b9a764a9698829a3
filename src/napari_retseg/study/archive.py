"""The paths and digests of a study's files, and the archive of replaced ones."""

import hashlib
import os
import time
from itertools import count
from pathlib import Path

from napari_retseg.io.atomic_write import REPLACED, write_atomically

TABLE = "results.csv"
REGIONS_TABLE = "regions.csv"
SKIPPED = "skipped.csv"
OUTPUTS = {
    "mask": "masks/{}.png",
    "score": "scores/{}.tif",
    "overlay": "overlays/{}.jpg",
    "segments": "segments/{}.csv",
}
"""Where each kind of output goes. The kind is also its column in the table."""
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000  # the coarsest clock of any common file system


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str | None:
    """``None`` if the file is missing or cannot be read."""
    try:
        with path.open("rb", buffering=0) as file:
            digest = hashlib.sha256()  # hashlib.file_digest clears a large buffer for every file
            while chunk := file.read(2**16):
                digest.update(chunk)
            return digest.hexdigest()
    except OSError:
        return None


def get_stat_signature(path: Path) -> str | None:
    """Changes whenever a file does, so that an unchanged one need not be read again.

    ``None`` if the file is missing, or so new that another change could get the same time.
    """
    try:
        status = path.stat()
    except OSError:
        return None
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _TIMESTAMP_RESOLUTION_NS:
        return None
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as file:
        file.write(content)


class Archive:
    """A dated directory in ``replaced``, laid out like the study. It is made when first needed."""

    def __init__(self, study_directory: Path, name: str | None = None) -> None:
        self._study_directory, self._name = study_directory, name
        self.is_used = False

    @property
    def directory(self) -> Path:
        if self._name is None:
            self._name = _find_free_path(
                self._study_directory / REPLACED / time.strftime("%Y-%m-%d_%H%M%S")
            ).name
        return self._study_directory / REPLACED / self._name

    def copy_file(self, path: str) -> None:
        """Copy one of the study's files here, if it exists."""
        if (self._study_directory / path).is_file():
            self.write(path, (self._study_directory / path).read_bytes())

    def archive_tables(self) -> None:
        """Copy the table as it was before the first result was replaced, with its settings."""
        self.is_used = self.is_used or (self._study_directory / TABLE).is_file()
        if not (self.directory / TABLE).exists():
            for settings in self._study_directory.glob("settings-*.json"):
                self.copy_file(settings.name)
            self.copy_file(REGIONS_TABLE)
            self.copy_file(TABLE)

    def write(self, path: str, content: bytes) -> None:
        self.is_used = True
        target = self.directory / path
        if hash_file(target) != hash_bytes(content):
            write_file(_find_free_path(target), content)


def _find_free_path(path: Path) -> Path:
    others = (path.with_stem(f"{path.stem}_{number}") for number in count(2))
    return next(p for p in others if not os.path.lexists(p)) if os.path.lexists(path) else path
