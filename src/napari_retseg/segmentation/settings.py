"""The settings of SVM training."""

from dataclasses import dataclass

from napari_retseg.core.settings import Settings, declare_setting


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """How an SVM is trained. A model records the values that it was trained with.

    Parameters
    ----------
    c, gamma : float, optional
        The weight of the loss, and the RBF kernel's gamma on standardised features. The defaults
        depend on the kind of labels.
    centres : int, optional
        The number of kernel centres. The default depends on the kind of labels.
    samples : int
        The number of pixels drawn from whole masks, over all the images.
    screen : bool
        For whole masks without a base: classify the plain background by a linear SVM first.
    cross_validate : bool
        Choose ``c`` and ``gamma`` by 5-fold cross-validation.
    seed : int
        Seeds the choice of pixels and centres.

    Raises
    ------
    RetsegError
        If a value is out of its range.
    """

    c: float | None = declare_setting(
        None, "C: how closely the labels are followed.", range=(0.0001, 10_000)
    )
    gamma: float | None = declare_setting(
        None, "The RBF kernel's gamma, on standardised features.", range=(0.00001, 10)
    )
    centres: int | None = declare_setting(
        None, "Kernel centres: more fit better and predict more slowly.", range=(8, 2048)
    )
    samples: int = declare_setting(
        120_000, "Pixels drawn from whole masks, over all the images.", range=(1000, 1_000_000)
    )
    screen: bool = declare_setting(
        True, "With whole masks, from scratch: classify plain background by a linear SVM first."
    )
    cross_validate: bool = declare_setting(False, "Choose C and gamma by 5-fold cross-validation.")
    seed: int = declare_setting(0, "Seeds the choice of pixels and centres.", range=(0, 2**31 - 1))
