"""Matching images with the ``file`` cells of a table."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.file_scan import SUFFIXES
from napari_retseg.io.name_match import match_by_name
from napari_retseg.io.output_names import fold_name

_Parts = tuple[str, ...]


def match_exactly(files: Sequence[Path], cells: Sequence[str]) -> dict[Path, str]:
    """Give each file the cell that shares the most of the end of its path.

    Letter case, the kind of slash and the suffix do not matter, unless only they tell files apart.
    """
    file_parts = {file: split_path(str(file)) for file in files}
    cell_parts = {cell: split_path(cell) for cell in cells}
    parent_names = _list_parent_names(files)
    matches: dict[Path, str] = {}
    for depth in range(max(map(len, cell_parts.values()), default=0), 0, -1):
        for make_key in (tuple, _strip_suffix):
            groups: dict[_Parts, tuple[list[Path], list[str]]] = defaultdict(lambda: ([], []))
            for cell, parts in cell_parts.items():
                # "left/1.jpg" is not "right/1.jpg", though it may be a moved "1.jpg".
                if len(parts) >= depth and (
                    depth > 1 or not _has_listed_parent(parts, parent_names)
                ):
                    groups[make_key(parts[-depth:])][1].append(cell)
            for file, parts in file_parts.items():
                if (key := make_key(parts[-depth:])) in groups:
                    groups[key][0].append(file)
            for group_files, group_cells in groups.values():
                if group_files and len(group_files) + len(group_cells) > 2:
                    names = ", ".join(f"{file.parent.name}/{file.name}" for file in group_files[:6])
                    raise RetsegError(
                        f"Cannot tell which goes with which: {names} and the table's "
                        f"{', '.join(group_cells[:6])}. Give the directory and the suffix there."
                    )
                if group_files:
                    matches[group_files[0]] = group_cells[0]
                    del file_parts[group_files[0]], cell_parts[group_cells[0]]
    return matches


def match_loosely(
    files: Sequence[Path], cells: Sequence[str], matches: dict[Path, str]
) -> dict[Path, str]:
    """Pair what is not in ``matches`` as labels are paired: ``42`` goes with ``IMG_0042.jpg``."""
    matched_cells, parent_names = set(matches.values()), _list_parent_names(files)
    unmatched_files = [file for file in files if file not in matches]
    # Each cell stands in as a label file. Its directory keeps cells of one name apart.
    labels = {
        Path(
            f"table entry {number}", os.fsdecode(_strip_suffix(parts)[-1].encode() + b".png")
        ): cell
        for number, cell in enumerate(cells, 1)
        if cell not in matched_cells
        and not _has_listed_parent(parts := split_path(cell), parent_names)
    }
    if not (unmatched_files and labels):
        return {}
    pairs = zip(unmatched_files, match_by_name(unmatched_files, list(labels)), strict=True)
    return {file: labels[label] for file, label in pairs if label}


def split_path(path: str) -> _Parts:
    """Split a path from any operating system into case-folded components."""
    return tuple(part for part in re.split(r"[\\/]", fold_name(path)) if part not in ("", ".")) or (
        "",
    )


def _list_parent_names(files: Sequence[Path]) -> set[str]:
    return set(map(fold_name, {file.parent.name for file in files}))


def _has_listed_parent(parts: _Parts, parent_names: set[str]) -> bool:
    return len(parts) > 1 and parts[-2] in parent_names


def _strip_suffix(parts: _Parts) -> _Parts:
    name = parts[-1]
    return (*parts[:-1], name.rsplit(".", 1)[0] if name.endswith(SUFFIXES) else name)
