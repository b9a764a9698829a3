"""Save segmentation models, and construct them from model files."""

from collections.abc import Callable
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Thresholds
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.models.model_file import (
    UnsupportedFileError,
    get_bundled_path,
    load_bundled_graph,
    read_file,
    write_file,
)
from napari_retseg.models.onnx_model import Graph
from napari_retseg.models.weights import Weights
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.method import Model
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.settings import TrainingSettings

CLASSIFIER_METHOD = "classifier"
"""The header's method in a file that holds painted classes."""


def save_model(model: Model, path: str | PathLike[str]) -> None:
    """Write atomically. The same model always gives the same bytes."""
    learnt = getattr(model, "learnt", "")
    write_file(
        Path(path),
        model.describe() | ({"learnt": learnt} if learnt else {}),
        model.get_file_members(),
    )


def load_model(path: str | PathLike[str]) -> Model:
    """Read a model file. Nothing in it is run as code, and no other file is read.

    Parameters
    ----------
    path : path

    Returns
    -------
    Model
        A method for ``segment`` and ``analyse``.

    Raises
    ------
    RetsegError
        If the file is missing, damaged, too large, a classifier, or of a newer format.
    """
    return load_checked(Path(path), _build_checked_model)


def load_checked[T](
    source: Path | bytes, build: Callable[[dict[str, Any], Weights, Graph | None], T]
) -> T:
    """Call ``build`` on a model file's parts, and raise every failure as ``RetsegError``."""
    if isinstance(source, Path) and not source.is_file():
        raise RetsegError(f"There is no model file at {source}.")
    name = source.name if isinstance(source, Path) else "The stored model"
    try:
        header, weights, graph = read_file(source)
        if graph and graph.digest != load_bundled_graph("network").digest:
            from napari_retseg.models.operator_allowlist import check_graph  # imports onnx

            check_graph(graph.content)
        return build(header, weights, graph)
    except UnsupportedFileError as error:
        raise RetsegError(f"{name} {error}.") from None
    except Exception as error:
        # zipfile, numpy and onnxruntime share no base class for what a damaged file makes them do.
        raise RetsegError(f"{name} is damaged, or is not a model file ({error}).") from error


def _build_checked_model(header: dict[str, Any], weights: Weights, graph: Graph | None) -> Model:
    if header["method"] == CLASSIFIER_METHOD:
        raise UnsupportedFileError(
            "is a classifier of painted classes, not a vessel model. Open it with "
            "load_classifier, or pass it as --classifier"
        )
    model = _build_model(header, weights, graph)
    model.check()
    return model


def _build_model(header: dict[str, Any], weights: Weights, graph: Graph | None) -> Model:
    shared: dict[str, Any] = {
        "preparation": Preparation(**header["preparation"]),
        "thresholds": Thresholds(**header["thresholds"]),
    }
    network = Network(graph=graph, **shared) if graph else None
    if header["method"] == "network" and network:
        return network
    if header["method"] != "svm":
        raise ValueError(f"its method, {header['method']!r}, is unknown")
    from napari_retseg.segmentation.svm import SvmModel  # imports numba

    return SvmModel(
        **shared,
        weights=weights,
        network=network,
        learnt=str(header.get("learnt", "")),
        features=FeatureSettings(**header["features"]),
        training=TrainingSettings(**header["training"]),
    )


@cache
def load_bundled_model(name: str) -> Model:
    """Return the "network" or "svm" model that ships in the package."""
    return _build_model(*read_file(get_bundled_path(name)))
