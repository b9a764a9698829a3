"""Learn from the masks that were corrected or accepted in a study."""

from os import PathLike
from typing import Any

import numpy as np

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import DEFAULT_METHOD
from napari_retseg.learning.pixel_samples import draw_subset
from napari_retseg.learning.trainer import ImageSample, Progress, Trainer, map_with_progress
from napari_retseg.segmentation.pipeline import MethodLike
from napari_retseg.segmentation.svm import SvmModel

MAX_IMAGE_COUNT = 60
"""More images would only take longer, since the total number of sampled pixels is fixed."""


def train_from_study(
    folder: str | PathLike[str],
    *,
    base: MethodLike | None = DEFAULT_METHOD,
    progress: Progress | None = None,
    **options: Any,
) -> SvmModel:
    """Train one model on the reviewed masks of a results directory, each in its own field of view.

    Of more than 60, corrected masks come first and the rest are drawn at random.

    Parameters
    ----------
    folder : path
        The study.
    base, progress
        As for ``train``.
    **options
        ``features``, ``preparation`` and ``settings``, as for ``train``.

    Returns
    -------
    SvmModel

    Raises
    ------
    RetsegError
        If the study has no corrected or accepted mask.
    """
    from napari_retseg import open_study

    study, trainer = open_study(folder), Trainer.from_base(base, **options)
    study.refresh()  # imports masks that were edited in other programs
    reviewed = np.array(study.reviewed(), int)
    if not len(reviewed):
        raise RetsegError(
            f"No mask in {folder} is corrected or accepted yet. Review some photographs first."
        )
    corrected, seed = np.isin(reviewed, study.edited_masks()), trainer.settings.seed
    numbers = draw_subset(reviewed[corrected], MAX_IMAGE_COUNT, seed).tolist()
    numbers += draw_subset(reviewed[~corrected], MAX_IMAGE_COUNT - len(numbers), seed).tolist()

    def sample_image(i: int) -> ImageSample:
        image, mask, fov = study.example(numbers[i])
        return trainer.sample_mask(trainer.get_features(image, fov), mask, len(numbers))

    names = [str(study.row(number)["file"]) for number in numbers]
    return trainer.fit(map_with_progress(names, sample_image, progress))
