"""Export a trained module as a bundled model file."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch

from napari_retseg.models.model_file import get_bundled_path, write_file
from napari_retseg.models.onnx_model import Graph


def export_graph(
    module: torch.nn.Module, inputs: dict[str, int], outputs: list[str], **header: Any
) -> Graph:
    """Export with float16 weights. ``inputs`` gives channel counts, or 0 for a scalar."""
    examples = tuple(torch.ones((1, n, 64, 64) if n else (1, 1, 1, 1)) for n in inputs.values())
    sides = {name: {2: "height", 3: "width"} for name, channels in inputs.items() if channels}
    torch.onnx.export(
        module.eval(),
        examples,
        file := io.BytesIO(),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=sides,
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_model_from_string(file.getvalue())
    for tensor in model.graph.initializer:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.size > 1000:
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.16"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    for node in model.graph.node:
        node.doc_string = ""
    return Graph(model.SerializeToString(), list(inputs), outputs, **header)


def join_branches(below: Graph, above: Graph, selector: str, threshold: float) -> Graph:
    """Return a graph that runs ``above`` if its scalar input ``selector`` exceeds ``threshold``.

    Otherwise it runs ``below``. Both must have the same outputs and the same padding.
    """
    inputs, branches = {}, {}
    for name, graph in {"else_branch": below, "then_branch": above}.items():
        model = onnx.load_model_from_string(graph.content)
        outputs = list(model.graph.output)
        inputs |= {value.name: value for value in model.graph.input}
        branch = onnx.compose.add_prefix_graph(model.graph, name[0], rename_inputs=False)
        for node in branch.node:
            node.input[:] = [v[1:] if v[1:] in inputs else v for v in node.input]
        del branch.input[:]
        del branch.value_info[:]
        branches[name] = branch
    nodes = [
        onnx.helper.make_node("Greater", [selector, "threshold"], ["is_above"]),
        onnx.helper.make_node("If", ["is_above"], list(below.outputs), **branches),
    ]
    constant = onnx.numpy_helper.from_array(np.array(threshold, np.float32), "threshold")
    joined = onnx.helper.make_graph(nodes, "joined", list(inputs.values()), outputs, [constant])
    model = onnx.helper.make_model(
        joined, opset_imports=model.opset_import, ir_version=model.ir_version
    )
    return replace(below, content=model.SerializeToString(), inputs=list(inputs))


def write_bundled_graph(name: str, graph: Graph) -> None:
    """Replace one of the package's anatomy networks."""
    header = {"method": name, "network": graph.get_header()}
    write_file(get_bundled_path(name), header, {"network.onnx": graph.content})
