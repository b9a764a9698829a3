"""Which columns of a metadata table have a role, by the names that people give them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from napari_retseg.core.errors import RetsegError

_MICROMETRES = r"(?:um|μm|microns?|micromet(?:re|er)s?)(?: ?(?:/|per)? ?(?:px|pixel))?"
_IDENTIFIER = r"(?: ?(?:id|identifier|no|nr|num|number|code|label|#))?"
_CANONICAL_NAMES = {
    "file": r"file ?(names?)?",
    "page": r"page",
    "person": r"person( ?id)?",
    "group": r"group",
    "visit": r"visit",
    "pixel_size": rf"pixel ?size( ?(in )?{_MICROMETRES})?",
}
_ROLE_SYNONYMS = {
    "person": (
        rf"(person|patient|subject|subj|participant){_IDENTIFIER}",
        r"(person|patient|subject|participant) ?name",
    ),
    "visit": (rf"(visit|time ?point){_IDENTIFIER}|visit ?name", r"visit ?date|date of visit"),
}
"""For each role, the patterns of column names that can fill it, in order of precedence."""
_SIDE_COLUMN = re.compile(
    r"(metadata )?((image|imaged|photo|which) )?(eye|side|laterality|eye (side|laterality))"
    r"( (l/r|r/l|od/os|os/od|left/right|right/left))?"
)
_SIDES = {
    **dict.fromkeys(("l", "left", "os", "le", "left eye", "lt"), "left"),
    **dict.fromkeys(("r", "right", "od", "re", "right eye", "rt"), "right"),
}
_FLAG_VALUES = {"yes", "no", "y", "n", "true", "false", "0", "1", "patient", "case", "control"}


def normalise_text(text: str) -> str:
    """Fold differences of case, character width, white space and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def normalise_column_name(header: str) -> str:
    """Fold a column name to lower-case words: ``Patient_ID`` gives ``patient id``."""
    return " ".join(re.sub(r"[-_()\[\],]", " ", normalise_text(header)).split())


def get_canonical_name(header: str) -> str:
    """Return ``pixel_size`` for ``Pixel size (µm)`` and so on, and any other name unchanged."""
    normalised = normalise_column_name(header)
    matches = (
        name for name, pattern in _CANONICAL_NAMES.items() if re.fullmatch(pattern, normalised)
    )
    return next(matches, header)


def find_role_column(role: str, columns: Mapping[str, Iterable[object]]) -> str | None:
    """Find the column that identifies each image's person or visit.

    Parameters
    ----------
    role
        ``"person"`` or ``"visit"``.
    columns
        The values of each metadata column, by name.

    Returns
    -------
    str or None
        ``role`` itself if there is such a column, else a synonym such as ``patient_id``.

    Raises
    ------
    RetsegError
        If two synonyms divide the rows differently.
    """
    if role in columns:
        return role
    for pattern in _ROLE_SYNONYMS[role]:
        candidates = {
            name: [_format_label(value) for value in columns[name]]
            for name in columns
            if re.fullmatch(pattern, normalise_column_name(name))
        }
        candidates = {
            name: labels
            for name, labels in candidates.items()
            if any(labels) and not (role == "person" and _is_flag(name, labels))
        }
        if len({_get_partition(labels) for labels in candidates.values()}) > 1:
            raise RetsegError(
                f"The columns {' and '.join(candidates)} could each be the {role}, and they "
                f'disagree. Name one of them "{role}".'
            )
        if candidates:
            return next(iter(candidates))
    return None


def find_side_column(names: Iterable[str]) -> str | None:
    """Find the column that says which eye an image shows.

    A column about the person, such as ``dominant_eye`` or ``affected_side``, is never returned.
    """
    return next((n for n in names if _SIDE_COLUMN.fullmatch(normalise_column_name(n))), None)


def parse_side(text: str) -> str | None:
    """Return ``"left"`` or ``"right"`` for L, R, OS, OD and the like, and None for other text."""
    return _SIDES.get(normalise_text(text).replace(".", ""))


def _format_label(value: object) -> str:
    if value is None or value != value:  # only NaN differs from itself
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _is_flag(name: str, labels: Iterable[str]) -> bool:
    """Whether a bare ``patient`` column holds yes and no, and so tells patients from controls."""
    values = {normalise_text(label) for label in labels} - {""}
    return normalise_column_name(name) == "patient" and values <= _FLAG_VALUES and values != {"1"}


def _get_partition(labels: Iterable[str]) -> tuple[int, ...]:
    codes: dict[str, int] = {}
    return tuple(codes.setdefault(label, len(codes)) for label in labels)
