"""Convert a model file of format version 1, which held a network as bare arrays."""

from importlib.resources import files
from typing import Any

from napari_retseg.models.onnx_model import Graph
from napari_retseg.models.weights import Weights

_PREFIX = "network."


def convert_arrays(header: dict[str, Any], weights: Weights) -> tuple[Weights, Graph | None]:
    """Return the SVM's arrays, and the network as a graph if there is one."""
    prefix = "" if header["method"] == "network" else _PREFIX
    layers = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
    svm_weights = Weights({k: v for k, v in weights.items() if not k.startswith(prefix)})
    if not layers:
        return svm_weights, None

    import onnx

    # Version 1 had one layout. This file is its graph, with no weights.
    layout = files("napari_retseg.models") / "bundled" / "version1.onnx"
    model = onnx.load_model_from_string(layout.read_bytes())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in layers.items())
    return svm_weights, Graph(
        model.SerializeToString(),
        inputs=["green_contrast", "log_scale"],
        outputs=["score", "features"],
        multiple=16,
        margin=6,
        constants={"features": len(layers["last.bias"])},
    )
