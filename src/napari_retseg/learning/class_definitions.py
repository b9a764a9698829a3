"""The definitions of painted classes, as the viewer saves them beside the strokes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Thresholds
from napari_retseg.learning.painted_classes import validate_class_names

DEFINITIONS_FILE_NAME = "classes.json"
DEFAULT_THRESHOLDS = Thresholds(low=0.0, high=0.2)


@dataclass(frozen=True)
class ClassDefinition:
    name: str
    not_vessel: bool = False
    thresholds: Thresholds = DEFAULT_THRESHOLDS


type ClassDefinitions = Mapping[int, ClassDefinition]


def encode_definitions(definitions: ClassDefinitions) -> dict[str, dict[str, Any]]:
    """A JSON value such as ``{"3": {"name": "drusen", "not_vessel": false, "low": 0, ...}}``."""
    return {
        str(label): {"name": definition.name, "not_vessel": definition.not_vessel}
        | asdict(definition.thresholds)
        for label, definition in sorted(definitions.items())
    }


def decode_definitions(encoded: Any) -> dict[int, ClassDefinition]:
    """The inverse of ``encode_definitions``. Only ``name`` is required.

    Raises ``RetsegError`` if the value has another structure, or a name is invalid.
    """
    try:
        entries = {int(label): dict(entry) for label, entry in encoded.items()}
        names = {label: entry["name"] for label, entry in entries.items()}
        defaults = asdict(DEFAULT_THRESHOLDS)
        return {
            label: ClassDefinition(
                name,
                bool(entries[label].get("not_vessel")),
                Thresholds(**{key: entries[label].get(key, defaults[key]) for key in defaults}),
            )
            for label, name in (validate_class_names(names) if names else {}).items()
        }
    except RetsegError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RetsegError(
            'Class definitions must have the form {"3": {"name": "exudate"}}.'
        ) from error


def read_definitions(path: Path) -> dict[int, ClassDefinition]:
    """Read a ``classes.json``. Raises ``RetsegError``, naming the file, if it is invalid."""
    try:
        return decode_definitions(json.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError, RetsegError) as error:
        raise RetsegError(f"{path} cannot be read: {error}") from error
