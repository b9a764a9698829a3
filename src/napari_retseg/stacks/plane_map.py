"""Stages mapped over stacks.

A stack is numpy, dask, zarr or multiscale data with any leading axes. Its results are dask arrays
with one chunk a plane, and nothing is read until a plane is asked for. One photograph gives numpy
arrays at once, and never imports dask.
"""

import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from napari_retseg.core import thread_pool
from napari_retseg.core.array_types import Array
from napari_retseg.core.channel_axis import is_channels_first, is_rgb
from napari_retseg.core.errors import RetsegError
from napari_retseg.stacks.plane_stack import Index, PlaneStack, format_plane_name, read_plane

__all__ = ["Output", "get_full_resolution", "get_leading_shape", "map_planes"]


class Output(NamedTuple):
    """One result of a stage: for each plane an array of shape ``front + (H, W)``.

    In a stack the ``front`` axes come before the leading ones, as in (F, N, H, W), because napari
    lines layers up from the right.
    """

    dtype: DTypeLike
    front: tuple[int, ...] = ()
    size: tuple[int, int] | None = None
    """In place of the image's (H, W)."""


def map_planes(
    function: Callable[..., Any],
    image: Any,
    *others: Any,
    outputs: Sequence[Output],
    rgb: bool | None = None,
    token: str | None = None,
) -> tuple[Any, ...]:
    """Call ``function(plane, *other_planes)`` for each plane of ``image``, lazily for a stack.

    Parameters
    ----------
    function
        Takes numpy planes. Returns an array, or a tuple with one for each of several ``outputs``.
    others
        Grey arrays that go with the image: each (H, W), or with the image's leading axes too.
    rgb
        Whether the image's last axis holds colours. By default its length decides, and a colour
        photograph of shape (3, H, W) is told from three grey ones by its content.
    token
        Says exactly what ``function`` does, so that equal results share a dask name.
    """
    image, others = get_full_resolution(image), tuple(map(get_full_resolution, others))
    if rgb is None and is_channels_first(image):
        image = np.moveaxis(image, 0, -1)
    leading = get_leading_shape(image, rgb)
    size = tuple(image.shape[len(leading) :][:2])
    for other in others:
        if tuple(other.shape) not in (size, leading + size):
            raise RetsegError(f"Shape {other.shape} does not fit an image of {leading + size}.")
    if not leading:
        return _as_outputs(function(*map(np.asarray, (image, *others))), outputs)

    import dask.array as da
    from dask.base import tokenize
    from dask.utils import SerializableLock

    axes = [f"n{axis}" for axis in range(len(leading))]
    sources = [_chunk_by_plane(image, leading)]
    sources += [_chunk_by_plane(other, other.shape[:-2]) for other in others]
    indices = PlaneStack(np.array, leading, (len(leading),), int).to_dask(f"indices-{leading}")
    arguments: list[Any] = [indices, [*axes, "index"]]
    arguments += [sources[0], [*axes, *"yxc"[: image.ndim - len(leading)]]]
    for source in sources[1:]:
        arguments += [source, [*axes[: source.ndim - 2], *"yx"]]
    name = tokenize(token or uuid.uuid4().hex, [source.name for source in sources])
    combined = da.blockwise(
        partial(_map_block, function, outputs, len(leading), SerializableLock(name)),
        axes,
        *arguments,
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * len(leading), object),
        name=f"retseg-{name}",
    )
    results = []
    for number, output in enumerate(outputs):
        new = {f"f{i}": length for i, length in enumerate(output.front)}
        results.append(
            da.blockwise(
                partial(_select_output, number),
                [*new, *axes, *"yx"],
                combined,
                axes,
                new_axes=new | dict(zip("yx", output.size or size, strict=True)),
                meta=np.empty((0,) * (len(new) + len(axes) + 2), output.dtype),
                name=f"retseg{number}-{name}",
            )
        )
    return tuple(results)


def get_full_resolution(data: Any) -> Any:
    """An array from what a user or a layer holds: the finest level, if it is multiscale."""
    if not isinstance(data, Sequence):
        return data if hasattr(data, "shape") else np.asarray(data)
    if not len(data) or not hasattr(data[0], "shape") or len(data[0].shape) < 2:
        return np.asarray(data)
    shapes = [tuple(level.shape) for level in data]
    if all(_is_coarser(*pair) for pair in pairwise(shapes)):
        return data[0]
    if len(set(shapes)) > 1:
        raise RetsegError(
            f"The images differ in size: {sorted(set(shapes))[:3]}. Pass them one by one, or use "
            "read_stack."
        )
    return PlaneStack(partial(_get_list_item, data), (len(data),), shapes[0], np.result_type(*data))


def get_leading_shape(image: Any, rgb: bool | None = None) -> tuple[int, ...]:
    """The axes of an image or stack that come before each plane's own."""
    shape = tuple(image.shape)
    if rgb is None and is_channels_first(image):
        return ()
    colour = is_rgb(shape) if rgb is None else rgb
    one_channel = len(shape) >= 3 and shape[-1] == 1
    return shape[: -3 if colour or one_channel else -2]


def _is_coarser(fine: tuple[int, ...], coarse: tuple[int, ...]) -> bool:
    """Whether two shapes could be successive levels of a pyramid."""
    shrunk = [a / b for a, b in zip(fine, coarse, strict=False) if a != b]
    return len(fine) == len(coarse) and len(shrunk) >= 2 and min(shrunk) > 1.9


def _get_list_item(images: Sequence[Any], index: Index) -> Array:
    return np.asarray(images[index[0]])


def _chunk_by_plane(data: Any, leading: tuple[int, ...]) -> Any:
    """A dask array with one chunk a plane. Other arrays are neither copied nor hashed."""
    plane_shape = tuple(data.shape[len(leading) :])
    if hasattr(data, "rechunk"):
        return data.rechunk((1,) * len(leading) + plane_shape)
    return PlaneStack(partial(read_plane, data), tuple(leading), plane_shape, data.dtype).to_dask()


def _as_outputs(values: Any, outputs: Sequence[Output]) -> tuple[Array, ...]:
    pairs = zip(values if isinstance(values, tuple) else (values,), outputs, strict=True)
    return tuple(np.asarray(value, output.dtype) for value, output in pairs)


def _map_block(
    function: Callable[..., Any],
    outputs: Sequence[Output],
    axes: int,
    lock: Any,
    index: Array,
    *blocks: Array,
) -> tuple[Array, ...]:
    planes = [block[(0,) * axes] if block.ndim > 2 else block for block in blocks]
    # The first running plane may use every core. Concurrent planes use one thread each.
    has_all_cores = lock.acquire(blocking=False)
    try:
        with nullcontext() if has_all_cores else thread_pool.limit_to_one_thread():
            values = _as_outputs(function(*planes), outputs)
    except RetsegError as error:
        raise RetsegError(f"{format_plane_name(tuple(index.ravel()))}: {error}") from error
    finally:
        if has_all_cores:
            lock.release()
    return tuple(
        value.reshape(value.shape[:-2] + (1,) * axes + value.shape[-2:]) for value in values
    )


def _select_output(number: int, values: tuple[Array, ...]) -> Array:
    return values[number]
