"""Model files: a zip of ``model.json``, an ONNX graph and arrays. See docs/model-files.md."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from napari_retseg.io.atomic_write import write_atomically
from napari_retseg.models import migration_v1
from napari_retseg.models.onnx_model import Graph
from napari_retseg.models.weights import Weights

FORMAT = "napari-retseg model"
VERSION = 2
SUFFIX = ".retseg"
MAX_BYTES = 64 * 2**20
"""For the file, and for its unpacked contents. A taught model takes about 1 MB."""
GRAPH_MEMBER = "network.onnx"
_HEADER = "model.json"
_STAGE_NETWORKS = {
    "landmarks": ("landmarks", "disc"),
    "quality": ("quality", "network", "landmarks", "disc"),
}


def write_file(path: Path, description: dict[str, Any], members: Mapping[str, bytes]) -> None:
    with write_atomically(path) as file:
        file.write(encode_file(description, members))


def encode_file(description: dict[str, Any], members: Mapping[str, bytes]) -> bytes:
    """Return the content of a model file. The same arguments always give the same bytes."""
    header = {"format": FORMAT, "version": VERSION} | description
    with zipfile.ZipFile(buffer := BytesIO(), "w") as archive:
        for name, content in {_HEADER: json.dumps(header, indent=2).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


class UnsupportedFileError(Exception):
    """An undamaged file that this release cannot read."""


def read_file(source: Path | bytes) -> tuple[dict[str, Any], Weights, Graph | None]:
    """Return the header, arrays and graph of a model file, from its path or its content."""
    too_large = UnsupportedFileError(
        f"is larger than the limit for model files, {MAX_BYTES // 2**20} MB"
    )
    if (len(source) if isinstance(source, bytes) else source.stat().st_size) > MAX_BYTES:
        raise too_large
    with zipfile.ZipFile(BytesIO(source) if isinstance(source, bytes) else source) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise too_large
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members[_HEADER])
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}, not {FORMAT!r}")
    if header["version"] > VERSION:
        raise UnsupportedFileError(
            f"has format version {header['version']}, which is newer than this release reads "
            f"({VERSION}). Upgrade napari-retseg"
        )
    weights = Weights(
        {
            name.removesuffix(".npy"): np.lib.format.read_array(BytesIO(content))
            for name, content in members.items()
            if name.endswith(".npy")
        }
    )
    if (weights or "weights" in header) and weights.digest != header["weights"]:
        raise ValueError("its arrays do not match their checksum")
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise ValueError("its arrays are not finite")
    if header["version"] == 1:
        return header, *migration_v1.convert_arrays(header, weights)
    if "network" not in header:
        return header, weights, None
    graph_header = dict(header["network"])
    digest = graph_header.pop("digest")
    graph = Graph(members[GRAPH_MEMBER], **graph_header)
    if graph.digest != digest:
        raise ValueError("its network does not match its checksum")
    return header, weights, graph


def get_bundled_path(name: str) -> Path:
    return Path(str(files("napari_retseg.models") / "bundled" / f"{name}{SUFFIX}"))


@cache
def load_bundled_graph(name: str) -> Graph:
    """Return a network that ships in the package."""
    graph = read_file(get_bundled_path(name))[2]
    assert graph
    return graph


@cache
def get_bundled_digest(stage: str) -> str:
    """Return the digest of the networks of ``stage``: "landmarks", "classes" or "quality"."""
    headers = [
        load_bundled_graph(name).get_header() for name in _STAGE_NETWORKS.get(stage, [stage])
    ]
    return hashlib.sha256(json.dumps(headers).encode()).hexdigest()
