"""Train an SVM from brush strokes or whole masks, on top of the network or from scratch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from napari_retseg.core.channel_axis import is_rgb
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import DEFAULT_METHOD, Thresholds
from napari_retseg.core.thread_pool import limit_to_one_thread
from napari_retseg.features.compute import Features, compute_plane_features
from napari_retseg.features.settings import SCRATCH_PREPARATION, TEACHING_FAMILIES, FeatureSettings
from napari_retseg.learning import false_alarms, mask_fine_tune, scratch
from napari_retseg.learning.pixel_samples import (
    Sample,
    find_traced_area,
    predict_network_mask,
    resample_mask,
    resample_votes,
)
from napari_retseg.learning.reference import ReferenceFormat, get_reference_vessels
from napari_retseg.learning.svm_solver import Fit
from napari_retseg.models.weights import Weights
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.mask_validation import check_mask
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.pipeline import MethodLike, resolve_method
from napari_retseg.segmentation.preparation import prepare_fundus
from napari_retseg.segmentation.settings import TrainingSettings
from napari_retseg.segmentation.svm import SvmModel

Progress = Callable[[int, int], object]


class ImageSample(NamedTuple):
    """Everything that training retains of one labelled image."""

    sample: Sample
    image_format: ReferenceFormat
    is_painted: bool = True
    """Whether any label lies inside the field of view."""


@dataclass(frozen=True)
class Trainer:
    """The separate steps of training, so that a live update can cache each image's features."""

    network: Network | None
    features: FeatureSettings
    preparation: Preparation
    settings: TrainingSettings

    @classmethod
    def from_base(
        cls,
        base: MethodLike | None = DEFAULT_METHOD,
        features: FeatureSettings | None = None,
        preparation: Preparation | None = None,
        settings: TrainingSettings | None = None,
    ) -> Trainer:
        """Return a trainer that corrects ``base``, or trains from scratch if it is None."""
        network = None if base is None else resolve_method(base)
        if network is not None and not isinstance(network, Network):
            raise RetsegError(
                f'base must be "network", or None to learn from scratch, got {network.name!r}.'
            )
        features = features or FeatureSettings()
        if network:
            families = (*features.families, *TEACHING_FAMILIES)
        else:
            families = tuple(f for f in features.families if f not in ("network", "context"))
        return cls(
            network,
            replace(features, families=families),
            preparation or (network.preparation if network else SCRATCH_PREPARATION),
            settings or TrainingSettings(),
        )

    def get_features(self, image: ArrayLike, fov: ArrayLike | None = None) -> Features:
        """Prepare one image and compute its features."""
        return compute_plane_features(
            prepare_fundus(image, self.preparation, fov), self.features, self.network
        )

    def sample_mask(self, features: Features, mask: ArrayLike, mask_count: int) -> ImageSample:
        """Sample a whole ``mask`` (H, W), which is one of ``mask_count``."""
        fundus, seed = features.fundus, self.settings.seed
        count = -(-self.settings.samples // mask_count)
        if self.network:
            thresholds = self.network.thresholds
            truth, predicted = (
                resample_mask(fundus, mask),
                predict_network_mask(features, thresholds),
            )
            sample = mask_fine_tune.sample_mask(
                features, truth, fundus.fov, predicted, thresholds.low, count, seed
            )
        else:
            sample = scratch.sample_mask(features, mask, count, seed)
        return ImageSample(sample, ReferenceFormat.from_fundus(fundus))

    def sample_strokes(self, features: Features, strokes: ArrayLike) -> ImageSample:
        """Sample ``strokes`` (H, W). With a network, a fully painted area counts as a mask."""
        fundus, seed = features.fundus, self.settings.seed
        votes = resample_votes(fundus, strokes)
        if not self.network:
            sample = scratch.sample_strokes(features, votes, seed)
        else:
            low, count = self.network.thresholds.low, self.settings.samples // 3
            predicted = predict_network_mask(features, self.network.thresholds)
            if (area := find_traced_area(votes, predicted, fundus)) is not None:
                sample = mask_fine_tune.sample_mask(
                    features, votes > 0, area, predicted, low, count, seed
                )
            else:
                sample = false_alarms.sample_strokes(features, votes, predicted, seed)
        return ImageSample(sample, ReferenceFormat.from_fundus(fundus), bool(votes.any()))

    def fit(self, image_samples: Sequence[ImageSample]) -> SvmModel:
        """Fit one model to the samples of all images."""
        if not any(item.is_painted for item in image_samples):
            raise RetsegError("Nothing is painted inside the field of view. Paint some strokes.")
        masks = [item.sample for item in image_samples if not item.sample.unlabelled]
        strokes = [item for item in image_samples if item.sample.unlabelled]
        with limit_to_one_thread():  # the matrices are small, and sums then have one order
            if self.network:
                fit = self._fit_network_correction(self.network, masks, strokes)
            elif masks:
                fit = scratch.fit_masks(masks, self.settings)
            else:
                fit = scratch.fit_strokes([item.sample for item in strokes], self.settings)
        fitted = Thresholds(low=fit.low, high=round(fit.low + 0.5, 2))
        arrays = {key: getattr(fit, key) for key in ("centres", "coefficients", "bias", "gamma")}
        centres = max(len(fit.centres), 8)
        return SvmModel(
            weights=Weights(arrays | fit.extra),
            network=self.network,
            preparation=self.preparation,
            thresholds=self.network.thresholds if self.network else fitted,
            features=self.features,
            training=replace(self.settings, c=fit.c, gamma=fit.gamma, centres=centres),
            learnt=fit.learnt,
        )

    def _fit_network_correction(
        self, network: Network, masks: list[Sample], strokes: list[ImageSample]
    ) -> Fit:
        low = network.thresholds.low
        if masks:
            fit = mask_fine_tune.fit_masks(masks, low, self.settings)
            if fit.changes or not strokes:
                return fit
        samples, reference = [item.sample for item in strokes], None
        most_painted = max(strokes, key=lambda item: len(item.sample.groups))
        if len(most_painted.sample.groups):
            painted_pixels = most_painted.sample.labelled.pixels
            reference = get_reference_vessels(
                network, self.features, most_painted.image_format, painted_pixels
            )
        return false_alarms.fit_strokes(samples, reference, low, self.settings)


def map_with_progress[T](
    names: Sequence[str], process: Callable[[int], T], progress: Progress | None = None
) -> list[T]:
    """Call ``process`` with each index of ``names``. An error is prefixed with its name."""
    results = []
    for index, name in enumerate(names):
        try:
            results.append(process(index))
        except RetsegError as error:
            raise RetsegError(f"{name}: {error}" if name else str(error)) from error
        if progress:
            progress(index + 1, len(names))
    return results


def check_training_inputs(
    images: Sequence[ArrayLike],
    strokes: Sequence[ArrayLike] | None,
    masks: Sequence[ArrayLike] | None,
    fovs: Sequence[ArrayLike | None] | None,
) -> tuple[Sequence[ArrayLike], Sequence[ArrayLike | None]]:
    """Return each image's labels and field of view. Raises ``RetsegError`` on a mismatch."""
    labels = masks if strokes is None else strokes
    if labels is None or (strokes is not None and masks is not None):
        raise RetsegError("Give either strokes or masks.")
    shape = getattr(images, "shape", ())
    if len(shape) == 2 + is_rgb(shape):
        raise RetsegError("Give a list of images and a list of labels, even for one image.")
    count = len(images)
    image_fovs = [None] * count if fovs is None else fovs
    if not count == len(labels) == len(image_fovs) > 0:
        raise RetsegError(
            f"Each image needs its own labels: there are {count} images, {len(labels)} "
            f"sets of labels and {len(image_fovs)} fields of view."
        )
    return labels, image_fovs


def train(
    images: Sequence[ArrayLike],
    strokes: Sequence[ArrayLike] | None = None,
    masks: Sequence[ArrayLike] | None = None,
    *,
    fovs: Sequence[ArrayLike | None] | None = None,
    base: MethodLike | None = DEFAULT_METHOD,
    features: FeatureSettings | None = None,
    preparation: Preparation | None = None,
    settings: TrainingSettings | None = None,
    progress: Progress | None = None,
) -> SvmModel:
    """Train one model on images and their labels. Its ``learnt`` says what changed.

    The network is changed only if held-out labels confirm the gain. To apply strokes to their
    own image, pass its result to ``apply_strokes``.

    Parameters
    ----------
    images
        A list of photographs, or a stack. They are read one at a time.
    strokes, masks
        One or the other, with one (H, W) array for each image. Strokes hold 0 (unpainted),
        1 (vessel) and 2 (background). In a mask every pixel is labelled, and non-zero is vessel.
        A mask that does not fit its photograph is refused.
    fovs
        Fields of view, in place of the automatic ones.
    base
        ``"network"`` learns a correction to the network, and needs only one class of strokes.
        ``None`` learns from scratch.
    features, preparation, settings
        Replace the default ``FeatureSettings``, ``Preparation`` and ``TrainingSettings``.
    progress
        Called with (images done, images in all).

    Returns
    -------
    SvmModel
        A method for ``segment`` and ``analyse``. ``save`` writes it.

    Raises
    ------
    RetsegError
        If the labels are missing, or do not fit their images.
    """
    labels, image_fovs = check_training_inputs(images, strokes, masks, fovs)
    count = len(labels)
    trainer = Trainer.from_base(base, features, preparation, settings)

    def sample_image(i: int) -> ImageSample:
        image, plane = np.asarray(images[i]), np.asarray(labels[i])
        image_features = trainer.get_features(image, image_fovs[i])
        if masks is None:
            return trainer.sample_strokes(image_features, plane)
        check_mask(plane, image)
        return trainer.sample_mask(image_features, plane, count)

    names = [f"Image {i + 1} of {count}" for i in range(count)]
    return trainer.fit(map_with_progress(names, sample_image, progress))
