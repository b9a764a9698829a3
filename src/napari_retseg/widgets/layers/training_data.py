"""Training examples from image and label layers."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image, Labels

from napari_retseg.core.settings import DEFAULT_METHOD
from napari_retseg.learning.live import Example, LiveTrainer, Plane, compute_checksum
from napari_retseg.learning.trainer import Trainer
from napari_retseg.segmentation.pipeline import MethodLike
from napari_retseg.segmentation.svm import SvmModel
from napari_retseg.stacks.plane_stack import Index, read_plane
from napari_retseg.widgets.layers.editable_stack import EditableStack
from napari_retseg.widgets.layers.layer_data import (
    check_shapes,
    copy_data,
    get_data,
    list_painted_planes,
    read_label_plane,
)


class LabelledImage(NamedTuple):
    """The data of a photograph or stack, of its labels and of the user's own field of view."""

    image: Any
    labels: Any = None
    fov: Any = None

    @classmethod
    def from_layers(
        cls, image: Image, labels: Labels | None, fov: Labels | None = None
    ) -> LabelledImage:
        if labels is not None:
            check_shapes(labels, image)
        others = (None if layer is None else copy_data(layer) for layer in (labels, fov))
        return cls(get_data(image), *others)

    def get_plane(self, index: Index) -> Plane:
        fov = None if self.fov is None else read_label_plane(self.fov, index) != 0
        return Plane(self.image, index, fov)

    @property
    def fov_version(self) -> Hashable:
        """A key that changes when the field of view is corrected."""
        if isinstance(self.fov, EditableStack):
            return tuple(
                (i, compute_checksum(read_plane(self.fov, i)))
                for i in self.fov.list_edited_planes()
            )
        return compute_checksum(self.fov) if isinstance(self.fov, np.ndarray) else id(self.fov)


def list_examples(labelled: Sequence[LabelledImage]) -> list[Example]:
    return [
        Example(item.get_plane(index), item.labels)
        for item in labelled
        for index in list_painted_planes(item.labels)
    ]


def train_from_layers(
    image_layer: Image | list[Image],
    strokes_layer: Labels | list[Labels],
    *,
    whole_masks: bool = False,
    base: MethodLike | None = DEFAULT_METHOD,
    **options: Any,
) -> SvmModel:
    """Train one vessel model on a layer and its strokes, or on a list of each.

    Parameters
    ----------
    image_layer : Image or list of Image
    strokes_layer : Labels or list of Labels
        (..., H, W), like each image. Empty planes are skipped.
    whole_masks : bool
        Every pixel of the labels counts, and all but 0 is vessel.
    base, **options
        ``base``, ``features``, ``preparation`` and ``settings``, as for ``train``.

    Returns
    -------
    SvmModel

    Raises
    ------
    RetsegError
        If nothing is painted, or the labels do not match their image.
    """
    images, labels = (x if isinstance(x, list) else [x] for x in (image_layer, strokes_layer))
    labelled = [LabelledImage.from_layers(*layers) for layers in zip(images, labels, strict=True)]
    return LiveTrainer(Trainer.from_base(base, **options)).train(
        list_examples(labelled), whole_masks
    )
