"""The classifiers of painted classes that a study keeps, so that later runs need no file."""

from typing import TYPE_CHECKING

from cachetools import LRUCache

from napari_retseg.core.errors import RetsegError
from napari_retseg.study.cache_keys import RunConfiguration
from napari_retseg.study.database import Transaction

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import PixelClassifier

_NO_IMAGE, _KIND = 0, "classifier"
_loaded: LRUCache[str, PixelClassifier] = LRUCache(4)


def save_classifier(store: Transaction, classifier: PixelClassifier) -> None:
    query = "SELECT 1 FROM parts WHERE number = ? AND kind = ? AND part = ?"
    if not store.connection.execute(query, [_NO_IMAGE, _KIND, classifier.digest]).fetchone():
        store.set_parts(_NO_IMAGE, _KIND, {classifier.digest: classifier.to_bytes()})


def load_classifier(store: Transaction, configuration: RunConfiguration) -> PixelClassifier | None:
    """The classifier that ``configuration`` names, or None if it names none."""
    if not configuration.classifier:
        return None
    from napari_retseg.learning.pixel_classifier import PixelClassifier  # imports numba

    digest = configuration.classifier["digest"]
    if (classifier := _loaded.get(digest)) is None:
        content = store.get_parts(_NO_IMAGE, _KIND)[digest]
        classifier = _loaded[digest] = PixelClassifier.from_bytes(content)
    return classifier


def check_corrected_labels(store: Transaction, classifier: PixelClassifier) -> None:
    """Raise RetsegError if ``classifier`` renames a label that a grader may have painted."""
    for name in {
        record.settings for record in store.list_records() if "painted" in record.corrected
    }:
        earlier = RunConfiguration.load(store, name).classifier.get("class_names", {})
        for label, class_name in earlier.items():
            if classifier.class_names.get(int(label)) != class_name:
                raise RetsegError(
                    f"The study has corrections in which label {label} is {class_name!r}, and the "
                    "classifier has no such label. Choose another output directory."
                )
