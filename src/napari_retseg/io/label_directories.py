"""A stack's labels as a directory of PNGs, each with the name and size of its own image."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.io.atomic_write import move_to_archive, write_atomically
from napari_retseg.io.image_info import PathLike, PlaneInfo
from napari_retseg.io.image_reader import read_image
from napari_retseg.io.mask_io import encode_labels, looks_like_mask, read_labels
from napari_retseg.io.output_names import assign_output_names, list_candidate_names

IDENTIFIERS_KEY = "retseg photograph"
"""The key of the PNG text that identifies the image to which the labels belong."""
_MAX_LISTED_FAILURES = 5


@dataclass(frozen=True)
class LabelFile:
    """The content of one PNG."""

    read_labels: Callable[[], Array]
    texts: Mapping[str, str] = field(default_factory=dict)
    matches_image: Callable[[set[str]], bool] = lambda _: True
    """Whether an existing file with these identifiers belongs to the same image."""


def check_not_an_image(path: Path) -> None:
    """Refuse to overwrite a photograph, which has the same name as its mask."""
    if path.exists() and not looks_like_mask(read_image(path)):
        raise RetsegError(f"{path} is a photograph. Save masks in a directory of their own.")


def write_label_directory(
    directory: PathLike,
    planes: Sequence[PlaneInfo],
    files: Mapping[int, LabelFile],
    progress: Callable[[Iterable[int]], Iterable[int]] = iter,
) -> list[Path]:
    """Write ``files``, whose keys are positions in ``planes``, and return their paths.

    A file that belongs to another image keeps its name. Any other is moved to ``replaced``.

    Raises
    ------
    RetsegError
        After the other planes have been written, if some cannot be read.
    """
    names, written, failures = assign_output_names(planes), [], []
    for number in progress(files):
        plane, file = planes[number], files[number]
        paths = list_candidate_paths(Path(directory), plane, names[number], ".png")
        path = next((path for path in paths if _is_writable_for(path, file)), paths[-1])
        check_not_an_image(path)
        try:
            labels = file.read_labels()
            height, width = labels.shape if plane.error else plane.shape[:2]
            content = encode_labels(labels[:height, :width], file.texts)
        except RetsegError as error:
            failures.append(f"{plane.name}: {error}")
            continue
        replace_file(path, content)
        written.append(path)
    if failures:
        listed = " ".join(failures[:_MAX_LISTED_FAILURES])
        raise RetsegError(f"Saved {len(written)}, but not {len(failures)}. {listed}")
    return written


def list_candidate_paths(directory: Path, plane: PlaneInfo, name: str, suffix: str) -> list[Path]:
    """Return the path for ``name``, and then the paths to use if another image has taken it."""
    return [directory / f"{stem}{suffix}" for stem in (name, *list_candidate_names(plane)[2:])]


def replace_file(path: Path, content: bytes) -> None:
    """Write ``content`` atomically, after moving a different file to ``replaced``."""
    if path.exists() and path.read_bytes() != content:
        move_to_archive(path)
    with write_atomically(path) as file:
        file.write(content)


def read_png_text(path: Path, key: str) -> str:
    """Return one of a PNG's texts, or an empty string."""
    try:
        with Image.open(path) as image:
            return str(image.info.get(key, ""))
    except OSError:
        return ""


def read_identifiers(path: Path) -> set[str]:
    """Return the identifiers of the image for which a PNG was saved. Most files have none."""
    return set(read_png_text(path, IDENTIFIERS_KEY).split())


def read_matching_labels(labels_file: PlaneInfo, image: PlaneInfo) -> Array:
    """Read a file of labels, which must have the size of ``image``."""
    labels = read_labels(labels_file.file, labels_file.page)
    if labels.shape != (shape := image.shape[:2]):
        raise RetsegError(f"{labels_file.name} has shape {labels.shape}, but {shape} is needed.")
    return labels


def _is_writable_for(path: Path, file: LabelFile) -> bool:
    identifiers = read_identifiers(path)
    return not identifiers or file.matches_image(identifiers)
