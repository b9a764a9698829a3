"""The Bayesian level set as a method. docs/level-set.md compares it with the paper."""

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Floats
from napari_retseg.core.settings import Thresholds
from napari_retseg.features.enhanced import compute_fine_weight, enhance_vessels
from napari_retseg.preprocessing.prepared_image import Fundus, as_mask
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.level_set.evolution import LINE_LENGTH, State, evolve_level_set
from napari_retseg.segmentation.level_set.mottling import suppress_mottling
from napari_retseg.segmentation.level_set.settings import LevelSetSettings
from napari_retseg.segmentation.method import Method

_PREPARATION = Preparation(fineness=0.3)
_FINE_LENGTH_REDUCTION = 0.66
_THRESHOLDS = Thresholds(low=0, high=3.4)


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelSet(Method):
    """The level set of Xiao, Adel and Bourenane (2013). Its score is the evolved phi.

    Parameters
    ----------
    settings : LevelSetSettings, optional
    preparation : Preparation, optional
        The default has a ``fineness`` of 0.3.
    thresholds : Thresholds, optional
        On phi. The defaults are 0 and 3.4.
    """

    name = "level-set"
    settings: LevelSetSettings = field(default_factory=LevelSetSettings)
    preparation: Preparation = _PREPARATION
    thresholds: Thresholds = _THRESHOLDS

    def iter_states(self, fundus: Fundus, start: ArrayLike | None = None) -> Iterator[State]:
        """Evolve the level set, one iteration at a time.

        Parameters
        ----------
        fundus
            The prepared image.
        start : (H, W) array, optional
            A mask to refine.

        Returns
        -------
        iterator of State
            The initial state, then the state after each iteration.

        Raises
        ------
        RetsegError
            If ``start`` has another shape than the image.
        """
        grid = fundus.grid
        coverage = None
        if start is not None:
            coverage = grid.compute_coverage(as_mask(start, grid.frame, "starting mask"))
        # A large image shows thin, winding vessels, which a long straight line would blur.
        length = (
            LINE_LENGTH * grid.zoom * (1 - _FINE_LENGTH_REDUCTION * compute_fine_weight(fundus))
        )
        enhanced = suppress_mottling(enhance_vessels(fundus), fundus)
        return evolve_level_set(enhanced, fundus.core, self.settings, coverage, length)

    def compute_final_state(self, fundus: Fundus, start: ArrayLike | None = None) -> State:
        """Return the last state of ``iter_states``, with the same parameters."""
        return deque(self.iter_states(fundus, start), 1)[0]

    def score(self, fundus: Fundus) -> Floats:
        """Return the final phi on the working grid, float32 (h, w)."""
        return self.compute_final_state(fundus).phi

    def refine(self, fundus: Fundus, start: ArrayLike) -> Floats:
        """As ``score``, starting from the mask ``start`` (H, W)."""
        return self.compute_final_state(fundus, start).phi

    def describe(self) -> dict[str, Any]:
        """Return everything that decides the result, as a JSON value."""
        return super().describe() | {"level_set": asdict(self.settings)}
