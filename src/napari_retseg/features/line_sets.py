"""Li's line sets: how far a line can grow from each pixel, in 24 directions.

A line is centred on its pixel and grows both ways, one pixel at a time along its steeper axis,
until it meets a pixel that differs from the centre by S or more. The short set is a prefix of
the long one, so one walk serves both. The image's edge pixels are repeated outwards.

The kernels work on blocks of the flattened, padded image. A step along a line is then a constant
offset, and their inner loops compile to vector instructions. Indices are unsigned because numba's
wraparound of negative ones prevents that.
"""

from typing import NamedTuple

import cv2
import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.jit import compile_kernel
from napari_retseg.core.thread_pool import parallel_map, split_into_bands
from napari_retseg.features.settings import FeatureSettings

DIRECTIONS = 24
NAMES = (
    "longest",
    "shortest",
    "longest - shortest",
    "longest - mean",
    "mean - shortest",
    "direction agreement",
    "longest against neighbours",
    "shortest against neighbours",
)
"""The paper's f1 to f8."""

_LENGTH, _DIRECTION, _FORWARD_ARM = range(3)  # the fields of a line
_BLOCK_SIZE = 8192  # pixels, so that a block's buffers stay in the cache
_UNROLL = 5  # steps along a line in each pass over a block


class _LineSets(NamedTuple):
    """The result of the walk. The last axis of ``lines`` and ``totals`` is the padded image."""

    lines: Array
    """uint8 (short or long set, longest or shortest line, field, n)."""
    totals: Array
    """uint16 (short or long set, n): the sum of the lengths over all directions."""
    offsets: Array
    """uint64 (direction, forward or backward, step): flat indices for the first pixel."""
    radii: Array
    """The longest arm in the short and in the long set. The second is the padding."""
    shape: tuple[int, ...]
    """Of the unpadded image."""

    def crop(self, flat: Array) -> Array:
        """Return a view (..., h, w) of values (..., n) without their padding."""
        height, width = self.shape
        return flat.reshape(*flat.shape[:-1], height, -1)[..., :width]


def compute_offsets(radius: int) -> Array:
    """Return (24, radius + 1, 2): the (row, column) of each step. Direction 0 is the x axis."""
    angles = np.arange(DIRECTIONS) * np.pi / DIRECTIONS
    unit = np.column_stack([-np.sin(angles), np.cos(angles)])
    unit /= np.abs(unit).max(axis=1, keepdims=True)
    return np.rint(unit[:, None] * np.arange(radius + 1)[:, None]).astype(np.int64)


def _pad_and_flatten(image: Array, radius: int) -> Array:
    """One more row at the bottom lets the kernels run to the end of the last padded row."""
    padding = radius, radius + 1, radius, radius
    return cv2.copyMakeBorder(image, *padding, cv2.BORDER_REPLICATE).ravel()


@compile_kernel
def _measure_arms(levels: Array, offsets: Array, tolerance: np.uint8, arms: Array) -> None:
    """Count the steps ``offsets[1:]`` before ``levels`` leaves the tolerance of ``offsets[0]``.

    The count is 255 where it never does.
    """
    origin, max_gap = offsets[0], np.uint8(tolerance - 1)
    arms[:] = 255
    for done in range(0, len(offsets) - 1, _UNROLL):
        a, b, c, d, e = offsets[done + 1 : done + 1 + _UNROLL]
        for x in range(np.uint64(len(arms))):
            centre, arm, step = levels[origin + x], arms[x], np.uint8(done)
            lowest = np.uint8(max(centre, max_gap) - max_gap)
            highest = np.uint8(min(centre, np.uint8(255 - max_gap)) + max_gap)
            # A wrapping subtraction turns the range check into one signed comparison.
            shift, limit = np.uint8(lowest + 128), np.int8(highest - lowest - 127)
            for offset in a, b, c, d, e:
                is_close = np.int8(levels[offset + x] - shift) < limit
                arm, step = min(arm, np.uint8(255) if is_close else step), np.uint8(step + 1)
            arms[x] = arm


@compile_kernel
def _add_arms(arms: Array, radius: np.uint8, arm: Array, length: Array, totals: Array) -> None:
    """Fill the forward ``arm`` and the ``length`` of lines whose arms end at ``radius``."""
    forward, backward = arms[0], arms[1]
    for x in range(len(totals)):
        clipped = min(forward[x], radius)
        arm[x], length[x] = clipped, clipped + min(backward[x], radius) + 1
    for x in range(len(totals)):
        totals[x] += length[x]


@compile_kernel
def _update_extreme(
    length: Array, direction: np.uint8, arm: Array, inversion: np.uint8, line: Array
) -> None:
    """Replace ``line`` (field, n) where ``length`` is greater, or less if ``inversion`` is 255."""
    lengths, directions, arms = line[_LENGTH], line[_DIRECTION], line[_FORWARD_ARM]
    for x in range(len(length)):
        new, old = length[x], lengths[x]
        selected = np.uint8(255 * (np.uint8(new ^ inversion) > np.uint8(old ^ inversion)))
        lengths[x] = old ^ ((old ^ new) & selected)
        directions[x] ^= (directions[x] ^ direction) & selected
        arms[x] ^= (arms[x] ^ arm[x]) & selected


@compile_kernel
def _walk_block(
    levels: Array,
    offsets: Array,
    radii: Array,
    tolerance: np.uint8,
    start: int,
    stop: int,
    lines: Array,
    totals: Array,
) -> None:
    """Fill ``[..., start:stop]`` of the ``lines`` and ``totals`` of a ``_LineSets``."""
    arms = np.empty((2, stop - start), np.uint8)
    arm, length = np.empty_like(arms[0]), np.empty_like(arms[0])
    extremes = np.zeros((2, 2, 3, stop - start), np.uint8)
    extremes[:, 1, _LENGTH] = 255
    for direction in range(len(offsets)):
        for side in range(2):
            _measure_arms(levels[start:], offsets[direction, side], tolerance, arms[side])
        for line_set in range(2):
            _add_arms(arms, np.uint8(radii[line_set]), arm, length, totals[line_set, start:stop])
            for extreme in range(2):
                inversion, line = np.uint8(255 * extreme), extremes[line_set, extreme]
                _update_extreme(length, np.uint8(direction), arm, inversion, line)
    for line_set, extreme, field in np.ndindex(2, 2, 3):
        source, target = extremes[line_set, extreme, field], lines[line_set, extreme, field, start:]
        for x in range(len(source)):
            target[x] = source[x]


@compile_kernel
def _count_matches(main: Array, offsets: Array, radius: int, arms: Array, counts: Array) -> None:
    """Add the number of pixels along each arm at which ``main`` equals its value at the centre."""
    origin = offsets[0]
    for done in range(0, radius, _UNROLL):
        a, b, c, d, e = offsets[done + 1 : done + 1 + _UNROLL]
        for x in range(np.uint64(len(arms))):
            centre, arm, count, step = main[origin + x], arms[x], counts[x], np.uint8(done + 1)
            for offset in a, b, c, d, e:
                excess = np.uint8(max(step, arm) - arm)  # 0 within the arm
                is_match = np.uint8(main[offset + x] ^ centre | excess) == 0
                count, step = np.uint8(count + np.uint8(is_match)), np.uint8(step + 1)
            counts[x] = count


@compile_kernel(error_model="numpy")
def _fill_agreement(
    main: Array, offsets: Array, radius: int, lines: Array, start: int, stop: int, out: Floats
) -> None:
    """f6: along the longest and shortest lines, the fraction with the centre's main direction.

    Both lines are counted in one pass for each direction. They have the same direction only where
    all 24 lines are equally long, and then they are the same line.
    """
    buffers = np.zeros((5, stop - start), np.uint8)
    forward, backward, counts = buffers[0], buffers[1], buffers[2]
    for direction in range(np.uint8(len(offsets))):
        buffers[:2] = 0
        counts[:] = 1
        for line in lines:
            length, heading = line[_LENGTH, start:stop], line[_DIRECTION, start:stop]
            arm = line[_FORWARD_ARM, start:stop]
            for x in range(len(counts)):
                selected = np.uint8(255 * (heading[x] == np.uint8(direction)))
                forward[x] |= selected & arm[x]
                backward[x] |= selected & np.uint8(length[x] - arm[x] - 1)
        for side in range(2):
            _count_matches(main[start:], offsets[direction, side], radius, buffers[side], counts)
        for extreme in range(2):
            heading, matches = lines[extreme, _DIRECTION, start:stop], buffers[3 + extreme]
            for x in range(len(counts)):
                matches[x] |= counts[x] & np.uint8(255 * (heading[x] == np.uint8(direction)))
    longest, shortest = lines[0, _LENGTH, start:stop], lines[1, _LENGTH, start:stop]
    block = out[start:stop]
    for x in range(len(block)):
        along_longest = np.float32(buffers[3, x]) / np.float32(longest[x])
        block[x] = along_longest + np.float32(buffers[4, x]) / np.float32(shortest[x])


def _compute_agreement(walk: _LineSets, line_set: int) -> Floats:
    lines, radius = walk.lines[line_set], walk.radii[line_set]
    main = _pad_and_flatten(walk.crop(lines[0, _DIRECTION]), walk.radii[1])
    agreement = np.empty(lines.shape[-1], np.float32)
    parallel_map(
        lambda block: _fill_agreement(main, walk.offsets, radius, lines, *block, agreement),
        split_into_bands(len(agreement), _BLOCK_SIZE),
    )
    return walk.crop(agreement)


def _walk_line_sets(levels: Array, settings: FeatureSettings) -> _LineSets:
    radii = np.array([settings.short_length // 2, settings.long_length // 2])
    radius = int(radii[1])
    stride = levels.shape[1] + 2 * radius
    # The last step is repeated up to a multiple of _UNROLL. Arms are clipped to the radius later.
    steps = np.minimum(np.arange(radius + -radius % _UNROLL + 1), radius)
    forward = compute_offsets(radius)[:, steps] @ (stride, 1)
    offsets = np.stack([forward, -forward], axis=1) + radius * (stride + 1)
    offsets = offsets.astype(np.uint64, order="C")
    padded, size = _pad_and_flatten(levels, radius), len(levels) * stride
    lines, totals = np.empty((2, 2, 3, size), np.uint8), np.zeros((2, size), np.uint16)
    tolerance = np.uint8(settings.tolerance)
    parallel_map(
        lambda block: _walk_block(padded, offsets, radii, tolerance, *block, lines, totals),
        split_into_bands(size, _BLOCK_SIZE),
    )
    return _LineSets(lines, totals, offsets, radii, levels.shape)


def list_names(settings: FeatureSettings) -> list[str]:
    lengths = settings.short_length, settings.long_length
    return [f"line set {length}: {name}" for length in lengths for name in NAMES]


def compute_line_lengths(levels: Array, settings: FeatureSettings) -> tuple[Floats, Floats, Floats]:
    """Return the longest, shortest and mean length in the long line set of a uint8 (h, w) image."""
    walk = _walk_line_sets(levels, settings)
    longest, shortest = walk.crop(walk.lines[1, :, _LENGTH]).astype(np.float32)
    return longest, shortest, np.divide(walk.crop(walk.totals[1]), DIRECTIONS, dtype=np.float32)


def fill_line_set_features(levels: Array, settings: FeatureSettings, out: Floats) -> None:
    """Fill ``out`` (16, h, w) from a uint8 (h, w) image, in the order of ``list_names``.

    The paper prints f8 without the division by 8 that f7 has; we take that for a misprint.
    """
    walk = _walk_line_sets(levels, settings)
    neighbour_kernel = np.full((3, 3), 1 / 8, np.float32)
    neighbour_kernel[1, 1] = -1
    for line_set, features in enumerate(np.split(out, 2)):
        features[:2] = walk.crop(walk.lines[line_set, :, _LENGTH])
        longest, shortest = features[:2]
        mean = np.divide(walk.crop(walk.totals[line_set]), np.float32(DIRECTIONS), out=features[4])
        np.subtract(longest, shortest, out=features[2])
        np.subtract(longest, mean, out=features[3])
        mean -= shortest
        features[5] = _compute_agreement(walk, line_set)
        for length, contrast in zip(features[:2], features[6:], strict=True):
            cv2.filter2D(length, -1, neighbour_kernel, contrast, borderType=cv2.BORDER_REPLICATE)
            np.abs(contrast, out=contrast)


def trace_line_set(levels: Array, pixel: tuple[int, int], length: int, tolerance: int) -> Array:
    """Return one pixel's line set as (24, 2, 2): the (row, column) of each line's two ends."""
    steps = compute_offsets(length // 2)
    ends = []
    for side in (-steps, steps):
        rows, columns = np.clip(pixel + side, 0, np.array(levels.shape) - 1).transpose(2, 0, 1)
        close = np.abs(levels[rows, columns].astype(int) - int(levels[pixel])) < tolerance
        ends.append(pixel + side[np.arange(DIRECTIONS), close.cumprod(axis=1).sum(axis=1) - 1])
    return np.stack(ends, axis=1)
