"""Pairing photographs with their labels by name, never by order."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.image_info import PlaneInfo
from napari_retseg.io.output_names import fold_name, list_candidate_names

_Key = tuple[str, ...]

# Words that say what a file is, or who drew it, and not whose eye it shows.
_ROLES = re.compile(
    r"(?<![^\W\d_])(manual\d?|images?|img|im|masks?|labels?|training|train|test|gt|truth|fov|roi"
    r"|seg|segmentation|vessels?|strokes?|pred|prediction|score)(?![^\W\d_])"
    r"|(1st|2nd)ho|(?<=\d)\.(ah|vk)$"  # CHASE_DB1's and STARE's observers
)
# Anywhere else these letters may be a patient's initials, so only a label may end in them.
_OBSERVER = re.compile(r"(?<=\d)[-_](ah|vk)$")
# Words that a partner may lack, but must not contradict: train_01 is not test_01.
_SPLIT = re.compile(r"(?<![^\W\d_])(train|test)(?:ing)?(?![^\W\d_])")


def pair_by_name[T: (Path, PlaneInfo)](
    images: Sequence[T], labels: Sequence[T]
) -> list[tuple[T, T]]:
    """Give every image its label: ``21_training.tif`` gets ``21_manual1.gif``.

    Items are paths, or planes from ``read_info``. Labels that no image claims are left out.

    Parameters
    ----------
    images, labels : sequences of paths or of planes

    Returns
    -------
    list of (image, label)
        In the order of ``images``.

    Raises
    ------
    RetsegError
        Naming the files, if an image has no label or a pairing is ambiguous.
    """
    matches = match_by_name(images, labels)
    if missing := [image for image, label in zip(images, matches, strict=True) if label is None]:
        raise RetsegError(
            f"Found no file to pair with {_format_names(missing)} among {_format_names(labels)}."
        )
    return [(image, label) for image, label in zip(images, matches, strict=True) if label]


def match_by_name[T: (Path, PlaneInfo)](images: Sequence[T], labels: Sequence[T]) -> list[T | None]:
    """As ``pair_by_name``, but returns each image's label, or ``None`` where it has none."""
    image_names = [
        [fold_name(name) for name in list_candidate_names(_as_plane(item))] for item in images
    ]
    label_names = [fold_name(list_candidate_names(_as_plane(item))[0]) for item in labels]
    image_keys = [_get_identity_key(names[0]) for names in image_names]
    label_keys = [_get_identity_key(name) for name in label_names]
    # First the names that we save under, the most specific first, then ever looser ones.
    rounds: list[tuple[Sequence[Hashable], Sequence[Hashable]]] = [
        (names, label_names) for names in reversed(list(zip(*image_names, strict=True)))
    ]
    image_splits = [_SPLIT.findall(names[0]) for names in image_names]
    label_splits = [_SPLIT.findall(name) for name in label_names]
    rounds += [
        (
            _add_split_variants(image_keys, image_splits),
            _add_split_variants(label_keys, label_splits),
        ),
        (image_keys, label_keys),
        (image_keys, [_get_identity_key(_OBSERVER.sub("", name)) for name in label_names]),
        (image_keys, _drop_common_suffix(label_keys)),
        (_drop_common_suffix(image_keys), label_keys),
    ]
    matches: dict[int, int] = {}
    for image_round, label_round in rounds:
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (keys, matched) in enumerate(
            [(image_round, set(matches)), (label_round, set(matches.values()))]
        ):
            for index, key in enumerate(keys):
                if key and index not in matched:
                    groups[key][side].append(index)
        for image_indices, label_indices in groups.values():
            if image_indices and label_indices and len(image_indices) + len(label_indices) > 2:
                raise RetsegError(
                    "Cannot tell which goes with which: "
                    f"{_format_names([images[i] for i in image_indices])} "
                    f"and {_format_names([labels[i] for i in label_indices])}."
                )
            for i, j in zip(image_indices, label_indices, strict=False):
                if (
                    not (image_splits[i] and label_splits[j])
                    or image_splits[i][-1] == label_splits[j][-1]
                ):
                    matches[i] = j
    return [labels[matches[index]] if index in matches else None for index in range(len(images))]


def _as_plane(item: Path | PlaneInfo) -> PlaneInfo:
    return item if isinstance(item, PlaneInfo) else PlaneInfo(Path(item))


def _get_identity_key(name: str) -> _Key:
    """The words and numbers that identify an eye: ``Image_01L_1stHO`` gives ``("1", "l")``."""
    parts = re.findall(r"\d+|[^\W\d_]+", _ROLES.sub(" ", name))
    return tuple(str(int(part)) if part.isdecimal() else part for part in parts)


def _add_split_variants(keys: list[_Key], splits: list[list[str]]) -> list[_Key]:
    """Keys that tell train_01 from test_01, and are empty for names with no such word."""
    return [
        (*key, *split) if key and split else () for key, split in zip(keys, splits, strict=True)
    ]


def _drop_common_suffix(keys: list[_Key]) -> list[_Key]:
    """Drop a word that ends every name, such as ``annotated``, unless it could tell eyes apart."""
    last = {key[-1] if key else "" for key in keys}
    if len(last) == 1 and re.fullmatch(r"(?!left|right)\D{4,}", last.pop()):
        return [key[:-1] for key in keys]
    return keys


def _format_names(items: Sequence[Path | PlaneInfo]) -> str:
    names = [f"{plane.file.parent.name}/{plane.name}" for plane in map(_as_plane, items[:6])]
    return ", ".join(names) + (f" and {len(items) - 6} more" if len(items) > 6 else "")
