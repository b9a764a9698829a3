"""Atomic file replacement, and archiving of the files that must not be overwritten."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".retseg-*.partial"
"""What a killed process leaves behind, as a glob pattern."""
REPLACED = "replaced"
_RETRY_DELAYS_SECONDS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces ``path`` once the block ends without an error.

    Missing directories are made. Until then, whatever was at ``path`` is untouched.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(PARTIAL.replace("*", secrets.token_hex(8)))
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace_with_retries(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _replace_with_retries(source: Path, target: Path) -> None:
    """On Windows, antivirus and sync tools briefly lock new files, which fails the rename."""
    for delay in _RETRY_DELAYS_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay)
    source.replace(target)


def move_to_archive(path: Path) -> Path:
    """Move a file to a free name in the directory ``replaced`` beside it, and return that."""
    directory = path.parent / REPLACED
    directory.mkdir(exist_ok=True)
    targets = (directory / f"{path.stem}.{number}{path.suffix}" for number in count(1))
    return path.rename(next(target for target in targets if not os.path.lexists(target)))
