"""Put pieces end to end: links into paths, paths into segments, and segments into vessels."""

from dataclasses import dataclass

import numpy as np

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.morphometry.polylines import Curves
from napari_retseg.morphometry.scalar_kernel import compile_scalar_kernel

NO_LINK = -1


@dataclass(frozen=True)
class Chains:
    """Piece ``i`` has the ends ``2 * i`` and ``2 * i + 1``, so ``end ^ 1`` is the opposite end.

    Attributes
    ----------
    entries : (n,) int
        Chain after chain, the end by which each piece is entered.
    sizes : (m,) int
        How many pieces each chain has.
    """

    entries: Array
    sizes: Array

    @classmethod
    def from_links(cls, linked_ends: Array) -> Chains:
        """Follow ``linked_ends``, the end to which each end is joined. A cycle is cut open."""
        entries, sizes = np.zeros((2, len(linked_ends) // 2), np.intp)
        count = _walk_chains(linked_ends, np.zeros(len(entries), bool), entries, sizes)
        return cls(entries, sizes[:count])

    @property
    def ends(self) -> Array:
        """(m, 2): the outer end of each chain's first piece and of its last."""
        last = np.cumsum(self.sizes) - 1
        return np.column_stack([self.entries[last - self.sizes + 1], self.entries[last] ^ 1])

    @property
    def owner(self) -> Array:
        """The chain to which each piece belongs."""
        owner = np.empty_like(self.entries)
        owner[self.entries // 2] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return owner

    def reverse_chains(self, which: Mask) -> Chains:
        """The same chains, with some of them run from their other end."""
        index, turned = np.arange(len(self.entries)), np.repeat(which, self.sizes)
        mirrored = np.repeat(2 * np.cumsum(self.sizes) - self.sizes - 1, self.sizes) - index
        return Chains(np.where(turned, self.entries[mirrored] ^ 1, self.entries), self.sizes)

    def join_curves(self, pieces: Curves) -> tuple[Curves, Array]:
        """One curve for each chain, and the index that each of its points had in ``pieces``."""
        piece, backwards = np.divmod(self.entries, 2)
        opens = np.zeros(len(piece), bool)
        opens[np.cumsum(self.sizes) - self.sizes] = True
        skipped = np.where(opens, 0, 1)  # a piece begins on the point where the last one ended
        counts = pieces.sizes[piece] - skipped
        stride = np.where(backwards, -1, 1)
        origin = pieces.ends.ravel()[self.entries] + stride * (skipped - np.cumsum(counts) + counts)
        index = np.repeat(origin, counts) + np.repeat(stride, counts) * np.arange(counts.sum())
        sizes = np.bincount(np.cumsum(opens) - 1, counts).astype(np.intp)
        return Curves(pieces.points.take(index, axis=0), sizes), index


def link_ends_at_bends(nodes: Array) -> Array:
    """Join the two ends at each node where just two meet. ``nodes`` holds each end's node."""
    ends = np.arange(len(nodes))
    totals = np.bincount(nodes, ends).astype(np.intp)
    return np.where(np.bincount(nodes)[nodes] == 2, totals[nodes] - ends, NO_LINK)


@compile_scalar_kernel
def _walk_chains(linked_ends: Array, is_visited: Mask, entries: Array, sizes: Array) -> int:
    """Fill ``entries`` and ``sizes``, from each free end and then from each cycle's lowest end.

    Returns the number of chains.
    """
    chain_count = entry_count = 0
    for is_cycle in range(2):
        for start in range(len(linked_ends)):
            if not is_visited[start // 2] and (is_cycle or linked_ends[start] == NO_LINK):
                end = start
                while end != NO_LINK and not is_visited[end // 2]:
                    is_visited[end // 2], entries[entry_count] = True, end
                    sizes[chain_count] += 1
                    entry_count += 1
                    end = linked_ends[end ^ 1]
                chain_count += 1
    return chain_count
