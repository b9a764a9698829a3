"""Check that a graph from a user's file only computes, and reads nothing else."""

import onnx

OPERATORS = frozenset(
    """Abs Add AveragePool BatchNormalization Cast Clip Concat Constant Conv ConvTranspose
    DepthToSpace DequantizeLinear Div Elu Erf Exp Expand Flatten Gather Gemm GlobalAveragePool
    GlobalMaxPool Greater HardSigmoid HardSwish Identity If InstanceNormalization
    LayerNormalization LeakyRelu Log MatMul Max MaxPool Min Mul Neg Pad Pow PRelu QuantizeLinear
    ReduceMax ReduceMean ReduceSum Relu Reshape Resize Shape Sigmoid Slice Softmax SpaceToDepth
    Split Sqrt Squeeze Sub Tanh Transpose Unsqueeze""".split()  # noqa: SIM905
)


def check_graph(content: bytes) -> None:
    """Raise ValueError unless the graph keeps to ``OPERATORS`` and holds all its own data."""
    model = onnx.load_model_from_string(content)
    if model.functions:
        raise ValueError("its network holds functions")
    _check_nodes(model.graph)


def _check_nodes(graph: onnx.GraphProto) -> None:
    """Check ``graph``, and the branches of each If in it."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for node in graph.node:
        if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
            raise ValueError(f"its network uses the operator {node.op_type}, which is not allowed")
    for attribute in attributes:
        for branch in [attribute.g] * attribute.HasField("g") + list(attribute.graphs):
            _check_nodes(branch)
    if graph.sparse_initializer or any(a.HasField("sparse_tensor") for a in attributes):
        raise ValueError("its network holds sparse tensors")
    tensors = [*graph.initializer, *(tensor for a in attributes for tensor in (a.t, *a.tensors))]
    if any(tensor.external_data or tensor.data_location for tensor in tensors):
        raise ValueError("its network refers to data in another file")
