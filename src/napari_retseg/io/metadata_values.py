"""Converting the text of a metadata column to numbers, labels and missing values."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from napari_retseg.core.errors import RetsegError
from napari_retseg.io.metadata_columns import normalise_column_name, normalise_text

Value = str | int | float | None

MISSING_NUMBERS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "#n/a", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "."}
    | {"?", "--"}
)
"""Lower-case placeholders that stand for no value in a column of numbers."""
_MISSING_LABELS = {"", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
_DASHES = {"-", "\N{EN DASH}", "\N{EM DASH}"}

# An exponent needs a sign or a decimal mark, so that the identifier 12E3 stays text.
_NUMBER = re.compile(
    r"-?(0|[1-9]\d{0,14})([.,]\d+(e[+-]?\d\d?)?|e[+-]\d\d?)?", re.IGNORECASE | re.ASCII
)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_DOTTED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_GROUPED_NUMBER = re.compile(
    r"-?[1-9]\d{0,2}(?P<separator>[,. '\u202f])\d{3}((?P=separator)\d{3})*"
    r"(?P<fraction>(?!(?P=separator))[.,]\d+)?"
)
_SIGNIFICANT_ZERO = re.compile(r"\d+[.,]\d*[1-9]0+")  # visit 1.10 is not visit 1.1
_ROUNDED_IDENTIFIER = re.compile(r"\d[.,]\d+E\+\d\d")  # as Excel saves 123456789012
_FORMULA_ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|#+)")
_LABEL_COLUMN = re.compile(r"\b(group|visit|time ?point|session|id|code|patient|subject)\b")
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+")  # AA, Aa and aa are different groups
_MAX_LISTED = 10


def parse_column(name: str, texts: Sequence[str], notes: list[str]) -> list[Value]:
    """Convert one column: to numbers if it plainly holds only numbers, and otherwise to text.

    Parameters
    ----------
    name
        The column's canonical name. ``person`` is always text.
    texts
        Its cells.
    notes
        Receives a sentence for each interpretation that the user should check.

    Returns
    -------
    list
        A value for each cell, None where it is missing.

    Raises
    ------
    RetsegError
        If a person, group or visit cannot be told from its cell.
    """
    counts = Counter(text for text in texts if text)
    if name in ("person", "group", "visit"):
        _validate_labels(name, counts)
    numerals = [text for text in counts if text.lower() not in MISSING_NUMBERS]
    values: dict[str, Value]
    ungrouped = _remove_digit_grouping(numerals)
    if name != "person" and numerals and _is_numeric(name, ungrouped.values()):
        values = {text: _parse_number(ungrouped[text]) for text in numerals}
    else:
        others = [text for text in numerals if not _NUMBER.fullmatch(ungrouped[text])]
        if name != "person" and not others and (unclear := _list_ambiguous_numbers(numerals)):
            notes.append(
                f'Read {name} as text, since "{unclear[0]}" could be a decimal or thousands.'
            )
        if name != "person" and 0 < 4 * sum(counts[text] for text in others) <= counts.total():
            quoted = format_list(f'"{text}"' for text in others)
            notes.append(f"Read {name} as text, not numbers, because of {quoted}.")
        placeholders = _find_placeholders(name, counts)
        if ambiguous := [f'"{text}"' for text in placeholders if text not in _MISSING_LABELS]:
            notes.append(f"In {name}, read {format_list(ambiguous)} as empty.")
        if "NA" in counts and "NA" not in placeholders:
            notes.append(f'In {name}, read "NA" as a value. Empty its cells if it means none.')
        labels = [text for text, _ in counts.most_common() if text not in placeholders]
        values = dict(unify_spellings(name, labels, notes))
    return [values.get(text) for text in texts]


def parse_verbatim(texts: Sequence[str]) -> list[Value]:
    """Convert a column without interpreting it: numbers only if no cell's text would change."""
    numerals = {text for text in texts if text}
    if _is_numeric("", numerals) and all(
        str(_parse_number(text)) == text.replace(",", ".").removesuffix(".0") for text in numerals
    ):
        return [_parse_number(text) if text else None for text in texts]
    return [text or None for text in texts]


def unify_spellings(name: str, labels: Iterable[str], notes: list[str]) -> dict[str, str]:
    """Map each label to the first one that differs from it only in case, spacing or a full stop."""
    first_spellings: dict[str, str] = {}
    unified = {}
    for label in labels:
        spelling = normalise_text(label)
        key = label if _GENOTYPE.fullmatch(spelling) else spelling
        unified[label] = first_spellings.setdefault(key, label)
    if merged := [f'"{label}" as "{first}"' for label, first in unified.items() if first != label]:
        notes.append(f"In {name}, read {format_list(merged)}.")
    return unified


def format_list(items: Iterable[str]) -> str:
    """Join the first ten items with commas, and count the rest."""
    names = list(items)
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def _validate_labels(name: str, counts: Counter[str]) -> None:
    for text in counts:
        if _FORMULA_ERROR.fullmatch(text):
            raise RetsegError(f'its {name} column holds the spreadsheet error "{text}"')
        if name == "person" and _ROUNDED_IDENTIFIER.fullmatch(text):
            raise RetsegError(
                f'the person "{text}" is a long identifier that a spreadsheet has rounded. '
                "Format that column as text, and enter the identifiers again"
            )
    other_counts = [count for text, count in counts.items() if text != "NA"]
    if name == "person" and other_counts and counts["NA"] > 2 * max(other_counts):
        raise RetsegError(
            f'{counts["NA"]} rows have the person "NA", far more than any other person has. '
            "If that means unknown, empty those cells. If it is one person, rename them"
        )


def _find_placeholders(name: str, labels: Collection[str]) -> list[str]:
    """The labels that stand for no value. ``NA`` and ``-`` depend on the labels beside them."""
    placeholders = set(_MISSING_LABELS)
    others = [label for label in labels if label not in {"NA", *_DASHES, *_MISSING_LABELS}]
    if name in ("person", "visit") or (others and not any("+" in label for label in others)):
        placeholders |= _DASHES
    # Among upper-case abbreviations such as EU and AS, NA is one more.
    is_code = bool(others) and all(re.fullmatch("[A-Z]{2,3}", label) for label in others)
    if name == "visit" or not (name == "person" or is_code):
        placeholders.add("NA")
    return [label for label in labels if label in placeholders]


def _is_numeric(name: str, texts: Collection[str]) -> bool:
    if not all(map(_NUMBER.fullmatch, texts)):
        return False
    is_label = _LABEL_COLUMN.search(normalise_column_name(name))
    if is_label and any(map(_SIGNIFICANT_ZERO.fullmatch, texts)):
        return False
    return not _list_ambiguous_numbers(texts)


def _list_ambiguous_numbers(texts: Collection[str]) -> list[str]:
    """Return the cells whose comma or point could be either a decimal or a thousands separator."""
    with_comma = [text for text in texts if "," in text]
    # 1,234 is either 1234 or 1.234, unless a cell such as 12,5 shows that commas are decimal.
    # In that case, 1.234 is ambiguous instead.
    if all(map(_THOUSANDS.fullmatch, with_comma)):
        return with_comma
    return list(filter(_DOTTED_THOUSANDS.fullmatch, texts))


def _remove_digit_grouping(texts: Collection[str]) -> dict[str, str]:
    """Map each cell to its text without the thousands separator that a cell like 1,080.5 shows."""
    matches = [match for text in texts if (match := _GROUPED_NUMBER.fullmatch(text))]
    separators = {match["separator"] for match in matches if match["fraction"]}
    ungrouped = {text: text for text in texts}
    for match in matches:
        if {match["separator"]} == separators:
            ungrouped[match.string] = match.string.replace(match["separator"], "")
    return ungrouped


def _parse_number(text: str) -> int | float:
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else number
