"""The skeleton as a graph: paths of pixels between junctions and free ends."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.pixel_sampling import measure_clearances
from napari_retseg.core.skeleton import find_pixel_links, thin
from napari_retseg.morphometry.chains import Chains, link_ends_at_bends
from napari_retseg.morphometry.polylines import (
    Curves,
    compute_dot_products,
    compute_norms,
    normalise_vectors,
)
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.morphometry.tree_stack import TreeStack

_MIN_PATH_LENGTH = 4.0  # pixels: anything shorter is the noise of a mask's outline
_PRUNING_ROUNDS = 3
_RADIUS_AT = (0, 0.3, 0.5, 0.7, 1)  # the fractions of a path at which its radius is sampled
_MIN_COLLINEAR_COSINE = np.cos(np.radians(22))


@dataclass(frozen=True)
class Graph:
    """Paths and the nodes at their ends.

    Attributes
    ----------
    paths : Curves
    radii : (n,) float
        Roughly half of each path's width.
    nodes : (n, 2) int
        The node at each end of each path. Both are the same for a loop.
    clearances : (n, 2) float
        The radius of the mask at each end of each path.
    """

    paths: Curves
    radii: Array
    nodes: Array
    clearances: Array

    @property
    def degrees(self) -> Array:
        """(n, 2): how many ends meet at each end. 1 is a free end, and 2 the seam of a ring."""
        return np.bincount(self.nodes.ravel())[self.nodes]

    def take(self, selected: Mask) -> Graph:
        return Graph(
            self.paths.take(selected),
            self.radii[selected],
            self.nodes[selected],
            self.clearances[selected],
        )


def build_graph(stack: TreeStack, diameter: float, settings: Measuring) -> Graph:
    """Thin the masks, prune spurs, specks and rim artefacts, and make each crossing one node."""
    pixels, links = find_pixel_links(thin(stack.mask))
    # A clearance is measured when it is first needed, and kept by the pixel's index.
    clearances = np.full(len(pixels), np.nan)

    def join_at_bends(pieces: Curves, nodes: Array, indices: Array) -> tuple[Graph, Array]:
        """Make pieces one path wherever just two meet. ``indices`` are their points' pixels."""
        chains = Chains.from_links(link_ends_at_bends(nodes.ravel()))
        paths, source = chains.join_curves(pieces)
        indices = indices[source]
        samples = indices[paths.first[:, None] + np.outer(paths.sizes - 1, _RADIUS_AT).astype(int)]
        missing = samples[np.isnan(clearances[samples])]
        # The boundary is a little short of the first pixel outside.
        clearances[missing] = measure_clearances(stack.mask, pixels[missing]) - 0.25
        radii = clearances[samples]
        medians = np.sort(radii[:, 1:4])[:, 1]
        return Graph(paths, medians, nodes.ravel()[chains.ends], radii[:, [0, 4]]), indices

    pieces = Curves(pixels.take(links.ravel(), axis=0), np.full(len(links), 2))
    graph, indices = join_at_bends(pieces, links, links.ravel())
    on_rim = stack.get_rim_distance(pixels) < settings.rim_depth * diameter
    for _ in range(_PRUNING_ROUNDS):
        paths = graph.paths
        retained = ~_find_spurs(graph, settings.spur_length)
        retained &= paths.sum(on_rim[indices]) <= 0.8 * paths.sizes
        if retained.all():
            break
        indices = indices[paths.repeat_per_point(retained)]
        graph, indices = join_at_bends(paths.take(retained), graph.nodes[retained], indices)
    return _merge_junctions(graph)


def _find_spurs(graph: Graph, spur_length: float) -> Mask:
    """Dead ends that barely leave their parent, and blobs that are not longer than wide."""
    free = graph.degrees == 1
    tip, parent = (graph.clearances * free).sum(axis=1), (graph.clearances * ~free).sum(axis=1)
    lengths = graph.paths.lengths
    spur = lengths + tip - parent < np.maximum(2 * spur_length * parent, _MIN_PATH_LENGTH)
    is_speck = lengths < np.maximum(graph.clearances.max(axis=1), _MIN_PATH_LENGTH)
    return np.where(free.all(axis=1), is_speck, free.any(axis=1) & spur & (spur_length > 0))


def _merge_junctions(graph: Graph) -> Graph:
    """Thinning turns a crossing into two forks and a bridge. Make them one node again.

    Where vessels of one width cross, at any angle, the circles that fit in the two forks overlap.
    Forks up to twice as far apart are joined if both vessels come out in line.
    """
    if not len(graph.paths):
        return graph
    span = graph.paths.lengths / graph.clearances.sum(axis=1)
    degrees = graph.degrees
    bridges = (degrees > 2).all(axis=1) & (span <= 1)
    is_adjacent = np.isin(graph.nodes, graph.nodes[bridges]).any(axis=1)
    candidates = (degrees == 3).all(axis=1) & (span <= 4) & ~is_adjacent
    bridges[candidates] = _is_crossing(graph, np.flatnonzero(candidates))
    names, nodes = np.unique(graph.nodes, return_inverse=True)
    joins = coo_array((np.ones(bridges.sum()), tuple(nodes[bridges].T)), (len(names),) * 2)
    merged = connected_components(joins, directed=False)[1][nodes]
    return Graph(graph.paths, graph.radii, merged, graph.clearances).take(~bridges)


def _is_crossing(graph: Graph, bridges: Array) -> Mask:
    """Whether the two other arms at one end of each bridge continue as the two at the other."""
    by_node = np.argsort(graph.nodes.ravel())
    offsets = np.searchsorted(graph.nodes.ravel()[by_node], graph.nodes[bridges])
    arms = by_node[offsets[..., None] + np.arange(3)]
    bridge_ends = 2 * bridges[:, None, None] + np.arange(2)[:, None]
    path, end = np.divmod(arms[arms != bridge_ends].reshape(-1, 2, 2), 2)
    start, length = graph.clearances[path, end] + 1, graph.paths.lengths[path]
    near, far = (
        graph.paths.get_points_at(path, np.where(end, length - distance, distance))
        for distance in (start, 3 * start + 6)
    )
    heading = normalise_vectors(far - near)
    crossing = np.zeros(len(bridges), bool)
    for pairing in ([0, 1], [1, 0]):
        through = normalise_vectors(near[:, 1, pairing] - near[:, 0])
        straight = np.minimum(
            -compute_dot_products(heading[:, 0], through),
            compute_dot_products(heading[:, 1, pairing], through),
        )
        crossing |= (straight > _MIN_COLLINEAR_COSINE).all(axis=1)
    return crossing & (compute_norms(far - near) > 2).all(axis=(1, 2))
