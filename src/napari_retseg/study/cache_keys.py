"""Cache keys: digests of the inputs of each result, which is recomputed when its key changes."""

import json
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from napari_retseg.core.settings import METHOD_NAMES, Thresholds
from napari_retseg.eye.networks import get_networks
from napari_retseg.learning.painted_classes import list_class_columns
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.method import Method
from napari_retseg.segmentation.pipeline import resolve_method
from napari_retseg.study.archive import hash_bytes, hash_file, write_file
from napari_retseg.study.database import Transaction
from napari_retseg.study.records import Record

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import PixelClassifier

_MEASURING_KEYS = ("pixel_size", "measure_rejects", "measuring", "anatomy")


@cache
def get_release() -> str:
    return version("napari-retseg")


def _compute_digest(*values: Any) -> str:
    return hash_bytes(json.dumps(values, sort_keys=True).encode())[:16]


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def describe_classifier(classifier: PixelClassifier) -> dict[str, Any]:
    """What a ``settings-*.json`` records about a classifier of painted classes."""
    return classifier.describe() | {
        "digest": classifier.digest,
        "class_names": classifier.class_names,
        "not_vessel": sorted(classifier.not_vessel),
        "columns": list_class_columns(classifier.class_names),
    }


class RunConfiguration:
    """The content of a ``settings-*.json``: how to segment, and how to measure, if at all."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.content = json.dumps(values, indent=2).encode()
        self.name = f"settings-{hash_bytes(self.content)[:12]}.json"
        self.segmenting = {
            key: values[key] for key in values if key not in (*_MEASURING_KEYS, "classifier")
        }
        self.classifier: dict[str, Any] = values.get("classifier", {})
        self.measures = "measuring" in values
        self._part_keys: dict[tuple[str | None, ...], dict[str, str]] = {}

    @classmethod
    def create(cls, segmenting: dict[str, Any]) -> RunConfiguration:
        # Through JSON, so that it equals the same configuration when read back, and 1.0 equals 1.
        text = json.dumps(segmenting | {"version": get_release()})
        return cls(json.loads(text, parse_float=_parse_number))

    @classmethod
    def load(cls, store: Transaction, name: str) -> RunConfiguration:
        return cls(store.get_entry(name, {}))

    def with_measuring(
        self, pixel_size: float | None, measure_rejects: bool, measuring: Measuring
    ) -> RunConfiguration:
        values = pixel_size, measure_rejects, asdict(measuring), get_networks().get_digests()
        return RunConfiguration.create(
            self.segmenting | dict(zip(_MEASURING_KEYS, values, strict=True))
        )

    def with_measuring_of(self, other: RunConfiguration) -> RunConfiguration:
        """This segmenting, with the choices that ``other`` made about measuring."""
        if not other.measures:
            return self
        return self.with_measuring(
            other.values["pixel_size"], other.measure_rejects, other.measuring
        )

    def with_classifier(self, description: dict[str, Any]) -> RunConfiguration:
        """This configuration with the result of ``describe_classifier``, unless that is empty."""
        return (
            RunConfiguration.create(self.values | {"classifier": description})
            if description
            else self
        )

    @property
    def measure_rejects(self) -> bool:
        return self.values.get("measure_rejects", False)

    @property
    def measuring(self) -> Measuring:
        """A setting that an earlier release had, and this one has not, is left out."""
        stored_values = self.values.get("measuring", {})
        return Measuring(
            **{key: stored_values[key] for key in stored_values.keys() & vars(Measuring()).keys()}
        )

    def save(self, store: Transaction) -> None:
        store.set_entry(self.name, self.values)
        if hash_file(store.directory / self.name) != hash_bytes(self.content):
            write_file(store.directory / self.name, self.content)

    def get_pixel_size(self, record: Record) -> float | list[float] | None:
        """From the metadata, or else as given for the whole run, or else from the file."""
        return record.metadata.get("pixel_size") or self.values.get("pixel_size") or record.spacing

    def get_part_keys(self, supplied_fov: str | None, corrected_fov: str | None) -> dict[str, str]:
        """Return each predicted part's key. The arguments are digests of fields of view."""
        key = supplied_fov, corrected_fov
        if key not in self._part_keys:
            anatomy = self.values.get("anatomy", {})
            prepared = _compute_digest(
                self.values.get("version"), self.values.get("preparation"), key
            )
            painted = _compute_digest(
                prepared, anatomy.get("landmarks"), self.classifier.get("digest")
            )
            removed = [painted] if self.classifier.get("not_vessel") else []
            mask = _compute_digest(prepared, self.segmenting, *removed)
            self._part_keys[key] = {
                "fov": _compute_digest(self.values.get("version"), supplied_fov),
                "polarity": prepared,
                "scale": prepared,
                "mask": mask,
                "painted": painted,
                "landmarks": _compute_digest(prepared, anatomy.get("landmarks")),
                "quality": _compute_digest(prepared, anatomy.get("quality")),
                "reference_classes": _compute_digest(prepared, anatomy.get("classes")),
                "vessel_classes": _compute_digest(mask, anatomy.get("classes")),
            }
        return self._part_keys[key]

    def load_method(self) -> Method | None:
        """The method of this configuration, if it is one that this release bundles."""
        values = self.values
        if values.get("version") != get_release() or values.get("method") not in METHOD_NAMES:
            return None
        preparation, thresholds = (
            Preparation(**values["preparation"]),
            Thresholds(**values["thresholds"]),
        )
        method = resolve_method(values["method"], preparation=preparation, thresholds=thresholds)
        return (
            method
            if RunConfiguration.create(method.describe()).values.items() <= values.items()
            else None
        )

    def get_predicted_fov(self, record: Record) -> str | None:
        """The field of view of the stored predictions: "automatic", or the corrected one's digest.

        None if it was a correction that has since been changed.
        """
        stored = record.part_keys.get("scale")
        if stored in (None, self.get_part_keys(record.supplied_fov, None)["scale"]):
            return "automatic"
        is_current = (
            stored == self.get_part_keys(record.supplied_fov, record.corrected_fov)["scale"]
        )
        return record.corrected_fov if is_current else None

    def get_uncorrected_key(self, record: Record) -> str:
        """A digest of every input of the automatic numbers of ``record``."""
        is_accepted = record.verdict and record.verdict[0]
        return _compute_digest(
            self.name, record.supplied_fov, self.get_pixel_size(record), is_accepted
        )

    def get_row_key(self, record: Record, *extra_inputs: Any) -> str:
        """Return the row's key. It excludes corrections, which clear ``record.row_key`` instead."""
        measured = [self.get_pixel_size(record), record.laterality] if self.measures else []
        return _compute_digest(
            self.name, record.part_keys, sorted(record.requested_outputs), measured, extra_inputs
        )
