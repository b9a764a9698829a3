"""From the files and directories that a user names to the images in them."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from natsort import natsort_keygen, ns

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_info import NoPhotographError, PathLike, Paths, PlaneInfo
from napari_retseg.io.image_reader import SIGNATURE_LENGTH, describe_file, select_codec

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".webp", ".jp2", ".j2k", ".dcm", ".dicom"),
)
# Listed so that they fail with a reason, since they do hold photographs.
_UNSUPPORTED = (".heic", ".heif", ".avif", ".jxl", ".e2e", ".fda", ".fds")
_DATABASE_SUFFIXES = (".sqlite", ".sqlite-journal", ".lock")
_SYSTEM_FILES = (".ds_store", "thumbs.db", "desktop.ini")
_natural_sort_key = natsort_keygen(alg=ns.IGNORECASE)


class Skipped(NamedTuple):
    """A file or directory that gives no image, and why."""

    file: Path
    reason: str


@dataclass(frozen=True)
class Listing:
    """Every file that was found is among the planes or the skipped."""

    planes: list[PlaneInfo]
    skipped: list[Skipped]


def list_images(paths: Paths, *, recursive: bool = False, skip: Collection[Path] = ()) -> Listing:
    """The images in ``paths``, each once and by its absolute path, from headers alone.

    Files stay in the order given. Each directory gives its images in natural order (2 before 10).
    A damaged image keeps its index, with an ``error``. A recursive search enters no link and no
    directory of results. The directories in ``skip`` are not reported.
    """
    path_list = _as_list(paths)
    listing = Listing([], [])
    for item in dict.fromkeys(_walk_paths(path_list, recursive, skip)):
        if isinstance(item, Skipped):
            listing.skipped.append(item)
            continue
        try:
            listing.planes.extend(describe_file(item))
        except NoPhotographError as error:
            listing.skipped.append(Skipped(item, str(error.__cause__)))
        except RetsegError as error:
            listing.planes.append(PlaneInfo(item, error=str(error)))
    if not listing.planes:
        raise _make_no_images_error(path_list, listing.skipped)
    return listing


def list_files(paths: Paths) -> list[Path]:
    """The files that may hold images, with no header read. Raises RetsegError if none does."""
    path_list = _as_list(paths)
    items = list(_walk_paths(path_list, recursive=False, skip=()))
    if files := [item for item in items if not isinstance(item, Skipped)]:
        return files
    raise _make_no_images_error(path_list, [item for item in items if isinstance(item, Skipped)])


def read_info(paths: Paths, *, recursive: bool = False) -> list[PlaneInfo]:
    """Each plane's ``file``, ``page``, own ``shape``, ``pixel_size`` and ``laterality``.

    Only headers are read. The order is that of ``read_stack``. An unreadable file keeps its index,
    with an ``error``.

    Parameters
    ----------
    paths : path or sequence of paths
        Files and directories.
    recursive : bool
        Whether to search subdirectories.

    Returns
    -------
    list of PlaneInfo

    Raises
    ------
    RetsegError
        If ``paths`` holds no image, or a directory cannot be listed.
    """
    return list_images(paths, recursive=recursive).planes


def _as_list(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _make_no_images_error(path_list: list[PathLike], skipped: list[Skipped]) -> RetsegError:
    causes = [f" Skipped {file.name}: {reason}." for file, reason in skipped[:3]]
    more = f" Skipped {len(skipped) - 3} more." if len(skipped) > 3 else ""
    where = ", ".join(map(str, path_list)) or "an empty list"
    return RetsegError(f"No images in {where}.{''.join(causes)}{more}")


def _walk_paths(
    path_list: list[PathLike], recursive: bool, skip: Collection[Path]
) -> Iterator[Path | Skipped]:
    for name in path_list:
        path = Path(os.path.abspath(name))  # noqa: PTH100  (links keep their own names)
        if path.is_dir():
            yield from _walk_directory(path, recursive, skip)
        elif path.name.startswith("._") or path.name.lower() in _SYSTEM_FILES:
            yield Skipped(path, "it is a system file")
        elif path.name.lower().endswith(_DATABASE_SUFFIXES):
            yield Skipped(path, "it is not an image")
        else:
            yield path


def _walk_directory(
    directory: Path, recursive: bool, skip: Collection[Path]
) -> Iterator[Path | Skipped]:
    try:
        with os.scandir(directory) as iterator:
            entries = list(iterator)
    except OSError as error:
        raise RetsegError(f"Cannot list {directory}: {error.strerror}.") from error
    entries.sort(key=lambda entry: (_natural_sort_key(entry.name.rsplit(".", 1)[0]), entry.name))
    for entry in entries:
        path = directory / entry.name
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
            yield Skipped(path, "it is a hidden or system file")
        elif not entry.is_dir():
            reason = _get_skip_reason(entry)
            yield Skipped(path, reason) if reason else path
        elif path.resolve() in skip:
            continue
        elif not recursive:
            yield Skipped(path, "it is a directory, and subdirectories are not searched")
        elif _is_output_directory(path):
            yield Skipped(path, "it is a directory of results")
        elif entry.is_symlink():
            yield Skipped(path, "it is a link to a directory")
        else:
            yield from _walk_directory(path, recursive, skip)


def _is_output_directory(directory: Path) -> bool:
    if any((directory / name).exists() for name in ("study.sqlite", ".retseg-ledger.sqlite")):
        return True
    return (directory / "results.csv").exists() and (directory / "masks").is_dir()


def _get_skip_reason(entry: os.DirEntry[str]) -> str | None:
    if entry.name.lower().endswith(SUFFIXES + _UNSUPPORTED):
        return None
    # Closing any descriptor of an SQLite file drops this process's POSIX locks on it.
    if entry.name.lower().endswith(_DATABASE_SUFFIXES):
        return "it is not an image"
    # Clinics' files often have no suffix, or a number for one.
    if not entry.is_file():
        return "it is not an ordinary file"
    try:
        with Path(entry).open("rb") as file:
            return None if select_codec(file.read(SIGNATURE_LENGTH)) else "it is not an image"
    except OSError as error:
        return f"it cannot be opened ({error.strerror})"
