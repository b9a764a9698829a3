"""Load an exported graph's weights back into the module that it was exported from."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from napari_retseg.core.array_types import Array
from napari_retseg.models.onnx_model import Graph


def read_layer_weights(graph: Graph) -> list[list[Array]]:
    """Return the arrays of each convolution, linear layer and batch normalisation, in order."""
    content = onnx.load_model_from_string(graph.content).graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in content.initializer}
    layers = []
    for node in content.node:
        inputs = [values[name].astype(np.float32) for name in node.input if name in values]
        if node.op_type in ("Conv", "Gemm", "BatchNormalization"):
            layers.append(inputs)
        elif node.op_type in ("Cast", "Identity") and node.input[0] in values:
            values[node.output[0]] = inputs[0]
        elif node.op_type == "DequantizeLinear" and node.input[0] in values:
            integers, scale, _ = inputs  # weights are symmetric, with a scale for each output
            values[node.output[0]] = (integers.T * scale).T
    return layers


@torch.no_grad()
def load_graph_weights(model: nn.Module, graph: Graph, example_inputs: Sequence[Tensor]) -> None:
    """Match layers in execution order. Batch normalisation takes its convolution's folded bias."""
    layers, biases = iter(read_layer_weights(graph)), []

    def load_layer(layer: nn.Module, _: object) -> None:
        if isinstance(layer, nn.BatchNorm2d) and biases:
            layer.reset_parameters()
            layer.running_var -= layer.eps
            layer.bias.copy_(biases.pop())
            return
        stored, targets = list(map(torch.from_numpy, next(layers))), layer.state_dict().values()
        for target, value in zip(targets, stored, strict=False):
            target.copy_(value)
        biases.extend(stored[len(targets) :])

    kinds = nn.Conv2d, nn.Linear, nn.BatchNorm2d
    hooks = [
        m.register_forward_pre_hook(load_layer) for m in model.modules() if isinstance(m, kinds)
    ]
    model.eval()(*example_inputs)
    for hook in hooks:
        hook.remove()
