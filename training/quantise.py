"""Convert a network's convolutions to 8-bit integers, which a CPU runs faster."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization

from napari_retseg.core.array_types import Array
from napari_retseg.models.onnx_model import Graph

type Inputs = Mapping[str, Array | float]


class CalibrationReader(quantization.CalibrationDataReader):
    """Supplies each sample as a batch of one, cropped to a multiple of ``multiple``."""

    def __init__(self, samples: Iterable[Inputs], multiple: int) -> None:
        self.samples, self.multiple = iter(samples), multiple

    def get_next(self) -> dict[str, Array] | None:
        sample = next(self.samples, None)
        return None if sample is None else {k: self.make_batch(v) for k, v in sample.items()}

    def make_batch(self, value: Array | float) -> Array:
        if not isinstance(value, np.ndarray):
            return np.full((1, 1, 1, 1), value, np.float32)
        height, width = (side - side % self.multiple for side in value.shape[1:])
        return value[None, :, :height, :width].astype(np.float32)


def quantise_graph(graph: Graph, samples: Iterable[Inputs]) -> Graph:
    """Quantise the U-Net of ``graph``, and leave the layers after it in float32.

    Parameters
    ----------
    graph
        A network whose U-Net's nodes are named under "/body".
    samples
        Inputs from which the range of each activation is taken.

    Returns
    -------
    Graph
        It uses only standard operators: QuantizeLinear and DequantizeLinear mark the layers.
    """
    model = onnx.load_model_from_string(graph.content)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in [n for n in model.graph.node if n.op_type == "Cast" and n.input[0] in tensors]:
        tensor = tensors[node.input[0]]
        values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, node.output[0]))
        model.graph.node.remove(node)
    with TemporaryDirectory() as directory:
        source, target = Path(directory, "float.onnx"), Path(directory, "integer.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            CalibrationReader(samples, graph.multiple),
            nodes_to_quantize=[n.name for n in model.graph.node if n.name.startswith("/body")],
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot overflow AVX2's 16-bit sums
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True},
        )
        return replace(graph, content=target.read_bytes())
