"""Painted classes as scripts call them: at once for one image, and lazily for a stack."""

from functools import partial
from typing import Any

import numpy as np

from napari_retseg.core.array_types import Array, Floats
from napari_retseg.core.errors import RetsegError
from napari_retseg.learning.pixel_classifier import (
    ClassifierLike,
    PixelClassifier,
    extract_image_features,
    resolve_classifier,
)
from napari_retseg.stacks.plane_map import (
    Output,
    get_full_resolution,
    get_leading_shape,
    map_planes,
)
from napari_retseg.stacks.plane_stack import read_plane


def classify_pixels(image: Any, classifier: ClassifierLike, *, fov: Any = None) -> Any:
    """Label the painted classes in an image, or lazily in a stack.

    Parameters
    ----------
    image : (..., H, W) or (..., H, W, 3) array
        numpy, dask, zarr or multiscale data.
    classifier
        From ``train_classifier``, or the path of a saved one.
    fov : (H, W) or (..., H, W) array, optional
        Replaces the automatic field of view.

    Returns
    -------
    (..., H, W) uint8 array
        0, or a key of ``classifier.class_names``. A dask array for a stack.

    Raises
    ------
    RetsegError
        If the classifier cannot be read, or the image shows no retina.
    """
    resolved = resolve_classifier(classifier)
    return map_planes(
        partial(_classify_plane, resolved),
        image,
        *([] if fov is None else [fov]),
        outputs=[Output(np.uint8)],
        token=f"classify {resolved.digest}",
    )[0]


def score_classes(image: Any, classifier: ClassifierLike, *, fov: Any = None) -> dict[int, Any]:
    """Each painted class's score, from which ``classify_pixels`` reconstructs its labels.

    Parameters
    ----------
    image, classifier, fov
        As for ``classify_pixels``.

    Returns
    -------
    dict
        For each label, a float32 (..., H, W) array: about 1 on the class, -1 on the rest of the
        retina and -10 outside the field of view. Dask arrays for a stack.

    Raises
    ------
    RetsegError
        As for ``classify_pixels``.
    """
    resolved = resolve_classifier(classifier)
    scores = map_planes(
        partial(_score_plane, resolved),
        image,
        *([] if fov is None else [fov]),
        outputs=[Output(np.float32)] * len(resolved.class_names),
        token=f"score classes {resolved.digest}",
    )
    return dict(zip(resolved.class_names, scores, strict=True))


def suggest_class_strokes(
    image: Any,
    classifier: ClassifierLike,
    strokes: Any = None,
    count: int = 5,
    *,
    max_planes: int = 24,
) -> Array:
    """The positions where a stroke would help a classifier most, the most useful first.

    Parameters
    ----------
    image, classifier
        As for ``classify_pixels``.
    strokes : (..., H, W) array, optional
        Positions near these are left out.
    count
        The largest number of positions.
    max_planes
        Of a longer stack, only this many evenly spaced planes are read.

    Returns
    -------
    (n, k + 2) int array
        The plane's index along each of the k leading axes, then the row and the column.

    Raises
    ------
    RetsegError
        As for ``classify_pixels``, or if ``strokes`` does not match the image.
    """
    from napari_retseg.learning.suggestions import list_class_suggestions

    resolved, image = resolve_classifier(classifier), get_full_resolution(image)
    leading = get_leading_shape(image)
    if strokes is not None and (strokes := get_full_resolution(strokes)).shape[:-2] != leading:
        raise RetsegError(f"strokes must have the leading shape {leading}, got {strokes.shape}.")
    indices = list(np.ndindex(leading))
    selected = np.linspace(0, len(indices) - 1, min(max_planes, len(indices))).round().astype(int)
    ranked = []
    for index in (indices[position] for position in selected):
        features = extract_image_features(read_plane(image, index), resolved.network)
        painted = None if strokes is None else read_plane(strokes, index)
        suggestions = list_class_suggestions(resolved, features, painted, count)
        ranked += [(-uncertainty, *index, *position) for uncertainty, position in suggestions]
    return np.array([entry[1:] for entry in sorted(ranked)[:count]], int).reshape(
        -1, len(leading) + 2
    )


def _score_plane(
    classifier: PixelClassifier, image: Array, fov: Array | None = None
) -> tuple[Floats, ...]:
    return tuple(classifier.predict_scores(extract_image_features(image, classifier.network, fov)))


def _classify_plane(classifier: PixelClassifier, image: Array, fov: Array | None = None) -> Array:
    return classifier.label_scores(_score_plane(classifier, image, fov))
