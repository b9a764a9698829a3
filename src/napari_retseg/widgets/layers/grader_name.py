"""The grader's name, which is kept for the user's next window."""

from contextlib import suppress
from pathlib import Path

from napari_retseg.eye.autosave_store import DraftDatabase
from napari_retseg.io.atomic_write import write_atomically


def _get_name_path() -> Path:
    return DraftDatabase().path.with_name("grader.txt")


def read_grader_name() -> str:
    """Return the name that this user of the computer last graded under, or an empty string."""
    with suppress(OSError, UnicodeError):
        return _get_name_path().read_text("utf-8").strip()
    return ""


def write_grader_name(name: str) -> None:
    with suppress(OSError), write_atomically(_get_name_path()) as file:  # else it is asked again
        file.write(name.encode())
