"""A network as data: an ONNX graph, and a header that says how to run it."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.thread_pool import get_thread_limit


@dataclass(frozen=True, eq=False)
class Graph:
    """Image inputs and outputs are float32 (1, channels, h, w). See docs/model-files.md."""

    content: bytes = field(repr=False)
    inputs: Sequence[str]
    outputs: Sequence[str]
    multiple: int
    """The sides of an image are padded to multiples of this."""
    margin: int = 0
    """Blank pixels added all round, so that a rim at the image's edge is seen as one."""
    diameter: int | None = None
    """The working scale, as the field of view's width. None leaves it to the preparation."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    """Numbers that were fitted to this network's outputs."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def get_header(self) -> dict[str, Any]:
        values = {spec.name: getattr(self, spec.name) for spec in fields(self)[1:]}
        lists = {"inputs": list(self.inputs), "outputs": list(self.outputs)}
        return values | lists | {"digest": self.digest}

    def run(self, inputs: Mapping[str, Array | float], outputs: Sequence[str]) -> list[Floats]:
        """Run the graph. Each input is a number or (channels, h, w).

        An image output has no padding, and is (channels, h / stride, w / stride) rounded
        up. Any other output is returned as a vector.
        """
        size = next(np.shape(value)[1:] for value in inputs.values() if np.ndim(value))
        padded = [
            side + 2 * self.margin + -(side + 2 * self.margin) % self.multiple for side in size
        ]

        def get_window(stride: int) -> tuple[slice, ...]:
            ends = (-(-(self.margin + side) // stride) for side in size)
            return (slice(None), *(slice(self.margin // stride, end) for end in ends))

        feed = {}
        for name, value in inputs.items():
            if isinstance(value, np.ndarray):
                feed[name] = np.zeros((1, len(value), *padded), np.float32)
                feed[name][0][get_window(1)] = value
            else:
                feed[name] = np.full((1, 1, 1, 1), value, np.float32)
        results = _create_session(self, get_thread_limit()).run(list(outputs), feed)
        return [
            result[0][get_window(padded[0] // result.shape[2])] if result.ndim == 4 else result[0]
            for result in results
        ]


@cached(LRUCache(16), key=lambda graph, threads: (graph.digest, threads), lock=Lock())
def _create_session(graph: Graph, threads: int) -> Any:
    # onnxruntime reports on its use unless told not to: on Linux and macOS by this variable, which
    # it reads as it loads, and on Windows by the call.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    options.enable_mem_pattern = False  # a plan for each image size would only retain memory
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return onnxruntime.InferenceSession(graph.content, options, ["CPUExecutionProvider"])
