"""Named results of one plane, extended lazily to the other planes of a stack."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import numpy as np
from napari.utils.notifications import show_warning

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.stacks.plane_map import Output, map_planes
from napari_retseg.stacks.plane_stack import Index, PlaneStack
from napari_retseg.widgets.layers.plane_cache import PlaneData, cache_planes

_MAX_PROBED_PLANES = 5


Arrays = dict[str, Any]
"""Results by name, such as "mask", "score" and "fov". For a stack each is lazy."""


def cache_results(arrays: Arrays, index: Index, **options: Any) -> Arrays:
    """Wrap lazy ``arrays`` with ``cache_planes``, and compute plane ``index``.

    A stack may hold some bad planes. If the first few probed are all refused, so is the stack.
    """
    if not index:
        return arrays
    stacks = cache_planes(*arrays.values(), report=show_warning, **options)
    front = (0,) * options.get("front", 0)
    others = (i for i in np.ndindex(stacks[0].leading[len(front) :]) if i != index)
    if reason := get_plane_error(stacks[0], front + index):
        errors = (
            get_plane_error(stacks[0], front + other)
            for other in islice(others, _MAX_PROBED_PLANES)
        )
        if all(errors):
            raise RetsegError(reason)
    return dict(zip(arrays, stacks, strict=True))


def get_plane_error(result: PlaneData, index: Index) -> str | None:
    """Return why plane ``index`` of a lazy result is blank, or None if it is valid."""
    try:
        if isinstance(result, PlaneStack):
            result.plane(index)
    except RetsegError as error:
        return str(error)
    return None


def extend_to_stack(
    displayed: Mapping[str, Array], index: Index, compute: Callable[..., Arrays], *data: Any
) -> Arrays:
    """Return ``displayed`` as plane ``index`` of lazy stacks of ``compute(*planes)``."""
    if not index:
        return dict(displayed)
    lazy = map_named_planes(
        compute, {name: plane.dtype for name, plane in displayed.items()}, *data
    )
    return cache_results(lazy, index, computed={index: tuple(displayed.values())})


def map_named_planes(
    compute: Callable[..., Arrays], types: Mapping[str, Any], *data: Any
) -> Arrays:
    """``map_planes`` for a function whose results have names. ``types`` gives each one's dtype."""

    def compute_tuple(*planes: Array) -> tuple[Array, ...]:
        results = compute(*planes)
        return tuple(results[name] for name in types)

    lazy = map_planes(compute_tuple, *data, outputs=[Output(dtype) for dtype in types.values()])
    return dict(zip(types, lazy, strict=True))
